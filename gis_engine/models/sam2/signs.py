"""What can be measured of a frame's mask. The R-score and the memory bank's rules are built on these numbers.

K objects lie on a grid of H x W = N tokens. A remembered frame keeps S of them. There are A conditioning frames.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gis_engine.models.sam2.memory_bank import CONDITIONING_SLOTS, NEVER, ConditioningFrames, Entry, MemoryBank
from gis_engine.models.sam2.tokens import BLOCK, Selection, dilate
from gis_engine.ops.fusion import fused

# Logits beyond this count as sure. Otherwise the whole background would add up to a doubt.
SURE_LOGIT = 6
# A mask that moves more tokens than this in one frame has jumped.
JUMP_TOKENS = 4
# The weight of other tokens in a mean over the object, so that with no object it is the plain mean.
OFF_OBJECT = 1e-6


class Signs(NamedTuple):
    """All are fp32."""

    area: Tensor  # [K] the mask's share of the frame
    # As in GIS: how well the conditioning frames explain the features, over the whole frame and over the object.
    transfer: Tensor  # [K] from 0 to 1
    misfit: Tensor  # [K, A] the mean squared distance from the object's features to each conditioning frame's
    stray_doubt: Tensor  # [K] doubtful pixels away from the mask's edge, for each pixel of edge
    stayed: Tensor  # [K] the share of the object that lies near where it was in the frame before
    likeness: Tensor  # [K] the cosine between this frame's thumbnail and that of the frame before
    map: Tensor  # [K, H, W] the reliability map


@fused("gis_engine.models.sam2.kernels.signs:describe")
def describe(embedding: Tensor, kept: Selection, height: int) -> tuple[Tensor, Tensor]:
    """From a frame's embedding `[N, 256]`, two kinds of unit vector.

    They are the keys `[K, S, 256]` of the `kept` tokens, and a thumbnail `[K, D]` that small movements barely change.
    """
    # Uncentred, all tokens look alike.
    centred = embedding - embedding.mean(0)
    grid = centred.view(1, height, -1, centred.shape[1]).permute(0, 3, 1, 2)
    thumbnail = F.normalize(F.avg_pool2d(grid, BLOCK).flatten().float(), dim=0)
    return F.normalize(kept.look_up(centred), dim=-1), thumbnail.repeat(kept.tokens.shape[0], 1)


@fused("gis_engine.models.sam2.kernels.signs:measure", floor=0.5)
def measure(logits: Tensor, entry: Entry, bank: MemoryBank, static_shapes: bool) -> Signs:
    """logits `[K, 4 H, 4 W]`, their entry, and the bank from before the frame."""
    occupied, distances = entry.occupied.flatten(1), _distances(entry.keys, bank.conditioning, static_shapes)
    transfer = (-distances.amin(1)).exp().gather(1, entry.kept.row_of)

    # Doubt along the edge is only blur. Elsewhere it is a part that may be missing or wrong.
    mask, magnitude = logits > 0, logits.abs()
    edge = dilate(mask, 1) & dilate(~mask, 1)
    doubt = (magnitude / -2).sigmoid() * (magnitude < SURE_LOGIT)
    certainty = 1 - 2 * F.avg_pool2d(doubt[:, None], 4)[:, 0]
    return Signs(
        area=mask.float().mean((1, 2)),
        transfer=(transfer.mean(1) + _object_mean(transfer, occupied)) / 2,
        misfit=_object_mean(distances, occupied.gather(1, entry.kept.tokens)[:, None]),
        stray_doubt=(doubt * ~edge).sum((1, 2)) / (edge.sum((1, 2)) + 1),
        stayed=_object_mean(dilate(bank.recent.occupied, JUMP_TOKENS).flatten(1), occupied),
        likeness=(bank.recent.thumbnail * entry.thumbnail).sum(1),
        map=transfer.view(certainty.shape) * certainty,
    )


def _distances(keys: Tensor, conditioning: ConditioningFrames, static_shapes: bool) -> Tensor:
    """From each of the keys `[K, S, 256]` to its best match in each conditioning frame, squared: `[K, A, S]`."""
    # Unused slots come last, and repeat the first.
    used = CONDITIONING_SLOTS if static_shapes else int((conditioning.ages != NEVER).sum(1).max())
    similarities = (keys @ conditioning.keys[:, :used].flatten(1, 2).mT).unflatten(2, (used, -1))
    distances = (2 - 2 * similarities.amax(3).float()).clamp(min=0).mT
    return torch.cat([distances, *[distances[:, :1]] * (CONDITIONING_SLOTS - used)], 1)


def _object_mean(values: Tensor, on_object: Tensor) -> Tensor:
    """values `[K, ..., S]`, bool on_object broadcast to them -> `[K, ...]`."""
    weights = on_object.float() + OFF_OBJECT
    return (values * weights).sum(-1) / weights.sum(-1)
