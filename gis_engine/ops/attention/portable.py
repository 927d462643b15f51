"""Neighbourhood attention from stock torch operations: the CPU's path, and a GPU's last resort.

On the CPU, idle queries and unused extra slots are dropped before any matmul. Elsewhere they are masked,
since counting them would stall the device and break CUDA graphs.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gis_engine.ops.attention.call import AttentionCall
from gis_engine.ops.precision import matmul_dtype, sum_dtype
from gis_engine.ops.windows import ROW_STEP, Windows, repeat_last, windows_of

Extras = tuple[Tensor, Tensor, Tensor]  # keys [M, C], values [M, D], bias [M]
_MOST_PAIRS = 1 << 27  # of a query and a key, in the mask of `run_masked`


def run(result: Tensor, *arguments: Any) -> None:
    call = AttentionCall(*arguments)
    if not result.is_cpu and _suits_fused_attention(call):
        return run_masked(result, call)
    windows, scale = windows_of(call.query, call.window), call.logit_scale
    # Unscaled logits are large, and bf16 would round away the differences that the softmax rests on.
    dtype = matmul_dtype(call.query) if call.normalize == "query" else sum_dtype(call.query)
    for image, out in enumerate(result.flatten(1, 2)):
        tokens = None
        if call.active is not None and call.active.is_cpu:
            tokens = call.active[image].flatten().nonzero()[:, 0]
            if not len(tokens):
                continue
        queries, keys, values = (grid[image].flatten(0, 1).to(dtype) for grid in (call.query, call.key, call.value))
        if call.normalize == "key":
            out.copy_(_spread(windows, queries, keys, values, scale))
            continue
        extras = None
        if call.extra_key is not None and call.extra_value is not None:
            bias = call.extra_key.new_zeros(call.extras) if call.extra_bias is None else call.extra_bias[image]
            extras = _used(call.extra_key[image].to(dtype), call.extra_value[image].to(dtype), bias)
        for rows, products in windows.dot_products(queries, keys, tokens):
            attended = _attend(windows, rows, products, queries, values, extras, scale)
            out.index_copy_(0, rows, attended.to(out.dtype))
    if call.active is not None:
        result.masked_fill_(~call.active[..., None], 0)


def _suits_fused_attention(call: AttentionCall) -> bool:
    tokens, widths = call.query.shape[1:3].numel(), (call.query.shape[3], call.value.shape[3])
    aligned = call.query.element_size() == 2 and not any(width % 8 for width in widths)
    return aligned and call.normalize == "query" and call.extras > 0 and tokens * (tokens + call.extras) < _MOST_PAIRS


def run_masked(result: Tensor, call: AttentionCall) -> None:
    """Torch's fused attention over the whole grid, with the window as a mask.

    Beside many extra keys, that wastes less of a GPU than gathering the windows does.
    """
    assert call.extra_key is not None and call.extra_value is not None
    _, height, width, _ = result.shape
    places = (torch.arange(length, device=result.device) for length in (height, width))
    rows, columns = ((place[:, None] - place).abs() > call.window // 2 for place in places)
    mask = result.new_zeros(height * width, height * width + call.extras)
    near, far = mask.split([height * width, call.extras], 1)
    near.masked_fill_((rows[:, None, :, None] | columns[None, :, None, :]).view(near.shape), -math.inf)
    keys = torch.cat([call.key.flatten(1, 2), call.extra_key], 1)
    values = torch.cat([call.value.flatten(1, 2), call.extra_value], 1)
    queries = call.query.flatten(1, 2).clone(memory_format=torch.contiguous_format)
    for image, out in enumerate(result.flatten(1, 2)):
        if call.extra_bias is not None:
            far.copy_(call.extra_bias[image])
        query, key, value = (x[image, None, None] for x in (queries, keys, values))
        out.copy_(F.scaled_dot_product_attention(query, key, value, mask, scale=call.logit_scale)[0, 0])
    if call.active is not None:
        result.masked_fill_(~call.active[..., None], 0)


def _used(keys: Tensor, values: Tensor, bias: Tensor) -> Extras | None:
    if not bias.is_cpu:
        return keys, values, bias
    used = (bias != -math.inf).nonzero()[:, 0]
    if not len(used):
        return None
    slots = repeat_last(used, ROW_STEP)
    bias = bias.index_select(0, slots)
    bias[len(used) :] = -math.inf
    return keys.index_select(0, slots), values.index_select(0, slots), bias


def _logits(products: Tensor, bias: Tensor, scale: float) -> Tensor:
    products = products.to(sum_dtype(products))
    return torch.add(bias, products, alpha=scale, out=products)


def _attend(
    windows: Windows,
    tokens: Tensor,
    products: Tensor,
    queries: Tensor,
    values: Tensor,
    extras: Extras | None,
    scale: float,
) -> Tensor:
    """The results [n, D] of `tokens` [n], given their dot products with their windows [n, size]."""
    outside = windows.neighbors[1].index_select(0, tokens)
    if extras is None:
        weights = _logits(products, outside, scale).softmax(1)
        return windows.weighted_sum(tokens, weights.to(values.dtype), values)
    extra_keys, extra_values, extra_bias = extras
    logits = products.new_empty((len(tokens), windows.size + len(extra_keys)), dtype=sum_dtype(products))
    near, far = logits[:, : windows.size], logits[:, windows.size :]
    torch.add(outside, near.copy_(products), alpha=scale, out=near)
    far.copy_(F.linear(queries.index_select(0, tokens), extra_keys))
    torch.add(extra_bias, far, alpha=scale, out=far)
    torch.softmax(logits, 1, out=logits)
    attended = windows.weighted_sum(tokens, near.to(values.dtype).contiguous(), values)
    return attended.addmm_(far.to(values.dtype), extra_values)


def _spread(windows: Windows, queries: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
    """normalize="key" on one image: [tokens, D]."""
    # Each source's shares sit in a grid with a margin of zeros, where its targets find them by strides alone.
    padded_width = windows.width + 2 * windows.radius_x
    shares = keys.new_zeros((windows.height + 2 * windows.radius_y) * padded_width, windows.size)
    for tokens, products in windows.dot_products(keys, queries, None):
        places = tokens + tokens // windows.width * (2 * windows.radius_x)
        places += windows.radius_y * padded_width + windows.radius_x
        logits = _logits(products, windows.neighbors[1].index_select(0, tokens), scale)
        shares.index_copy_(0, places, logits.softmax(1))
    # The source at offset o from a target sees that target at offset -o.
    row = padded_width * windows.size
    weights = shares.as_strided(
        (windows.height, windows.width, windows.rows, windows.columns),
        (row, windows.size, row - windows.columns, windows.size - 1),
        windows.size - 1,
    )
    return windows.weighted_sum(None, weights.reshape(-1, windows.size), values)
