"""The record in a video's output folder: what the files were made from, and what they held."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gis_engine.digests import file_digest, files_digest
from gis_engine.io.video import Video
from gis_engine.io.written_prompts import Prompts

RECORD_NAME = ".gis-batch.json"


class Record(NamedTuple):
    source: str  # see `source_digest`
    files: dict[str, str]  # each one's digest, by name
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

    def intact(self, folder: Path) -> list[Path]:
        """The files that are still as they were written."""
        listed = (file for file in folder.iterdir() if file.name in self.files and file.is_file())
        return [file for file in listed if file_digest(file) == self.files[file.name]]


def content_digest(video: Video) -> str:
    """Of every byte. The video's own digest takes samples, which miss a change to one frame of many."""
    assert video.path is not None
    return files_digest([video.path / name for name in video.file_names] if video.path.is_dir() else [video.path])


def engine_digest(weights: Sequence[Path]) -> str:
    """Of the package's code and data, which also fix the default weights, and of any other weights."""
    package = Path(__file__).parents[2]
    own = sorted(file for pattern in ("*.py", "*.safetensors") for file in package.rglob(pattern))
    return files_digest([*own, *weights])


def source_digest(video: Video, prompts: Prompts, settings: Sequence[str]) -> str:
    """Changes with the content of the video or the prompts, and not with where their files lie."""
    digest = hashlib.sha256(json.dumps([video.digest(), [*video.file_names], [*settings]]).encode())
    for frame, listed in sorted(prompts.items()):
        for prompt in listed:
            object_id, value, *options = vars(prompt).values()
            value = np.asarray(value)
            digest.update(f"{frame} {type(prompt).__name__} {object_id} {value.shape}".encode())
            digest.update(value.tobytes() + "".join(map(str, filter(None, options))).encode())
    return digest.hexdigest()
