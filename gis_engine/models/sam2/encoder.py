"""The Hiera image encoder and its neck.

Until stride 16, no block looks beyond a 32x32-pixel patch. Those blocks' tokens are kept patch by patch
in Z order, so that a window is a view, pooling is a maximum over four neighbours, and the skips
come out grouped by token, as the decoder wants them.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn

from gis_engine.models.layers import Dense, is_eager_cpu, joined
from gis_engine.models.pictures import imagenet_range
from gis_engine.models.sam2.hiera import Block, far_bias_table, from_windows, to_z_order
from gis_engine.models.sam2.variants import HieraConfig
from gis_engine.models.sam2.weights import Weights, chain
from gis_engine.ops.fusion import fused

# On a CPU, strips of this many pixels keep the early blocks' activations in cache.
_CPU_STRIP = 64
_PATCH_PIXELS = 32


class Features(NamedTuple):
    """What is kept of B frames, each with a grid of H x W = N tokens of 16 pixels."""

    embedding: Tensor  # [B, N, 256]
    skip8: Tensor  # [B, N, 4 x 64]: each token's 2x2 positions at stride 8
    skip4: Tensor  # [B, N, 16 x 32]: each token's 4x4 positions at stride 4, in Z order


class EncoderLayers(nn.Module):
    """The weights, which all grids share."""

    def __init__(self, weights: Weights, config: HieraConfig) -> None:
        super().__init__()
        backbone, neck = weights / "vision_encoder.backbone", weights / "vision_encoder.neck.convs"
        self.config = config
        self.coarse_encoding, self.window_encoding = backbone["pos_embed"], backbone["pos_embed_window"]
        self.embed = backbone.conv("patch_embed.projection", stride=4, padding=3)
        self.blocks = nn.Sequential()
        for index in range(sum(config.depths)):
            self.blocks.append(Block(backbone / "blocks" / index, config.head_width, index in config.stage_starts))
        self.from32, self.from16 = neck.dense("0"), neck.dense("1")
        self.from8 = Dense(*chain(neck.affine("2"), weights.affine("mask_decoder.conv_s1")))
        self.from4 = Dense(*chain(neck.affine("3"), weights.affine("mask_decoder.conv_s0")))


class ImageEncoder(nn.Module):
    """The layers on one legal grid. Without `coarse_context`, global attention is exact."""

    full_precision = ("pixel_scale", "pixel_shift")
    pixel_scale: Tensor  # [48 W]
    pixel_shift: Tensor  # [48 W]
    encoding: Tensor  # [patches, 64, C]
    far_bias: Tensor | None

    def __init__(self, shared: EncoderLayers, height: int, width: int, coarse_context: bool) -> None:
        super().__init__()
        assert shared.config.legal_grid((height, width), coarse_context) == (height, width)
        self.shared, self._height, self._width = shared, height, width
        for name, table in zip(self.full_precision, imagenet_range(16 * width), strict=True):
            self.register_buffer(name, table)
        encoding = F.interpolate(shared.coarse_encoding, (4 * height, 4 * width), mode="bicubic")
        encoding = encoding + shared.window_encoding.tile(height // 2, width // 2)
        self.register_buffer("encoding", to_z_order(encoding.permute(0, 2, 3, 1), 3).contiguous())
        far_bias = far_bias_table(height, width, shared.config.window) if coarse_context else None
        self.register_buffer("far_bias", far_bias)

    def forward(self, image: Tensor) -> Features:
        """image: RGB uint8 `[B, 16 H, 16 W, 3]`."""
        shared, config, height, width = self.shared, self.shared.config, self._height, self._width
        chunks = map(self._encode_patches, self._embed_strips(image) if is_eager_cpu(image) else [self.embed(image)])
        by_token = (joined(parts).unflatten(1, (4, -1)).flatten(2) for parts in zip(*chunks, strict=True))
        grid, skip8, skip4 = (from_windows(patches, 2, height, width) for patches in by_token)
        _, third, fourth = config.stage_starts
        for index in range(third + 1, len(shared.blocks)):
            block = shared.blocks[index]
            assert isinstance(block, Block)
            if index == fourth:
                fine = shared.from16(grid)
            if index not in config.global_blocks:
                # The block that opens a stage still has the window of the stage before.
                grid = block.on_grid(grid, config.window if index <= fourth else config.window // 2)
            elif self.far_bias is None:
                grid = block.on_grid(grid, None)
            else:
                grid = block.near_and_far(grid, config.window, self.far_bias)
        embedding = fine.view(-1, 2, width // 2, 2, 256) + shared.from32(grid).flatten(0, 1)[:, None, :, None]
        return Features(embedding.view(-1, height * width, 256), skip8.flatten(1, 2), skip4.flatten(1, 2))

    @fused("gis_engine.models.sam2.kernels.encoder:embed")
    def embed(self, image: Tensor) -> Tensor:
        """RGB uint8 `[B, 16 H, 16 W, 3]` -> the patches `[all, 64, C]`."""
        patches = to_z_order(self.shared.embed(self._normalised(image)), 3)
        return (patches.view(-1, *self.encoding.shape) + self.encoding).flatten(0, 1)

    def _normalised(self, image: Tensor) -> Tensor:
        rows = image.flatten(2).float().mul_(self.pixel_scale).add_(self.pixel_shift)
        return rows.to(self.encoding.dtype).view(image.shape)

    def _embed_strips(self, image: Tensor) -> Iterator[Tensor]:
        """As `embed`, a few patches at a time."""
        per_strip = _CPU_STRIP * image.shape[2] // _PATCH_PIXELS**2
        # A strip's convolution reaches three pixels above it; four make one row of output, which is dropped.
        for padded in F.pad(self._normalised(image), (0, 0, 0, 0, 4, 0)):
            for top, encoding in zip(range(0, image.shape[1], _CPU_STRIP), self.encoding.split(per_strip), strict=True):
                yield to_z_order(self.shared.embed(padded[None, top : top + _CPU_STRIP + 4])[:, 1:], 3) + encoding

    def _encode_patches(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`[patches, 64, C]` -> each patch's tokens at stride 16, and the skips from strides 8 and 4."""
        second, third, _ = self.shared.config.stage_starts
        for index, block in zip(range(third + 1), self.shared.blocks, strict=False):
            if index == second:
                skip4 = self.shared.from4(x)
            elif index == third:
                skip8 = self.shared.from8(x)
            x = block(x)
        return x, skip8, skip4
