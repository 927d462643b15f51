"""CVAT's pictures, points and shapes, to ours and back. Its coordinates are pixel corners, and may lie outside."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np
from PIL import Image

from gis_engine import Box, Click, Mask
from gis_engine.errors import InputError
from gis_engine.hosting import MAX_STROKE_POINTS, Shape, Size, check_limit, outlines, runs
from gis_engine.integrations.clicks import OBJECT

_FRACTION_BITS = 4
_POLYGON_TOLERANCE = 1.0  # pixels


def rgb(image: Image.Image) -> np.ndarray:
    """RGB uint8 `[height, width, 3]`."""
    check_limit(Size(image.height, image.width), "the image")
    if image.mode.startswith("I;16"):  # Pillow would clip these at 255.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.asarray(image.convert("RGB"))


def interaction_prompts(positive: object, negative: object, corners: object, size: Size) -> list[Box | Click]:
    """An interactor's (x, y) points and box. With nothing that marks the object, there are no prompts."""
    last = size.width - 1, size.height - 1
    inside, outside = _points(positive, "pos_points").clip(0, last), _points(negative, "neg_points").clip(0, last)
    marks: list[Box | Click] = [Click(OBJECT, tuple(point)) for point in inside.tolist()]
    if len(box := _points(corners, "obj_bbox")):
        marks.append(box_prompt(box, size))
    return marks and [*marks, *(Click(OBJECT, tuple(point), negative=True) for point in outside.tolist())]


def box_prompt(corners: np.ndarray, size: Size) -> Box:
    """Two corners `[2, 2]`, moved into the picture and at least a pixel apart."""
    if len(corners) != 2:
        raise InputError(f"a box needs two corners, not {len(corners)}")
    low = corners.min(0).clip(0, (size.width - 1, size.height - 1))
    return Box(OBJECT, (*low.tolist(), *corners.max(0).clip(low + 1, size[::-1]).tolist()))


def polygon_prompt(points: Sequence[float], size: Size) -> Mask:
    """`points` is x0, y0, x1, y1 and so on."""
    # OpenCV counts from pixel centres, in fixed point.
    vertices = np.rint((np.reshape(points, (-1, 2)) - 0.5) * 2**_FRACTION_BITS).astype(np.int32)
    canvas = np.zeros(size, np.uint8)
    cv2.fillPoly(canvas, [vertices], (1,), shift=_FRACTION_BITS)
    return Mask(OBJECT, canvas.view(bool))


def mask_points(shape: Shape) -> list[int]:
    """Runs along the rows of the box, then its left, top, right and bottom, all inclusive."""
    left, top, right, bottom = shape.box
    return [*runs(shape.pixels.ravel()), left, top, right - 1, bottom - 1]


def polygon_points(shape: Shape) -> list[int]:
    """The largest part's outline, with few enough vertices to edit. CVAT's polygons have no holes."""
    outline = max((part[0].astype(np.int32) for part in outlines(shape, 0, edges=True)), key=cv2.contourArea)
    simple = cv2.approxPolyDP(outline, _POLYGON_TOLERANCE, closed=True)
    # A speck or a hair would collapse to a line.
    return [int(value) for value in (simple if len(simple) >= 4 else outline).flat]


# The writer for each type of shape.
POINTS: dict[str, Callable[[Shape], list[int]]] = {
    "mask": mask_points,
    "polygon": polygon_points,
    "rectangle": lambda shape: shape.box,
}


def _points(values: object, name: str) -> np.ndarray:
    """`[P, 2]`; none for null."""
    try:
        points = np.array([] if values is None else values, np.float64)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{name} must be a list of [x, y] points") from None
    if points.shape != (0,) and (points.shape[1:] != (2,) or not np.isfinite(points).all()):
        raise InputError(f"{name} must be a list of [x, y] points")
    if len(points) > MAX_STROKE_POINTS:
        raise InputError(f"{name} has over {MAX_STROKE_POINTS} points, the limit for one call")
    return points.reshape(-1, 2)
