"""What neighbourhood attention computes, with s(p, q) = scale query[p] . key[q] and N(p) the window of p:

normalize="query":  out[p] = sum over q in N(p) of value[q] exp s(p, q) / sum over q' in N(p) of exp s(p, q')
normalize="key":    out[p] = sum over q in N(p) of value[q] exp s(p, q) / sum over p' in N(q) of exp s(p', q)
"""

import math
from typing import Any

import torch
from torch import Tensor

from gis_engine.ops.attention.call import AttentionCall
from gis_engine.ops.precision import sum_dtype
from gis_engine.ops.shifts import fitted_window, shift, shifts


def definition(*arguments: Any) -> Tensor:
    call = AttentionCall(*arguments)
    dtype, window = sum_dtype(call.query), fitted_window(call.query, call.window)
    queries, keys, values = call.query.to(dtype) * call.logit_scale, call.key.to(dtype), call.value.to(dtype)
    result = torch.zeros_like(values)
    if call.normalize == "key":
        spread = _window_logits(keys, queries, window).softmax(3).split(1, 3)
        # The source at offset o from p sees p at offset -o.
        weights = [shift(share, window, offset) for offset, share in enumerate(reversed(spread))]
    else:
        logits = _window_logits(queries, keys, window)
        if call.extra_key is not None:
            extra_logits = queries @ call.extra_key.to(dtype).mT[:, None]
            if call.extra_bias is not None:
                extra_logits = extra_logits + call.extra_bias[:, None, None]
            logits = torch.cat([logits, extra_logits], 3)
        shares = logits.softmax(3)
        weights = list(shares[..., : window**2].split(1, 3))
        if call.extra_value is not None:
            result = shares[..., window**2 :] @ call.extra_value.to(dtype)[:, None]
    for weight, neighbor in zip(weights, shifts(values, window), strict=True):
        result = result + weight * neighbor
    if call.active is not None:
        result = result.masked_fill(~call.active[..., None], 0)
    return result.to(call.value.dtype)


def _window_logits(centers: Tensor, others: Tensor, window: int) -> Tensor:
    """centers[p] . others[q] for q in N(p), and -inf outside the grid: [B, H, W, window ** 2]."""
    outside = shifts(torch.zeros_like(others[..., :1]), window, -math.inf)
    return torch.cat(
        [
            (centers * other).sum(3, keepdim=True) + bias
            for other, bias in zip(shifts(others, window), outside, strict=True)
        ],
        3,
    )
