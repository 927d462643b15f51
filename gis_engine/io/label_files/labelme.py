"""LabelMe's and X-AnyLabeling's JSON, a file a picture."""

from base64 import b64decode
from functools import partial
from io import BytesIO
from typing import Any

import numpy as np
from PIL import Image

from gis_engine.io.images import check_limit
from gis_engine.io.label_files.found import (
    Figure,
    Instance,
    Picture,
    box_round,
    ellipse,
    placed,
    points_in,
    polygon_mask,
    stated_size,
    whole_number,
)
from gis_engine.prompts import Size

_BOXES = "rectangle", "oriented_rectangle", "rotation"
_FIGURES = "polygon", "circle", "mask", *_BOXES


def read_labelme(name: str, data: dict[str, Any]) -> Picture:
    """`name` is the file's, without its suffix. LabelMe goes by that, too: `imagePath` is stale after a renaming."""
    instances = [
        Instance(str(shape["label"]), partial(_draw, shape), whole_number(shape.get("group_id")))
        for shape in data["shapes"]
        if _kind(shape) in _FIGURES
    ]
    size = stated_size(data.get("imageHeight"), data.get("imageWidth"))
    return Picture(
        name, instances, size, left_out=[kind for kind in map(_kind, data["shapes"]) if kind not in _FIGURES]
    )


def _kind(shape: dict[str, Any]) -> str:
    return str(shape.get("shape_type") or "polygon")


def _draw(shape: dict[str, Any], size: Size) -> Figure:
    kind, points = _kind(shape), points_in(shape["points"])
    if kind in _BOXES:
        return box_round(points)
    if kind == "mask":
        with Image.open(BytesIO(b64decode(shape["mask"]))) as image:
            check_limit(Size(image.height, image.width), "a mask")
            left, top = points[0].astype(int).tolist()
            return placed(np.asarray(image.convert("L")) > 0, left, top, size)
    if kind == "circle":
        points = ellipse(points[0], np.linalg.norm(points[1] - points[0]))
    return polygon_mask([points], size, edges=False)
