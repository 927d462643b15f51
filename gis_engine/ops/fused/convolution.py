"""Convolutions on channels-last grids that are too narrow for a library's kernels."""

import triton
import triton.language as tl
from torch import Tensor

from gis_engine.ops import gpu
from gis_engine.ops.fused.linear import Normalisation
from gis_engine.ops.fused.parts import block, gelu, normalise, span, stages_that_fit
from gis_engine.ops.triton_parts import await_inputs, launch, load_rows, store_rows


def depthwise(x: Tensor, taps: Tensor, bias: Tensor, side: int) -> Tensor:
    """x `[B, H, W, C]`, taps `[side x side, C]` -> `[B, H, W, C]`."""
    out, pixels, channels = x.new_empty(x.shape), x.shape[:3].numel(), x.shape[3]
    grid = gpu.count_blocks(pixels, 16), gpu.count_blocks(channels, 64)
    sizes = {"CHANNELS": channels, "SIDE": side, "PIXELS": 16, "BLOCK": 64}
    launch(_depthwise, grid, x.contiguous(), taps, bias, out, pixels, *x.shape[1:3], **sizes)
    return out


def halve(x: Tensor, weight: Tensor, bias: Tensor, norm: Normalisation) -> Tensor:
    """A 3x3 convolution of stride 2, layer norm and GELU.

    x `[B, H, W, in]`, weight `[out, 3 x 3 x in]` -> `[B, H / 2, W / 2, out]`.
    """
    (batch, height, width, inputs), outputs = x.shape, len(bias)
    out = x.new_empty(batch, height // 2, width // 2, outputs)
    pixels, each = out.shape[:3].numel(), 32 if outputs > 64 else 64
    launch(
        _halve,
        [gpu.count_blocks(pixels, each)],
        *(x.contiguous(), weight, bias, *norm, out, pixels, height // 2, width // 2),
        **{"INPUTS": inputs, "OUTPUTS": outputs, "PIXELS": each, "COLUMNS": block(outputs), "DEPTH": 64},
        num_warps=8 if outputs > 64 else 4,
        num_stages=stages_that_fit(x, (each + block(outputs)) * 64, most=4),
    )
    return out


@triton.jit(do_not_specialize=["pixels", "height", "width"])
def _depthwise(
    x: tl.tensor,
    taps: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    pixels: int,
    height: int,
    width: int,
    CHANNELS: tl.constexpr,
    SIDE: tl.constexpr,
    PIXELS: tl.constexpr,
    BLOCK: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    await_inputs(EARLY)
    pixel, channel = span(tl.program_id(0), PIXELS), span(tl.program_id(1), BLOCK)
    first, top, left = tl.program_id(1) * BLOCK, pixel // width % height - SIDE // 2, pixel % width - SIDE // 2
    corner = x + (pixel - SIDE // 2 * (width + 1)).to(tl.int64) * CHANNELS
    sums = tl.zeros((PIXELS, BLOCK), tl.float32) + tl.load(bias + channel, channel < CHANNELS, other=0.0)[None, :]
    for down in tl.range(SIDE, num_stages=1):
        in_rows = (pixel < pixels) & (top + down >= 0) & (top + down < height)
        for across in tl.static_range(SIDE):
            inside = in_rows & (left + across >= 0) & (left + across < width)
            values = load_rows(corner + (down * width + across) * CHANNELS, inside, first, CHANNELS, BLOCK)
            tap = tl.load(
                taps + (down * SIDE + across) * CHANNELS + channel[None, :], channel[None, :] < CHANNELS, other=0.0
            )
            sums += values.to(tl.float32) * tap.to(tl.float32)
    store_rows(out + pixel.to(tl.int64) * CHANNELS, pixel < pixels, first, sums, CHANNELS)


@triton.jit(do_not_specialize=["pixels", "height", "width"])
def _halve(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    gain: tl.tensor,
    shift: tl.tensor,
    eps: float,
    out: tl.tensor,
    pixels: int,
    height: int,  # of the result
    width: int,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    PIXELS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    await_inputs(EARLY)
    pixel, column = span(tl.program_id(0), PIXELS), tl.arange(0, COLUMNS)
    line, across = pixel // width, pixel % width
    corner = ((2 * line - 1).to(tl.int64) * 2 * width + 2 * across - 1) * INPUTS
    sums = tl.zeros((PIXELS, COLUMNS), tl.float32)
    for step in range(tl.cdiv(9 * INPUTS, DEPTH)):
        term = span(step, DEPTH)
        down, right = term // (3 * INPUTS), term // INPUTS % 3
        # The sides are even, so only the top and the left are padded.
        inside = ((line % height > 0)[:, None] | (down > 0)[None, :]) & ((across > 0)[:, None] | (right > 0)[None, :])
        inside &= (pixel < pixels)[:, None] & (down < 3)[None, :]
        offset = (down * 2 * width + right) * INPUTS + term % INPUTS
        patch = tl.load(x + corner[:, None] + offset[None, :], inside, other=0.0)
        weights = load_rows(weight + column * (9 * INPUTS), column < OUTPUTS, step * DEPTH, 9 * INPUTS, DEPTH)
        sums = tl.dot(patch, tl.trans(weights), sums)
    sums += tl.load(bias + column, column < OUTPUTS, other=0.0)[None, :]
    result = gelu(normalise(sums, gain, shift, eps, OUTPUTS))
    store_rows(out + pixel.to(tl.int64) * OUTPUTS, pixel < pixels, 0, result, OUTPUTS)
