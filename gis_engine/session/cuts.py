"""Telling a cut from the pictures alone. A crop may show too little of the scene for a model to notice one."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import cv2
import numpy as np

from gis_engine.errors import UnreadableFrameError
from gis_engine.masks.canvas import resize
from gis_engine.masks.stored import PredictedMask

_THUMBNAIL = 24, 40
# How far the camera may turn between two frames, in a thumbnail's rows and columns.
_TURN = 4, 6
# After the best such turn, the sides of a cut differ by more than this many levels, on average. So do frames of fast
# action, but a cut is also this many times the change before it.
_LEAST_CHANGE, _SUDDEN = 15, 2.5
# What the change before is taken to be, where there is none.
USUAL_CHANGE = 12.0
# What is left of the R-score just after a cut, and of the reliability map.
_SCORE_LEFT, _MAP_LEFT = 0.1, 0.5


def thumbnail(picture: np.ndarray) -> np.ndarray:
    """Of RGB uint8 `[height, width, 3]`. A large picture is only sampled, since that is enough."""
    return resize(cv2.resize(picture, (8 * _THUMBNAIL[1], 8 * _THUMBNAIL[0])), _THUMBNAIL)


def change(before: np.ndarray, after: np.ndarray) -> float:
    """Between two thumbnails."""
    (rows, columns), (height, width) = _TURN, _THUMBNAIL
    middle = after[rows : height - rows, columns : width - columns]
    _, _, (left, top), _ = cv2.minMaxLoc(cv2.matchTemplate(before, middle, cv2.TM_SQDIFF))
    return float(cv2.absdiff(before[top : top + middle.shape[0], left : left + middle.shape[1]], middle).mean())


def is_cut(now: float, earlier: float) -> bool:
    """From a frame's `change`, and that of the frame before."""
    return now > max(_LEAST_CHANGE, _SUDDEN * earlier)


def doubted(mask: PredictedMask) -> PredictedMask:
    """A mask from just after a cut, which may well be of a look-alike."""
    assert mask.reliability is not None
    return replace(mask, score=_SCORE_LEFT * mask.score, reliability=_MAP_LEFT * mask.reliability)


class Cuts:
    """Those of a video. What it has measured is kept, so that a later round decodes no frame for it."""

    def __init__(self, picture: Callable[[int], np.ndarray], length: int) -> None:
        self._thumbnail = lru_cache(4)(lambda frame: thumbnail(picture(frame)))
        self._changes = np.full(length, np.nan, np.float32)  # from each frame to the next

    def before(self, frame: int, direction: int) -> bool:
        """Whether a sweep passes one as it comes to this frame."""
        earlier = self._change(frame - direction, direction)
        return is_cut(self._change(frame, direction), earlier)

    def _change(self, frame: int, direction: int) -> float:
        if not 0 <= (first := min(frame, frame - direction)) < len(self._changes) - 1:
            return USUAL_CHANGE
        if np.isnan(self._changes[first]):
            try:
                self._changes[first] = change(self._thumbnail(first), self._thumbnail(first + 1))
            except UnreadableFrameError:
                return USUAL_CHANGE  # It is reported in its own turn.
        return float(self._changes[first])
