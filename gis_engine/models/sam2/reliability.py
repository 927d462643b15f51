"""How far to trust a frame's mask: the default model's R-score.

As in GIS, a token is reliable if the annotated frames can explain its feature. The other factors are the decoder's own
doubts, and signs of a jump or a cut.
"""

import torch
from torch import Tensor

from gis_engine.models.base import Reliability
from gis_engine.models.sam2.decoder import DecoderOutputs
from gis_engine.models.sam2.memory_bank import Entry, MemoryBank, MemoryPolicy, RecentFrames
from gis_engine.models.sam2.signs import Signs

# Above this, how well a frame is explained says little about its mask; below it, the object is in doubt.
_FAMILIAR = 0.35
# The score falls by this share for each doubtful pixel away from the edge, per pixel of edge.
_DOUBT_RATE = 0.1
# Consecutive frames whose thumbnails are less alike than this are taken for a cut.
_CUT_SIMILARITY = 0.4
# No one sign of trouble takes a score lower, so that frames which share it are still ranked by the others.
_LEAST_FACTOR = 0.3


def move_on(
    policy: MemoryPolicy, bank: MemoryBank, entry: Entry, signs: Signs, outputs: DecoderOutputs
) -> tuple[RecentFrames, Reliability]:
    """Judge a frame, and admit it to the bank."""
    confidence = outputs.predicted_iou * (signs.area > 0)
    return policy.admit(bank.recent, entry, signs.misfit, confidence), assess(signs, outputs, policy.has_left(bank))


def assess(signs: Signs, outputs: DecoderOutputs, has_left: Tensor) -> Reliability:
    """A missing object may be lost, unless it `has_left`, bool `[K]`."""
    seen = outputs.predicted_iou * (-_DOUBT_RATE * signs.stray_doubt).exp() * (signs.transfer / _FAMILIAR).clamp(max=1)
    seen = seen * signs.stayed.clamp(min=_LEAST_FACTOR)
    missing = (-outputs.object_score).sigmoid() * has_left.float().clamp(min=_LEAST_FACTOR)
    # A likeness of exactly 0 is unknown: the frame before was seen in quite another view.
    same_shot = (signs.likeness / _CUT_SIMILARITY).clamp(_LEAST_FACTOR, 1.0).masked_fill(signs.likeness == 0, 1)
    return Reliability(torch.where(signs.area > 0, seen, missing) * same_shot**2, signs.map)
