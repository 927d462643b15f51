"""Neighbourhood attention in Triton: a program streams a tile's halo, then the extra keys, past its queries.

normalize="query" is one online softmax. normalize="key" runs the kernel twice: with keys as centres and no
values, for each key's log total; then with queries as centres, to SPREAD the values under those totals.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from gis_engine.ops import gpu
from gis_engine.ops.attention.call import AttentionCall
from gis_engine.ops.attention.plan import LaunchPlan
from gis_engine.ops.merging import merge_splits
from gis_engine.ops.triton_parts import (
    CENTERS,
    LOG2_E,
    add_values,
    advance_softmax,
    await_inputs,
    block_sizes,
    count_halo_steps,
    in_window,
    launch,
    load_rows,
    locate_halo,
    locate_tile,
    multiply,
    shares_of,
    store_rows,
)

BLOCKS_PER_MULTIPROCESSOR = 1


def run(result: Tensor, *arguments: Any) -> None:
    plan = LaunchPlan(BLOCKS_PER_MULTIPROCESSOR, AttentionCall(*arguments))
    _, height, width, depth = result.shape
    sizes = block_sizes(plan.grid, depth)
    depth_blocks = gpu.count_blocks(depth, sizes["DEPTH_BLOCK"])

    def attend(centers: Any, others: Any, out: Tensor | None, active: Tensor | None, spread: bool) -> None:
        launch(
            _attend,
            [gpu.count_tiles(result), plan.splits, 1 if out is None else depth_blocks],
            *centers,
            *others,
            *plan.value,
            *plan.extra_key,
            *plan.extra_value,
            plan.extra_bias,
            active,
            out,
            plan.log_totals,
            height,
            width,
            plan.extras,
            plan.scale * LOG2_E.value,
            RADIUS=gpu.radius_of(result, plan.window),
            SPREAD=spread,
            **sizes,
        )

    if plan.normalize_keys:
        attend(plan.key, plan.query, None, None, spread=False)
    out = result if plan.partials is None else plan.partials
    attend(plan.query, plan.key, out, plan.active, spread=plan.normalize_keys)
    if plan.partials is not None and plan.log_totals is not None:
        merge_splits(plan.partials, plan.log_totals, result)


@triton.jit(do_not_specialize=["height", "width", "extras"])
def _attend(
    center: tl.tensor,
    center_image: int,
    center_row: int,
    other: tl.tensor,
    other_image: int,
    other_row: int,
    value: tl.tensor,
    value_image: int,
    value_row: int,
    extra_key: tl.tensor,
    extra_key_image: int,
    extra_key_row: int,
    extra_value: tl.tensor,
    extra_value_image: int,
    extra_value_row: int,
    extra_bias: tl.tensor,  # [B, M], or None with no extra keys
    active: tl.tensor,  # [B, H, W] or None
    out: tl.tensor,  # [B, splits, H, W, D] or None
    log_totals: tl.tensor,  # [B, splits, H, W] or None; read if SPREAD, else written
    height: int,
    width: int,
    extras: int,
    scale: float,
    RADIUS: tl.constexpr,
    SPREAD: tl.constexpr,
    CHANNELS: tl.constexpr,
    CHANNEL_BLOCK: tl.constexpr,
    DEPTH: tl.constexpr,
    DEPTH_BLOCK: tl.constexpr,
    OTHERS: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    await_inputs(EARLY)
    image, top, left, y, x, present = locate_tile(height, width)
    split, splits, first = tl.program_id(1), tl.num_programs(1), tl.program_id(2) * DEPTH_BLOCK
    token, tokens = y * width + x, height * width
    halo_steps = count_halo_steps(top, height, RADIUS, OTHERS)
    steps = halo_steps + tl.cdiv(extras, OTHERS)
    wanted = present
    if active is not None:
        wanted = tl.load(active + image * tokens + token, present, other=0) != 0
        steps *= tl.max(wanted.to(tl.int32), 0)
    start, stop = steps * split // splits, steps * (split + 1) // splits

    center_rows = center + image * center_image + token * center_row
    centers = load_rows(center_rows, wanted, 0, CHANNELS, CHANNEL_BLOCK)
    peak = tl.full((CENTERS,), float("-inf"), tl.float32)
    total = tl.zeros((CENTERS,), tl.float32)
    sums = tl.zeros((CENTERS, DEPTH_BLOCK), tl.float32)

    for step in range(start, tl.minimum(stop, halo_steps)):
        other_y, other_x, exists = locate_halo(step, top, left, height, width, RADIUS, OTHERS)
        source = other_y * width + other_x
        rows = other + image * other_image + source * other_row
        products, _lengths = multiply(centers, center_rows, wanted, rows, exists, CHANNELS)
        seen = in_window(y, x, other_y, other_x, RADIUS) & exists[None, :]
        logits = tl.where(seen, products * scale, float("-inf"))
        if SPREAD:
            weights = shares_of(logits, tl.load(log_totals + image * tokens + source, exists, other=0.0))
        else:
            weights, decay, peak, total = advance_softmax(logits, peak, total)
            sums *= decay[:, None]
        if out is not None:
            rows = value + image * value_image + source * value_row
            sums = add_values(sums, weights, rows, exists, first, DEPTH)

    if extra_bias is not None:
        for step in range(tl.maximum(start - halo_steps, 0), stop - halo_steps):
            slot = step * OTHERS + tl.arange(0, OTHERS)
            exists = slot < extras
            rows = extra_key + image * extra_key_image + slot * extra_key_row
            products, _lengths = multiply(centers, center_rows, wanted, rows, exists, CHANNELS)
            bias = tl.load(extra_bias + image * extras + slot, exists, other=float("-inf"))
            weights, decay, peak, total = advance_softmax(products * scale + bias[None, :] * LOG2_E, peak, total)
            rows = extra_value + image * extra_value_image + slot * extra_value_row
            sums = add_values(sums * decay[:, None], weights, rows, exists, first, DEPTH)

    place = (image * splits + split) * tokens + token
    if not SPREAD:
        total = tl.where(total == 0, 1.0, total)
        sums /= total[:, None]
        if log_totals is not None:
            tl.store(log_totals + place, peak + tl.log2(total), present & (first == 0))
    if out is not None:
        store_rows(out + place * DEPTH, present, first, tl.where(wanted[:, None], sums, 0.0), DEPTH)
