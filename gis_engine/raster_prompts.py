"""Prompts, checked and drawn as pixels, and how new ones combine with those that already stand on a frame."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike

from gis_engine.errors import InputError
from gis_engine.masks.views import Crop, crops_by_id, no_pixels
from gis_engine.prompts import (
    MAX_ID,
    MAX_OBJECTS,
    MAX_STROKE_POINTS,
    Absent,
    Box,
    Brush,
    Mask,
    Prompt,
    Scribble,
    Size,
)

Pixels = np.ndarray  # int64 [P, 2] as (x, y)
NO_PIXELS = np.zeros((0, 2), np.int64)
_KINDS = "Scribble, Click, Box, Brush, Mask or Absent"
_BY_ID = "strokes", "negatives", "boxes", "brushed", "masks"
_UNMARKED = -1
# A brush's time grows with the pixels that it passes over, counted as often as it does. Real use is under 1%.
_MOST_BRUSHED = 2**31


def at(pixels: Pixels) -> tuple[np.ndarray, np.ndarray]:
    """The index of the pixels in a picture."""
    return pixels[:, 1], pixels[:, 0]


@dataclass(frozen=True, eq=False)
class RasterPrompts:
    """Each kind by object id. It never changes, so session states can share it."""

    strokes: Mapping[int, Pixels] = field(default_factory=dict)  # pixels of that id, from clicks and scribbles
    negatives: Mapping[int, Pixels] = field(default_factory=dict)  # pixels that are not of that id
    boxes: Mapping[int, tuple[float, ...]] = field(default_factory=dict)
    brushed: Mapping[int, Crop] = field(default_factory=dict)
    masks: Mapping[int, Crop] = field(default_factory=dict)
    # The objects whose masks began with these strokes or boxes. The others' strokes mend masks from elsewhere.
    outlined: frozenset[int] = frozenset()

    @property
    def objects(self) -> list[int]:
        """Those that the prompts set or add to."""
        return sorted({*self.strokes, *self.boxes, *self.brushed, *self.masks} - {0})

    @property
    def only_brushes(self) -> bool:
        return not (self.strokes or self.negatives or self.boxes or self.masks)

    def inside(self, object_id: int) -> Pixels:
        return self.strokes.get(object_id, NO_PIXELS)

    def outside(self, object_id: int) -> Pixels:
        """The stroke pixels that are marked as anything but this object."""
        others = (pixels for other, pixels in self.strokes.items() if other != object_id)
        return np.concatenate([self.negatives.get(object_id, NO_PIXELS), *others])

    def without(self, objects: Iterable[int]) -> "RasterPrompts":
        gone = set(objects)
        kinds: dict[str, Any] = {
            name: {i: x for i, x in getattr(self, name).items() if i not in gone} for name in _BY_ID
        }
        return RasterPrompts(**kinds, outlined=self.outlined - gone)

    def over(self, older: "RasterPrompts | None", labels: np.ndarray) -> "RasterPrompts":
        """What stands on a frame once these prompts are made: they, and older ones that nothing overrules.

        `labels` is the frame's label map before them. Masks do not stand: later prompts may change any part of them.
        """
        older = (older or RasterPrompts()).without({*self.masks, *self.boxes} - {0})
        started = {i for i in self.strokes.keys() - {0, *self.masks, *self.brushed} if not (labels == i).any()}
        marks = {i: self._not_overruled(i, pixels) for i, pixels in older.strokes.items()}
        strokes = {i: _joined(marks.get(i), self.strokes.get(i)) for i in marks.keys() | self.strokes.keys()}
        marks = {i: self._not_claimed(i, pixels) for i, pixels in older.negatives.items()}
        negatives = {i: _joined(marks.get(i), self.negatives.get(i)) for i in marks.keys() | self.negatives.keys()}
        strokes, negatives = ({i: x for i, x in sorted(kind.items()) if len(x)} for kind in (strokes, negatives))
        boxes, brushed = {**older.boxes, **self.boxes}, self._brushed_over(older, Size(*labels.shape))
        return RasterPrompts(strokes, negatives, boxes, brushed, outlined=older.outlined | started | {*self.boxes})

    def with_masks(self, labels: np.ndarray) -> np.ndarray:
        """A copy of the label map, int32, with the masks and the brushes exactly as they were given."""
        replaced = crops_by_id(labels) if self.masks.keys() - {0} else {}
        labels = labels.astype(np.int32)
        for object_id in self.masks.keys() & replaced.keys():
            replaced[object_id].paint(labels, 0)
        for object_id, mask in (*sorted(self.masks.items()), *self.brushed.items()):
            mask.paint(labels, object_id)
        return labels

    def impose(self, labels: np.ndarray) -> np.ndarray:
        """A copy of the label map, int32, in which every pixel that the prompts name is as they say."""
        labels = self.with_masks(labels)
        for object_id, pixels in self.strokes.items():
            labels[at(pixels)] = object_id
        for object_id, pixels in self.negatives.items():
            labels[at(pixels[labels[at(pixels)] == object_id])] = 0
        return labels

    def _not_overruled(self, object_id: int, pixels: Pixels) -> Pixels:
        covered = _among(pixels, self.outside(object_id))
        for crop in (*self.masks.values(), *self.brushed.values()):
            covered |= crop.holds(pixels)
        return pixels[~covered]

    def _not_claimed(self, object_id: int, pixels: Pixels) -> Pixels:
        covered = _among(pixels, self.inside(object_id))
        return pixels[~(covered | self.brushed[object_id].holds(pixels) if object_id in self.brushed else covered)]

    def _brushed_over(self, older: "RasterPrompts", size: Size) -> Mapping[int, Crop]:
        """A brushed patch stands until something covers it, or a stroke on it says otherwise."""
        if not older.brushed:
            return self.brushed
        canvas = np.full(size, _UNMARKED, np.int32)
        for object_id, (region, pixels, _) in older.brushed.items():
            _, patches = cv2.connectedComponents(pixels.view(np.uint8))
            against = older.brushed[object_id].own(self.outside(object_id))
            np.copyto(canvas[region], object_id, where=pixels & ~np.isin(patches, patches[at(against)]))
        for mask in self.masks.values():
            mask.paint(canvas, _UNMARKED)
        for object_id, brushed in self.brushed.items():
            brushed.paint(canvas, object_id)
        return _crops_of_marks(canvas)


def read_prompts(prompts: Prompt | Iterable[Prompt], size: Size) -> RasterPrompts:
    """Check the prompts against a frame of `size`. Where two strokes cross, or two brushes, the later one wins."""
    boxes: dict[int, tuple[float, ...]] = {}
    masks: dict[int, Crop] = {}
    lines: list[tuple[int, np.ndarray]] = []
    negative_lines: dict[int, list[tuple[int, np.ndarray]]] = {}
    brushes: list[tuple[int, np.ndarray, float]] = []
    point_count, ids = 0, set()
    for prompt in prompts if isinstance(prompts, Iterable) else [prompts]:
        if not isinstance(prompt, Prompt):
            raise InputError(f"a prompt must be a {_KINDS}, not {type(prompt).__name__}")
        ids.add(object_id := _checked_id(prompt.id))
        if len(ids - {0}) > MAX_OBJECTS:
            raise InputError(f"the prompts mark too many objects; the limit is {MAX_OBJECTS}")
        name = f"the {type(prompt).__name__.lower()} of object {object_id}"
        if isinstance(prompt, Absent):
            if object_id == 0:
                raise InputError("the background cannot be absent")
            masks.setdefault(object_id, no_pixels(size))
        elif isinstance(prompt, Mask):
            mask = _checked_mask(prompt.mask, size, name)
            masks[object_id] = Crop.of(mask.full() | masks[object_id].full()) if object_id in masks else mask
        elif isinstance(prompt, Box):
            if object_id == 0 or object_id in boxes:
                raise InputError(f"{name}: the background takes no box, and an object takes one")
            boxes[object_id] = _checked_box(prompt.box, size, name)
        else:
            points = _checked_points(
                prompt.points if isinstance(prompt, Scribble | Brush) else [prompt.point], size, name
            )
            if (point_count := point_count + len(points)) > MAX_STROKE_POINTS:
                raise InputError(f"the strokes have over {MAX_STROKE_POINTS} points, the limit for one call")
            if isinstance(prompt, Brush):
                brushes.append((object_id, points, _checked_radius(prompt.radius, size, name)))
            elif not isinstance(prompt.negative, bool | np.bool_) or (prompt.negative and object_id == 0):
                raise InputError(f"{name}: negative is True or False, and goes with an object's id, not with 0")
            else:
                (negative_lines.setdefault(object_id, []) if prompt.negative else lines).append((object_id, points))
    if not ids:
        raise InputError(f"no prompts given: pass at least one {_KINDS}")
    if contradicted := masks.keys() & boxes.keys():
        raise InputError(f"object {min(contradicted)} has a box as well as a mask or an absence: give one")
    negatives = {object_id: _draw_lines(each)[object_id] for object_id, each in negative_lines.items()}
    # A pixel that one call marks both ways is not the object.
    strokes = {i: x[~_among(x, negatives.get(i, NO_PIXELS))] for i, x in _draw_lines(lines).items()}
    return RasterPrompts(strokes, negatives, boxes, _draw_brushes(brushes, size), masks)


def _checked_id(object_id: object) -> int:
    if not isinstance(object_id, Integral) or not 0 <= int(object_id) <= MAX_ID:
        raise InputError(f"an object id must be an integer from 0 (background) to {MAX_ID}, not {object_id!r}")
    return int(object_id)


def _checked_mask(mask: ArrayLike | Crop, size: Size, name: str) -> Crop:
    pixels = mask if isinstance(mask, Crop) else np.asarray(mask)
    if (shape := pixels.size if isinstance(pixels, Crop) else pixels.shape) != size:
        found = Size(*shape) if len(shape) == 2 else f"an array of shape {list(shape)}"
        raise InputError(f"{name} is {found}, but the video is {size}")
    if isinstance(pixels, Crop):
        return pixels
    if pixels.dtype != bool and (pixels.dtype.kind not in "iuf" or ((pixels != 0) & (pixels != pixels.max())).any()):
        raise InputError(f"{name} must be boolean, or hold only 0 and one other value")
    return Crop.of(pixels != 0)


def _numbers(values: object, columns: int, expected: str) -> np.ndarray:
    try:
        array = np.array(values, np.float64)
    except (TypeError, ValueError):
        raise InputError(expected) from None
    if array.ndim != 2 or array.shape[1] != columns or not array.size:
        raise InputError(expected)
    return array


def _checked_points(values: object, size: Size, name: str) -> np.ndarray:
    points = _numbers(values, 2, f"{name} needs at least one point, as (x, y) numbers")
    if not (inside := ((points >= 0) & (points < size[::-1])).all(1)).all():
        x, y = points[~inside][0]
        raise InputError(f"{name} has the point ({x:g}, {y:g}), outside the {size} picture")
    return points.astype(np.int32)


def _checked_box(values: object, size: Size, name: str) -> tuple[float, ...]:
    """Detectors' boxes often reach past the edge, so a box is clipped, unless most of it would go."""
    corners = np.sort(_numbers([values], 4, f"{name} needs four numbers, (x0, y0, x1, y1)").reshape(2, 2), axis=0)
    if (corners[0] == corners[1]).any():
        raise InputError(f"{name} has no area")
    clipped = corners.clip(0, size[::-1])
    # That far out, it was more likely made for a picture of another size.
    if not (np.isfinite(corners).all() and (2 * np.ptp(clipped, axis=0) >= np.ptp(corners, axis=0)).all()):
        raise InputError(f"{name}, ({', '.join(f'{x:g}' for x in corners.flat)}), is mostly outside the {size} picture")
    return tuple(clipped.flatten().tolist())


def _checked_radius(radius: object, size: Size, name: str) -> float:
    if not isinstance(radius, Real) or not 0 <= float(radius) <= max(size):
        raise InputError(f"{name} needs a radius from 0 to {max(size)} pixels, not {radius!r}")
    return float(radius)


def _draw_lines(lines: list[tuple[int, np.ndarray]]) -> dict[int, Pixels]:
    """Lines one pixel wide, on a canvas that just holds them."""
    if not lines:
        return {}
    x, y, width, height = cv2.boundingRect(np.concatenate([points for _, points in lines]))
    canvas, corner = np.full((height, width), _UNMARKED, np.int32), np.array([x, y], np.int32)
    for object_id, points in lines:
        cv2.polylines(canvas, [np.concatenate([points[:1], points]) - corner], isClosed=False, color=(object_id,))
    ys, xs = np.divmod(np.flatnonzero(canvas != _UNMARKED), width)
    pixels, owners = np.stack([xs, ys], 1) + corner, canvas[ys, xs]
    return {int(object_id): pixels[owners == object_id] for object_id in np.unique(owners)}


def _draw_brushes(brushes: list[tuple[int, np.ndarray, float]], size: Size) -> dict[int, Crop]:
    """A brush sets the pixels within its radius of its line."""
    if not brushes:
        return {}
    reaches = [(points.min(0) - int(radius), points.max(0) + int(radius) + 1) for _, points, radius in brushes]
    reaches = [(low.clip(0), np.minimum(high, size[::-1])) for low, high in reaches]
    if sum(int((high - low).prod(dtype=np.int64)) for low, high in reaches) > _MOST_BRUSHED:
        raise InputError(f"the brushes span over {_MOST_BRUSHED} pixels in all, the limit for one call")
    canvas = np.full(size, _UNMARKED, np.int32)
    for (object_id, points, radius), (low, high) in zip(brushes, reaches, strict=True):
        off_line = np.ones((high - low)[::-1], np.uint8)
        off_line[at(_draw_lines([(0, points)])[0] - low)] = 0
        # The slack covers fp32's rounding of a distance that equals the radius.
        near = cv2.distanceTransform(off_line, cv2.DIST_L2, cv2.DIST_MASK_PRECISE) <= radius * (1 + 2e-7)
        np.copyto(canvas[low[1] : high[1], low[0] : high[0]], object_id, where=near)
    return _crops_of_marks(canvas)


def _crops_of_marks(canvas: np.ndarray) -> dict[int, Crop]:
    """Here id 0 is a mark like any other."""
    return {shifted - 1: crop for shifted, crop in crops_by_id(canvas.view(np.uint32) + np.uint32(1)).items()}


def _joined(older: Pixels | None, new: Pixels | None) -> Pixels:
    older, new = (NO_PIXELS if pixels is None else pixels for pixels in (older, new))
    return np.concatenate([older[~_among(older, new)], new])


def _among(pixels: Pixels, others: Pixels) -> np.ndarray:
    """bool `[P]`."""
    return np.isin(pixels[:, 0] << 32 | pixels[:, 1], others[:, 0] << 32 | others[:, 1])
