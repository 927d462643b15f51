"""The mask's way into the memory encoder. Definition: `MemoryEncoder.embed_logits`."""

import triton
import triton.language as tl
from torch import Tensor

from gis_engine.models.sam2.memory_encoder import MASK_SCALE, NORM_EPS, MemoryEncoder
from gis_engine.ops import gpu
from gis_engine.ops.fused.convolution import halve
from gis_engine.ops.fused.parts import gelu, normalise, span
from gis_engine.ops.fusion import constant
from gis_engine.ops.triton_parts import await_inputs, launch, store_rows

_SCALE = tl.constexpr(MASK_SCALE)
_PIXELS = 256


def embed_logits(encoder: MemoryEncoder, logits: Tensor) -> Tensor:
    def layers() -> list[list[Tensor]]:
        """The weight, bias, gain and shift of each of the four."""
        buffers = [*encoder.narrow.buffers(), *encoder.wide.buffers()]
        flat = [(x.permute(0, 2, 3, 1).flatten(1) if x.ndim == 4 else x.flatten()).contiguous() for x in buffers]
        return [flat[start : start + 4] for start in range(0, len(flat), 4)]

    (first, *rest), (objects, height, width) = constant(encoder, layers), logits.shape
    x = first[0].new_empty(objects, 2 * height, 2 * width, 4)
    grid = gpu.count_blocks(4 * height * width, _PIXELS), objects
    launch(_enlarge_and_halve, grid, logits.contiguous(), *first, NORM_EPS, x, height, width, PIXELS=_PIXELS)
    for weight, bias, gain, shift in rest:
        x = halve(x, weight, bias, (gain, shift, NORM_EPS))
    return encoder.from_mask(x)


@triton.jit
def _neighbors(place: tl.tensor, length: int) -> tuple[tl.tensor, ...]:
    """The two samples between which a pixel of a fourfold enlargement lies, and the second's weight."""
    source = tl.maximum((place + 0.5) / 4 - 0.5, 0.0)
    before = tl.minimum(source.to(tl.int32), length - 1)
    return before, tl.minimum(before + 1, length - 1), source - before


@triton.jit(do_not_specialize=["height", "width"])
def _enlarge_and_halve(
    logits: tl.tensor,  # [K, height, width]
    weight: tl.tensor,  # [4, 9]
    bias: tl.tensor,
    gain: tl.tensor,
    shift: tl.tensor,
    eps: float,
    out: tl.tensor,  # [K, 2 height, 2 width, 4]
    height: int,
    width: int,
    PIXELS: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    """The first layer reads the enlarged probabilities, which are never written out."""
    await_inputs(EARLY)
    pixel, image, channel = span(tl.program_id(0), PIXELS), tl.program_id(1), tl.arange(0, 4)
    plane, y, x = logits + image * height * width, pixel // (2 * width), pixel % (2 * width)
    sums = tl.zeros((PIXELS, 4), tl.float32) + tl.load(bias + channel)[None, :]
    for down in tl.static_range(3):
        above, below, lower = _neighbors(2 * y + down - 1, height)
        for across in tl.static_range(3):
            left, right, later = _neighbors(2 * x + across - 1, width)
            top = tl.load(plane + above * width + left) * (1 - later) + tl.load(plane + above * width + right) * later
            low = tl.load(plane + below * width + left) * (1 - later) + tl.load(plane + below * width + right) * later
            value = (2 * tl.sigmoid(tl.maximum(top * (1 - lower) + low * lower, -80.0)) - 1) * _SCALE
            value = tl.where((2 * y + down > 0) & (2 * x + across > 0), value, 0.0)
            sums += value[:, None] * tl.load(weight + channel * 9 + down * 3 + across)[None, :]
    rows = out + (image * 4 * height * width + pixel) * 4
    store_rows(rows, y < 2 * height, 0, gelu(normalise(sums, gain, shift, eps, 4)), 4)
