"""One object through a video, as a timeline shows it."""

from typing import NamedTuple

import numpy as np

from gis_engine.session.tracks import UP_TO_DATE, Track


class Lane(NamedTuple):
    """Each is `[T]`."""

    scores: np.ndarray  # 0 where no round has reached
    present: np.ndarray  # bool; false only where the model is sure that the object is away, or has not been there
    outdated: np.ndarray  # bool; the frame awaits a round

    @classmethod
    def of(cls, track: Track) -> "Lane":
        _, sizes, _ = track.masks.signs()
        return cls(np.nan_to_num(track.masks.scores()), sizes > 0, track.awaits != UP_TO_DATE)
