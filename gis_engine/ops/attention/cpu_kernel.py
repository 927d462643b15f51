"""Neighbourhood attention through csrc/cpu/attention.cpp."""

from typing import Any

import torch
from torch import Tensor

from gis_engine.ops.attention.call import AttentionCall
from gis_engine.ops.cpu import library
from gis_engine.ops.cpu.bindings import CHANNEL_STEP, address, adjacent_channels, strided_rows
from gis_engine.ops.gpu import as_bytes, radius_of


def refusal(channels: int, depth: int, window: int, normalize: str, *_: Any) -> str | None:
    """Why this variant has no kernel."""
    if normalize == "key":
        return 'it has no kernel for normalize="key"'
    if not channels or channels % CHANNEL_STEP or depth % CHANNEL_STEP:
        return f"it takes channels in multiples of {CHANNEL_STEP}"
    return None


def run(result: Tensor, *arguments: Any) -> None:
    call = AttentionCall(*arguments)
    kernels = library.library_for(result.dtype)
    assert kernels
    features = call.query, call.key, call.value, call.extra_key, call.extra_value
    rows = [None if tensor is None else adjacent_channels(tensor.flatten(1, -2)) for tensor in features]
    bias = None if call.extra_bias is None else call.extra_bias.float().contiguous()
    active = None if call.active is None else as_bytes(call.active)
    kernels.attend_nearby(
        *(number for tensor in rows for number in strided_rows(tensor)),
        address(bias),
        call.extras,
        address(active),
        result.data_ptr(),
        *call.query.shape,
        result.shape[3],
        radius_of(result, call.window),
        call.logit_scale,
        torch.get_num_threads(),
    )
