"""The objects on a clear background, with soft edges: RGBA PNGs, ProRes 4444 or VP9."""

from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from PIL import Image

from gis_engine.errors import InputError
from gis_engine.io.encoding import PRORES_4444, VP9_ALPHA, write_video
from gis_engine.io.formats._base import Files, Format
from gis_engine.io.formats._labels import Labels
from gis_engine.io.images import open_image
from gis_engine.io.masks import png_notes
from gis_engine.io.matting import cut_out
from gis_engine.io.paths import plain_name

_CODECS = {".mov": PRORES_4444, ".webm": VP9_ALPHA}


class _Cutter:
    def __init__(self, labels: Labels) -> None:
        self._labels = labels
        # To read a video's frame again is to decode from its keyframe.
        self._frame = lru_cache(1)(lambda frame: (labels.picture(frame), labels.map(frame)))

    def pixels(self, frame: int, only: int | None = None) -> np.ndarray:
        picture, ids = self._frame(frame)
        return cut_out(picture, ids > 0 if only is None else ids == only, self._labels.options.feather)

    def write_png(self, frame: int, only: int | None, path: Path) -> None:
        notes = png_notes(self._labels.note)
        Image.fromarray(self.pixels(frame, only)).save(path, "PNG", compress_level=1, pnginfo=notes)


def _write(labels: Labels, path: Path) -> None:
    if not (codec := _CODECS.get(path.suffix.lower())):
        return _Cutter(labels).write_png(0, None, path)
    times = [labels.video.times[frame] for frame in labels.frames]
    write_video(path, map(_Cutter(labels).pixels, labels.frames), labels.size, times, codec, labels.note)


def _folder(labels: Labels) -> Files:
    own = {f"{i}-{plain_name(name)}".rstrip("-") + "/": i for i, name in labels.classes.items()}
    folders = own.items() if labels.options.separate else [("", None)]
    cutter = _Cutter(labels)
    return {
        f"{folder}{labels.video.names[frame]}.png": partial(cutter.write_png, frame, only)
        for frame in labels.frames
        for folder, only in folders
    }


def _is_cutout(file: Path) -> bool:
    try:
        with open_image(file) as image:
            return image.mode == "RGBA"
    except InputError:
        return False


FORMAT = Format(
    _write,
    suffixes=(*_CODECS, ".png"),
    default_for=(".webm",),
    folder=_folder,
    options=("feather", "separate"),
    displayed=True,
    is_ours=_is_cutout,
)
