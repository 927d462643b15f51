"""The global transfer in Triton. The softmax runs over targets but the sum over sources, hence two passes:

one with sources as centres, for each source's log total; one with targets as centres, to gather the values.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gis_engine.ops import gpu
from gis_engine.ops.triton_parts import (
    CENTERS,
    LOG2_E,
    add_values,
    advance_softmax,
    block_sizes,
    load_rows,
    multiply,
    shares_of,
    store_rows,
)


def run(result: Tensor, source_key: Tensor, target_key: Tensor, value: Tensor) -> None:
    sources, targets, values = map(gpu.as_rows, (source_key, target_key, value))
    batch, source_count, depth = values[0].shape
    log_totals = value.new_empty((batch, source_count), dtype=torch.float32)
    sizes = block_sizes(source_key, depth)
    depth_blocks = gpu.count_blocks(depth, sizes["DEPTH_BLOCK"])
    for centers, others, out, blocks in (
        (sources, targets, None, 1),
        (targets, sources, result, depth_blocks),
    ):
        center_count, other_count = centers[0].shape[1], others[0].shape[1]
        _transfer[batch * gpu.count_blocks(center_count, CENTERS.value), blocks](
            *centers, *others, *values, log_totals, out, center_count, other_count, **sizes
        )


@triton.jit(do_not_specialize=["center_count", "other_count"])
def _transfer(
    center: tl.tensor,
    center_image: int,
    center_row: int,
    other: tl.tensor,
    other_image: int,
    other_row: int,
    value: tl.tensor,
    value_image: int,
    value_row: int,
    log_totals: tl.tensor,  # [B, sources]
    out: tl.tensor,  # [B, targets, D], or None in the first pass
    center_count: int,
    other_count: int,
    CHANNELS: tl.constexpr,
    CHANNEL_BLOCK: tl.constexpr,
    DEPTH: tl.constexpr,
    DEPTH_BLOCK: tl.constexpr,
    OTHERS: tl.constexpr,
) -> None:
    blocks = tl.cdiv(center_count, CENTERS)
    image, first = (tl.program_id(0) // blocks).to(tl.int64), tl.program_id(1) * DEPTH_BLOCK
    token = tl.program_id(0) % blocks * CENTERS + tl.arange(0, CENTERS)
    present = token < center_count
    center_rows = center + image * center_image + token * center_row
    centers = load_rows(center_rows, present, 0, CHANNELS, CHANNEL_BLOCK)
    peak = tl.full((CENTERS,), float("-inf"), tl.float32)
    total = tl.zeros((CENTERS,), tl.float32)
    sums = tl.zeros((CENTERS, DEPTH_BLOCK), tl.float32)
    for start in range(0, other_count, OTHERS):
        index = start + tl.arange(0, OTHERS)
        exists = index < other_count
        rows = other + image * other_image + index * other_row
        products, _lengths = multiply(centers, center_rows, present, rows, exists, CHANNELS)
        logits = tl.where(exists[None, :], products * LOG2_E, float("-inf"))
        if out is None:
            _weights, _decay, peak, total = advance_softmax(logits, peak, total)
        else:
            weights = shares_of(logits, tl.load(log_totals + image * other_count + index, exists, other=0.0))
            sums = add_values(sums, weights, value + image * value_image + index * value_row, exists, first, DEPTH)
    place = image * center_count + token
    if out is None:
        tl.store(log_totals + place, peak + tl.log2(total), present)
    else:
        store_rows(out + place * DEPTH, present, first, sums, DEPTH)
