"""The launchers of the fused layers. Each has the arguments of its definition in `layers.py` or `blending.py`."""

from collections.abc import Sequence
from itertools import accumulate

import torch
import triton
import triton.language as tl
from torch import Tensor

from gis_engine.models import blending
from gis_engine.models.layers import Conv, Dense, FeedForward, Norm
from gis_engine.ops import gpu
from gis_engine.ops.fused import convolution, linear
from gis_engine.ops.fusion import constant
from gis_engine.ops.triton_parts import await_inputs, launch

_SHARPNESS, _SUREST = tl.constexpr(blending.SHARPNESS), tl.constexpr(blending.SUREST)


def parameters(norm: Norm) -> linear.Normalisation:
    return norm.weight, norm.bias, norm.eps


def stacked(layers: Sequence[Dense]) -> tuple[Tensor, Tensor]:
    """The weight and bias of the one layer whose outputs are all of theirs."""
    return constant(tuple(layers), lambda: (torch.cat([x.weight for x in layers]), torch.cat([x.bias for x in layers])))


def dense(layer: Dense, x: Tensor, residual: Tensor | None = None) -> Tensor:
    if any(count % 16 for count in layer.weight.shape):
        return NotImplemented
    return linear.streamed(x, layer.weight, layer.bias, layer.activation, residual)


def pooled(layer: Dense, x: Tensor) -> Tensor:
    return linear.streamed(x, layer.weight, layer.bias, pools=True)


def then_norm(layer: Dense, x: Tensor, residual: Tensor | None, norm: Norm) -> Tensor:
    return linear.streamed(x, layer.weight, layer.bias, layer.activation, residual, parameters(norm))


def norm(layer: Norm, x: Tensor) -> Tensor:
    return linear.layer_norm(x, parameters(layer))


def feed_forward(layer: FeedForward, x: Tensor, residual: Tensor | None) -> Tensor:
    expand = layer.expand
    if not linear.can_hold(expand.weight):
        return NotImplemented
    hidden = linear.held(x, expand.weight, expand.bias, expand.activation, parameters(layer.norm))
    return dense(layer.contract, hidden, residual)


def projections(x: Tensor, encoding: Tensor | None, placed: Sequence[Dense], plain: Sequence[Dense]) -> list[Tensor]:
    widths = [len(layer.bias) for layer in (*placed, *plain)]
    joined = linear.held(
        x, *stacked([*placed, *plain]), encoding=encoding, placed=list(accumulate(widths))[len(placed) - 1]
    )
    return list(joined.split(widths, -1))


def normed_and_rotated(norm: Norm, layer: Dense, x: Tensor, turns: Tensor) -> list[Tensor]:
    normed = x.new_empty(x.shape)
    rotated = linear.held(x, layer.weight, layer.bias, norm=parameters(norm), normed=normed, turns=turns)
    return [normed, *rotated.split(linear.ROTATED, -1)]


def convolve(layer: Conv, x: Tensor, residual: Tensor | None = None) -> Tensor:
    side = layer.weight.shape[2]
    plain = residual is None and layer.activation == "none" and layer.stride == layer.dilation == [1, 1]
    if not (plain and layer.groups == len(layer.bias) == x.shape[3] and layer.padding[0] == side // 2):
        return NotImplemented
    return convolution.depthwise(x, constant(layer, lambda: layer.weight.flatten(1).T.contiguous()), layer.bias, side)


def blend(layer: blending.Blend, logits: Tensor, previous: Tensor, weight: Tensor) -> Tensor:
    out, pixels = logits.new_empty(logits.shape), logits[0].numel()
    grid = gpu.count_blocks(pixels, 512), len(logits)
    launch(_blend, grid, logits.contiguous(), previous.contiguous(), weight.contiguous(), out, pixels, BLOCK=512)
    return out


@triton.jit
def _odds(logits: tl.tensor) -> tl.tensor:
    return tl.exp(tl.minimum(tl.maximum(logits, -_SUREST), _SUREST) * _SHARPNESS)


@triton.jit
def _blend(
    logits: tl.tensor,
    previous: tl.tensor,
    weights: tl.tensor,
    out: tl.tensor,
    pixels: int,
    BLOCK: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    await_inputs(EARLY)
    pixel = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    place, weight = tl.program_id(1) * pixels + pixel, tl.load(weights + tl.program_id(1))
    own = tl.load(logits + place, pixel < pixels, other=0.0)
    new, old = _odds(own), _odds(tl.load(previous + place, pixel < pixels, other=0.0))
    new_outside, old_outside = weight / (1 + new), (1 - weight) / (1 + old)
    odds = (new * new_outside + old * old_outside) / (new_outside + old_outside)
    tl.store(out + place, tl.where(weight < 1, tl.log(odds) / _SHARPNESS, own), pixel < pixels)
