"""Dot products and sums over each token's window, from stock torch operations on any device.

A grid is flat here, [tokens, channels], and a token is its row-major index.
"""

from collections.abc import Iterator
from functools import cached_property, lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

TILE_HEIGHT, TILE_WIDTH = 4, 8
CPU_TILES_AT_ONCE = 16  # their halos and products stay in the cache
GPU_TILES_AT_ONCE = 256

BAND_TOKENS = 128
TOKENS_AT_ONCE = 1024
# oneDNN compiles a kernel for each new shape of matmul, so sizes are rounded up to these.
ROW_STEP, BAND_STEP = 64, 128


def round_up(size: int, step: int) -> int:
    return size + -size % step


def repeat_last(indices: Tensor, step: int) -> Tensor:
    """Lengthen `indices` [n] to a multiple of `step` by repeating the last."""
    return torch.cat([indices, indices[-1:].expand(-len(indices) % step)])


class Windows:
    """Index tables for one grid and window. A place outside the grid points at the nearest token inside."""

    def __init__(
        self, height: int, width: int, window: int, device: torch.device, tile_height: int = TILE_HEIGHT
    ) -> None:
        self.height, self.width, self.device = height, width, device
        self.radius_y, self.radius_x = min(window // 2, height - 1), min(window // 2, width - 1)
        self.rows, self.columns = 2 * self.radius_y + 1, 2 * self.radius_x + 1
        self.size = self.rows * self.columns
        self.tile_height, self.tile_width = min(tile_height, height), min(TILE_WIDTH, width)
        self.halo_height = self.tile_height + 2 * self.radius_y
        self.halo_width = self.tile_width + 2 * self.radius_x
        self.tiles_at_once = CPU_TILES_AT_ONCE if device.type == "cpu" else GPU_TILES_AT_ONCE

    @cached_property
    def neighbors(self) -> tuple[Tensor, Tensor]:
        """Each token's window [tokens, size], and a bias of the same shape: 0 inside the grid, -inf outside."""
        tokens, inside = self._rectangles(1, 1, self.radius_y, self.radius_x)
        return tokens, inside.float().log_()

    @cached_property
    def tiles(self) -> Tensor:
        """Each tile's tokens [tiles, tile tokens]. The last tile of a row or column overlaps the one before."""
        return self._rectangles(self.tile_height, self.tile_width, 0, 0)[0]

    @cached_property
    def halos(self) -> Tensor:
        """The tokens that each tile's windows cover, [tiles, halo tokens]."""
        return self._rectangles(self.tile_height, self.tile_width, self.radius_y, self.radius_x)[0]

    @cached_property
    def halos_inside(self) -> Tensor:
        """Which places of `halos` lie inside the grid."""
        return self._rectangles(self.tile_height, self.tile_width, self.radius_y, self.radius_x)[1]

    def reach(self, dtype: torch.dtype, beyond: float) -> Tensor:
        """[1, tile tokens, halo tokens]: 0 where a halo's place is in a token's window, `beyond` elsewhere."""
        bias = torch.full((1, self.tiles.shape[1], self.halos.shape[1]), beyond, dtype=dtype, device=self.device)
        self.within_halos(bias).zero_()
        return bias

    def within_halos(self, pairs: Tensor) -> Tensor:
        """View contiguous [tiles, tile tokens, halo tokens] as [tiles, y, x, window row, window column]."""
        tile_stride, token_stride, _ = pairs.stride()
        return pairs.as_strided(
            (len(pairs), self.tile_height, self.tile_width, self.rows, self.columns),
            (
                tile_stride,
                self.tile_width * token_stride + self.halo_width,
                token_stride + 1,
                self.halo_width,
                1,
            ),
        )

    def dot_products(self, left: Tensor, right: Tensor, tokens: Tensor | None) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield some tokens p [n] and left[p] . right[q] over their windows [n, size], until `tokens` are done.

        `tokens` ascend; None stands for all. A token may come twice, and others may come too.
        """
        count = len(left) if tokens is None else len(tokens)
        band_cost = count * min(self.rows + 2, self.height) * self.width
        tile_cost = len(left) * self.halo_height * self.halo_width
        # Only large matmuls run at bf16's full speed, about six times fp32's.
        if left.is_cpu and band_cost < tile_cost * (6 if left.dtype == torch.bfloat16 else 1):
            chosen = repeat_last(torch.arange(count) if tokens is None else tokens, ROW_STEP)
            for part in chosen.split(TOKENS_AT_ONCE):
                yield part, self._band_products(left, right, part)
            return
        for tiles, halos in zip(
            self.tiles.split(self.tiles_at_once), self.halos.split(self.tiles_at_once), strict=True
        ):
            pairs = torch.bmm(F.embedding(tiles, left), F.embedding(halos, right).mT)
            yield tiles.flatten(), self.within_halos(pairs).reshape(-1, self.size)

    def weighted_sum(self, tokens: Tensor | None, weights: Tensor, values: Tensor) -> Tensor:
        """Sum `values` [all tokens, D] over the windows of `tokens` [n] with `weights` [n, size]: [n, D]."""
        table = self.neighbors[0] if tokens is None else self.neighbors[0].index_select(0, tokens)
        return F.embedding_bag(table, values, per_sample_weights=weights, mode="sum")

    def _band_products(self, left: Tensor, right: Tensor, tokens: Tensor) -> Tensor:
        """Multiply each run of tokens by the rows of `right` that it reaches, which need no copy."""
        lefts, table = left.index_select(0, tokens), self.neighbors[0].index_select(0, tokens)
        products = left.new_empty(table.shape)
        reach = self.radius_y * self.width + self.radius_x
        listed = tokens.tolist()
        for first in range(0, len(listed), BAND_TOKENS):
            run = slice(first, first + BAND_TOKENS)
            # Whole rows, since a window clipped at the top or bottom points anywhere along that row.
            start = max(listed[first] - reach, 0) // self.width * self.width
            stop = min(round_up(listed[run][-1] + reach + 1, self.width), len(right))
            length = min(round_up(stop - start, BAND_STEP), len(right))
            start = min(start, len(right) - length)
            band = F.linear(lefts[run], right[start : start + length])
            torch.gather(band, 1, table[run] - start, out=products[run])
        return products

    def _rectangles(self, rows: int, columns: int, margin_y: int, margin_x: int) -> tuple[Tensor, Tensor]:
        """Cover the grid with rectangles, grow each by a margin; give their tokens and which of them exist."""

        def axis(length: int, step: int, margin: int) -> tuple[Tensor, Tensor]:
            starts = torch.arange(0, length, step, device=self.device).clamp(max=length - step)
            places = starts[:, None] + torch.arange(-margin, step + margin, device=self.device)
            nearest = places.clamp(0, length - 1)
            return nearest, nearest == places

        y, y_inside = axis(self.height, rows, margin_y)
        x, x_inside = axis(self.width, columns, margin_x)
        tokens = y[:, None, :, None] * self.width + x[None, :, None, :]
        inside = y_inside[:, None, :, None] & x_inside[None, :, None, :]
        return tokens.flatten(2).flatten(0, 1), inside.flatten(2).flatten(0, 1)


_remembered = lru_cache(maxsize=4)(Windows)


def windows_of(grid: Tensor, window: int) -> Windows:
    """The tables for `grid` [B, H, W, C]. A CUDA graph must own what it reads, so only the CPU's are kept."""
    return (_remembered if grid.is_cpu else Windows)(grid.shape[1], grid.shape[2], window, grid.device)
