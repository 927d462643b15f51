"""DAVIS interactive scribble files."""

import json
from pathlib import Path

import numpy as np

from gis_engine.errors import InputError, MissingFileError
from gis_engine.prompts import MAX_ID, Scribble, Size

# Strokes drawn along the picture's edge stray past it by a rounding error.
_SLACK = 0.01
_MAX_BYTES = 64 << 20


def read_scribbles(path: Path, size: Size) -> dict[int, list[Scribble]]:
    """The strokes of each frame that has any, in the pixels of a video of `size`."""
    if not path.is_file():
        raise MissingFileError(f"no such scribble file: {path}")
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path} is over {_MAX_BYTES >> 20} MiB, the limit for a scribble file")
    try:
        frames = [
            [(line["object_id"], np.array(line["path"], np.float64).reshape(len(line["path"]), 2)) for line in lines]
            for lines in json.loads(path.read_bytes())["scribbles"]
        ]
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is not a DAVIS scribble file: {cause}") from error
    scribbles: dict[int, list[Scribble]] = {}
    for frame, lines in enumerate(frames):
        for object_id, points in lines:
            # JSON has one kind of number, and tools that go through floats write 1 as 1.0.
            if type(object_id) not in (int, float) or not 0 <= object_id <= MAX_ID or object_id % 1:
                raise InputError(
                    f"{path} has the object_id {object_id!r} on frame {frame}: ids are integers from 0 to {MAX_ID}"
                )
            if not ((points >= -_SLACK) & (points <= 1 + _SLACK)).all():
                raise InputError(f"{path} has a point outside the picture on frame {frame}: x and y run from 0 to 1")
            if len(points):
                pixels = np.rint(points.clip(0, 1) * (size.width - 1, size.height - 1))
                scribbles.setdefault(frame, []).append(Scribble(int(object_id), pixels))
    if not scribbles:
        raise InputError(f"{path} holds no strokes")
    return scribbles
