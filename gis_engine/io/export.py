"""Writing a video's labels out. Nothing is overwritten unasked, and the input never."""

import os
import re
import zipfile
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gis_engine.classes import check_categories
from gis_engine.errors import InputError
from gis_engine.io.atomic import replacing
from gis_engine.io.formats import FORMATS, find_format
from gis_engine.io.formats._base import Files
from gis_engine.io.formats._labels import Labels
from gis_engine.io.formats._options import Options
from gis_engine.io.frame_slice import WHOLE
from gis_engine.io.paths import expand_home
from gis_engine.io.video import Video, frame_slice, stored_size

_BY_SUFFIX = {suffix: name for name in FORMATS for suffix in find_format(name).default_for}
# A picture, a video or a zip. No other kind of file may pass for one.
_MEDIA = {".zip", *(suffix for name in FORMATS for suffix in find_format(name).suffixes)}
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
    folders = {file.absolute().parent for file in files}
    for folder in folders:
        nearest = next(each for each in (folder, *folder.parents) if each.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
            raise InputError(f"cannot write to {path}: {nearest} is not a writable folder")
    existing = [file for file in files if file.exists()]
    within = (folder for folder in folders if path.absolute() in folder.parents)
    taken = {_identity(each) for each in (path, *within, *existing) if each.exists()}
    for source in filter(None, inputs):
        if source.exists() and _identity(source) in taken:
            raise InputError(f"the output would replace the input {source}: write it somewhere else")
    for file in existing:
        if not file.is_file():
            raise InputError(f"cannot write {file}: it is not a file")
        if not overwrite and stamp(file) not in ours:
            raise InputError(f"{file} exists: write elsewhere, or pass --overwrite (overwrite=True)")


def check_options(format: str, options: Mapping[str, Any]) -> Options:
    return Options.of(options, format, find_format(format).options)


def one_file_name(format: str, options: Mapping[str, Any]) -> str:
    """A name under which all of an export is one file: a zip, unless the format has a file of its own."""
    name = find_format(format).file_name
    return name if name and not options.get("images") else "labels.zip"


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
        **options: Any,
    ) -> None:
        """`classes` has every object's class name, by id."""
        self.path, self._inputs, self._overwrite = expand_home(path), [video.path, *inputs], overwrite
        is_folder = self.path.is_dir() or os.fspath(path).endswith(("/", os.sep))
        suffix = "" if is_folder else self.path.suffix.lower()
        name = format or _BY_SUFFIX.get(suffix, "davis")
        self._format = find_format(name)
        # For a format that is mostly a folder, only a suffix that looks like a file's type makes the output one file.
        self._suffix = suffix if self._format.file_name or _FILE_SUFFIX.fullmatch(suffix) else ""
        chosen = check_options(name, options)
        if self._has_pictures_in_place(video):
            chosen, self._inputs = replace(chosen, images=False), self._inputs[1:]
        size = video.size if self._format.displayed else stored_size(video)
        self._labels = Labels(video, range(len(video)), size, _kept(classes, chosen), chosen)
        self._check_suffix(name)
        self._format.check(self._labels)
        if not (self._suffix or self._format.folder):
            self.path, self._suffix = self.path / self._format.file_name, Path(self._format.file_name).suffix
        self._folder = self.path.parent if self._suffix else self.path
        self.files = [self._folder / name for name in self._files(self._labels)]
        check_destination(self.path, self.files, self._inputs, overwrite, ours)

    def write(
        self,
        labels_of: Callable[[int], np.ndarray],
        frames: Sequence[int] | None = None,
        on_progress: Callable[[float], object] | None = None,
    ) -> list[Path]:
        """`labels_of` gives a frame's label map at the displayed size. Returns the files that were written."""
        labels = replace(self._labels, labels_of=labels_of, frames=self._labels.frames if frames is None else frames)
        if not labels.frames:
            raise InputError("no frame is finished for all the objects: there is nothing to write")
        if on_progress:
            has_pictures = self._suffix in ("", ".zip") and self._format.has_pictures(labels)
            parts = len(labels.frames) * (1 + has_pictures)
            labels = replace(labels, on_part=partial(_count_part, set(), parts, on_progress))
        writers = self._files(labels)
        files = [self._folder / name for name in writers]
        # An older file of a frame that is left out would pass for part of this export.
        stale = {*self.files} - {*files}
        # Beside part of a video, the other frames' files may well be wanted.
        if self._overwrite and not self._suffix and frame_slice(labels.video) == WHOLE:
            stale.update(self._stale())
        with replacing(files, folder=self._folder) as drafts:
            for draft, write in zip(drafts, writers.values(), strict=True):
                write(draft)
        for file in stale:
            file.unlink(missing_ok=True)
        return files

    def _has_pictures_in_place(self, video: Video) -> bool:
        """Whether the input's folder is the very one in which the format keeps its pictures."""
        if self._suffix or self._format.pictures_in is None or not (video.path and video.path.is_dir()):
            return False
        return (folder := self.path / self._format.pictures_in).exists() and folder.samefile(video.path)

    def _files(self, labels: Labels) -> Files:
        if not self._suffix:
            return self._format.files(labels)
        if self._suffix == ".zip":
            return {self.path.name: partial(_write_zip, self._format.files(labels))}
        assert self._format.write is not None
        return {self.path.name: partial(self._format.write, labels)}

    def _check_suffix(self, name: str) -> None:
        format, suffix, options = self._format, self._suffix, self._labels.options
        if not suffix or (suffix == ".zip" and format.folder):
            return
        if options.images or options.separate:
            raise InputError(f"{self.path} is one file: for images or separate objects, name a folder or a .zip")
        if suffix in format.suffixes:
            if suffix == ".png" and (count := len(self._labels.video)) > 1:
                raise InputError(f"{self.path} can hold one frame, not {count}: name a folder or a .zip")
        elif not format.file_name:
            raise InputError(
                f"cannot write the format {name} as {self.path}: end a folder's name with /, or use "
                f"{', '.join(['.zip', *format.suffixes])}; other formats go in {', '.join(_BY_SUFFIX)}"
            )
        elif format.suffixes:
            raise InputError(f"the name of the {name} must end in {', '.join(format.suffixes)}: {self.path}")
        elif suffix in _MEDIA:
            raise InputError(f"the format {name} is not written as a {suffix} file: {self.path}")

    def _stale(self) -> list[Path]:
        """The rest of each numbered series of files that this export replaces, which would pass for part of it."""

        def series(file: Path) -> Path:
            return file.with_name(re.sub(r"\d+(?=\D*$)", "0", file.name))

        replaced = {series(file) for file in self.files if file.exists()}
        # By identity, since a file system may not tell names apart by case.
        kept = {_identity(file) for file in (*self.files, *self._inputs) if file and file.exists()}
        beside = (file for folder in {each.parent for each in replaced} for file in folder.iterdir())
        others = (file for file in beside if series(file) in replaced and file.is_file())
        return [file for file in others if _identity(file) not in kept and self._format.is_ours(file)]


def _kept(classes: Mapping[int, str], options: Options) -> dict[int, str]:
    if unknown := {*(options.objects or ())} - classes.keys():
        raise InputError(f"there is no object {min(unknown)} to export; the objects are {sorted(classes)}")
    kept = {i: name for i, name in sorted(classes.items()) if not options.objects or i in options.objects}
    check_categories(kept.values(), options.categories)
    return kept


def _count_part(begun: set[object], parts: int, on_progress: Callable[[float], object], part: object) -> None:
    """A format may come to a frame more than once."""
    begun.add(part)
    on_progress(len(begun) / parts)


def _write_zip(files: Files, path: Path) -> None:
    """`path` is a draft, so its folder is ours to use."""
    with zipfile.ZipFile(path, "w", strict_timestamps=False) as archive:
        for name, write in files.items():
            write(entry := path.with_name(f"entry{Path(name).suffix}"))
            packing = zipfile.ZIP_STORED if entry.suffix.lower() in (".png", ".jpg", ".jpeg") else zipfile.ZIP_DEFLATED
            # A zip's names are UTF-8, which a file's need not be.
            archive.write(entry, name.encode(errors="backslashreplace").decode(), packing)


def _identity(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_dev, status.st_ino
