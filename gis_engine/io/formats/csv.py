"""CSV: a row for each object on each frame, with its centre, area and box."""

import csv
from pathlib import Path

import cv2
import numpy as np

from gis_engine.io.formats._base import Format
from gis_engine.io.formats._labels import Labels


def _as_text(name: str) -> str:
    """A spreadsheet would run a cell that begins like a formula."""
    return f"'{name}" if name.startswith(("=", "+", "-", "@")) else name


def _write(labels: Labels, path: Path) -> None:
    # Excel needs the byte order mark to read other scripts. Other readers are spared it where they can be.
    encoding = "utf-8" if all(name.isascii() for name in labels.classes.values()) else "utf-8-sig"
    with path.open("w", encoding=encoding, newline="") as file:
        # Quoted, so that a spreadsheet set to semicolons does not split a name.
        table = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        csv.writer(file).writerow(["frame", "time", "id", "class", "x", "y", "area", "x0", "y0", "x1", "y1"])
        for frame in labels.frames:
            when = labels.number(frame), round(labels.time(frame), 6)
            for shape in labels.shapes(frame):
                moments = cv2.moments(np.ascontiguousarray(shape.pixels).view(np.uint8), True)
                area = moments["m00"]
                x, y = shape.left + 0.5 + moments["m10"] / area, shape.top + 0.5 + moments["m01"] / area
                name = _as_text(labels.classes[shape.id])
                table.writerow([*when, shape.id, name, round(x, 3), round(y, 3), int(area), *shape.box])


FORMAT = Format(_write, "objects.csv", default_for=(".csv",))
