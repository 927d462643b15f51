"""The record in a video's output folder: what the files were made from, and what they held."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gis_engine.digests import file_digest, files_digest
from gis_engine.io.atomic import replacing
from gis_engine.io.frame_slice import WHOLE
from gis_engine.io.video import Video, byte_range, frame_slice
from gis_engine.prompts import Labelled

RECORD_NAME = ".gis-batch.json"


class Record(NamedTuple):
    source: str  # see `source_digest`
    files: dict[str, str]  # each one's digest, by its path in the folder
    complete: bool  # whether every frame was segmented
    suggested: list[int]
    # A record without these two is taken for one of another release.
    content: str = ""  # see `content_digest`
    engine: str = ""  # see `engine_digest`

    @classmethod
    def read(cls, folder: Path) -> "Record | None":
        """None if there is none that can be read: the folder's files then count as someone else's."""
        try:
            record = cls(**json.loads((folder / RECORD_NAME).read_bytes()))
            return record._replace(files=dict(record.files))
        except (FileNotFoundError, NotADirectoryError, TypeError, ValueError):
            return None

    def write(self, folder: Path) -> None:
        (folder / RECORD_NAME).write_text(json.dumps(self._asdict(), indent=1))

    def present(self, folder: Path) -> list[Path]:
        """Its files that are still there. They are looked for, so no entry can name one outside the folder."""
        return sorted(file for file in folder.rglob("*") if _entry(file, folder) in self.files and file.is_file())

    def intact(self, folder: Path) -> list[Path]:
        """The files that are still as they were written."""
        return [file for file in self.present(folder) if file_digest(file) == self.files[_entry(file, folder)]]


def _entry(file: Path, folder: Path) -> str:
    return file.relative_to(folder).as_posix()


@contextmanager
def replacing_recorded(folder: Path, files: Sequence[Path], record: Record, earlier: Sequence[Path]) -> Iterator[Path]:
    """A folder in which to draft `files`. They are then entered in `record`, and take the place of the `earlier` ones.

    The record takes its name first: a kill then leaves files that are known as ours, and too few to pass for finished.
    """
    with replacing([folder / RECORD_NAME, *files]) as (record_draft, *drafts):
        yield (staging := record_draft.parent)
        record._replace(files={_entry(draft, staging): file_digest(draft) for draft in drafts}).write(staging)
        for file in earlier:
            file.unlink(missing_ok=True)
        for emptied in {file.parent for file in earlier} - {folder}:
            with suppress(OSError):
                emptied.rmdir()


def content_digest(video: Video) -> str:
    """Of all the open frames' bytes. The video's own digest takes samples, which miss a change to one frame."""
    assert video.path is not None
    if frame_slice(video) != WHOLE and video.path.is_file():
        return hashlib.sha256(np.memmap(video.path, mode="r")[byte_range(video)].data).hexdigest()
    return files_digest([video.path / name for name in video.file_names] if video.path.is_dir() else [video.path])


def engine_digest(weights: Sequence[Path]) -> str:
    """Of the package's code and data, which also fix the default weights, and of any other weights."""
    package = Path(__file__).parents[2]
    own = sorted(file for pattern in ("*.py", "*.safetensors") for file in package.rglob(pattern))
    return files_digest([*own, *weights])


def source_digest(video: Video, labelled: Labelled, settings: Sequence[str]) -> str:
    """Changes with the content of the video or the prompts, and not with where their files lie."""
    digest = hashlib.sha256(json.dumps([video.digest(), [*video.file_names], [*settings]]).encode())
    # Left out when they say nothing, so that records from before there were any stay good.
    if labelled.classes or frame_slice(video) != WHOLE:
        digest.update(json.dumps([sorted(labelled.classes.items()), frame_slice(video)]).encode())
    for frame, listed in sorted(labelled.prompts.items()):
        for prompt in listed:
            object_id, *fields = vars(prompt).values()
            value, options = np.asarray(fields[0] if fields else []), fields[1:]
            digest.update(f"{frame} {type(prompt).__name__} {object_id} {value.shape}".encode())
            digest.update(value.tobytes() + "".join(map(str, filter(None, options))).encode())
    return digest.hexdigest()
