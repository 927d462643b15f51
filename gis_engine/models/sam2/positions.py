"""SAM 2's positional encodings, for a grid of any shape. Tables have a row for each token, in row order."""

import math

import torch
from torch import Tensor


def token_coordinates(height: int, width: int) -> Tensor:
    """(x, y) of each token: `[N, 2]`."""
    return torch.cartesian_prod(torch.arange(height), torch.arange(width)).flip(1).float()


def frequencies(count: int) -> Tensor:
    """The geometric series that the sine encoding and RoPE share: `[count]`."""
    return 10000 ** -(torch.arange(count, dtype=torch.float32) / count)


def sine_table(height: int, width: int, channels: int) -> Tensor:
    """Interleaved sines and cosines of y, then of x, each over one period: `[N, channels]`."""
    shares = (token_coordinates(height, width) + 1) / torch.tensor([width, height])
    angles = 2 * math.pi * shares.flip(1)[..., None] * frequencies(channels // 4)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)


def fourier_encoding(points: Tensor, directions: Tensor) -> Tensor:
    """points `[..., 2]` as (x, y) from 0 to 1, directions `[2, C / 2]` -> `[..., C]`."""
    angles = 2 * math.pi * ((2 * points[..., None] - 1) * directions).sum(-2)
    return torch.cat([angles.sin(), angles.cos()], -1)


def rope_table(height: int, width: int, channels: int) -> Tensor:
    """Cosines and signed sines for `rotate`: `[N + 1, 2, channels]`. The last row rotates nothing."""
    coordinates = torch.cat([token_coordinates(height, width), torch.zeros(1, 2, dtype=torch.float32)])
    angles = (coordinates[..., None] * frequencies(channels // 4)).flatten(1)
    return torch.stack([angles.cos().tile(2), torch.cat([-angles.sin(), angles.sin()], 1)], 1)


def split_pairs(layer: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    """Reorder a layer's outputs so that each pair that RoPE rotates lies half the channels apart."""
    weight, bias = (torch.cat([x[0::2], x[1::2]]) for x in layer)
    return weight, bias
