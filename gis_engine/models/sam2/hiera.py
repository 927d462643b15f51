"""A block of the Hiera image encoder, and the orders in which it takes its tokens."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gis_engine.models.layers import CPU_CHUNK, Dense, FeedForward, attend, attend_with_shared, is_eager_cpu
from gis_engine.models.sam2.weights import Weights, scaled, side_by_side

# The CPU kernels take heads in multiples of this. Padding a head with zeros changes no result.
_HEAD_STEP = 16


def to_z_order(grid: Tensor, levels: int) -> Tensor:
    """`[B, H, W, C]` -> `[squares, 4 ** levels, C]`, for squares of `2 ** levels` a side."""
    batch, height, width, channels = grid.shape
    bits = [2] * levels
    # The last bit of x stays with the channels, as TensorRT allows only eight dimensions.
    split = grid.reshape(batch * height >> levels, *bits, width >> levels, *bits[1:], 2 * channels)
    order = [axis for level in range(levels + 1) for axis in (level, level + levels + 1)]
    return split.permute(*order).reshape(-1, 4**levels, channels)


def to_windows(grid: Tensor, side: int) -> Tensor:
    """`[B, H, W, C]` -> `[windows, side, side, C]`, padded with zeros."""
    _, height, width, channels = grid.shape
    if height % side or width % side:
        grid = F.pad(grid, (0, 0, 0, -width % side, 0, -height % side))
    rows = grid.reshape(-1, side, grid.shape[2] // side, side, channels)
    return rows.transpose(1, 2).reshape(-1, side, side, channels)


def from_windows(windows: Tensor, side: int, height: int, width: int) -> Tensor:
    """Square windows of `side` in row order, with channels last -> `[B, height, width, C]`."""
    rows, columns, channels = -(-height // side), -(-width // side), windows.shape[-1]
    grid = windows.reshape(-1, columns, side, side, channels).transpose(1, 2)
    return grid.reshape(-1, rows * side, columns * side, channels)[:, :height, :width].contiguous()


def far_bias_table(height: int, width: int, window: int) -> Tensor:
    """The bias of `Block.near_and_far`, `[windows, N / 4]`. A mean counts as four, or in its own window as none."""
    rows, columns = (torch.arange(length // 2) // (window // 2) for length in (height, width))
    windows = (rows[:, None] * (width // window) + columns).flatten()
    return torch.where(windows == windows.unique()[:, None], -math.inf, math.log(4)).float()


def _padded_heads(x: Tensor, head_width: int) -> Tensor:
    """`[heads x head_width, ...]`, with zeros after each head."""
    heads = x.unflatten(0, (-1, head_width))
    return torch.cat([heads, heads.new_zeros(len(heads), -head_width % _HEAD_STEP, *x.shape[1:])], 1).flatten(0, 1)


class Block(nn.Module):
    """One that opens a stage doubles the channels, and `pools` its queries 2x2."""

    def __init__(self, weights: Weights, head_width: int, pools: bool) -> None:
        super().__init__()
        weight, bias = weights.affine("attn.qkv")
        self.heads = len(bias) // 3 // head_width
        weight, bias = _padded_heads(weight, head_width), _padded_heads(bias, head_width)
        width = len(bias) // 3
        self.norm = weights.norm("layer_norm1", 1e-6)
        query, key_value = scaled((weight[:width], bias[:width]), head_width**-0.5), (weight[width:], bias[width:])
        self.query = Dense(*query) if pools else None
        self.qkv = Dense(*key_value) if pools else Dense(*side_by_side(query, key_value))
        self.shortcut = weights.dense("proj") if pools else None
        weight, bias = weights.affine("attn.proj")
        self.project = Dense(_padded_heads(weight.T, head_width).T, bias)
        self.mlp = FeedForward(
            weights.norm("layer_norm2", 1e-6), weights.dense("mlp.proj_in", "gelu"), weights.dense("mlp.proj_out")
        )

    def forward(self, patches: Tensor) -> Tensor:
        """Attention within each patch: `[patches, N, C]` in Z order -> `[patches, N', C']`."""
        normed = self.norm(patches)
        return self._finish(self._attend(normed), patches if self.shortcut is None else self.shortcut.pooled(normed))

    def on_grid(self, grid: Tensor, window: int | None) -> Tensor:
        """Attention within windows, or globally: `[B, H, W, C]` -> `[B, H', W', C']`."""
        batch, height, width, _ = grid.shape
        normed = self.norm(grid)
        if window is None:
            return self._finish(self._attend(normed.flatten(1, 2)).unflatten(1, (height, width)), grid)
        windows = to_windows(normed, window)
        if self.shortcut is not None:
            windows = to_z_order(windows, 1)
            height, width = height // 2, width // 2
            grid = self.shortcut.pooled(to_z_order(normed, 1)).view(batch, height, width, -1)
        attended = self._attend(windows.reshape(-1, window**2, windows.shape[-1]))
        side = window if self.shortcut is None else window // 2
        return self._finish(from_windows(attended, side, height, width), grid)

    def near_and_far(self, grid: Tensor, window: int, far_bias: Tensor) -> Tensor:
        """For global attention: a window sees its own tokens, and the others as means of 2x2. `[B, H, W, C]`."""
        _, height, width, _ = grid.shape
        normed = self.norm(grid)
        means = F.avg_pool2d(normed.permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1).flatten(1, 2)
        query, key, value = self.qkv(to_windows(normed, window).flatten(1, 2)).chunk(3, -1)
        _, far_key, far_value = self.qkv(means).chunk(3, -1)
        joined = attend_with_shared(query, key, value, self.heads, (far_key, far_value, far_bias))
        return self._finish(from_windows(joined, window, height, width), grid)

    def _attend(self, windows: Tensor) -> Tensor:
        size = windows.shape[:2].numel() * len(self.qkv.bias)
        # Halving something barely too large for the cache would cost more in copies than it saves.
        if is_eager_cpu(windows) and len(windows) > 1 and size > 1.5 * CPU_CHUNK:
            return torch.cat([self._attend(half) for half in windows.chunk(2)])
        if self.query is None:
            query, key, value = self.qkv(windows).chunk(3, -1)
        else:
            query, (key, value) = self.query.pooled(windows), self.qkv(windows).chunk(2, -1)
        return attend(query, key, value, self.heads)

    def _finish(self, attended: Tensor, residual: Tensor) -> Tensor:
        x = self.project(attended, residual)
        return self.mlp(x, x)
