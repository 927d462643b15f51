"""What X-AnyLabeling sends, as prompts and files; and masks as its shapes."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat

from gis_engine import Box, Click
from gis_engine.errors import InputError
from gis_engine.hosting import Size, joined, outlines, shapes_in, without_specks
from gis_engine.integrations.clicks import OBJECT

# It replaces this label with the one that the user gives on finishing the object.
_UNNAMED = "AUTOLABEL_OBJECT"
_MOST_MARKS, _MOST_FRAMES = 1000, 200_000


class Mark(BaseModel):
    type: Literal["point", "rectangle"]
    data: Annotated[list[FiniteFloat], Field(max_length=4)]  # in pixels: x and y, or two corners
    label: Literal[0, 1] = 1


class Marks(BaseModel):
    marks: Annotated[list[Mark], Field(max_length=_MOST_MARKS)] = []


class PictureRequest(BaseModel):
    image: str
    params: Marks = Marks()


class VideoRequest(BaseModel):
    frames: Annotated[list[str], Field(min_length=1, max_length=_MOST_FRAMES)]


class PointsRequest(BaseModel):
    session_id: str
    frame_index: int
    points: Annotated[list[tuple[FiniteFloat, FiniteFloat]], Field(max_length=_MOST_MARKS)]  # from 0 to 1
    point_labels: list[Literal[0, 1]]

    def marks(self, size: Size) -> list[Mark]:
        if len(self.points) != len(self.point_labels):
            raise InputError("each point needs one label")
        # They were whole pixels, and were divided in fp32.
        pixels = (np.reshape(self.points, (-1, 2)).clip(0, 1) * size[::-1]).round(2).tolist()
        return [Mark(type="point", data=xy, label=label) for xy, label in zip(pixels, self.point_labels, strict=True)]


class RangeRequest(BaseModel):
    session_id: str
    start_frame: int = 0
    end_frame: int | None = None  # inclusive


def write_frames(frames: Sequence[str], folder: Path) -> Path:
    """Each is a data URI. Pictures are read by their content, so one suffix does for every kind."""
    for number, uri in enumerate(frames):
        try:
            content = base64.b64decode(uri.rpartition(",")[2], validate=True)
        except ValueError:
            raise InputError(f"frame {number} is not a picture in base64") from None
        (folder / f"{number:06d}.png").write_bytes(content)
    return folder


def prompts_of(marks: Sequence[Mark], size: Size) -> list[Box | Click]:
    """The latest box, then the points. With nothing that marks the object, there are none."""
    boxes: list[Box] = []
    clicks: list[Click] = []
    for mark in marks:
        if len(mark.data) != (2 if mark.type == "point" else 4):
            raise InputError("a point needs two numbers, and a rectangle four")
        if mark.type == "point":
            point = np.clip(mark.data, 0, (size.width - 1, size.height - 1))
            clicks.append(Click(OBJECT, tuple(point.tolist()), negative=not mark.label))
        elif mark.label:
            boxes = [Box(OBJECT, tuple(mark.data))]
    return [*boxes, *clicks] if boxes or not all(click.negative for click in clicks) else []


def polygons(labels: np.ndarray) -> list[dict[str, Any]]:
    """One for each part of a label map's object. A hole is reached through a slit."""
    return [
        {"label": _UNNAMED, "shape_type": "polygon", "points": joined(part).tolist()}
        for shape in shapes_in(labels)
        for part in outlines(shape, None, edges=False, traced=without_specks(shape.pixels, None))
    ]
