"""A PNG label map for each frame."""

from functools import partial
from pathlib import Path

from gis_engine.errors import InputError
from gis_engine.io.formats._base import Files, Format
from gis_engine.io.formats._labels import Labels
from gis_engine.io.masks import MAX_PNG_ID, is_written_like_ours, write_labels


def _write(labels: Labels, path: Path, frame: int = 0) -> None:
    write_labels(path, labels.map(frame), labels.note)


def _folder(labels: Labels) -> Files:
    return {f"{labels.video.names[frame]}.png": partial(_write, labels, frame=frame) for frame in labels.frames}


def _check(labels: Labels) -> None:
    if (largest := max(labels.classes, default=0)) > MAX_PNG_ID:
        raise InputError(f"a PNG holds ids up to {MAX_PNG_ID}, not {largest}: use the format coco or cvat")


FORMAT = Format(_write, suffixes=(".png",), folder=_folder, check=_check, is_ours=is_written_like_ours)
