"""How far to trust a frame's mask: the default model's R-score and reliability map.

As in GIS, a token is reliable if the annotated frames can explain its feature, and a frame's score
averages that over the whole frame and over the object. The other factors are the decoder's own
doubts, and signs of a jump or a cut.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from gis_engine.models.base import Reliability
from gis_engine.models.sam2.decoder import DecoderOutputs
from gis_engine.models.sam2.memory_bank import CONDITIONING_SLOTS, NEVER, ConditioningFrames, Entry, MemoryBank
from gis_engine.models.sam2.tokens import BLOCK, Selection, dilate

# Above this, how well a frame is explained says little about its mask; below it, the object is in doubt.
_FAMILIAR = 0.35
# Logits beyond this count as sure. Otherwise the whole background would add up to a doubt.
_SURE_LOGIT = 6
# The score falls by this share for each doubtful pixel away from the edge, per pixel of edge.
_DOUBT_RATE = 0.1
# A mask that moves more tokens than this in one frame has jumped.
_JUMP_TOKENS = 4
# Consecutive frames whose thumbnails are less alike than this are taken for a cut.
_CUT_SIMILARITY = 0.4
# No one sign of trouble takes a score lower, so that frames which share it are still ranked by the others.
_LEAST_FACTOR = 0.3


def describe(embedding: Tensor, kept: Selection, height: int) -> tuple[Tensor, Tensor]:
    """From a frame's embedding `[N, 256]`, two kinds of unit vector.

    They are the keys `[K, S, 256]` of the `kept` tokens, and a thumbnail `[K, D]` that small movements barely change.
    """
    # Uncentred, all tokens look alike.
    centred = embedding - embedding.mean(0)
    grid = centred.view(1, height, -1, centred.shape[1]).permute(0, 3, 1, 2)
    thumbnail = F.normalize(F.avg_pool2d(grid, BLOCK).flatten().float(), dim=0)
    return F.normalize(kept.look_up(centred), dim=-1), thumbnail.repeat(kept.tokens.shape[0], 1)


def transfer_distances(keys: Tensor, conditioning: ConditioningFrames, static_shapes: bool) -> Tensor:
    """From each of the keys `[K, S, 256]` to its best match in each conditioning frame, squared: `[K, A, S]`."""
    # Unused slots come last, and repeat the first.
    used = CONDITIONING_SLOTS if static_shapes else int((conditioning.ages != NEVER).sum(1).max())
    similarities = (keys @ conditioning.keys[:, :used].flatten(1, 2).mT).unflatten(2, (used, -1))
    distances = (2 - 2 * similarities.amax(3).float()).clamp(min=0).mT
    return torch.cat([distances, *[distances[:, :1]] * (CONDITIONING_SLOTS - used)], 1)


def misfit(distances: Tensor, entry: Entry) -> Tensor:
    """The mean of the distances `[K, A, S]` on each object: `[K, A]`."""
    return _object_mean(distances, entry.occupied.flatten(1).gather(1, entry.kept.tokens)[:, None])


def assess(logits: Tensor, outputs: DecoderOutputs, distances: Tensor, entry: Entry, bank: MemoryBank) -> Reliability:
    """logits `[K, 4 H, 4 W]`, distances `[K, A, S]`, and the bank from before the frame."""
    occupied = entry.occupied.flatten(1)
    transfer = (-distances.amin(1)).exp().gather(1, entry.kept.row_of)
    transfer_score = (transfer.mean(1) + _object_mean(transfer, occupied)) / 2

    # Doubt along the edge is only blur. Elsewhere it is a part that may be missing or wrong.
    mask, magnitude = logits > 0, logits.abs()
    edge = dilate(mask, 1) & dilate(~mask, 1)
    doubt = (magnitude / -2).sigmoid() * (magnitude < _SURE_LOGIT)
    stray_doubt = (doubt * ~edge).sum((1, 2)) / (edge.sum((1, 2)) + 1)

    stayed = _object_mean(dilate(bank.recent.occupied, _JUMP_TOKENS).flatten(1), occupied)
    same_shot = (bank.recent.thumbnail * entry.thumbnail).sum(1) / _CUT_SIMILARITY
    seen = outputs.predicted_iou * (-_DOUBT_RATE * stray_doubt).exp() * (transfer_score / _FAMILIAR).clamp(max=1)
    seen = seen * stayed.clamp(min=_LEAST_FACTOR)
    # A missing object may be lost, unless the sweep set out from a frame where it was marked absent.
    missing = (-outputs.object_score).sigmoid() * torch.where(bank.conditioning.absent, 1.0, _LEAST_FACTOR).float()
    score = torch.where(mask.any((1, 2)), seen, missing) * same_shot.clamp(_LEAST_FACTOR, 1.0) ** 2
    certainty = 1 - 2 * F.avg_pool2d(doubt[:, None], 4)[:, 0]
    return Reliability(score, transfer.view(certainty.shape) * certainty)


def _object_mean(values: Tensor, on_object: Tensor) -> Tensor:
    """values `[K, ..., S]`, bool on_object broadcast to them -> `[K, ...]`; the plain mean for no object."""
    weights = on_object.float() + 1e-6
    return (values * weights).sum(-1) / weights.sum(-1)
