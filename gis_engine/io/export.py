"""Writing a video's labels out. Nothing is overwritten unasked, and the input never."""

import os
import re
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from gis_engine.errors import InputError
from gis_engine.io import formats
from gis_engine.io.atomic import replacing
from gis_engine.io.masks import MAX_PNG_ID, is_written_like_ours, resize_labels, write_labels
from gis_engine.io.overlay import VIDEO_SUFFIXES
from gis_engine.io.paths import expand_home
from gis_engine.io.video import Video, stored_size

# Each format that writes one file, and that file's name when the output is a folder.
_ONE_FILE = {
    "coco": (formats.write_coco, "coco.json"),
    "cvat": (formats.write_cvat, "annotations.xml"),
    "boxes": (formats.write_boxes, "boxes.json"),
    "polygons": (formats.write_polygons, "polygons.json"),
    "overlay": (formats.write_overlay, "overlay.mp4"),
}
FORMATS = ("davis", *_ONE_FILE)
_BY_SUFFIX = {".json": "coco", ".xml": "cvat", ".zip": "davis", ".png": "davis"} | dict.fromkeys(
    VIDEO_SUFFIXES, "overlay"
)
# What looks like a file's type. Names such as `masks.v2` and `take.001` are folders.
_FILE_SUFFIX = re.compile(r"\.([a-z]{2}[a-z0-9]{0,3}|h5|7z|m4v|3gp)")

# A file as it was when we wrote it: its place, size and time.
Stamp = tuple[Path, int, int]


def stamp(file: Path) -> Stamp:
    status = file.stat()
    return file.resolve(), status.st_size, status.st_mtime_ns


def check_destination(
    path: Path, files: Sequence[Path], inputs: Iterable[Path | None], overwrite: bool, ours: Container[Stamp] = ()
) -> None:
    """Refuse `files`, at or under `path`, that cannot be written, are input, or exist unasked and are not `ours`."""
    nearest = next(folder for folder in files[0].absolute().parents if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"cannot write to {path}: {nearest} is not a writable folder")
    existing = [file for file in files if file.exists()]
    for source in filter(None, inputs):
        if source.exists() and any(each.exists() and each.samefile(source) for each in (path, *existing)):
            raise InputError(f"the output would replace the input {source}: write it somewhere else")
    for file in existing:
        if not file.is_file():
            raise InputError(f"cannot write {file}: it is not a file")
        if not overwrite and stamp(file) not in ours:
            raise InputError(f"{file} exists: write elsewhere, or pass --overwrite (overwrite=True)")


class Export:
    """A destination that has been checked, so that a long run can fail before it starts."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        format: str | None,
        video: Video,
        classes: Mapping[int, str],
        overwrite: bool,
        inputs: Iterable[Path] = (),
        ours: Container[Stamp] = (),
    ) -> None:
        self.path, self._video, self._inputs = expand_home(path), video, [video.path, *inputs]
        is_folder = self.path.is_dir() or os.fspath(path).endswith(("/", os.sep))
        suffix = "" if is_folder else self.path.suffix.lower()
        self._format = format or _BY_SUFFIX.get(suffix, "davis")
        # Under `davis`, only a suffix that looks like a file's type makes the output one file.
        self._suffix = "" if self._format == "davis" and not _FILE_SUFFIX.fullmatch(suffix) else suffix
        self._check_format(max(classes, default=0))
        self._is_series = self._format == "davis" and not self._suffix
        if self._suffix:
            self.files = [self.path]
        elif self._is_series:
            self.files = [self.path / f"{name}.png" for name in video.names]
        else:
            self.path /= _ONE_FILE[self._format][1]
            self.files = [self.path]
        check_destination(self.path, self.files, self._inputs, overwrite, ours)
        self._overwrite = overwrite

    def write(self, labels_of: Callable[[int], np.ndarray], frames: Sequence[int] | None = None) -> list[Path]:
        """`labels_of` gives a frame's label map at the displayed size. Returns the files that were written."""
        size = self._video.size if self._format == "overlay" else stored_size(self._video)
        frames = range(len(self._video)) if frames is None else frames
        labels = formats.Labels(frames, lambda frame: resize_labels(labels_of(frame), size))
        if not frames:
            raise InputError("no frame is finished for all the objects: there is nothing to write")
        files = [self.files[frame] for frame in frames] if self._is_series else self.files
        # An older mask of a frame that is left out would pass for part of this export.
        stale = {*self.files} - {*files} | {*(self._stale() if self._overwrite and self._is_series else [])}
        with replacing(files) as drafts:
            if self._format != "davis":
                _ONE_FILE[self._format][0](drafts[0], self._video, labels)
            elif self._suffix == ".zip":
                formats.write_zip(drafts[0], self._video, labels)
            else:
                for draft, (_, each) in zip(drafts, labels, strict=True):
                    write_labels(draft, each)
        for file in stale:
            file.unlink(missing_ok=True)
        return files

    def _check_format(self, largest_id: int) -> None:
        format, suffix = self._format, self._suffix
        if format not in FORMATS:
            raise InputError(f"format must be one of {', '.join(FORMATS)}, not {format!r}")
        if format == "overlay" and suffix and suffix not in VIDEO_SUFFIXES:
            raise InputError(f"an overlay's name must end in {', '.join(sorted(VIDEO_SUFFIXES))}: {self.path}")
        if format != "davis":
            if _BY_SUFFIX.get(suffix) in {"davis", "overlay"} - {format}:
                raise InputError(f"the format {format} is not written as a {suffix} file: {self.path}")
            return
        if largest_id > MAX_PNG_ID:
            raise InputError(f"a PNG holds ids up to {MAX_PNG_ID}, not {largest_id}: use the format coco or cvat")
        if suffix == ".png" and len(self._video) > 1:
            raise InputError(f"{self.path} can hold one frame, not {len(self._video)}: name a folder or a .zip")
        if suffix not in ("", ".png", ".zip"):
            raise InputError(
                f"cannot write PNG masks as {self.path}: end a folder's name with /, or use .zip; "
                f"other formats go in .json, .xml, {', '.join(sorted(VIDEO_SUFFIXES))}"
            )

    def _stale(self) -> list[Path]:
        """The rest of the numbered series of masks that this export replaces, which would pass for part of it."""

        def series(file: Path) -> str:
            return re.sub(r"\d+(?=\D*$)", "0", file.name)

        replaced = {series(file) for file in self.files if file.exists()}
        if not replaced:
            return []
        # By identity, since a file system may not tell names apart by case.
        kept = {_identity(file) for file in (*self.files, *self._inputs) if file and file.exists()}
        others = (file for file in self.path.iterdir() if series(file) in replaced and file.is_file())
        return [file for file in others if _identity(file) not in kept and is_written_like_ours(file)]


def _identity(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_dev, status.st_ino
