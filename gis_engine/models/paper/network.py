"""The whole network, arranged so that what depends on a frame alone is computed once.

It serves B videos with K objects in all: one video and many objects when segmenting, and one object
a video when training. Pictures are padded to H x W; h x w is the grid at stride 8.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gis_engine.models.paper.blocks import Aspp, Encoder, Refine, SplitConv, normed, trunk
from gis_engine.models.paper.config import Config
from gis_engine.models.paper.neighbor import Grids, neighbor_module
from gis_engine.models.paper.sparse_to_dense import SparseToDense
from gis_engine.models.paper.transfer import Memory, Transfer
from gis_engine.models.pictures import imagenet_range
from gis_engine.models.trainable import ConvUnit, enlarge


class Features(NamedTuple):
    """What is kept of a frame."""

    key: Tensor  # [B, h, w, 128]
    self_moved: Tensor  # [B, h, w, 128]
    query: Tensor  # [B, h, w, 256]
    skip: Tensor  # [B, 2 h, 2 w, 128], already through the skip's half of the refinement
    local: Grids  # for the neighbour module


class Head(nn.Module):
    def __init__(self, width: int, neighbor_channels: int) -> None:
        super().__init__()
        self.query = ConvUnit(16 * width, 4 * width, 1)
        self.compound = SplitConv([4 * width + neighbor_channels, 4 * width], 8 * width, 1)
        self.aspp = Aspp(8 * width, 2 * width, (12, 24, 36))
        self.trunk = trunk(8 * width, 2 * width)
        self.refine = Refine(4 * width, 2 * width)
        layers = [(4, 4, 3), (4, 2, 5), (2, 2, 5), (2, 1, 5)]
        self.classify = nn.Sequential(*(normed(a * width, b * width, size, bias=True) for a, b, size in layers))
        self.classify.append(ConvUnit(width, 2, 1))

    def forward(self, interfused: Tensor, local: Tensor, query: Tensor, skip: Tensor) -> Tensor:
        """The object's logit against the background, fp32 `[K, H, W]`."""
        x = self.compound[0](torch.cat([interfused, local], -1), self.compound[1](query))
        decoded = torch.cat([self.refine(skip, self.trunk(x)), enlarge(self.aspp(x), 2)], -1)
        return enlarge(self.classify(decoded).float().diff(dim=-1), 4)[..., 0]


class Network(nn.Module):
    full_precision = ("pixel_scale", "pixel_shift")
    pixel_scale: Tensor
    pixel_shift: Tensor
    precision: Tensor  # holds only the runtime's type

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config, width = config, config.width
        self.encoder = Encoder(3, width, [(1, [1] * 3), (2, [1] * 4), (1, [2] * 6)])
        self.sparse_to_dense = SparseToDense(width)
        self.transfer = Transfer(16 * width, 2 * width)
        self.neighbor = neighbor_module(config)
        self.head = Head(width, self.neighbor.channels)
        with torch.device("cpu"):
            for name, value in zip(
                (*self.full_precision, "precision"),
                (*imagenet_range(), torch.zeros((), dtype=torch.float32)),
                strict=True,
            ):
                self.register_buffer(name, value, persistent=False)

    def normalise(self, image: Tensor) -> Tensor:
        """RGB uint8 `[B, H, W, 3]` in the encoders' range."""
        return (image * self.pixel_scale + self.pixel_shift).to(self.precision.dtype)

    def encode(self, image: Tensor) -> Features:
        """image: RGB uint8 `[B, H, W, 3]`."""
        skip, _, feature = self.encoder(self.normalise(image))
        return Features(
            *self.transfer.describe(feature),
            self.head.query(feature),
            self.head.refine.skip(skip),
            self.neighbor.describe(feature),
        )

    def annotate(self, image: Tensor, features: Features, maps: Tensor) -> tuple[Tensor, Tensor, Memory]:
        """maps as for `SparseToDense` -> the frame's logits and saliency logits `[K, H, W]`, and its memory."""
        saliency, object_feature = self.sparse_to_dense(self.normalise(image), maps.to(self.precision.dtype))
        memory = self.transfer.memorise(features.key, object_feature)
        logits, _ = self.step(memory, features.local, self.shrink(saliency.sigmoid()), features)
        return logits, saliency, memory

    def step(self, memory: Memory, neighbor: Grids, probability: Tensor, features: Features) -> tuple[Tensor, Tensor]:
        """probability `[K, h, w]` on the neighbour -> logits `[K, H, W]`, reliability map `[K, h, w]`."""
        interfused, reliability = self.transfer(memory, features.key, features.self_moved)
        local = self.neighbor(neighbor, features.local, probability)
        return self.head(interfused, local, features.query, features.skip), reliability

    def shrink(self, probability: Tensor) -> Tensor:
        return shrink(probability, self.config.shrink)


def shrink(probability: Tensor, mode: str) -> Tensor:
    """`[K, H, W]` -> `[K, h, w]`."""
    size = probability.shape[1] // 8, probability.shape[2] // 8
    return F.interpolate(probability[:, None], size, mode=mode, align_corners=mode == "bilinear" or None)[:, 0]
