"""YOLO's text files: boxes or polygons, from a data set or as ultralytics saves its predictions."""

import json
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from gis_engine.errors import InputError
from gis_engine.io.label_files.found import Figure, Instance, Picture, box_round, polygon_mask
from gis_engine.prompts import Size

NAME_FILES = "data.yaml", "data.yml", "dataset.yaml", "classes.txt", "obj.names"
# Detectors' boxes stray past the picture's edge, but numbers in pixels are far beyond this.
_LEAST, _MOST = -0.5, 1.5


class Names(NamedTuple):
    by_number: Mapping[int, str]
    has_keypoints: bool = False


def text_of(content: bytes) -> str:
    return content.decode(json.detect_encoding(content))


def read_names(file_name: str, content: bytes) -> Names:
    if not file_name.endswith((".yaml", ".yml")):
        return Names(dict(enumerate(text_of(content).strip().splitlines())))
    import yaml

    try:
        data = yaml.load(content, yaml.BaseLoader)  # All stays text, even a class called `no`.
    except yaml.YAMLError as error:
        raise InputError(f"it is not YAML: {error}") from error
    names = data["names"].items() if isinstance(data["names"], dict) else enumerate(data["names"])
    return Names({int(number): name for number, name in names}, "kpt_shape" in data)


def holds_labels(text: str) -> bool:
    """A data set has other text files too, such as lists of its pictures. One with no objects is empty."""
    words = text.split(maxsplit=1)
    return not words or (len(words) > 1 and words[0].replace(".", "", 1).isdecimal())


def read_yolo(name: str, text: str, names: Names | None) -> Picture:
    instances = []
    for line, words in enumerate(map(str.split, text.splitlines()), 1):
        if not words:
            continue
        number, *values = map(float, words[:5] if names and names.has_keypoints else words)
        # After the figure, ultralytics may write a confidence, and then a track's id.
        has_id = len(values) > 4 and words[-1].isdecimal() and _ends_in_id(values)
        object_id = int(values.pop()) if has_id else None
        shares = np.array(values[: len(values) // 2 * 2])
        if len(shares) < 4 or number % 1 or not ((shares >= _LEAST) & (shares <= _MOST)).all():
            raise InputError(f"line {line} must be a class's number, then a box or a polygon in shares from 0 to 1")
        if names and number not in names.by_number:
            raise InputError(f"line {line} has the class {number:g}, but only {len(names.by_number)} classes are named")
        class_name = names.by_number[int(number)] if names else str(int(number))
        instances.append(Instance(class_name, partial(_draw, shares.reshape(-1, 2)), object_id))
    return Picture(name, instances, may_count_from_1=True)


def _ends_in_id(values: list[float]) -> bool:
    """A last 1 may also be the picture's lower edge. It is taken for that if it completes a polygon of four corners."""
    return values[-1] > 1 or (values[-1] == 1 and (len(values) % 2 == 1 or len(values) == 6))


def _draw(shares: np.ndarray, size: Size) -> Figure:
    points = shares * size[::-1]
    if len(points) > 2:
        return polygon_mask([points], size, edges=False)
    return box_round([points[0] - points[1] / 2, points[0] + points[1] / 2])
