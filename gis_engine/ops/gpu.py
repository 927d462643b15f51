"""What the Triton and CUDA launchers share: the card, the tiling and the layout of their inputs."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor

TILE = 8  # a block of threads owns TILE x TILE tokens
_SETUP = 0.08  # what a part costs before its first key and after its last, as a share of all the work


@dataclass(frozen=True)
class Card:
    capability: tuple[int, int]
    multiprocessors: int
    shared_memory: int  # the most bytes that one block may ask for


H100 = Card((9, 0), 132, 227 * 1024)


@cache
def card_of(device: torch.device) -> Card:
    """Kernels that are emulated on the CPU are planned as for an H100."""
    if device.type != "cuda":
        return H100
    found: Any = torch.cuda.get_device_properties(device)
    return Card((found.major, found.minor), found.multi_processor_count, found.shared_memory_per_block_optin)


def count_blocks(size: int, block: int) -> int:
    return -(-size // block)


def count_splits(blocks: int, room: int, most: int) -> int:
    """Into how many parts, up to `most`, to cut each block's work, on a GPU that runs `room` blocks at a time.

    The last wave of blocks takes as long as a full one, so more parts than fit at once can end sooner than fewer.
    """
    return min(range(1, max(most, 1) + 1), key=lambda parts: count_blocks(blocks * parts, room) * (1 / parts + _SETUP))


def count_tiles(grid: Tensor) -> int:
    """The tiles in all images of `grid` [B, H, W, C]."""
    return grid.shape[0] * count_blocks(grid.shape[1], TILE) * count_blocks(grid.shape[2], TILE)


def radius_of(grid: Tensor, window: int) -> int:
    """Cut a vast window down to `grid` [B, H, W, C]. Usual ones stay, so one compilation serves all grids."""
    return min(window // 2, max(grid.shape[1], grid.shape[2], 16))


def as_rows(tensor: Tensor) -> tuple[Tensor, int, int]:
    """[B, ..., C] as [B, rows, C] with adjacent channels, copied if need be, and its first two strides."""
    rows = tensor.flatten(1, -2)
    # Rows that could be aligned must be: the kernels' block sizes count on it.
    misaligned = rows.shape[2] % 16 == 0 and (rows.data_ptr() | rows.stride(0) | rows.stride(1)) % 16
    # They find a row within an image by 32-bit arithmetic.
    if misaligned or rows.stride(2) != 1 or rows.shape[1] * rows.stride(1) >= 2**31:
        rows = rows.clone(memory_format=torch.contiguous_format)
    return rows, rows.stride(0), rows.stride(1)


def as_bytes(flags: Tensor) -> Tensor:
    return flags.contiguous().view(torch.uint8)
