"""Plain JSON with each frame's objects and their boxes."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gis_engine.io.formats._base import Format
from gis_engine.io.formats._labels import Labels
from gis_engine.io.shapes import Shape


def write_by_frame(labels: Labels, path: Path, more: Callable[[Shape], dict[str, Any]] = lambda shape: {}) -> None:
    """A frame at a time, since outlines take many times their size as Python lists."""
    with path.open("w") as file:
        file.write(f'{{"width": {labels.size.width}, "height": {labels.size.height}, "frames": [')
        for frame in labels.frames:
            entry = {
                "frame": labels.number(frame),
                "name": labels.video.file_names[frame],
                "time": labels.time(frame),
                "objects": [
                    {"id": shape.id, "class": labels.classes[shape.id], "box": shape.box, **more(shape)}
                    for shape in labels.shapes(frame)
                ],
            }
            file.write(f"{',' if frame != labels.frames[0] else ''}\n{json.dumps(entry)}")
        file.write("\n]}\n")


FORMAT = Format(write_by_frame, "boxes.json")
