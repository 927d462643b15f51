"""Choosing the views of a frame to encode: crops that follow the objects, each at the working size that pays.

Points and lengths are (y, x) pairs in the frame's pixels.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from gis_engine.masks.identity import pixels_on
from gis_engine.masks.stored import PredictedMask, StoredMask
from gis_engine.masks.views import Crop, Plane, View
from gis_engine.models.base import Shortcuts
from gis_engine.prompts import Size

Pair = tuple[float, float]

# A crop is this many times as wide as its object. It grows at once, but shrinks to no less than this share a frame,
# since what goes behind a post comes out on its other side.
_CONTEXT, _SHRINKING = 1.5, 0.97
# An object's next move may differ from its last by this share of it.
_SWERVE = 0.5
_MOST_STRETCH = 1.7
# Enlarged further, a picture is all blur.
_MOST_ZOOM = 4
# A crop is at most this many times as coarse as the whole frame, so that a large object keeps its holes and gaps.
_MOST_COARSENING = 1.25
# Besides its encoding, a view costs the rest of a step, which is about this share of that.
_STEP_COST = 0.15
# An object is small, or tiny, if it spans fewer working pixels than this.
_SMALL_PIXELS, _TINY_PIXELS = 96, 24
# Crops cost no more than the whole frame, or for small objects this many times as much.
_SMALL_BUDGET = 2
# The objects are split in two, and so on, at most this many times over.
_MOST_SPLITS = 3


class Bearing(NamedTuple):
    """Where an object was last seen."""

    centre: Pair
    extent: Pair
    thickness: float  # twice its area over its outline's length, which for a bar is the bar's width
    span: Pair  # what its view should show
    velocity: Pair = (0, 0)  # for each frame of the sweep
    away: bool = False

    @classmethod
    def of(cls, found: StoredMask | Crop, size: Size) -> "Bearing | None":
        """From its mask on a frame of that size. None if that is empty."""
        if isinstance(found, PredictedMask):
            mask, plane = pixels_on(found, found.plane), found.plane
        else:
            mask, plane = found if isinstance(found, Crop) else found.crop(size), Plane(size)
        if not mask.pixels.any():
            return None
        left, top, width, height = cv2.boundingRect(pixels := np.ascontiguousarray(mask.pixels).view(np.uint8))
        pitch = np.multiply(plane.view.length, size) / plane.shape
        corner = np.multiply(plane.view.start, size) + pitch * (top + mask.region[0].start, left + mask.region[1].start)
        extent, padded = pitch * (height, width), np.pad(pixels, 1)
        edges = np.count_nonzero(np.diff(padded, axis=1)), np.count_nonzero(np.diff(padded, axis=0))
        # Steps along the rows and columns are longer than the outline, by 4 / pi on average.
        area, outline = float(np.count_nonzero(pixels) * pitch.prod()), float(pitch @ edges * math.pi / 4)
        return cls(_pair(corner + extent / 2), _pair(extent), 2 * area / outline, _pair(_CONTEXT * extent))

    @classmethod
    def nowhere(cls, size: Size) -> "Bearing":
        """Of an object that has not been seen."""
        return cls(_pair(np.divide(size, 2)), _pair(size), max(size), _pair(size), away=True)

    def after(self, earlier: "Bearing", frames: int) -> "Bearing":
        """With the motion since a bearing of that many frames ago."""
        if earlier.away:
            return self
        span = np.maximum(self.span, np.multiply(earlier.span, _SHRINKING**frames))
        # A box that only gains or loses a part at one end has not moved.
        shift, growth = np.subtract(self.centre, earlier.centre), np.subtract(self.extent, earlier.extent)
        shift = np.sign(shift) * (abs(shift) - abs(growth) / 2).clip(0)
        return self._replace(span=_pair(span), velocity=_pair(shift / frames))

    def ahead(self, frames: int) -> "Bearing":
        """Where to expect it that many frames on."""
        shift = np.multiply(self.velocity, frames)
        span = np.maximum(self.span, self.extent + 2 * _SWERVE * abs(shift))
        return self._replace(centre=_pair(self.centre + shift), span=_pair(span))

    def heading_for(self, mask: StoredMask | None, frames: int, size: Size) -> "Bearing":
        """With the motion that takes it to a mask that lies that many frames on."""
        if not (goal := mask and Bearing.of(mask, size)):
            return self
        return self._replace(extent=goal.extent, velocity=_pair(np.subtract(goal.centre, self.centre) / frames))

    def widened(self, factor: float) -> "Bearing":
        return self._replace(span=_pair(np.multiply(self.span, factor)))


def _pair(values: Sequence[float] | np.ndarray) -> Pair:
    return float(values[0]), float(values[1])


class Shot(NamedTuple):
    """A view, and the objects to track in it."""

    view: View
    objects: tuple[int, ...]
    cost: float


class Framing:
    """For frames of one size. A plan weighs the pixels that it encodes against the detail that the objects lose."""

    def __init__(self, size: Size, picture: Size, shortcuts: Shortcuts) -> None:
        self.size, self.whole = size, View(0, 0, *size, picture)
        self._pictures, self._detail = shortcuts.crops, shortcuts.detail

    def is_small(self, bearing: Bearing, view: View | None = None) -> bool:
        """Whether a view, by default the whole frame, shows too little of an object."""
        return _spans_under(_SMALL_PIXELS, bearing, view or self.whole)

    def is_tiny(self, bearing: Bearing) -> bool:
        """Whether the whole frame may not show it at all."""
        return _spans_under(_TINY_PIXELS, bearing, self.whole)

    def everywhere(self, bearing: Bearing) -> Bearing:
        """A bearing that only the whole frame, at its full working size, will do for."""
        return bearing._replace(span=(math.inf, math.inf))

    def plan(self, wanted: Mapping[int, Bearing], encoded: Collection[View] = ()) -> list[Shot]:
        """Views that show all the objects. Those that are `encoded` already cost little."""
        budget = math.prod(self.whole.picture) * (_SMALL_BUDGET if any(map(self.is_small, wanted.values())) else 1)

        def best(objects: tuple[int, ...], splits: int) -> list[Shot]:
            together = [min(self._shots(objects, wanted, encoded), key=lambda shot: shot.cost)]
            if len(objects) == 1 or not splits:
                return together
            apart = [shot for half in _halves(objects, wanted) for shot in best(half, splits - 1)]
            affordable = sum(math.prod(view.picture) for view in {shot.view for shot in apart}) <= budget
            return apart if affordable and sum(shot.cost for shot in apart) < together[0].cost else together

        shots: dict[View, Shot] = {}
        for view, objects, cost in best(tuple(wanted), _MOST_SPLITS):
            shots[view] = Shot(view, (*shots[view].objects, *objects) if view in shots else objects, cost)
        return list(shots.values())

    def _shots(
        self, objects: tuple[int, ...], wanted: Mapping[int, Bearing], encoded: Collection[View]
    ) -> Iterator[Shot]:
        views = self._candidates([wanted[i] for i in objects], encoded)
        thinness = sum(1 / wanted[i].thickness for i in objects)
        for view in views:
            work = math.prod(view.picture) * (_STEP_COST + (view not in encoded))
            # A mask's edge is wrong by some share of a working pixel, and that matters as much as the object is thin.
            yield Shot(view, objects, work + self._detail * blur(view) * thinness)

    def _candidates(self, bearings: Sequence[Bearing], encoded: Collection[View]) -> list[View]:
        centres, extents, spans = np.array([(x.centre, x.extent, x.span) for x in bearings]).transpose(1, 0, 2)
        if np.isinf(spans).any():
            return [self.whole]
        # A view that is at hand is worth a try with less room. A mask that reaches its edge is done again.
        low, high = self._round(centres, extents * 0.8)
        at_hand = [view for view in encoded if (view[:2] <= low).all() and (high - view[:2] <= view[2:4]).all()]
        coarsest = _MOST_COARSENING * blur(self.whole)
        # People wait for a later round, so it encodes nothing for the sake of a finer edge alone.
        if enough := [x for x in at_hand if blur(x) <= coarsest and not any(self.is_small(b, x) for b in bearings)]:
            return enough
        crops = (self._fitted(*self._round(centres, spans), picture) for picture in self._pictures)
        return [self.whole, *(view for view in (*at_hand, *crops) if view and blur(view) <= coarsest)]

    def _round(self, centres: np.ndarray, extents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The corners of the rectangle round boxes `[K, 2]`, as far as it is in the frame."""
        return (centres - extents / 2).min(0).clip(0, self.size), (centres + extents / 2).max(0).clip(0, self.size)

    def _fitted(self, low: np.ndarray, high: np.ndarray, picture: Size) -> View | None:
        """The least view of a working size that holds a rectangle, unless the frame's shape stretches it too far."""
        pitch = ((high - low) / picture).clip(1 / _MOST_ZOOM)
        extent = np.minimum(np.ceil(pitch.clip(pitch.max() / _MOST_STRETCH) * picture), self.size)
        if (pitch := extent / picture).max() > 1.1 * _MOST_STRETCH * pitch.min():
            return None
        top, left = np.clip((low + high - extent) / 2, 0, self.size - extent).round().astype(int).tolist()
        return View(top, left, int(extent[0]), int(extent[1]), picture)


def _spans_under(pixels: int, bearing: Bearing, view: View) -> bool:
    """Whether an object spans fewer working pixels of a view, where a closer one could double them."""
    return blur(view) >= 2 / _MOST_ZOOM and max(np.multiply(bearing.extent, view.picture) / view[2:4]) < pixels


def blur(view: View) -> float:
    """The frame's pixels to a working pixel, as far as enlarging gains anything."""
    return max(math.sqrt(view.height * view.width / math.prod(view.picture)), 1 / _MOST_ZOOM)


def _halves(objects: tuple[int, ...], wanted: Mapping[int, Bearing]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Split at the widest gap between their centres. One that could be anywhere lies far from the rest."""
    centres = np.array([wanted[i].centre if wanted[i].span[0] < math.inf else (-1e6, -1e6) for i in objects])
    gap, axis = np.unravel_index(np.diff(np.sort(centres, 0), axis=0).argmax(), (len(objects) - 1, 2))
    order = [objects[k] for k in np.argsort(centres[:, axis], kind="stable")]
    return tuple(sorted(order[: gap + 1])), tuple(sorted(order[gap + 1 :]))
