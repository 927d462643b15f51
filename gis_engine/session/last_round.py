"""What earlier rounds left on a frame, and how much a new round counts against it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gis_engine.masks.stored import BACKGROUND_LOGIT, PredictedMask
from gis_engine.models.base import Segmenter
from gis_engine.session.tracks import Stretch, Track


class LastRound(NamedTuple):
    logits: np.ndarray  # [K, h, w] on the segmenter's plane
    new_weight: np.ndarray  # [K] of the round that is blended with it


def last_round(
    frame: int, stretches: Mapping[int, Stretch], tracks: Mapping[int, Track], segmenter: Segmenter
) -> LastRound | None:
    """This round's weight falls from 1 at its origin to the model's least at its stop."""
    plane, least = segmenter.plane, segmenter.least_weight
    old, weights = {}, np.ones(len(stretches), np.float32)
    for row, (object_id, stretch) in enumerate(stretches.items()):
        if isinstance(mask := tracks[object_id].masks[frame], PredictedMask):
            old[row] = mask
            if stretch.stop is not None:
                suspects = tracks[object_id].suspects.get(stretch.origin, ())
                weights[row] = least + (1 - least) * _share_passed(frame, stretch.origin, stretch.stop, suspects)
    if weights.min() == 1:
        return None
    logits = np.full((len(stretches), *plane.shape), BACKGROUND_LOGIT, np.float32)
    for row, mask in old.items():
        logits[row] = mask.logits_on(plane)
    return LastRound(logits, weights)


def _share_passed(frame: int, origin: int, stop: int, suspects: Sequence[int]) -> float:
    """The chance that the last round, which was right at `stop` and wrong at `origin`, had gone wrong by `frame`.

    It did so on one of the suspected frames between them. If there are none, any frame is as likely as another.
    """
    span, here = abs(origin - stop), abs(frame - stop)
    places = [abs(t - stop) for t in suspects if min(origin, stop) <= t <= max(origin, stop)]
    return sum(place <= here for place in places) / len(places) if places else here / span
