"""The local distance from stock torch operations: the CPU's path, and a GPU's last resort.

|t - n| ** 2 / 2 = |t| ** 2 / 2 + |n| ** 2 / 2 - t . n, so one matmul of a tile with its halo serves every
object. It runs in fp32 whatever the input, because the terms cancel for near-equal features.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from gis_engine.ops.precision import sum_dtype
from gis_engine.ops.windows import windows_of


def run(result: Tensor, target: Tensor, neighbor: Tensor, mask: Tensor, window: int) -> None:
    windows, dtype = windows_of(target, window), sum_dtype(target)
    # A halo's places outside the grid repeat a border token of the same window, which no minimum notices.
    beyond = windows.reach(dtype, math.inf)
    for image, out in enumerate(result.flatten(2)):
        targets, neighbors = (grid[image].flatten(0, 1).to(dtype) for grid in (target, neighbor))
        objects = mask[image].flatten(1)
        costs = torch.where(objects, _half_squares(neighbors), math.inf)
        tiles, halos = windows.tiles, windows.halos
        if mask.is_cpu:
            needed = objects.any(0).take(halos).any(1)
            tiles, halos = tiles[needed], halos[needed]
        least = torch.full_like(costs, math.inf)
        for first in range(0, len(tiles), windows.tiles_at_once):
            tokens, others = (table[first : first + windows.tiles_at_once] for table in (tiles, halos))
            pairs = torch.bmm(F.embedding(tokens, targets), F.embedding(others, neighbors).mT)
            torch.sub(beyond, pairs, out=pairs)
            for cost, object_least in zip(costs, least, strict=True):
                object_least[tokens] = (pairs + cost[others][:, None]).amin(2)
        out.copy_(least.add_(_half_squares(targets)).clamp_(min=0).tanh_())


def _half_squares(features: Tensor) -> Tensor:
    return torch.linalg.vecdot(features, features) / 2
