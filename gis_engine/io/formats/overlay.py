"""The video with its objects tinted."""

from pathlib import Path

from gis_engine.io.encoding import write_video
from gis_engine.io.formats._base import Format
from gis_engine.io.formats._labels import Labels
from gis_engine.io.overlay import draw_overlay

_SUFFIXES = ".mkv", ".mov", ".mp4"


def _write(labels: Labels, path: Path) -> None:
    frames = (draw_overlay(labels.picture(frame), labels.map(frame)) for frame in labels.frames)
    write_video(path, frames, labels.size, [labels.video.times[frame] for frame in labels.frames], comment=labels.note)


FORMAT = Format(_write, "overlay.mp4", _SUFFIXES, _SUFFIXES, displayed=True)
