"""CVAT's XML, for images and for video."""

from collections import Counter
from functools import partial
from xml.etree.ElementTree import Element

import cv2
import numpy as np

from gis_engine.errors import InputError
from gis_engine.io.images import check_limit
from gis_engine.io.label_files.found import (
    Figure,
    Instance,
    Picture,
    box_round,
    ellipse,
    from_runs,
    placed,
    points_in,
    polygon_mask,
    stated_size,
    whole_number,
)
from gis_engine.prompts import Size

_FIGURES = "mask", "polygon", "box", "ellipse"


def read_cvat(root: Element) -> list[Picture]:
    return [*_images(root), *_tracks(root)]


def _images(root: Element) -> list[Picture]:
    images = root.findall("image")
    # People group an object's parts on one picture, and get a new number each time. Only a group that recurs is an id.
    uses = Counter(group for image in images for group in {*map(_group, image)} - {None})
    are_ids = len([*filter(len, images)]) == 1 or max(uses.values(), default=0) > 1

    def instance(shape: Element) -> Instance:
        group = _group(shape)
        return Instance(shape.attrib["label"], partial(_draw, shape), group if are_ids else None, group, _layer(shape))

    return [
        Picture(
            image.attrib["name"],
            [instance(shape) for shape in image if shape.tag in _FIGURES],
            stated_size(image.get("height"), image.get("width")),
            left_out=[shape.tag for shape in image if shape.tag not in (*_FIGURES, "tag")],
        )
        for image in images
    ]


def _tracks(root: Element) -> list[Picture]:
    """Only key frames. CVAT's own guesses between them are what the engine is to replace."""
    size = stated_size(root.findtext(".//original_size/height"), root.findtext(".//original_size/width"))
    tracks = root.findall("track")
    if len({track.get("task_id") for track in tracks}) > 1:
        raise InputError("it holds the tracks of a whole project: export the one task of this video")
    pictures, step = [], int((root.findtext(".//frame_filter") or "1").removeprefix("step="))
    for track in tracks:
        shapes = [shape for shape in track if "frame" in shape.attrib and shape.get("keyframe", "1") == "1"]
        object_id: int | None = int(track.attrib["id"]) + 1  # They count from 0.
        if _is_lone_shape(shapes, step):
            shapes, object_id = shapes[:1], None
        for shape in shapes:
            draw = None if shape.get("outside") == "1" else partial(_draw, shape)
            found = Instance(track.attrib["label"], draw, object_id, _group(track), _layer(shape))
            figures, others = ([found], []) if shape.tag in _FIGURES else ([], [shape.tag])
            pictures.append(Picture("", figures, size, int(shape.attrib["frame"]), others))
    return pictures


def _is_lone_shape(shapes: list[Element], step: int) -> bool:
    """CVAT writes a shape of one frame as a track that goes outside on the next. Its object has not really left."""
    frames = [int(shape.attrib["frame"]) for shape in shapes]
    return [shape.get("outside") for shape in shapes] == ["0", "1"] and frames[1] - frames[0] == step


def _group(shape: Element) -> int | None:
    return whole_number(shape.get("group_id")) or None


def _layer(shape: Element) -> int:
    return int(shape.get("z_order", 0))


def _draw(shape: Element, size: Size) -> Figure:
    def numbers(*names: str) -> list[float]:
        return [float(shape.attrib[name]) for name in names]

    if shape.tag == "mask":
        left, top, width, height = map(int, numbers("left", "top", "width", "height"))
        check_limit(own := Size(height, width), "a mask")
        return placed(from_runs([*map(int, shape.attrib["rle"].split(","))], own).reshape(own), left, top, size)
    if shape.tag == "polygon":
        return polygon_mask([shape.attrib["points"].replace(";", ",").split(",")], size, edges=True)
    if shape.tag == "box":
        x0, y0, x1, y1 = numbers("xtl", "ytl", "xbr", "ybr")
        return box_round(_turned(points_in([x0, y0, x1, y0, x1, y1, x0, y1]), shape))
    return polygon_mask([_turned(ellipse(numbers("cx", "cy"), numbers("rx", "ry")), shape)], size, edges=True)


def _turned(points: np.ndarray, shape: Element) -> np.ndarray:
    """CVAT's rotation is clockwise about the centre, in degrees."""
    matrix = cv2.getRotationMatrix2D(points.mean(0).tolist(), -float(shape.get("rotation", 0)), 1)
    return points @ matrix[:, :2].T + matrix[:, 2]
