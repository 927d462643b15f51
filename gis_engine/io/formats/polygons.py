"""The JSON of `boxes`, with each object's outlines and their holes."""

from pathlib import Path

from gis_engine.io.formats._base import Format
from gis_engine.io.formats._labels import Labels
from gis_engine.io.formats.boxes import write_by_frame
from gis_engine.io.outlines import outlines
from gis_engine.io.shapes import Shape


def polygons(shape: Shape, tolerance: float = 0) -> list[dict[str, list]]:
    parts = outlines(shape, tolerance, edges=True)
    return [{"outline": outline.tolist(), "holes": [hole.tolist() for hole in holes]} for outline, *holes in parts]


def _write(labels: Labels, path: Path) -> None:
    write_by_frame(labels, path, lambda shape: {"parts": polygons(shape, labels.options.tolerance or 0)})


FORMAT = Format(_write, "polygons.json", options=("tolerance",))
