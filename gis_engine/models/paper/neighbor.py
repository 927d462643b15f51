"""The three ways to use the neighbour frame's mask. Each has the same two methods.

`describe` takes F `[B, h, w, 1024]` to the grids that are kept with a frame. `forward` takes those of
the neighbour and the target, and the objects' probabilities `[K, h, w]` on the neighbour, to
`[K, h, w, channels]`. B is 1 or K.
"""

import torch
from torch import Tensor, nn

from gis_engine.models.paper.blocks import SplitConv
from gis_engine.models.paper.config import Config
from gis_engine.models.trainable import ConvUnit
from gis_engine.ops import local_distance, neighborhood_attention

Grids = tuple[Tensor, ...]


class IntersectionAware(nn.Module):
    """IAP: the overlapped object feature H, from where the two frames agree."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        width = config.width
        self.channels = config.iap_filters * width // 64
        self.to_similarity, self.to_appearance = (ConvUnit(16 * width, 2 * width, 1) for _ in range(2))
        self.similarity = ConvUnit(2 * width, width, 5)
        self.object = SplitConv([2 * width, 1], width, 5)
        self.overlap = SplitConv([width, width], self.channels, 5)
        self.output = ConvUnit(self.channels, self.channels, 5)

    def describe(self, feature: Tensor) -> Grids:
        return self.to_similarity(feature), self.object[0](self.to_appearance(feature))

    def forward(self, neighbor: Grids, target: Grids, probability: Tensor) -> Tensor:
        similarity = self.similarity(torch.exp(-(neighbor[0] - target[0]).square()))
        masked = self.object[1](probability[..., None].to(similarity.dtype), neighbor[1])
        return self.output(self.overlap[0](masked, self.overlap[1](similarity)))


class Local(nn.Module):
    """The two 13x13 modules give one channel, from one projection of F."""

    channels = 1

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.project = ConvUnit(16 * config.width, 2 * config.width, 1)

    def describe(self, feature: Tensor) -> Grids:
        return (self.project(feature),)


class LocalDistance(Local):
    """LDM: how far each token is, in feature space, from the object's nearest token in its window."""

    def forward(self, neighbor: Grids, target: Grids, probability: Tensor) -> Tensor:
        masks = probability.unflatten(0, (target[0].shape[0], -1)) > 0.5
        return local_distance(target[0], neighbor[0], masks).flatten(0, 1)[..., None]


class LocalTransfer(Local):
    """LTM: each of the neighbour's tokens shares its probability among the tokens in its window."""

    def forward(self, neighbor: Grids, target: Grids, probability: Tensor) -> Tensor:
        value = probability.unflatten(0, (target[0].shape[0], -1)).permute(0, 2, 3, 1).to(target[0].dtype)
        moved = neighborhood_attention(target[0], neighbor[0], value, scale=1.0, normalize="key")
        return moved.permute(0, 3, 1, 2).flatten(0, 1)[..., None]


def neighbor_module(config: Config) -> IntersectionAware | Local:
    kinds: dict[str, type[IntersectionAware | Local]] = {
        "iap": IntersectionAware,
        "ldm": LocalDistance,
        "ltm": LocalTransfer,
    }
    return kinds[config.neighbor](config)
