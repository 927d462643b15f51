"""What a person can say about a frame. Points are (x, y) pixels; object id 0 is the background."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gis_engine.errors import InputError
from gis_engine.masks.views import Crop, crops_by_id
from gis_engine.masks.views import Size as Size

MAX_ID = 2**31 - 1
MAX_OBJECTS = 255
MAX_STROKE_POINTS = 100_000


@dataclass(frozen=True)
class Scribble:
    """A line through `points` that lies on the object. If `negative`, it lies off it, and other objects stay."""

    id: int
    points: Sequence[Sequence[float]] | np.ndarray
    negative: bool = False


@dataclass(frozen=True)
class Click:
    """A point on the object. If `negative`, it lies off it, and other objects stay."""

    id: int
    point: Sequence[float] | np.ndarray
    negative: bool = False


@dataclass(frozen=True)
class Brush:
    """Exactly the pixels within `radius` of the line through `points`. With id 0, it erases."""

    id: int
    points: Sequence[Sequence[float]] | np.ndarray
    radius: float


@dataclass(frozen=True)
class Box:
    """The object's bounding box, (x0, y0, x1, y1)."""

    id: int
    box: Sequence[float] | np.ndarray


@dataclass(frozen=True, eq=False)
class Mask:
    """The object's exact pixels, bool `[height, width]`. With id 0, pixels to clear."""

    id: int
    mask: np.ndarray | Crop


@dataclass(frozen=True)
class Absent:
    """The object is not in this frame."""

    id: int


Prompt = Scribble | Click | Box | Brush | Mask | Absent
Prompts = dict[int, list[Prompt]]  # by frame


class Labelled(NamedTuple):
    prompts: Prompts
    classes: dict[int, str]  # by id, for the objects that were given one


def masks_from_labels(labels: ArrayLike, name: str = "the label map") -> list[Mask]:
    """A `Mask` for each object in an integer label map `[height, width]`, each held as a `Crop`."""
    labels = np.asarray(labels)
    if labels.ndim != 2 or labels.dtype.kind not in "biu":
        raise InputError(f"{name} must be an integer array [height, width], not {labels.dtype} {list(labels.shape)}")
    if not 0 < (count := len(np.unique(labels[labels != 0]))) <= MAX_OBJECTS:
        raise InputError(f"{name} holds {count} objects; from 1 to {MAX_OBJECTS} are needed")
    return [Mask(object_id, crop) for object_id, crop in crops_by_id(labels).items()]
