"""Masked local correlation: how far each token's feature is from an object's nearby tokens."""

from typing import Any

import torch
from torch import Tensor

from gis_engine.ops.checks import check_features, check_tensor, check_window
from gis_engine.ops.distance.definition import definition
from gis_engine.ops.operation import Operation
from gis_engine.ops.self_check import SAMPLE_GRID, Sampler


def local_distance(
    target: Tensor, neighbor: Tensor, mask: Tensor, window: int = 13, backend: str | None = None
) -> Tensor:
    """The least tanh(|target[p] - neighbor[q]| ** 2 / 2) over each object's tokens q in the window of p.

    Args:
        target, neighbor: [B, H, W, C].
        mask: bool [B, K, H, W], the tokens of each of K objects in the neighbour.
        backend: "triton", "cuda" or "portable"; by default the first that can run.

    Returns:
        [B, K, H, W] in [0, 1]; 1 where the window holds no token of the object.
    """
    _check(target, neighbor, mask, window)
    return torch.ops.gis_engine.local_distance.default(target, neighbor, mask, window, backend)


def _check(target: Tensor, neighbor: Tensor, mask: Tensor, window: int) -> None:
    check_features("target", target)
    batch, height, width, _ = target.shape
    check_tensor("neighbor", neighbor, target.shape, (target.dtype,), target)
    check_tensor("mask", mask, (batch, "K", height, width), (torch.bool,), target)
    check_window(window)


def _sample(sampler: Sampler, channels: int, objects: int, window: int) -> tuple[Any, ...]:
    # Small features, or every distance would round to 1.
    grids = [sampler.normal(*SAMPLE_GRID, channels, deviation=channels**-0.5) for _ in range(2)]
    return (*grids, sampler.flags(SAMPLE_GRID[0], objects, *SAMPLE_GRID[1:], share=0.04), window)


DISTANCE = Operation(
    name="local_distance",
    parameters="Tensor target, Tensor neighbor, Tensor mask, int window=13",
    package=__name__,
    check=_check,
    definition=definition,
    empty_result=lambda target, neighbor, mask, window: target.new_empty(mask.shape),
    variant=lambda target, neighbor, mask, window: (target.shape[3], mask.shape[1], window),
    sample=_sample,
)
DISTANCE.register()
