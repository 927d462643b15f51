"""The frames on which an object's tracking may have gone wrong, from what is stored of it."""

from typing import NamedTuple

import numpy as np

from gis_engine.session.series import MaskSeries

# A score has dropped if it is less than this share of that on the frame beside it.
_DROP = 0.7
# The same for the mean of the reliability map, which within a shot moves by a few percent.
_CUT = 0.8
# An object with more arrivals than this, within that many frames, jumps by habit, as a small fast one does.
_HABIT, _HABIT_FRAMES = 4, 10


class Troubles(NamedTuple):
    """Each is `[T]`, and all but the first are bool."""

    scores: np.ndarray  # NaN where there is no mask
    away: np.ndarray  # the object is predicted to be out of view
    losses: np.ndarray  # it is away, beside a frame that has it
    returns: np.ndarray  # it has come back
    jumps: np.ndarray  # it is somewhere else, as after a swap
    drops: np.ndarray  # its score has dropped, as at a crossing
    cuts: np.ndarray  # the whole picture is suddenly less like the annotated ones
    breaks: np.ndarray  # one of those lies between this frame and the one before

    @classmethod
    def of(cls, masks: MaskSeries) -> "Troubles":
        scores, (arrivals, sizes, reliability) = masks.scores(), masks.signs()
        arrivals, present = np.nan_to_num(arrivals), sizes > 0
        # An annotated frame scores 1 whatever the frames beside it do.
        predicted = scores.copy()
        predicted[list(masks.annotated)] = np.nan
        gone = ~present & ~np.isnan(scores)
        away = gone & ~np.isnan(predicted)
        arrived = arrivals >= 1
        arrived &= np.convolve(arrived, np.ones(2 * _HABIT_FRAMES + 1))[_HABIT_FRAMES:-_HABIT_FRAMES] <= _HABIT

        # Each has two rows: against the frame before, and against the frame after.
        losses = away & _beside(present, False)
        returns = arrived & _beside(gone, False)
        # The mark of an arrival fades on the side that the sweep went on to.
        jumps = arrived & ~returns.any(0) & ((around := _beside(arrivals, np.inf)) == around.min(0))
        drops = present & (predicted < _DROP * _beside(predicted, np.nan))
        cuts = present & (reliability < _CUT * _beside(reliability, np.nan))
        before, after = losses | returns | jumps | drops | cuts
        breaks = before | np.roll(after, 1)
        return cls(scores, away, losses.any(0), returns.any(0), jumps.any(0), drops.any(0), cuts.any(0), breaks)


def _beside(values: np.ndarray, beyond: float) -> np.ndarray:
    """`[T]` -> `[2, T]`: the values one frame before, and one frame after."""
    padded = np.pad(values, 1, constant_values=beyond)
    return np.stack([padded[:-2], padded[2:]])
