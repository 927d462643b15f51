"""Attention within a window around each token."""

import math
from typing import Any

import torch
from torch import Tensor

from gis_engine.errors import InputError
from gis_engine.ops.attention.call import AttentionCall
from gis_engine.ops.attention.definition import definition
from gis_engine.ops.checks import check_features, check_tensor, check_window
from gis_engine.ops.operation import Operation
from gis_engine.ops.self_check import SAMPLE_GRID, Sampler


def neighborhood_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    window: int = 13,
    scale: float | None = None,
    normalize: str = "query",
    extra_key: Tensor | None = None,
    extra_value: Tensor | None = None,
    extra_bias: Tensor | None = None,
    active: Tensor | None = None,
    backend: str | None = None,
) -> Tensor:
    """Let each token attend to the `window` x `window` tokens around it, clipped at the border.

    Args:
        query, key: [B, H, W, C].
        value: [B, H, W, D].
        scale: multiplies query . key; C ** -0.5 by default.
        normalize: "query" for the usual softmax over each query's keys; "key" for a softmax over each
            key's queries, so that every token spreads a total of 1 over its window.
        extra_key, extra_value: [B, M, C] and [B, M, D], seen by every query in the same softmax.
        extra_bias: [B, M], added to the extra keys' logits; -inf marks an unused slot. It may be fp32.
        active: bool [B, H, W]. The other tokens' results are zero.
        backend: "triton", "cuda", "cpu" or "portable"; by default the first that can run.

    Returns:
        [B, H, W, D].
    """
    arguments = (query, key, value, window, scale, normalize, extra_key, extra_value, extra_bias, active)
    _check(*arguments)
    return torch.ops.gis_engine.neighborhood_attention.default(*arguments, backend)


def _check(*arguments: Any) -> None:
    query, key, value, window, scale, normalize, extra_key, extra_value, extra_bias, active = arguments
    check_features("query", query)
    batch, height, width, channels = query.shape
    dtypes = (query.dtype,)
    check_tensor("key", key, query.shape, dtypes, query)
    check_tensor("value", value, (batch, height, width, "D"), dtypes, query)
    check_window(window)
    if scale is not None and not (isinstance(scale, int | float) and -math.inf < scale < math.inf):
        raise InputError(f"scale must be a finite number, not {scale!r}")
    if normalize not in ("query", "key"):
        raise InputError(f'normalize must be "query" or "key", not {normalize!r}')
    if active is not None:
        check_tensor("active", active, (batch, height, width), (torch.bool,), query)
    if extra_key is None and extra_value is None and extra_bias is None:
        return
    if normalize == "key":
        raise InputError('extra keys need normalize="query"')
    if extra_key is None or extra_value is None:
        raise InputError("extra keys need both extra_key and extra_value")
    check_tensor("extra_key", extra_key, (batch, "M", channels), dtypes, query)
    extras = extra_key.shape[1]
    check_tensor("extra_value", extra_value, (batch, extras, value.shape[3]), dtypes, query)
    if extra_bias is not None:
        check_tensor("extra_bias", extra_bias, (batch, extras), (query.dtype, torch.float32), query)


def _variant(*arguments: Any) -> tuple[int, int, int, str, bool, bool]:
    call = AttentionCall(*arguments)
    channels, depth = call.query.shape[3], call.value.shape[3]
    return channels, depth, call.window, call.normalize, call.extras > 0, call.active is not None


def _sample(
    sampler: Sampler, channels: int, depth: int, window: int, normalize: str, extras: bool, active: bool
) -> tuple[Any, ...]:
    grids = [sampler.normal(*SAMPLE_GRID, size) for size in (channels, channels, depth)]
    extra: list[Tensor | None] = [None, None, None]
    if extras:
        slots = (SAMPLE_GRID[0], 450)  # enough that a large GPU deals them out to several blocks
        bias = sampler.normal(*slots).float()
        bias[0, 10:140] = -math.inf
        extra = [sampler.normal(*slots, channels), sampler.normal(*slots, depth), bias]
    flags = sampler.flags(*SAMPLE_GRID, share=0.7) if active else None
    return (*grids, window, None, normalize, *extra, flags)


ATTENTION = Operation(
    name="neighborhood_attention",
    parameters=(
        'Tensor query, Tensor key, Tensor value, int window=13, float? scale=None, str normalize="query", '
        "Tensor? extra_key=None, Tensor? extra_value=None, Tensor? extra_bias=None, Tensor? active=None"
    ),
    package=__name__,
    check=_check,
    definition=definition,
    empty_result=lambda query, key, value, *_: value.new_empty(value.shape),
    variant=_variant,
    sample=_sample,
)
ATTENTION.register()
