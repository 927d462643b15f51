"""The frames on which an object's tracking may have gone wrong, from what is stored of it."""

from typing import NamedTuple

import numpy as np

from gis_engine.session.series import MaskSeries

# A score has dropped if it is less than this share of that on the frame beside it.
_DROP = 0.7
# An object with more arrivals than this jumps by habit, as a small fast one does.
_HABIT = 3


class Troubles(NamedTuple):
    """Each is `[T]`, and all but the first are bool."""

    scores: np.ndarray  # NaN where there is no mask
    away: np.ndarray  # the object is predicted to be out of view
    losses: np.ndarray  # it is away, beside a frame that has it
    returns: np.ndarray  # it has come back
    jumps: np.ndarray  # it is somewhere else, as after a swap
    drops: np.ndarray  # its score has dropped, as at a cut or a crossing

    @classmethod
    def of(cls, masks: MaskSeries) -> "Troubles":
        scores, arrivals, present = masks.scores(), masks.arrivals(), masks.present()
        away = ~present & ~np.isnan(scores)
        arrived = present & (arrivals >= 1) & (arrivals < _HABIT)
        # The count stays above 1 for a while after a second arrival, but only an arrival makes it rise.
        arrived &= arrivals > np.fmin(*_beside(arrivals, 0)) + 0.5
        returns = arrived & np.logical_or(*_beside(away, False))
        # An annotated frame scores 1 whatever the frames beside it do.
        predicted = scores.copy()
        predicted[list(masks.annotated)] = np.nan
        drops = present & (predicted < _DROP * np.fmax(*_beside(predicted, np.nan)))
        away &= ~np.isnan(predicted)
        return cls(scores, away, away & np.logical_or(*_beside(present, False)), returns, arrived & ~returns, drops)

    def any(self) -> np.ndarray:
        return self.losses | self.returns | self.jumps | self.drops


def _beside(values: np.ndarray, beyond: float) -> tuple[np.ndarray, np.ndarray]:
    """The values one frame before, and one frame after."""
    edge = np.full(1, beyond, values.dtype)
    padded = np.concatenate([edge, values, edge])
    return padded[:-2], padded[2:]
