"""Choosing tokens. Definitions: `inside_tokens` and `TokenSelector.around`."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gis_engine.models.sam2.tokens import BLOCK, DEPTH_SQUARE, Selection, TokenSelector
from gis_engine.ops import gpu
from gis_engine.ops.fused.parts import span
from gis_engine.ops.triton_parts import await_inputs, launch

_BLOCK, _SQUARE = tl.constexpr(BLOCK), tl.constexpr(DEPTH_SQUARE)
# Every share of a square that the border may have cut is a whole number of these.
_LEVELS = tl.constexpr(3600)
_MOST_TOKENS = 8192  # one program holds them all


def inside_tokens(logits: Tensor) -> Tensor:
    objects, height, width = len(logits), logits.shape[1] // 4, logits.shape[2] // 4
    occupied = logits.new_empty(objects, height, width, dtype=torch.bool)
    grid = [gpu.count_blocks(occupied.numel(), 64)]
    launch(_inside, grid, logits.contiguous(), gpu.as_bytes(occupied), occupied.numel(), width, TOKENS=64)
    return occupied


@triton.jit(do_not_specialize=["tokens", "width"])
def _inside(
    logits: tl.tensor, occupied: tl.tensor, tokens: int, width: int, TOKENS: tl.constexpr, EARLY: tl.constexpr
) -> None:
    await_inputs(EARLY)
    token, pixel = span(tl.program_id(0), TOKENS), tl.arange(0, 16)
    place = (token // width * 16 * width + token % width * 4)[:, None] + (pixel // 4 * 4 * width + pixel % 4)[None, :]
    most = tl.max(tl.load(logits + place, (token < tokens)[:, None], other=0.0), 1)
    tl.store(occupied + token, (most > 0).to(tl.uint8), token < tokens)


def around(selector: TokenSelector, occupied: Tensor, margin: int, rows: int) -> Selection:
    (objects, height, width), count, blocks = occupied.shape, occupied[0].numel(), len(selector.strided)
    if count > _MOST_TOKENS:
        return NotImplemented
    ranks, weights, own_rows = (occupied.new_empty(objects, count, dtype=torch.int32) for _ in range(3))
    grid = gpu.count_blocks(count, 128), objects
    launch(_rank, grid, gpu.as_bytes(occupied), ranks, height, width, MARGIN=margin, TOKENS=128)
    tokens, row_of = (ranks.new_empty(objects, length, dtype=torch.int64) for length in (rows, count))
    bias = ranks.new_empty(objects, rows, dtype=torch.float32)
    launch(
        _select,
        [objects],
        *(ranks, selector.claims, weights, own_rows, tokens, bias, row_of, height, width, rows, rows - blocks),
        TOKENS=triton.next_power_of_2(count),
        BLOCKS=triton.next_power_of_2(blocks),
        num_warps=16,
    )
    return Selection(tokens, bias, row_of)


@triton.jit
def count_near(
    flags: tl.tensor, y: tl.tensor, x: tl.tensor, height: int, width: int, RADIUS: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """How many of the tokens within RADIUS of each (y, x) are set in a grid of bytes, and how many there are."""
    found, present = tl.zeros(y.shape, tl.int32), tl.zeros(y.shape, tl.int32)
    for down in tl.range(-RADIUS, RADIUS + 1, num_stages=1):
        for across in tl.static_range(-RADIUS, RADIUS + 1):
            inside = (y + down >= 0) & (y + down < height) & (x + across >= 0) & (x + across < width)
            found += tl.load(flags + (y + down) * width + x + across, inside, other=0).to(tl.int32)
            present += inside.to(tl.int32)
    return found, present


@triton.jit(do_not_specialize=["height", "width"])
def _rank(
    occupied: tl.tensor,
    ranks: tl.tensor,
    height: int,
    width: int,
    MARGIN: tl.constexpr,
    TOKENS: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    """Tokens near the object get distinct ranks, from its edge inward. The others get -1."""
    await_inputs(EARLY)
    token, count = span(tl.program_id(0), TOKENS), height * width
    start = tl.program_id(1) * count
    near, _there = count_near(occupied + start, token // width, token % width, height, width, MARGIN)
    found, present = count_near(occupied + start, token // width, token % width, height, width, _SQUARE // 2)
    rank = found * _LEVELS // tl.maximum(present, 1) * count + token
    tl.store(ranks + start + token, tl.where(near > 0, rank, -1), token < count)


@triton.jit(do_not_specialize=["height", "width", "rows", "room"])
def _select(
    ranks: tl.tensor,
    claims: tl.tensor,
    weights: tl.tensor,  # scratch: how many tokens each stands for
    own_rows: tl.tensor,  # scratch: the row of each
    tokens: tl.tensor,
    bias: tl.tensor,
    row_of: tl.tensor,
    height: int,
    width: int,
    rows: int,
    room: int,
    TOKENS: tl.constexpr,
    BLOCKS: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    """It sees the grid now in row order and now block by block, and passes results between the two in memory."""
    await_inputs(EARLY)
    image, count, token = tl.program_id(0), height * width, tl.arange(0, TOKENS)
    start = image * count
    rank = tl.load(ranks + start + token, token < count, other=-1)
    # The highest rank that there is room for, by halving.
    low, high = 0 * count, count * _LEVELS + count
    if tl.sum((rank >= 0).to(tl.int32), 0) <= room:
        low = high
    while low < high:
        middle = (low + high + 1) // 2
        fits = tl.sum(((rank >= 0) & (rank <= middle)).to(tl.int32), 0) <= room
        low, high = tl.where(fits, middle, low), tl.where(fits, high, middle - 1)

    square, inner, across = (
        tl.arange(0, BLOCKS)[:, None],
        tl.arange(0, _BLOCK * _BLOCK)[None, :],
        tl.cdiv(width, _BLOCK),
    )
    y, x = square // across * _BLOCK + inner // _BLOCK, square % across * _BLOCK + inner % _BLOCK
    member, exists = y * width + x, (y < height) & (x < width)
    member_rank = tl.load(ranks + start + member, exists, other=-1)
    kept = (member_rank >= 0) & (member_rank <= low)
    left_out = exists & ~kept
    claim = tl.load(claims + member, left_out, other=0).to(tl.int32)
    is_proxy = left_out & (claim == tl.max(claim, 1)[:, None])
    stands_for = tl.where(is_proxy, tl.sum(left_out.to(tl.int32), 1)[:, None], kept.to(tl.int32))
    tl.store(weights + start + member, stands_for, exists)
    tl.debug_barrier()

    weight = tl.load(weights + start + token, token < count, other=0)
    used = (weight > 0).to(tl.int32)
    so_far = tl.cumsum(used, 0)
    row = tl.where(used > 0, so_far - 1, tl.sum(used, 0) + token - so_far)
    listed = (token < count) & (row < rows)
    tl.store(tokens + image * rows + row, token, listed)
    logs = tl.log(tl.maximum(weight, 1).to(tl.float32))
    tl.store(bias + image * rows + row, tl.where(used > 0, logs, float("-inf")), listed)
    tl.store(own_rows + start + token, row, token < count)
    tl.debug_barrier()

    own = tl.load(own_rows + start + member, exists, other=0)
    tl.store(row_of + start + member, tl.where(kept, own, tl.sum(tl.where(is_proxy, own, 0), 1)[:, None]), exists)
