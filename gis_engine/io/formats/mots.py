"""The text form of the MOTS challenge: a line for each object on each frame. Its frames count from 1."""

from functools import partial
from itertools import count
from pathlib import Path

from gis_engine.io.formats._base import Files, Format
from gis_engine.io.formats._labels import Labels
from gis_engine.io.shapes import coco_counts

_KNOWN, _IGNORED = {"car": 1, "pedestrian": 2}, 10


def _class_numbers(labels: Labels) -> dict[str, int]:
    """The challenge's own classes keep their numbers."""
    free = (number for number in count(3) if number != _IGNORED)
    return {name: _KNOWN.get(name) or next(free) for name in labels.categories}


def _write(labels: Labels, path: Path) -> None:
    numbers, size = _class_numbers(labels), labels.size
    with path.open("w") as file:
        for frame in labels.frames:
            for shape in labels.shapes(frame):
                category = numbers[labels.classes[shape.id]]
                print(labels.number(frame) + 1, shape.id, category, *size, coco_counts(shape, *size), file=file)


def _folder(labels: Labels) -> Files:
    listed = "".join(f"{number} {name}\n" for name, number in _class_numbers(labels).items())
    return {"mots.txt": partial(_write, labels), "classes.txt": lambda path: path.write_text(listed, "utf-8")}


FORMAT = Format(_write, "mots.txt", folder=_folder, options=("categories",))
