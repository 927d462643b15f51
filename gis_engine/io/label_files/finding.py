"""The pictures that a file, a folder or a zip labels. Each file's format is told by what it holds."""

import json
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from xml.etree import ElementTree

from gis_engine.errors import InputError, MissingFileError
from gis_engine.io.label_files.coco import read_coco
from gis_engine.io.label_files.cvat import read_cvat
from gis_engine.io.label_files.found import Picture, parsing
from gis_engine.io.label_files.labelme import read_labelme
from gis_engine.io.label_files.yolo import NAME_FILES, Names, holds_labels, read_names, read_yolo, text_of

MAX_BYTES = 512 << 20
_SUFFIXES = ".json", ".xml", ".txt", ".yaml", ".yml", ".names"
# As far as from `labels/train/` to the data set's own folder.
_LEVELS_ABOVE = 3


class _File(NamedTuple):
    name: PurePosixPath  # within the folder or the zip
    size: int
    read: Callable[[], bytes]


def find_pictures(path: Path) -> list[Picture]:
    if not path.exists():
        raise MissingFileError(f"no such label file or folder: {path}")
    given_names = path if path.suffix.lower() in (".yaml", ".yml") else None
    path = path.parent if given_names else path
    with ExitStack() as stack:
        files = [file for file in _files(path, stack) if not any(part[0] == "." for part in file.name.parts)]
        if sum(file.size for file in files) > MAX_BYTES:
            raise InputError(f"{path} holds over {MAX_BYTES >> 20} MiB of labels, the limit")
        by_format: dict[str, list[Picture]] = defaultdict(list)
        has_text = any(file.name.suffix.lower() == ".txt" for file in files)
        names = _yolo_names(path, files, given_names) if has_text else None
        for file in files:
            with parsing(str(path if path.is_file() and not _is_zip(path) else path / file.name)):
                format, pictures = _read(file, names)
            by_format[format] += pictures
    formats = sorted(name for name, pictures in by_format.items() if any(each.instances for each in pictures))
    if len(formats) > 1:
        raise InputError(f"{path} holds both {formats[0]} and {formats[1]} labels: name the file or folder of one")
    if not formats:
        raise InputError(f"{path} holds no masks, polygons or boxes in the form of COCO, CVAT XML, LabelMe or YOLO")
    return by_format[formats[0]]


def _is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


def _files(path: Path, stack: ExitStack) -> Iterator[_File]:
    if not _is_zip(path):
        folder, paths = (path, sorted(path.rglob("*"))) if path.is_dir() else (path.parent, [path])
        for file in paths:
            if file.suffix.lower() in _SUFFIXES and file.is_file():
                yield _File(PurePosixPath(file.relative_to(folder).as_posix()), file.stat().st_size, file.read_bytes)
        return
    try:
        archive = stack.enter_context(zipfile.ZipFile(path))
    except zipfile.BadZipFile as error:
        raise InputError(f"{path} is not a zip, or is cut off") from error
    for entry in archive.infolist():
        if (name := PurePosixPath(entry.filename)).suffix.lower() in _SUFFIXES:
            yield _File(name, entry.file_size, partial(_unzip, archive, entry))


def _unzip(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    try:
        return archive.read(entry)
    except Exception as error:  # Each compression has its own, and so has a missing password.
        raise InputError(f"it cannot be unpacked ({error})") from error


def _yolo_names(path: Path, files: list[_File], given: Path | None) -> Names | None:
    """From the file that was named, else from one among the labels, else from the nearest above them."""
    within = ((file.name.name, file.read) for file in files if file.name.name in NAME_FILES)
    folders = [] if _is_zip(path) else path.absolute().parents[:_LEVELS_ABOVE]
    above = (folder / name for folder in folders for name in NAME_FILES if (folder / name).is_file())
    found = [(given.name, given.read_bytes)] if given else [*within, *((file.name, file.read_bytes) for file in above)]
    if not found:
        return None
    with parsing(f"the {found[0][0]} of {path}"):
        return read_names(found[0][0], found[0][1]())


def _read(file: _File, names: Names | None) -> tuple[str, list[Picture]]:
    """No pictures if it is some other kind of file."""
    suffix, stem = file.name.suffix.lower(), str(file.name.with_suffix(""))
    if suffix == ".xml":
        return "CVAT", read_cvat(ElementTree.fromstring(file.read()))
    if suffix == ".json" and isinstance(data := json.loads(file.read()), dict):
        if "annotations" in data:
            return "COCO", read_coco(data)
        if "shapes" in data:
            return "LabelMe", [read_labelme(stem, data)]
    if suffix == ".txt" and file.name.name not in NAME_FILES and holds_labels(text := text_of(file.read())):
        return "YOLO", [read_yolo(stem, text, names)]
    return "", []
