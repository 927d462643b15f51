"""Moving a memory bank from one view of the frame to another, which may have another grid of H x W tokens."""

import numpy as np
import torch
from torch import Tensor

from gis_engine.masks.views import View
from gis_engine.models.base import Runtime
from gis_engine.models.sam2.memory_bank import ConditioningFrames, MemoryBank, MemoryTokens
from gis_engine.models.sam2.settings import TOKEN_PIXELS
from gis_engine.models.sam2.tokens import BLOCK

Grid = tuple[int, ...]


def grid_of(bank: MemoryBank) -> Grid:
    return tuple(bank.recent.occupied.shape[1:])


def reframed(bank: MemoryBank, source: View, target: View, lent: MemoryBank | None, runtime: Runtime) -> MemoryBank:
    """The neighbour frame moves to where the new view shows it, since a step reads it through a window.

    Older frames keep their places within their own views, like those from a camera that has since turned.
    They and the conditioning frames give way to those of a `lent` bank.
    """
    recent, old, new = bank.recent, grid_of(bank), tuple(side // TOKEN_PIXELS for side in target.picture)
    starts, lengths = np.subtract(target[:2], source[:2]) / source[2:4], np.divide(target[2:4], source[2:4])
    index = runtime.upload(_nearest_tokens(new, old, starts, lengths))
    neighbor, occupied = (x.flatten(1, 2)[:, index].unflatten(1, new) for x in (recent.neighbor, recent.occupied))
    # No thumbnail of the old view can be compared with one of the new.
    blocks = (new[0] // BLOCK) * (new[1] // BLOCK)
    thumbnail = recent.thumbnail.new_zeros(len(neighbor), blocks * bank.conditioning.keys.shape[-1])
    pruned = _regridded(recent.pruned, old, new, runtime)
    if lent:
        # The last sure frame is not read yet, but its rows measure the object. So it stays, thinned to the new scale.
        last = MemoryTokens(*(x[:, :1] for x in pruned))
        merged = max(round(float((lengths * old / new).prod())), 1)
        dropped = torch.arange(last.bias.shape[2], device=last.bias.device) % merged > 0
        last = last._replace(bias=last.bias.masked_fill(dropped, -torch.inf))
        older = _regridded(lent.recent.pruned, grid_of(lent), new, runtime)
        pruned = MemoryTokens(*(torch.cat([first, rest[:, 1:]], 1) for first, rest in zip(last, older, strict=True)))
    recent = recent._replace(neighbor=neighbor, occupied=occupied, thumbnail=thumbnail, pruned=pruned)
    return MemoryBank(conditioning_on(lent or bank, new, runtime), recent)


def conditioning_on(bank: MemoryBank, grid: Grid, runtime: Runtime) -> ConditioningFrames:
    return bank.conditioning._replace(pruned=_regridded(bank.conditioning.pruned, grid_of(bank), grid, runtime))


def _regridded(pruned: MemoryTokens, old: Grid, new: Grid, runtime: Runtime) -> MemoryTokens:
    if old == new:
        return pruned
    table: Tensor = runtime.upload(_nearest_tokens(old, new, np.zeros(2), np.ones(2)))
    return pruned._replace(tokens=torch.take(table, pruned.tokens))


def _nearest_tokens(grid: Grid, other: Grid, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """For each token of a grid that covers those shares of another, the nearest of that one's: int64 `[H W]`."""
    rows, columns = (
        ((start + length * (np.arange(count) + 0.5) / count) * side).astype(np.int64).clip(0, side - 1)
        for count, side, start, length in zip(grid, other, starts, lengths, strict=True)
    )
    return (rows[:, None] * other[1] + columns).ravel()
