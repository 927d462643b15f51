"""The pieces that the Triton kernels are built from.

A program owns a block of *centres* and streams blocks of *others* past them. Logits are in units of log 2.
"""

import math
from collections.abc import Sequence
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from gis_engine.ops import gpu

TILE = tl.constexpr(gpu.TILE)
CENTERS = tl.constexpr(gpu.TILE**2)
LOG2_E = tl.constexpr(math.log2(math.e))


def launch(kernel: Any, grid: Sequence[int], *arguments: Any, **options: Any) -> None:
    """Start a kernel that opens with `await_inputs`. Its first argument is a tensor."""
    device = arguments[0].device
    # From Hopper on, a kernel can be set up while the one before it runs.
    early = device.type != "cpu" and gpu.card_of(device).capability[0] >= 9
    kernel[tuple(grid)](*arguments, **options, EARLY=early, **({"launch_pdl": True} if early else {}))


@triton.jit
def await_inputs(EARLY: tl.constexpr) -> None:
    """Nothing may be read or written before this."""
    if EARLY:
        tl.extra.cuda.gdc_wait()
        tl.extra.cuda.gdc_launch_dependents()


def block_sizes(features: Tensor, depth: int, widest: int = 256) -> dict[str, Any]:
    """The constants and options of a kernel that reads `features` [..., C] and values of `depth` channels.

    Up to `widest` channels of the centres stay on the chip. The limits are those at which no register spills.
    """
    channels, size = features.shape[-1], features.element_size()
    # Only aligned halves reach the tensor cores without passing through registers: fp32 is split there into
    # the operands of three TF32 matmuls.
    direct = size == 2 and channels % 16 == 0
    channel_block = max(16, triton.next_power_of_2(channels))
    if not direct or channel_block > widest:
        channel_block = min(channel_block, 32)
    depth_block = min(max(16, triton.next_power_of_2(depth)), 128 if direct and depth % 16 == 0 else 64)
    resident, streamed = gpu.TILE**2 * channel_block * size, (channel_block + depth_block) * size
    card = gpu.card_of(features.device)
    spare = card.shared_memory - resident - 8192
    # Hopper's tensor cores read their operands from shared memory, which leaves registers for more others.
    others = 64 if direct and channels <= widest and card.capability[0] == 9 else 32
    return {
        "CHANNELS": channels,
        "CHANNEL_BLOCK": channel_block,
        "DEPTH": depth,
        "DEPTH_BLOCK": depth_block,
        "OTHERS": others,
        "num_warps": 4 if direct else 8,
        "num_stages": min(3, spare // (others * streamed)),
    }


@triton.jit
def load_rows(rows: tl.tensor, present: tl.tensor, first: int, count: int, BLOCK: tl.constexpr) -> tl.tensor:
    """BLOCK channels from `first` on, of rows of `count`: [rows, BLOCK], with zeros for what is not there."""
    channel = first + tl.arange(0, BLOCK)
    return tl.load(rows[:, None] + channel[None, :], present[:, None] & (channel < count)[None, :], other=0.0)


@triton.jit
def store_rows(rows: tl.tensor, present: tl.tensor, first: int, block: tl.tensor, count: int) -> None:
    channel = first + tl.arange(0, block.shape[1])
    tl.store(rows[:, None] + channel[None, :], block, present[:, None] & (channel < count)[None, :])


@triton.jit
def squares(block: tl.tensor) -> tl.tensor:
    wide = block.to(tl.float32)
    return tl.sum(wide * wide, 1)


@triton.jit
def multiply(
    centers: tl.tensor,
    center_rows: tl.tensor,
    center_present: tl.tensor,
    other_rows: tl.tensor,
    other_present: tl.tensor,
    CHANNELS: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """The dot products [centres, others] and the others' squared lengths, which cost nothing if unused.

    `centers` is the first block of channels. Where that is not all of them, the centres are read again.
    """
    BLOCK: tl.constexpr = centers.shape[1]
    if CHANNELS <= BLOCK:
        others = load_rows(other_rows, other_present, 0, CHANNELS, BLOCK)
        products = tl.dot(centers, tl.trans(others), input_precision="tf32x3")
        lengths = squares(others)
    else:
        products = tl.zeros((center_rows.shape[0], other_rows.shape[0]), tl.float32)
        lengths = tl.zeros((other_rows.shape[0],), tl.float32)
        for first in range(0, CHANNELS, BLOCK):
            part = load_rows(center_rows, center_present, first, CHANNELS, BLOCK)
            others = load_rows(other_rows, other_present, first, CHANNELS, BLOCK)
            products = tl.dot(part, tl.trans(others), products, input_precision="tf32x3")
            lengths += squares(others)
    return products, lengths


@triton.jit
def advance_softmax(logits: tl.tensor, peak: tl.tensor, total: tl.tensor) -> tuple[tl.tensor, ...]:
    """One block of an online softmax: its weights, the factor for earlier sums, the new peak and total."""
    new_peak = tl.maximum(peak, tl.max(logits, 1))
    base = tl.where(new_peak == float("-inf"), 0.0, new_peak)
    weights, decay = tl.exp2(logits - base[:, None]), tl.exp2(peak - base)
    return weights, decay, new_peak, total * decay + tl.sum(weights, 1)


@triton.jit
def shares_of(logits: tl.tensor, log_totals: tl.tensor) -> tl.tensor:
    """Weights under totals [others] from an earlier pass, whose rounding must not lift one above 1."""
    return tl.exp2(tl.minimum(logits - log_totals[None, :], 0.0))


@triton.jit
def add_values(
    sums: tl.tensor, weights: tl.tensor, rows: tl.tensor, present: tl.tensor, first: int, DEPTH: tl.constexpr
) -> tl.tensor:
    values = load_rows(rows, present, first, DEPTH, sums.shape[1])
    return tl.dot(weights.to(values.dtype), values, sums, input_precision="tf32x3")


@triton.jit
def locate_tile(height: int, width: int) -> tuple[tl.tensor, ...]:
    """This program's image and corner, then its tokens' rows and columns and which of them exist."""
    across, down = tl.cdiv(width, TILE), tl.cdiv(height, TILE)
    tile = tl.program_id(0)
    top, left = tile // across % down * TILE, tile % across * TILE
    y, x = top + tl.arange(0, CENTERS) // TILE, left + tl.arange(0, CENTERS) % TILE
    return (tile // (across * down)).to(tl.int64), top, left, y, x, (y < height) & (x < width)


@triton.jit
def count_halo_steps(top: int, height: int, RADIUS: tl.constexpr, OTHERS: tl.constexpr) -> tl.tensor:
    rows = tl.minimum(top + TILE + RADIUS, height) - tl.maximum(top - RADIUS, 0)
    return tl.cdiv(rows * (TILE + 2 * RADIUS), OTHERS)


@triton.jit
def locate_halo(
    step: int, top: int, left: int, height: int, width: int, RADIUS: tl.constexpr, OTHERS: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """The rows and columns of one step's others in the tile's halo, and which of them exist."""
    place = step * OTHERS + tl.arange(0, OTHERS)
    y = tl.maximum(top - RADIUS, 0) + place // (TILE + 2 * RADIUS)
    x = left - RADIUS + place % (TILE + 2 * RADIUS)
    return y, x, (y < height) & (x >= 0) & (x < width)


@triton.jit
def in_window(y: tl.tensor, x: tl.tensor, other_y: tl.tensor, other_x: tl.tensor, RADIUS: tl.constexpr) -> tl.tensor:
    return (tl.abs(y[:, None] - other_y[None, :]) <= RADIUS) & (tl.abs(x[:, None] - other_x[None, :]) <= RADIUS)
