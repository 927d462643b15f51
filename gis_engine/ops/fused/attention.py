"""Softmax attention whose scale is folded into the query. Definitions: `attend` and `attend_with_shared`.

Unlike a library's, its tiles shrink to windows of 16 tokens, and its keys are dealt out when there are few queries.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from gis_engine.ops import gpu
from gis_engine.ops.fused.parts import block, span, stages_that_fit
from gis_engine.ops.merging import merge_splits
from gis_engine.ops.triton_parts import LOG2_E, add_values, advance_softmax, await_inputs, launch, load_rows, store_rows

_ABSENT = None, 0, 0
_FEWEST_KEYS_IN_SPLIT = 256


def attend(query: Tensor, key: Tensor, value: Tensor, heads: int = 1, bias: Tensor | None = None) -> Tensor:
    return _run(query, key, value, heads, bias, None)


def attend_with_shared(
    query: Tensor, key: Tensor, value: Tensor, heads: int, shared: tuple[Tensor, Tensor, Tensor]
) -> Tensor:
    return _run(query, key, value, heads, None, shared)


def _run(
    query: Tensor, key: Tensor, value: Tensor, heads: int, bias: Tensor | None, shared: tuple[Tensor, ...] | None
) -> Tensor:
    (batch, queries, channels), keys = query.shape, key.shape[1]
    out, width = query.new_empty(query.shape), channels // heads
    tile = attention_tile(query, queries, keys, width)
    programs = batch * heads * gpu.count_blocks(queries, tile["QUERIES"])
    splits = 1 if shared or queries <= 16 else count_splits(query, programs, keys)
    sums, log_totals = out, None
    if splits > 1:
        sums = query.new_empty(batch, splits, queries * heads, width)
        log_totals = query.new_empty(sums.shape[:3], dtype=torch.float32)
    far = (*gpu.as_rows(shared[0]), *gpu.as_rows(shared[1]), shared[2].contiguous()) if shared else (*_ABSENT * 2, None)
    launch(
        _attend,
        [programs, splits],
        *(*gpu.as_rows(query), *gpu.as_rows(key), *gpu.as_rows(value), None if bias is None else bias.contiguous()),
        *(*far, sums, log_totals, queries, keys, *(shared[2].shape if shared else (1, 0))),
        **{"HEADS": heads, "WIDTH": width, "BLOCK": block(width), **tile},
    )
    if log_totals is not None:
        merge_splits(sums, log_totals, out)
    return out


def count_splits(like: Tensor, programs: int, keys: int) -> int:
    return gpu.count_splits(programs, gpu.card_of(like.device).multiprocessors, keys // _FEWEST_KEYS_IN_SPLIT)


def attention_tile(like: Tensor, queries: int, keys: int, width: int) -> dict[str, Any]:
    # Only Hopper's tensor cores read from shared memory, which leaves registers for more keys of a wide head.
    hopper, padded = gpu.card_of(like.device).capability[0] == 9, block(width)
    height = min(block(queries), 64 if padded <= 128 else 128 if hopper else 32)
    most = 128 if height == 16 and padded <= 32 else min((8192 if hopper else 4096) // padded, 64)
    step = min(block(keys), most)
    stages = stages_that_fit(like, 2 * step * padded, height * padded, 1 if keys <= step else 2 if padded == 128 else 3)
    warps = 1 if height == step == 16 and width <= 128 else 8 if height == 128 else 4
    return {"QUERIES": height, "KEYS": step, "num_warps": warps, "num_stages": stages}


@triton.jit
def _read(
    asking: tl.tensor,
    state: tl.tuple,
    key: tl.tensor,
    key_row: int,
    value: tl.tensor,
    value_row: int,
    bias: tl.tensor,
    start: int,
    stop: int,
    WIDTH: tl.constexpr,
    KEYS: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """Take the keys from `start` to `stop` into an online softmax."""
    sums, peak, total = state
    for first in range(start, stop, KEYS):
        slot = first + tl.arange(0, KEYS)
        exists = slot < stop
        logits = tl.dot(asking, tl.trans(load_rows(key + slot * key_row, exists, 0, WIDTH, asking.shape[1])))
        if bias is not None:
            logits += tl.load(bias + slot, exists, other=0.0)[None, :]
        logits = tl.where(exists[None, :], logits * LOG2_E, float("-inf"))
        weights, decay, peak, total = advance_softmax(logits, peak, total)
        sums = add_values(sums * decay[:, None], weights, value + slot * value_row, exists, 0, WIDTH)
    return sums, peak, total


@triton.jit(do_not_specialize=["queries", "keys", "group", "shared_keys"])
def _attend(
    query: tl.tensor,
    query_image: int,
    query_row: int,
    key: tl.tensor,
    key_image: int,
    key_row: int,
    value: tl.tensor,
    value_image: int,
    value_row: int,
    bias: tl.tensor,  # [B, keys] or None
    shared_key: tl.tensor,  # one set for each `group` images, or None
    shared_key_image: int,
    shared_key_row: int,
    shared_value: tl.tensor,
    shared_value_image: int,
    shared_value_row: int,
    shared_bias: tl.tensor,  # [group, shared_keys]
    out: tl.tensor,  # [B, splits, queries, HEADS, WIDTH]
    log_totals: tl.tensor,  # [B, splits, queries, HEADS], or None with one split
    queries: int,
    keys: int,
    group: int,
    shared_keys: int,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    await_inputs(EARLY)
    tiles, split, splits = tl.cdiv(queries, QUERIES), tl.program_id(1), tl.num_programs(1)
    row, head = span(tl.program_id(0) % tiles, QUERIES), tl.program_id(0) // tiles % HEADS
    image, first = (tl.program_id(0) // (tiles * HEADS)).to(tl.int64), head * WIDTH
    asking = load_rows(query + image * query_image + first + row * query_row, row < queries, 0, WIDTH, BLOCK)
    nothing = tl.zeros((QUERIES,), tl.float32)
    state = tl.zeros((QUERIES, BLOCK), tl.float32), nothing - float("inf"), nothing
    steps = tl.cdiv(keys, KEYS)
    start, stop = steps * split // splits * KEYS, tl.minimum(steps * (split + 1) // splits * KEYS, keys)
    if bias is not None:
        bias += image * keys
    key, value = key + image * key_image + first, value + image * value_image + first
    state = _read(asking, state, key, key_row, value, value_row, bias, start, stop, WIDTH, KEYS)
    if shared_key is not None:
        key = shared_key + image // group * shared_key_image + first
        value = shared_value + image // group * shared_value_image + first
        weights = shared_bias + image % group * shared_keys
        state = _read(asking, state, key, shared_key_row, value, shared_value_row, weights, 0, shared_keys, WIDTH, KEYS)
    sums, peak, total = state
    total = tl.where(total == 0, 1.0, total)
    place = ((image * splits + split) * queries + row) * HEADS + head
    store_rows(out + place * WIDTH, row < queries, 0, sums / total[:, None], WIDTH)
    if log_totals is not None:
        tl.store(log_totals + place, peak + tl.log2(total), row < queries)
