"""The window as shifted grids, from which the definitions are written. Offsets count in row-major order."""

from collections.abc import Iterator

import torch.nn.functional as F
from torch import Tensor


def fitted_window(grid: Tensor, window: int) -> int:
    """`window`, less the part that no token of `grid` [B, H, W, C] could reach."""
    return min(window, 2 * max(grid.shape[1], grid.shape[2], 1) - 1)


def shifts(grid: Tensor, window: int, fill: float = 0.0) -> Iterator[Tensor]:
    """For each offset o, the view [B, H, W, C] that holds grid[p + o] at p, or `fill` outside the grid."""
    padded = _pad(grid, window, fill)
    return (_crop(padded, window, offset) for offset in range(window**2))


def shift(grid: Tensor, window: int, offset: int) -> Tensor:
    """One of `shifts`."""
    return _crop(_pad(grid, window, 0.0), window, offset)


def _pad(grid: Tensor, window: int, fill: float) -> Tensor:
    return F.pad(grid, (0, 0) + (window // 2,) * 4, value=fill)


def _crop(padded: Tensor, window: int, offset: int) -> Tensor:
    y, x = divmod(offset, window)
    return padded[:, y : y + padded.shape[1] - window + 1, x : x + padded.shape[2] - window + 1]
