"""Linear layers with what surrounds them: norms, an activation, a residual, pooling or RoPE.

`_stream` walks along the inputs, as any matmul does. `_hold` keeps whole rows on the chip, so that it can normalise
them first, and walks along the outputs.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from gis_engine.ops import gpu
from gis_engine.ops.fused.parts import ACTIVATIONS, activate, as_matrix, block, normalise, span, stages_that_fit
from gis_engine.ops.triton_parts import await_inputs, launch, load_rows, store_rows

# A norm's gain, its shift and its epsilon.
Normalisation = tuple[Tensor, Tensor, float]
_NO_NORM = None, None, 0.0
_HELD_WIDTHS = 64, 128, 256
# RoPE turns pairs of channels that lie half of this apart.
ROTATED = 256
_HALF = tl.constexpr(ROTATED // 2)


def layer_norm(x: Tensor, norm: Normalisation) -> Tensor:
    matrix, out = x.contiguous(), torch.empty(x.shape, dtype=x.dtype, device=x.device)
    width, rows = x.shape[-1], x.shape[:-1].numel()
    each = max(1, 2048 // block(width))
    launch(_norm, [gpu.count_blocks(rows, each)], matrix, out, *norm, rows, width, BLOCK=block(width), ROWS=each)
    return out


def streamed(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    activation: str = "none",
    residual: Tensor | None = None,
    norm: Normalisation | None = None,
    pools: bool = False,
) -> Tensor:
    """norm(activation(x W + b) + residual), or with `pools` the most of each four rows. x is `[..., R, in]`."""
    (outputs, inputs), rows = weight.shape, x.shape[:-1].numel()
    if norm and max(inputs, outputs) > _HELD_WIDTHS[-1]:
        # One program would have to read all the weights.
        return layer_norm(streamed(x, weight, bias, activation, residual), norm)
    out = x.new_empty(*x.shape[:-2], x.shape[-2] // 4, outputs) if pools else x.new_empty(*x.shape[:-1], outputs)
    added = None if residual is None else as_matrix(residual.expand(out.shape))
    tile = stream_tile(x, rows, inputs, outputs, bool(norm))
    launch(
        _stream,
        [gpu.count_blocks(rows, tile["ROWS"]) * gpu.count_blocks(outputs, tile["COLUMNS"])],
        *(x.contiguous(), weight, bias, out, added, *(norm or _NO_NORM), rows, 1 if added is None else len(added)),
        *(inputs, outputs, ACTIVATIONS.index(activation)),
        POOLS=pools,
        **tile,
    )
    return out


def stream_tile(like: Tensor, rows: int, inputs: int, outputs: int, whole_rows: bool) -> dict[str, Any]:
    """Large tiles reuse what they load, but only small ones spread a small layer over the whole GPU."""
    depth = 64 if inputs % 64 == 0 else 32
    if whole_rows:
        height, width, warps = 16 if rows <= 16 else 32, block(outputs), 8
    elif rows <= 16:
        height, width, warps, depth = 16, 16, 4, min(block(inputs), 256)
    elif rows * outputs >= 128 * 128 * 2 * gpu.card_of(like.device).multiprocessors:
        height, width, warps = 128, 64 if outputs % 128 == 64 else 128, 8
    else:
        height, width, warps = 64, 64, 4
    stages = stages_that_fit(like, (height + width) * depth, most=3 if height == 128 else 5)
    return {"ROWS": height, "COLUMNS": width, "DEPTH": depth, "num_warps": warps, "num_stages": stages}


def can_hold(weight: Tensor) -> bool:
    return weight.shape[1] in _HELD_WIDTHS and weight.shape[0] % 64 == 0


def held(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    activation: str = "none",
    norm: Normalisation | None = None,
    normed: Tensor | None = None,
    encoding: Tensor | None = None,
    placed: int = 0,
    turns: Tensor | None = None,
    tokens: Tensor | None = None,
) -> Tensor:
    """activation(norm(x) W + b) for x `[..., in]`, with norm(x) also written to `normed`.

    The first `placed` outputs see x + encoding. With `turns` `[..., 2, 256]` the outputs are rotated, each row by
    its own turn or by the one that `tokens` names.
    """
    (outputs, inputs), rows = weight.shape, x.shape[:-1].numel()
    out = x.new_empty(*x.shape[:-1], outputs)
    added = None if encoding is None else as_matrix(encoding.expand(x.shape))
    table = None if turns is None else as_matrix(turns.flatten(-2))
    period = next((len(each) for each in (added, table) if each is not None), 1)
    tile = hold_tile(x, rows, inputs, outputs, placed > 0)
    launch(
        _hold,
        [gpu.count_blocks(rows, tile["ROWS"]), outputs // (tile["COLUMNS"] * tile["STEPS"])],
        *(x.contiguous(), weight, bias, out, *(norm or _NO_NORM), normed, added, table, tokens, rows, period, placed),
        outputs,
        INPUTS=inputs,
        ACTIVATION=ACTIVATIONS.index(activation),
        **tile,
    )
    return out


def hold_tile(like: Tensor, rows: int, inputs: int, outputs: int, placed: bool) -> dict[str, Any]:
    # Cards before Hopper have less shared memory.
    height, width = (16, 32) if rows <= 16 else (64 if gpu.card_of(like.device).capability[0] == 9 else 32, 64)
    tiles, room = gpu.count_blocks(rows, height) * outputs // width, gpu.card_of(like.device).multiprocessors
    steps = next(n for n in (4, 2, 1) if n == 1 or (not placed and outputs % (n * width) == 0 and tiles >= n * room))
    stages = stages_that_fit(like, width * inputs, height * inputs, most=min(steps, 2))
    return {"ROWS": height, "COLUMNS": width, "STEPS": steps, "num_warps": 4, "num_stages": stages}


@triton.jit(do_not_specialize=["rows"])
def _norm(
    x: tl.tensor,
    out: tl.tensor,
    gain: tl.tensor,
    shift: tl.tensor,
    eps: float,
    rows: int,
    width: int,
    BLOCK: tl.constexpr,
    ROWS: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    await_inputs(EARLY)
    row = span(tl.program_id(0), ROWS).to(tl.int64)
    values = load_rows(x + row * width, row < rows, 0, width, BLOCK)
    store_rows(out + row * width, row < rows, 0, normalise(values, gain, shift, eps, width), width)


@triton.jit(do_not_specialize=["rows", "period", "activation"])
def _stream(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    residual: tl.tensor,  # [period, outputs] or None
    gain: tl.tensor,  # or None
    shift: tl.tensor,
    eps: float,
    rows: int,
    period: int,
    inputs: int,
    outputs: int,
    activation: int,
    POOLS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    """Sizes are not constants, so that a few compilations serve all the layers."""
    await_inputs(EARLY)
    # Neighbouring programs share their rows, which are then read from memory once.
    down, across = tl.program_id(0) // tl.cdiv(outputs, COLUMNS), tl.program_id(0) % tl.cdiv(outputs, COLUMNS)
    row, column = span(down, ROWS), span(across, COLUMNS)
    present, start = row < rows, row.to(tl.int64)
    sums = tl.zeros((ROWS, COLUMNS), tl.float32)
    for first in range(0, inputs, DEPTH):
        part = load_rows(x + start * inputs, present, first, inputs, DEPTH)
        sums = tl.dot(part, tl.trans(load_rows(weight + column * inputs, column < outputs, first, inputs, DEPTH)), sums)
    sums = activate(sums + tl.load(bias + column, column < outputs, other=0.0)[None, :], activation)
    if residual is not None:
        sums += load_rows(residual + (row % period).to(tl.int64) * outputs, present, across * COLUMNS, outputs, COLUMNS)
    if gain is not None:
        sums = normalise(sums, gain, shift, eps, outputs)
    if POOLS:
        four = span(down, ROWS // 4).to(tl.int64)
        most = tl.max(tl.reshape(sums, (ROWS // 4, 4, COLUMNS)), 1)
        store_rows(out + four * outputs, 4 * four < rows, across * COLUMNS, most, outputs)
    else:
        store_rows(out + start * outputs, present, across * COLUMNS, sums, outputs)


@triton.jit
def _project(
    held: tl.tensor, added: tl.tensor, weight: tl.tensor, bias: tl.tensor, first: int, COLUMNS: tl.constexpr
) -> tl.tensor:
    column, channel = first + tl.arange(0, COLUMNS), tl.arange(0, held.shape[1])
    weights = tl.load(weight + column[None, :] * held.shape[1] + channel[:, None])
    sums = tl.dot(held, weights)
    if added is not None:  # Adding it first would take both through registers.
        sums = tl.dot(added, weights, sums)
    return sums + tl.load(bias + column)[None, :]


@triton.jit(do_not_specialize=["rows", "period", "placed"])
def _hold(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    gain: tl.tensor,  # or None
    shift: tl.tensor,
    eps: float,
    normed: tl.tensor,  # or None
    encoding: tl.tensor,  # [period, INPUTS] or None
    turns: tl.tensor,  # [period, 2, 256] or None
    tokens: tl.tensor,  # [rows] or None
    rows: int,
    period: int,
    placed: int,
    outputs: int,
    INPUTS: tl.constexpr,
    ACTIVATION: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    STEPS: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    await_inputs(EARLY)
    row, across = span(tl.program_id(0), ROWS), tl.program_id(1)
    present, start, wrapped = row < rows, row.to(tl.int64), row % period
    held = load_rows(x + start * INPUTS, present, 0, INPUTS, INPUTS)
    if gain is not None:
        held = normalise(held, gain, shift, eps, INPUTS).to(held.dtype)
    if normed is not None:
        store_rows(normed + start * INPUTS, present & (across == 0), 0, held, INPUTS)
    added = None
    if encoding is not None:
        added = load_rows(encoding + wrapped * INPUTS, present & (across * COLUMNS < placed), 0, INPUTS, INPUTS)
    if tokens is not None:
        wrapped = tl.load(tokens + row, present, other=0).to(tl.int32)
    for step in range(STEPS):
        tile = across * STEPS + step
        if turns is None:
            sums = activate(_project(held, added, weight, bias, tile * COLUMNS, COLUMNS), ACTIVATION)
            store_rows(out + start * outputs, present, tile * COLUMNS, sums, outputs)
        else:
            pair = tl.multiple_of(tile * (COLUMNS // 2) % _HALF, 16)
            first = tile * (COLUMNS // 2) // _HALF * 2 * _HALF + pair
            low = _project(held, added, weight, bias, first, COLUMNS // 2)
            high = _project(held, added, weight, bias, first + _HALF, COLUMNS // 2)
            cos = load_rows(turns + wrapped * (4 * _HALF), present, pair, _HALF, COLUMNS // 2)
            sin = load_rows(turns + wrapped * (4 * _HALF) + 3 * _HALF, present, pair, _HALF, COLUMNS // 2)
            store_rows(out + start * outputs, present, first, low * cos - high * sin, outputs)
            store_rows(out + start * outputs, present, first + _HALF, high * cos + low * sin, outputs)
