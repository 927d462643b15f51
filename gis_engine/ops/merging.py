"""Joins the results of programs that each attended to some of the keys."""

import triton
import triton.language as tl
from torch import Tensor

from gis_engine.ops import gpu
from gis_engine.ops.triton_parts import await_inputs, launch, load_rows, store_rows

_ELEMENTS = 1024  # of the result, in one program


def merge_splits(partials: Tensor, log_totals: Tensor, result: Tensor) -> None:
    """partials `[B, splits, T, D]` and their log totals `[B, splits, T]` -> `result`, of B x T rows of D."""
    batch, splits, tokens, depth = partials.shape
    width = min(triton.next_power_of_2(depth), 256)
    grid = gpu.count_blocks(batch * tokens, _ELEMENTS // width), gpu.count_blocks(depth, width)
    sizes = {"DEPTH": depth, "DEPTH_BLOCK": width, "TOKENS": _ELEMENTS // width, "SPLITS": splits}
    launch(_merge, grid, partials, log_totals, result, batch, tokens, **sizes)


@triton.jit(do_not_specialize=["batch", "tokens"])
def _merge(
    partials: tl.tensor,
    log_totals: tl.tensor,
    result: tl.tensor,
    batch: int,
    tokens: int,
    DEPTH: tl.constexpr,
    DEPTH_BLOCK: tl.constexpr,
    TOKENS: tl.constexpr,
    SPLITS: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    """The splits' results are themselves weighted by a softmax, of their log totals."""
    await_inputs(EARLY)
    row = tl.program_id(0).to(tl.int64) * TOKENS + tl.arange(0, TOKENS)
    image, first = row // tokens, tl.program_id(1) * DEPTH_BLOCK
    present, place = image < batch, image * SPLITS * tokens + row % tokens
    # Unrolled, so that all the loads are in flight at once.
    peak = tl.full((TOKENS,), -1e30, tl.float32)
    for split in tl.static_range(SPLITS):
        peak = tl.maximum(peak, tl.load(log_totals + place + split * tokens, present, other=0.0))
    total, sums = tl.zeros((TOKENS,), tl.float32), tl.zeros((TOKENS, DEPTH_BLOCK), tl.float32)
    for split in tl.static_range(SPLITS):
        weight = tl.exp2(tl.load(log_totals + place + split * tokens, present, other=0.0) - peak)
        sums += weight[:, None] * load_rows(
            partials + (place + split * tokens) * DEPTH, present, first, DEPTH, DEPTH_BLOCK
        )
        total += weight
    store_rows(result + row * DEPTH, present, first, sums / tl.where(total == 0, 1.0, total)[:, None], DEPTH)
