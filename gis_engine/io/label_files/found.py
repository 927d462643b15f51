"""What a label file says, in one form for all the formats."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple
from xml.etree.ElementTree import ParseError

import numpy as np
from numpy.typing import ArrayLike

from gis_engine.errors import InputError
from gis_engine.io.images import DECODING_ERRORS
from gis_engine.io.outlines import fill
from gis_engine.masks.views import Crop
from gis_engine.prompts import Size

# A mask, or a box as (x0, y0, x1, y1).
Figure = Crop | list[float]
_FARTHEST = 1 << 20


class Instance(NamedTuple):
    """An object, or a part of one, on one picture."""

    class_name: str
    # At the picture's size, and called only for frames that are open. None: the object is out of sight.
    draw: Callable[[Size], Figure] | None
    id: int | None = None  # the same on other pictures
    group: int | None = None  # without an id: the same for the object's other parts on this picture
    layer: int = 0  # a higher one covers a lower


class Picture(NamedTuple):
    name: str
    instances: list[Instance]
    size: Size | None = None
    number: int | None = None  # its frame's, from 0, if the file states it
    left_out: Sequence[str] = ()  # the kinds of its shapes that outline nothing, such as lines
    may_count_from_1: bool = False


@contextmanager
def parsing(place: str) -> Iterator[None]:
    """Name the place, and the cause, in whatever goes wrong while labels are read."""
    try:
        yield
    except KeyError as error:
        raise InputError(f"{place}: {error} is missing") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{place} is not UTF-8 text") from error
    except (*DECODING_ERRORS, ArithmeticError, AttributeError, LookupError, ParseError, RecursionError) as error:
        raise InputError(f"{place}: {' '.join(str(error).split())[:300]}") from error


def stated_size(height: str | float | None, width: str | float | None) -> Size | None:
    """Some tools write 0, -1 or nothing when they do not know it."""
    size = Size(int(float(height or 0)), int(float(width or 0)))
    return size if min(size) > 0 else None


def whole_number(value: object) -> int | None:
    """An id. Tools write a negative one, or none, for an object that has no id."""
    if value is None or value == "":
        return None
    if not isinstance(value, int | float | str) or float(value) % 1:
        raise InputError(f"an id must be a whole number, not {value!r:.40}")
    return int(float(value)) if float(value) >= 0 else None


def points_in(values: ArrayLike) -> np.ndarray:
    """`[P, 2]` of (x, y)."""
    points = np.array(values, np.float64)
    if not points.size or points.size % 2 or not (np.abs(points) < _FARTHEST).all():
        raise InputError(f"a shape needs (x, y) pairs of pixels, not {values!r:.60}")
    return points.reshape(-1, 2)


def box_round(points: ArrayLike) -> list[float]:
    corners = points_in(points)
    return [*corners.min(0).tolist(), *corners.max(0).tolist()]


def polygon_mask(rings: Sequence[ArrayLike], size: Size, edges: bool) -> Crop:
    """All that any of the rings covers. See `outlines` for `edges`."""
    parts = [*map(points_in, rings)]
    points = np.concatenate(parts)
    low, high = np.floor(points.min(0)).astype(int), np.ceil(points.max(0)).astype(int) + 1
    (left, top), (right, bottom) = low.clip(0, size[::-1]).tolist(), high.clip(0, size[::-1]).tolist()
    if left == right or top == bottom or (2 * np.array([right - left, bottom - top]) < high - low - 2).any():
        raise InputError(f"a polygon from {low.tolist()} to {high.tolist()} is mostly outside the {size} picture")
    pixels = np.logical_or.reduce([fill([part - (left, top)], (bottom - top, right - left), edges) for part in parts])
    return placed(pixels, left, top, size)


def ellipse(centre: ArrayLike, radii: ArrayLike) -> np.ndarray:
    """As a ring."""
    angles = np.linspace(0, 2 * np.pi, 180, endpoint=False)
    return points_in(centre) + np.stack([np.cos(angles), np.sin(angles)], 1) * np.asarray(radii)


def placed(pixels: np.ndarray, left: int, top: int, size: Size) -> Crop:
    """A bool rectangle with its corner at (left, top), cut to the picture."""
    inside = pixels[max(-top, 0) : max(size.height - top, 0), max(-left, 0) : max(size.width - left, 0)]
    if 4 * inside.size < pixels.size:
        raise InputError(f"a mask at ({left}, {top}) is mostly outside the {size} picture")
    top, left = max(top, 0), max(left, 0)
    return Crop((slice(top, top + inside.shape[0]), slice(left, left + inside.shape[1])), inside, size)


def from_runs(lengths: Sequence[int], size: Size) -> np.ndarray:
    """The flat bool array that has these runs, the false one first."""
    if min(lengths, default=0) < 0 or sum(lengths) != size.height * size.width:
        raise InputError(f"a mask's runs add up to {sum(lengths)} pixels, which do not fill its {size}")
    return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths)
