"""What earlier rounds left on a frame, and how much a new round counts against it."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gis_engine.masks.stored import BACKGROUND_LOGIT, LEVELS_PER_LOGIT, PredictedMask
from gis_engine.masks.views import Plane
from gis_engine.session.tracks import Stretch, Track

# How likely a fault is to end where nothing was noticed, against ending at any one suspected break.
_UNNOTICED = 0.5


class LastRound(NamedTuple):
    logits: np.ndarray  # [K, h, w] on the segmenter's plane
    new_weight: np.ndarray  # [K] of the round that is blended with it


def last_round(
    frame: int, stretches: Mapping[int, Stretch], tracks: Mapping[int, Track], plane: Plane, least: float
) -> LastRound | None:
    """This round's weight falls from 1 at its origin to the model's `least` at its stop."""
    old, weights = {}, [1.0] * len(stretches)
    for row, (object_id, stretch) in enumerate(stretches.items()):
        if isinstance(mask := tracks[object_id].masks[frame], PredictedMask):
            old[row] = mask
            if stretch.stop is not None:
                suspects = tracks[object_id].suspects.get(stretch.origin, ())
                weights[row] = least + (1 - least) * _share_passed(frame, stretch.origin, stretch.stop, suspects)
    if min(weights) == 1:
        return None
    logits = np.full((len(stretches), *plane.shape), BACKGROUND_LOGIT, np.float32)
    for row, mask in old.items():
        part, levels = mask.levels_on(plane)
        np.divide(levels, LEVELS_PER_LOGIT, out=logits[row][part])
    return LastRound(logits, np.array(weights, np.float32))


def _share_passed(frame: int, origin: int, stop: int, suspects: Sequence[int]) -> float:
    """The chance that the last round, which was right at `stop` and wrong at `origin`, had gone wrong by `frame`.

    It probably did so at one of the suspected breaks between them, which are in order. If there are none, any frame is
    as likely as another.
    """
    at_frame, at_origin, at_stop = (bisect_right(suspects, t) for t in (frame, origin, stop))
    passed = abs(at_frame - at_stop) + _UNNOTICED * (frame - stop) / (origin - stop)
    return passed / (abs(at_origin - at_stop) + _UNNOTICED)
