"""Choosing the tokens that take part. In each 4x4 block, one proxy token stands for those left out."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gis_engine.ops.fusion import fused

BLOCK = 4
# Row counts are rounded up to this, since the CPU's matrix library compiles code for each new shape.
_ROW_BUCKET = 32
# A token's depth in its object is the object's share of a square this wide around it.
DEPTH_SQUARE = 5
# Enough to tell any two such shares apart.
_DEPTH_LEVELS = 1000


def take(rows: Tensor, index: Tensor) -> Tensor:
    """rows `[K, R, ...]`, index `[K, S]` -> `[K, S, ...]`."""
    starts = torch.arange(rows.shape[0], device=index.device)[:, None] * rows.shape[1]
    return look_up(rows.flatten(0, 1), index + starts)


def look_up(table: Tensor, index: Tensor) -> Tensor:
    """table `[N, ...]`, index `[K, S]` -> `[K, S, ...]`."""
    return table.index_select(0, index.flatten()).unflatten(0, index.shape)


class Selection(NamedTuple):
    """R rows for each of K objects, on a grid of N tokens. The rows in use come first."""

    tokens: Tensor  # [K, R] the token in each row; none comes twice
    bias: Tensor  # [K, R] log of the number of tokens that the row stands for; -inf for padding
    row_of: Tensor  # [K, N] the row that stands for each token

    def first(self, rows: int) -> "Selection":
        """Without the padding beyond that many rows."""
        return Selection(self.tokens[:, :rows], self.bias[:, :rows], self.row_of)

    def distinct(self) -> "Selection":
        """Just one object's rows, if all have the same. `spread` then repeats a result for all."""
        return self

    def look_up(self, table: Tensor) -> Tensor:
        """`[N, ...]`, shared by all objects -> `[K, R, ...]`."""
        return look_up(table, self.tokens)

    def gather(self, grid: Tensor) -> Tensor:
        """`[K, N, ...]` -> `[K, R, ...]`."""
        return take(grid, self.tokens)

    def spread(self, rows: Tensor) -> Tensor:
        """`[K, R, ...]` -> `[K, N, ...]`, where a token that is left out repeats its proxy."""
        return take(rows, self.row_of)

    def key_bias(self, dtype: torch.dtype) -> Tensor | None:
        """For attention over the rows: `[K, R]`."""
        return self.bias.to(dtype)

    def selected(self) -> Tensor | None:
        """Which tokens have a row of their own: bool `[K, N]`."""
        owners = self.tokens.gather(1, self.row_of)
        return owners == torch.arange(owners.shape[1], device=owners.device)


class AllTokens(Selection):
    """The dense twin: every token in order, which needs no look-up and no bias."""

    @classmethod
    def of(cls, objects: int, count: int, device: torch.device) -> "AllTokens":
        tokens = torch.arange(count, device=device).expand(objects, -1)
        return cls(tokens, torch.zeros(count, dtype=torch.float32, device=device).expand(objects, -1), tokens)

    def distinct(self) -> Selection:
        return AllTokens(*(each[:1] for each in self))

    def look_up(self, table: Tensor) -> Tensor:
        return table.expand(self.tokens.shape[0], *table.shape)

    def gather(self, grid: Tensor) -> Tensor:
        return grid

    def spread(self, rows: Tensor) -> Tensor:
        return rows.expand(self.tokens.shape[0], *rows.shape[1:])

    def key_bias(self, dtype: torch.dtype) -> None:
        return None

    def selected(self) -> None:
        return None


def used_first(used: Tensor) -> Tensor:
    """The order that moves the used entries of bool `[K, R]` to the front."""
    # Counted, not sorted: TensorRT's sort is neither stable nor long enough.
    index, so_far = torch.arange(used.shape[1], device=used.device).expand(used.shape), used.long().cumsum(1)
    places = torch.where(used, so_far - 1, so_far[:, -1:] + index - so_far)
    return torch.zeros_like(places).scatter_(1, places, index)


def rows_needed(bias: Tensor) -> int:
    """How many rows hold every object's entries above -inf in `[K, R]`. This reads the data."""
    return -(-int((bias > -torch.inf).sum(1).max()) // _ROW_BUCKET) * _ROW_BUCKET


def occupied_tokens(mask: Tensor, scale: int) -> Tensor:
    """bool `[K, scale H, scale W]` -> `[K, H, W]`."""
    if torch.compiler.is_exporting():
        # TensorRT's compiler fails on the two reductions when their result is also an output.
        return F.max_pool2d(mask[:, None].float(), scale)[:, 0] > 0
    return mask.unflatten(1, (-1, scale)).any(2).unflatten(2, (-1, scale)).any(3)


@fused("gis_engine.models.sam2.kernels.tokens:inside_tokens")
def inside_tokens(logits: Tensor) -> Tensor:
    """The tokens in which any of the logits `[K, 4 H, 4 W]` is above 0: bool `[K, H, W]`."""
    return occupied_tokens(logits > 0, 4)


def dilate(mask: Tensor, margin: int) -> Tensor:
    """The tokens within `margin` of a mask, bool `[K, H, W]`."""
    side = 2 * margin + 1
    if torch.compiler.is_exporting():
        # TensorRT pads and unfolds no booleans.
        planes = F.max_pool2d(mask[:, None].float(), (side, 1), 1, (margin, 0))
        return F.max_pool2d(planes, (1, side), 1, (0, margin))[:, 0] > 0
    rows = F.pad(mask, (margin,) * 4).unfold(1, side, 1).any(-1)
    return rows.unfold(2, side, 1).any(-1)


class TokenSelector(nn.Module):
    """A block's proxy is its left-out token nearest to the middle, so a proxy never stands for a chosen token."""

    block_of: Tensor  # [N]
    claims: Tensor  # [N] distinct and above 0; in a block, the highest among the left-out tokens is the proxy
    strided: Tensor  # [blocks] the proxies when no token is chosen

    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        self.height, self.width = height, width
        y, x = torch.cartesian_prod(torch.arange(height), torch.arange(width)).T
        self.register_buffer("block_of", y // BLOCK * -(-width // BLOCK) + x // BLOCK)
        nearness = BLOCK**2 - (y % BLOCK - BLOCK // 2) ** 2 - (x % BLOCK - BLOCK // 2) ** 2
        self.register_buffer("claims", nearness * BLOCK**2 - y % BLOCK * BLOCK - x % BLOCK)
        proxies = self._proxies(torch.ones(1, height * width, dtype=torch.float32))
        self.register_buffer("strided", proxies[0].nonzero()[:, 0])

    def forward(self, chosen: Tensor) -> Selection:
        """chosen: bool `[K, H, W]`. The result has N rows."""
        chosen = chosen.flatten(1)
        left_out = 1 - chosen.float()
        proxies = self._proxies(left_out)
        used = chosen | proxies
        counts = torch.where(proxies, self._block_sums(left_out), 1 - left_out)
        rows = used.long().cumsum(1) - 1
        # A block has one proxy, so the sum picks its row.
        proxy_rows = self._block_sums(rows.float() * proxies).round().long()
        tokens = used_first(used)
        return Selection(tokens, counts.gather(1, tokens).log(), torch.where(chosen, rows, proxy_rows))

    @fused("gis_engine.models.sam2.kernels.tokens:around")
    def around(self, occupied: Tensor, margin: int, rows: int) -> Selection:
        """That many rows, for the tokens within `margin` of bool `[K, H, W]` and for proxies."""
        near = dilate(occupied, margin).flatten(1)
        # Of an object too large to keep whole, the inside goes first.
        depth = F.avg_pool2d(occupied[:, None].float(), DEPTH_SQUARE, 1, DEPTH_SQUARE // 2, count_include_pad=False)
        # Ranks are distinct whole numbers, so that no runtime has a tie to break.
        index = torch.arange(near.shape[1], device=near.device)
        rank = torch.where(near, (_DEPTH_LEVELS * depth.flatten(1)).round(), _DEPTH_LEVELS + 1.0) * len(index) + index
        room = rows - len(self.strided)
        kept = near & (rank <= rank.topk(room, largest=False).values[:, -1:])
        return self(kept.view(occupied.shape)).first(rows)

    def _proxies(self, left_out: Tensor) -> Tensor:
        """fp32 flags `[K, N]` -> bool `[K, N]`."""
        claims = left_out * self.claims
        return (claims == self._to_tokens(F.max_pool2d(self._to_blocks(claims), BLOCK))) & (claims > 0)

    def _block_sums(self, values: Tensor) -> Tensor:
        """`[K, N]` -> each token's block's sum. Pooled, since TensorRT scatters sums only through a plugin."""
        return self._to_tokens(F.avg_pool2d(self._to_blocks(values), BLOCK) * BLOCK**2)

    def _to_blocks(self, values: Tensor) -> Tensor:
        return F.pad(values.view(-1, 1, self.height, self.width), (0, -self.width % BLOCK, 0, -self.height % BLOCK))

    def _to_tokens(self, pooled: Tensor) -> Tensor:
        return pooled.flatten(1).index_select(1, self.block_of)
