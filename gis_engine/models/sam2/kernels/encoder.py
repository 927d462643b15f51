"""From a picture's bytes to the encoder's first tokens. Definition: `ImageEncoder.embed`."""

import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from gis_engine.models.sam2.encoder import ImageEncoder
from gis_engine.ops.fused.parts import block, stages_that_fit
from gis_engine.ops.fusion import constant
from gis_engine.ops.triton_parts import await_inputs, launch, load_rows, store_rows


def embed(encoder: ImageEncoder, image: Tensor) -> Tensor:
    layer, (patches, tokens, channels) = encoder.shared.embed, encoder.encoding.shape
    # For each of the filter's seven rows: [channels, 7 x 3], padded to 32.
    weight = constant(layer, lambda: F.pad(layer.weight.permute(2, 0, 3, 1).flatten(2), (0, 11)).contiguous())
    out = encoder.encoding.new_empty(len(image) * patches, tokens, channels)
    tables = encoder.pixel_scale, encoder.pixel_shift, encoder.encoding
    launch(
        _embed,
        [patches, len(image)],
        *(image.contiguous(), weight, layer.bias, *tables, out, *image.shape[1:3], channels),
        COLUMNS=block(channels),
        num_warps=block(channels) // 32,
        num_stages=stages_that_fit(image, 32 * block(channels), most=2),
    )
    return out


@triton.jit
def _embed(
    image: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    scale: tl.tensor,
    shift: tl.tensor,
    encoding: tl.tensor,
    out: tl.tensor,
    height: int,
    width: int,
    channels: int,
    COLUMNS: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    """A program makes the 8x8 tokens of one patch, in Z order, by a 7x7 convolution of stride 4."""
    await_inputs(EARLY)
    patch, frame = tl.program_id(0), tl.program_id(1).to(tl.int64)
    token, byte, column = tl.arange(0, 64), tl.arange(0, 32), tl.arange(0, COLUMNS)
    top = patch // (width // 32) * 32 + 4 * (token // 32 * 4 + token // 8 % 2 * 2 + token // 2 % 2) - 3
    left = patch % (width // 32) * 32 + 4 * (token // 16 % 2 * 4 + token // 4 % 2 * 2 + token % 2) - 3
    corners = image + frame * height * width * 3 + ((top * width + left) * 3)[:, None] + byte[None, :]
    in_row = (3 * left[:, None] + byte[None, :] >= 0) & (byte < 21)[None, :]
    scales, shifts = tl.load(scale + byte)[None, :], tl.load(shift + byte)[None, :]
    sums = tl.zeros((64, COLUMNS), tl.float32)
    for down in range(7):
        inside = in_row & (top + down >= 0)[:, None]
        pixels = tl.where(
            inside, tl.load(corners + down * width * 3, inside, other=0).to(tl.float32) * scales + shifts, 0.0
        )
        weights = load_rows(weight + (down * channels + column) * 32, column < channels, 0, 32, 32)
        sums = tl.dot(pixels.to(weights.dtype), tl.trans(weights), sums)
    row = patch * 64 + token
    sums += tl.load(bias + column, column < channels, other=0.0)[None, :]
    sums += load_rows(encoding + row * channels, token < 64, 0, channels, COLUMNS)
    store_rows(out + (frame * tl.num_programs(0) * 64 + row) * channels, token < 64, 0, sums, channels)
