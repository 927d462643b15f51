"""The list of a batch: a CSV file with a row for each video, or for each of its prompts."""

import csv
import io
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from gis_engine.errors import InputError, MissingFileError
from gis_engine.io.frame_slice import WHOLE, FrameSlice
from gis_engine.io.paths import expand_home
from gis_engine.io.written_prompts import WrittenPrompts

_PROMPT_COLUMNS = "click", "box", "mask", "scribbles", "negative_click", "brush"
_OTHER_COLUMNS = "labels", "class", "frames", "split"
_COLUMNS = "video", "name", *_PROMPT_COLUMNS, *_OTHER_COLUMNS
_MAX_BYTES = 64 << 20
# The header is the first line with this cell. What stands beside the cell is the file's separator.
_VIDEO_CELL = re.compile(r"""(?:^|([,;\t|])) *"?video"? *(?:([,;\t|])|$)""", re.IGNORECASE | re.MULTILINE)


class Job(NamedTuple):
    name: str  # of its folder in the output
    line: int  # where the list first has it
    video: Path
    prompts: WrittenPrompts
    frames: FrameSlice
    split: list[str]  # as written; only a data set reads it


def read_jobs(path: Path, frames: FrameSlice = WHOLE) -> list[Job]:
    """Rows with the same name are one job. Paths are relative to the list; the files are not opened yet.

    `frames` is for the videos whose rows choose none.
    """
    folder = path.absolute().parent
    jobs: dict[str, Job] = {}
    parts: dict[str, FrameSlice] = {}
    for line, row in _rows(path):
        place = f"{path}, line {line}"
        if len(row["video"]) != 1 or len(row["name"]) > 1:
            raise InputError(f"{place}: a row needs one video, and at most one name")
        video = _as_on_disk(folder, row["video"][0])
        name = row["name"][0] if row["name"] else video.name if video.is_dir() else video.stem
        if not re.fullmatch(r"[^./\\\x00-\x1f][^/\\\x00-\x1f]*", name):
            raise InputError(f"{place}: {name!r} cannot name a folder: put a plain one in the column `name`")
        # Names that differ only in case, or in how their accents are encoded, are one folder on Windows and macOS.
        prompts = WrittenPrompts([], [], [], [], folder, [], [], [], [])
        job = jobs.setdefault(_composed(name).casefold(), Job(name, line, video, prompts, frames, []))
        if _composed(job.name) != _composed(name) or not _same_place(job.video, video):
            raise InputError(f"{place}: line {job.line} also writes to {name}: tell them apart in the column `name`")
        for part in (_part(text, place) for text in row["frames"]):
            if parts.setdefault(job.name, part) != part:
                raise InputError(f"{place}: {name} has the frames {parts[job.name]} already: give each part a `name`")
        for column in (*_PROMPT_COLUMNS, "labels", "class"):
            getattr(job.prompts, "classes" if column == "class" else column).extend(row[column])
        job.split.extend(row["split"])
    if not jobs:
        raise InputError(f"{path} lists no videos")
    return [job._replace(frames=parts.get(job.name, frames)) for job in jobs.values()]


def _part(text: str, place: str) -> FrameSlice:
    try:
        return FrameSlice.parse(text)
    except InputError as error:
        raise InputError(f"{place}: {error}".replace("--frames", "the column `frames`", 1)) from None


def _composed(text: str) -> str:
    return normalize("NFC", text)


def _as_on_disk(folder: Path, name: str) -> Path:
    """An accented letter is one character when typed, and often two in a name that came from a Mac."""
    paths = [folder / expand_home(spelling) for spelling in (name, _composed(name), normalize("NFD", name))]
    return next(filter(os.path.exists, paths), paths[0])


def _same_place(one: Path, other: Path) -> bool:
    if one.exists() and other.exists():
        return one.samefile(other)
    return _composed(str(one.resolve())) == _composed(str(other.resolve()))


def _rows(path: Path) -> Iterator[tuple[int, dict[str, list[str]]]]:
    """Each row's line, and its filled cells by column. A column can repeat."""
    text = _text(path)
    if not (cell := _VIDEO_CELL.search(text)):
        raise InputError(f"{path} needs a header row with `video` and any of {', '.join(_COLUMNS[1:])}")
    above = text[: text.rfind("\n", 0, cell.start()) + 1]
    skipped, separator = above.count("\n"), cell[1] or cell[2] or ","
    reader = csv.reader(io.StringIO(text[len(above) :]), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        header = [name.strip().casefold() for name in next(reader)]
        if doubtful := [name for name in header if name not in _COLUMNS and _nearly_a_prompt(name)]:
            raise InputError(f"{path} has the column {doubtful[0]!r}; the columns are {', '.join(_COLUMNS)}")
        for name in header:
            if name not in _COLUMNS and (meant := get_close_matches(name, _OTHER_COLUMNS, cutoff=0.8)):
                warnings.warn(f"{path}: the column {name!r} is ignored; did you mean {meant[0]!r}?", stacklevel=2)
        for cells in reader:
            line, row = skipped + reader.line_num, defaultdict(list)
            if [cell.strip().casefold() for cell in cells] == header:  # where two lists were joined
                continue
            for index, value in enumerate(map(str.strip, cells)):
                if not value:
                    continue
                if index >= len(header) or not header[index]:
                    raise InputError(
                        f"{path}, line {line}: {value!r} is under no column; a cell with {separator!r} needs quotes"
                    )
                row[header[index]].append(value)
            if row.keys() & _COLUMNS:
                yield line, row
    except csv.Error as error:
        raise InputError(f"{path}, line {skipped + reader.line_num}: {error}") from error


def _nearly_a_prompt(column: str) -> bool:
    """Other columns are the user's own, but passing over one of these would drop prompts unnoticed."""
    return column.startswith(_PROMPT_COLUMNS) or bool(get_close_matches(column, _PROMPT_COLUMNS, cutoff=0.75))


def _text(path: Path) -> str:
    if not path.is_file():
        raise MissingFileError(f"no such list file: {path}")
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path} is over {_MAX_BYTES >> 20} MiB, the limit for a list")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as CSV UTF-8") from error
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text: save it as CSV UTF-8")
    return text
