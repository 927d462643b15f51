"""The move of reliability-based attention: every source token spreads its value over the whole target."""

import torch
from torch import Tensor

from gis_engine.errors import InputError
from gis_engine.ops.checks import check_features, check_tensor
from gis_engine.ops.operation import Operation
from gis_engine.ops.self_check import SAMPLE_GRID, Sampler
from gis_engine.ops.transfer.definition import definition


def global_transfer(source_key: Tensor, target_key: Tensor, value: Tensor, backend: str | None = None) -> Tensor:
    """Share each source token's value among the target tokens by a softmax of their keys' unscaled dot products.

    Args:
        source_key: [B, H, W, C].
        target_key: [B, H', W', C].
        value: [B, H, W, D], on the source.
        backend: "triton" or "portable"; by default the first that can run.

    Returns:
        [B, H', W', D], on the target.
    """
    _check(source_key, target_key, value)
    return torch.ops.gis_engine.global_transfer.default(source_key, target_key, value, backend)


def _check(source_key: Tensor, target_key: Tensor, value: Tensor) -> None:
    check_features("source_key", source_key)
    batch, height, width, channels = source_key.shape
    check_tensor("target_key", target_key, (batch, "H", "W", channels), (source_key.dtype,), source_key)
    check_tensor("value", value, (batch, height, width, "D"), (source_key.dtype,), source_key)
    if height == 0 or width == 0:
        raise InputError("source_key has no tokens")


def _sample(sampler: Sampler, channels: int, depth: int) -> tuple[Tensor, ...]:
    keys = [sampler.normal(*SAMPLE_GRID, channels, deviation=channels**-0.25) for _ in range(2)]
    return (*keys, sampler.normal(*SAMPLE_GRID, depth))


TRANSFER = Operation(
    name="global_transfer",
    parameters="Tensor source_key, Tensor target_key, Tensor value",
    package=__name__,
    check=_check,
    definition=definition,
    empty_result=lambda source_key, target_key, value: value.new_empty((*target_key.shape[:3], value.shape[3])),
    variant=lambda source_key, target_key, value: (source_key.shape[3], value.shape[3]),
    sample=_sample,
)
TRANSFER.register()
