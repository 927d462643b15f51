"""SAM 2's points and boxes as the engine's prompts, read for one object as if it were alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from gis_engine import Box, Click, Mask, Tracker
from gis_engine.errors import InputError
from gis_engine.hosting import Crop

Point = Box | Click
_ALONE = 1
_OFF, _ON, _TOP_LEFT, _BOTTOM_RIGHT, _PADDING = 0, 1, 2, 3, -1


def as_array(values: Any) -> np.ndarray:
    return values.detach().float().cpu().numpy() if isinstance(values, torch.Tensor) else np.asarray(values, float)


def read_points(points: Any, labels: Any, box: Any, size: tuple[int, int], in_pixels: bool) -> list[Point]:
    """The box first. Points beyond the picture move to its edge."""
    places, kinds = as_array([] if points is None else points), as_array([] if labels is None else labels).ravel()
    if places.size != 2 * len(kinds) or not np.isin(kinds, [_OFF, _ON, _TOP_LEFT, _BOTTOM_RIGHT, _PADDING]).all():
        raise InputError("points must be [N, 2], with a label each: 1 on the object, or 0 off it")
    scale, places = np.array([1, 1] if in_pixels else size[::-1]), places.reshape(-1, 2)
    corners = (
        np.concatenate([places[kinds == _TOP_LEFT], places[kinds == _BOTTOM_RIGHT]]) if box is None else as_array(box)
    )
    if corners.size not in (0, 4):
        raise InputError("a box must be (x0, y0, x1, y1)")
    boxes = [Box(_ALONE, tuple((corners.reshape(2, 2) * scale).ravel().tolist()))] if corners.size else []
    clicked = zip((places * scale).clip(0, np.subtract(size[::-1], 1)).tolist(), kinds.tolist(), strict=True)
    return [*boxes, *(Click(_ALONE, tuple(place), kind == _OFF) for place, kind in clicked if kind in (_OFF, _ON))]


class Outliner:
    """Each point corrects the mask that those before it gave, starting from `base`."""

    def __init__(self, tracker: Tracker, base: Crop) -> None:
        self._tracker, self.base = tracker, base
        self.read: list[Point] = []
        self._labels = tracker.annotate(Mask(_ALONE, base))

    def outline(self, points: Sequence[Point]) -> Crop:
        """The points must begin with those that it has `read`."""
        for point in points[len(self.read) :]:
            # With nothing to correct as yet, a point off the object speaks together with the first one on it.
            earlier = [] if self._labels.any() else [x for x in self.read if isinstance(x, Click) and x.negative]
            self._labels = self._tracker.annotate([*earlier, point])
            self.read.append(point)
        return Crop.of(self._labels == _ALONE)
