"""YOLO's segmentation data set: pictures, a line for each object with its one polygon, and `data.yaml`."""

import json
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from gis_engine.io.formats._base import Files, Format, is_of_a_video
from gis_engine.io.formats._labels import Labels
from gis_engine.io.slits import joined

FILE_NAME = "data.yaml"
# So far into a pixel, a point lands on that pixel whether a reader rounds or truncates.
_INTO_PIXEL = 0.25


def write_yaml(names: Iterable[str], train: str, val: str, path: Path) -> None:
    """With no `path` key, trainers look beside this file, so the folder can be moved."""
    # JSON's strings are YAML's too, and no reader takes one for a number or a tag.
    listed = "".join(f"  {place}: {json.dumps(name, ensure_ascii=False)}\n" for place, name in enumerate(names))
    path.write_text(f"train: {train}\nval: {val}\nnames:\n{listed}", "utf-8")


def _write_frame(labels: Labels, frame: int, path: Path) -> None:
    lines = []
    for shape, (rings,) in labels.outlined(frame, edges=False, in_one_piece=True):
        points = (joined(rings) + _INTO_PIXEL) / labels.size[::-1]
        category = labels.categories[labels.classes[shape.id]]
        lines.append(f"{category} {' '.join(f'{value:.6f}' for value in points.ravel().tolist())}\n")
    path.write_text("".join(lines))


def _folder(labels: Labels) -> Files:
    texts: Files = {
        f"labels/{Path(labels.picture_name(frame)).stem}.txt": partial(_write_frame, labels, frame)
        for frame in labels.frames
    }
    return texts | {FILE_NAME: partial(write_yaml, labels.categories, "images", "images")}


FORMAT = Format(
    folder=_folder, pictures_in="images/", options=("images", "categories", "tolerance"), is_ours=is_of_a_video
)
