"""What a person can say about a frame. Points are (x, y) pixels; object id 0 is the background."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from gis_engine.errors import InputError

MAX_ID = 2**31 - 1
MAX_OBJECTS = 255
MAX_STROKE_POINTS = 100_000


class Size(NamedTuple):
    height: int
    width: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"


@dataclass(frozen=True)
class Scribble:
    """A line through `points` that lies on the object."""

    id: int
    points: Sequence[Sequence[float]] | np.ndarray


@dataclass(frozen=True)
class Click:
    """A point on the object."""

    id: int
    point: Sequence[float] | np.ndarray


@dataclass(frozen=True)
class Box:
    """The object's bounding box, (x0, y0, x1, y1)."""

    id: int
    box: Sequence[float] | np.ndarray


@dataclass(frozen=True, eq=False)
class Mask:
    """The object's exact pixels, bool `[height, width]`. With id 0, pixels to clear."""

    id: int
    mask: np.ndarray


@dataclass(frozen=True)
class Absent:
    """The object is not in this frame."""

    id: int


Prompt = Scribble | Click | Box | Mask | Absent

NO_PIXELS = np.zeros((0, 2), np.int64)


class RasterPrompts(NamedTuple):
    """One call's prompts, checked and drawn."""

    strokes: dict[int, np.ndarray]  # [P, 2] the (x, y) of each id's pixels
    boxes: dict[int, tuple[float, ...]]
    masks: dict[int, np.ndarray]

    @property
    def objects(self) -> list[int]:
        return sorted({*self.strokes, *self.boxes, *self.masks} - {0})

    def standing_strokes(self, older: Mapping[int, np.ndarray], size: Size) -> dict[int, np.ndarray]:
        """A frame's strokes once these marks are made: the new ones, and older ones that nothing overrules."""
        if not older:
            return self.strokes
        canvas = np.full(size, -1, np.int32)
        for object_id in older.keys() - ({*self.masks, *self.boxes} - {0}):
            canvas[at(older[object_id])] = object_id
        for mask in self.masks.values():
            canvas[mask] = -1
        for object_id, pixels in self.strokes.items():
            canvas[at(pixels)] = object_id
        return _pixels_by_id(canvas)

    def impose(self, labels: np.ndarray, strokes: Mapping[int, np.ndarray]) -> np.ndarray:
        """The label map with the masks, then the strokes, exactly as they were given: int32."""
        labels = labels.astype(np.int32)
        for object_id, mask in sorted(self.masks.items()):
            labels[labels == object_id] = 0
            labels[mask] = object_id
        for object_id, pixels in strokes.items():
            labels[at(pixels)] = object_id
        return labels


def at(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The index of (x, y) pixels `[P, 2]` in a picture."""
    return pixels[:, 1], pixels[:, 0]


def others(strokes: Mapping[int, np.ndarray], object_id: int) -> np.ndarray:
    """The pixels `[P, 2]` that are marked as anything but this object."""
    return np.concatenate([NO_PIXELS, *(pixels for other, pixels in strokes.items() if other != object_id)])


def read_prompts(prompts: Prompt | Iterable[Prompt], size: Size) -> RasterPrompts:
    """Check the prompts against a frame of `size`. Where strokes cross, the later one wins."""
    prompts = list(prompts) if isinstance(prompts, Iterable) else [prompts]
    if not prompts:
        raise InputError("no prompts given: pass at least one Scribble, Click, Box, Mask or Absent")
    marks = RasterPrompts({}, {}, {})
    lines, total, ids = [], 0, {0}
    for prompt in prompts:
        if not isinstance(prompt, Prompt):
            raise InputError(f"a prompt must be a Scribble, Click, Box, Mask or Absent, not {type(prompt).__name__}")
        ids.add(object_id := _checked_id(prompt.id))
        if len(ids) > MAX_OBJECTS + 1:
            raise InputError(f"the prompts mark too many objects; the limit is {MAX_OBJECTS}")
        name = f"the {type(prompt).__name__.lower()} of object {object_id}"
        if isinstance(prompt, Absent):
            if object_id == 0:
                raise InputError("the background cannot be absent")
            marks.masks.setdefault(object_id, np.zeros(size, bool))
        elif isinstance(prompt, Mask):
            marks.masks[object_id] = _checked_mask(prompt.mask, size, name) | marks.masks.get(object_id, False)
        elif isinstance(prompt, Box):
            if object_id == 0 or object_id in marks.boxes:
                raise InputError(f"{name}: the background takes no box, and an object takes one")
            marks.boxes[object_id] = _checked_box(prompt.box, size, name)
        else:
            points = prompt.points if isinstance(prompt, Scribble) else [prompt.point]
            lines.append((object_id, _checked_points(points, size, name)))
            if (total := total + len(lines[-1][1])) > MAX_STROKE_POINTS:
                raise InputError(f"the strokes have over {MAX_STROKE_POINTS} points, the limit for one call")
    if contradicted := {*marks.masks} & {*marks.boxes}:
        raise InputError(f"object {min(contradicted)} has a box as well as a mask or an absence: give one")
    marks.strokes.update(_draw(lines, size))
    return marks


def masks_from_labels(labels: ArrayLike, name: str = "the label map") -> list[Mask]:
    """A `Mask` for each object in an integer label map `[height, width]`."""
    labels = np.asarray(labels)
    if labels.ndim != 2 or labels.dtype.kind not in "biu":
        raise InputError(f"{name} must be an integer array [height, width], not {labels.dtype} {list(labels.shape)}")
    ids = np.unique(labels[labels != 0])
    if not 0 < len(ids) <= MAX_OBJECTS:
        raise InputError(f"{name} holds {len(ids)} objects; from 1 to {MAX_OBJECTS} are needed")
    return [Mask(int(object_id), labels == object_id) for object_id in ids]


def _checked_id(object_id: object) -> int:
    if not isinstance(object_id, Integral) or not 0 <= int(object_id) <= MAX_ID:
        raise InputError(f"an object id must be an integer from 0 (background) to {MAX_ID}, not {object_id!r}")
    return int(object_id)


def _checked_mask(mask: ArrayLike, size: Size, name: str) -> np.ndarray:
    mask = np.asarray(mask)
    if mask.shape != size:
        found = Size(*mask.shape) if mask.ndim == 2 else f"an array of shape {list(mask.shape)}"
        raise InputError(f"{name} is {found}, but the video is {size}")
    if mask.dtype != bool and (mask.dtype.kind not in "iuf" or ((mask != 0) & (mask != mask.max())).any()):
        raise InputError(f"{name} must be boolean, or hold only 0 and one other value")
    return mask != 0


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
    _check_inside(points, (points >= 0) & (points < size[::-1]), size, name)
    return points.astype(np.int32)


def _checked_box(values: object, size: Size, name: str) -> tuple[float, ...]:
    corners = _numbers([values], 4, f"{name} needs four numbers, (x0, y0, x1, y1)").reshape(2, 2)
    _check_inside(corners, (corners >= 0) & (corners <= size[::-1]), size, name)
    if (corners[0] == corners[1]).any():
        raise InputError(f"{name} has no area")
    return tuple(np.sort(corners, axis=0).flatten().tolist())


def _check_inside(points: np.ndarray, inside: np.ndarray, size: Size, name: str) -> None:
    if not inside.all():
        x, y = points[~inside.all(1)][0]
        raise InputError(f"{name} has the point ({x:g}, {y:g}), outside the {size} picture")


def _draw(lines: list[tuple[int, np.ndarray]], size: Size) -> dict[int, np.ndarray]:
    if not lines:
        return {}
    canvas = np.full(size, -1, np.int32)
    for object_id, points in lines:
        cv2.polylines(canvas, [np.concatenate([points[:1], points])], isClosed=False, color=(object_id,))
    return _pixels_by_id(canvas)


def _pixels_by_id(canvas: np.ndarray) -> dict[int, np.ndarray]:
    ys, xs = np.divmod(np.flatnonzero(canvas >= 0), canvas.shape[1])
    pixels, owners = np.stack([xs, ys], 1), canvas[ys, xs]
    return {int(object_id): pixels[owners == object_id] for object_id in np.unique(owners)}
