"""The folder that the default model's small networks learn from."""

import json
from pathlib import Path

import numpy as np

from gis_engine.errors import InputError, MissingFileError
from gis_engine.io.images import read_frame
from gis_engine.io.video import list_images


def read_stills(folder: Path) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The photos in `images/`, and the polygons `[P, 2]` that `outlines.json` has as flat x, y lists."""
    for needed in (folder / "images", folder / "outlines.json"):
        if not needed.exists():
            raise MissingFileError(f"no such file or folder: {needed}")
    photos = [read_frame(path) for path in list_images(folder / "images")]
    try:
        polygons = json.loads((folder / "outlines.json").read_bytes())
        outlines = [np.array(polygon, np.float32).reshape(-1, 2) for polygon in polygons]
    except (TypeError, ValueError) as error:
        raise InputError(f"{folder / 'outlines.json'} must be a list of flat x, y lists: {error}") from error
    if not outlines:
        raise InputError(f"{folder / 'outlines.json'} holds no outlines")
    if not all(len(points) and np.ptp(points, axis=0).any() for points in outlines):
        raise InputError(f"{folder / 'outlines.json'} holds an outline that has no extent")
    return photos, outlines
