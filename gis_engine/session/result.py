"""A segmented frame, as it is handed to the caller."""

from collections.abc import Collection
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from gis_engine.masks.drawing import FrameMasks, draw_labels, draw_logits, draw_reliability
from gis_engine.masks.stored import StoredMask
from gis_engine.prompts import Size

_MOST_ABOVE_WORST = 1.5


def combined(mean: ArrayLike, worst: ArrayLike) -> np.ndarray:
    """A frame's R-score is its objects' mean, but held down by the worst, so that one lost among many still shows."""
    return np.minimum(mean, np.multiply(worst, _MOST_ABOVE_WORST))


def frame_score(masks: Collection[StoredMask | None]) -> float:
    """0 until all the objects have been reached."""
    scores = [mask.score for mask in masks if mask is not None]
    return float(combined(sum(scores) / len(scores), min(scores))) if scores and len(scores) == len(masks) else 0.0


class Result:
    """`frame` counts from 0. `score` is its R-score: how far to trust it, from 0 to 1."""

    def __init__(self, frame: int, masks: FrameMasks, size: Size) -> None:
        self.frame = frame
        self.score = frame_score(masks.values())
        self._masks, self._size = masks, size

    @cached_property
    def labels(self) -> np.ndarray:
        """Object ids `[height, width]`, drawn on first use."""
        return draw_labels(self._masks, self._size)

    @cached_property
    def reliability(self) -> np.ndarray:
        """How far to trust each pixel, from 0 to 1: fp32 `[height, width]`, drawn on first use."""
        return draw_reliability(self._masks, self._size)

    def logits(self, object_id: int) -> np.ndarray:
        """One object's own logits, fp32 `[height, width]`: above 0 inside it. Objects may overlap."""
        return draw_logits(self._masks, object_id, self._size)

    def __repr__(self) -> str:
        return f"Result(frame={self.frame}, score={self.score:.3f})"
