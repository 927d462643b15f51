"""The data folder: a subfolder for each video. docs/server.md describes it."""

import json
import logging
import re
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from gis_engine.errors import GisError, InputError, WriteError
from gis_engine.io.atomic import replacing
from gis_engine.io.paths import expand_home
from gis_engine.io.video import Video, is_cut_off, open_video
from gis_engine.server.limits import Limits
from gis_engine.server.messages import Summary
from gis_engine.server.pictures import jpeg
from gis_engine.server.uploads import as_video

VERSION = 1
UPLOAD, WORK, POSTER, _RECORD = "video", "work.gis", "poster.jpg", "record.json"
_POSTER_SIDE = 480


class Record(Summary):
    version: int = VERSION
    source: str | None = None  # the path of a video that was named on the command line, which stays where it is
    upload: str = UPLOAD  # otherwise, its path in its own folder
    digest: str
    last_object: int = 0  # the last id that was given out


class Store:
    """One server at a time holds it. A video's folder appears, and disappears, in one step."""

    def __init__(self, folder: Path) -> None:
        self._root = expand_home(folder).resolve()
        self._root.mkdir(0o700, parents=True, exist_ok=True)
        self._lock = FileLock(self._root / ".gis-lock", thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise InputError(f"another server is using {self._root}: stop it, or pass another --data") from None
        self._scratch = self._root / ".gis-scratch"
        shutil.rmtree(self._scratch, ignore_errors=True)
        self._scratch.mkdir()
        self.records = {record.id: record for path in self._root.glob(f"*/{_RECORD}") if (record := _read(path))}

    def close(self) -> None:
        self._lock.release()

    def file(self, record: Record, name: str) -> Path:
        return self._root / record.id / name

    def video_path(self, record: Record) -> Path:
        return Path(record.source) if record.source else self.file(record, record.upload)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder that is gone afterwards, or at the next start if the server is killed."""
        try:
            with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
                yield Path(folder)
        except GisError:
            raise
        except OSError as error:
            raise WriteError(f"the server cannot write to its disk: {error.strerror}") from error

    def add_upload(self, draft: Path, name: str, limits: Limits) -> Record:
        """Take in a scratch folder that holds an uploaded file."""
        try:
            path = as_video(draft / UPLOAD, name, limits)
            with closing(open_video(path, warn=False)) as video:
                record = _describe(video, draft, name, None)
        except InputError as error:
            place = re.escape(str(draft)) + r"[/\\](video(\.tif)?|pictures[/\\][^/\\\s]+)"
            raise InputError(re.sub(place, lambda _: name, str(error))) from error
        record.upload = path.relative_to(draft).as_posix()
        return self._add(draft, record)

    def add_local(self, path: Path) -> Record:
        """A video of this machine, with the earlier work on it even if it has been renamed or moved."""
        path = expand_home(path).resolve()
        with closing(open_video(path)) as video, self.scratch() as draft:
            record = _describe(video, draft, path.name, str(path))
            twins = [old for old in self.records.values() if old.source and old.digest == record.digest]
            if same := next((old for old in twins if old.source == record.source), None):
                return same
            # A copy of a video that is still in its place is a video of its own.
            if moved := next(filter(_has_left, sorted(twins, key=lambda old: -old.seconds)), None):
                moved.source, moved.name = record.source, record.name
                self.update(moved)
                return moved
            return self._add(draft, record)

    def update(self, record: Record) -> None:
        _write(self.file(record, _RECORD), record)

    def match(self, record: Record, video: Video) -> None:
        """Bring a record into line with its video as it is read now, which an earlier release may have differed on."""
        if changes := {name: value for name, value in _facts(video).items() if getattr(record, name) != value}:
            vars(record).update(changes)
            with suppress(WriteError):  # It is written again with the next save.
                self.update(record)

    def delete(self, record: Record) -> None:
        with self.scratch() as trash:
            (self._root / record.id).rename(trash / record.id)
            del self.records[record.id]

    def without_paths(self, message: str) -> str:
        """Clients learn nothing of the server's folders."""
        for record in list(self.records.values()):
            message = message.replace(str(self.video_path(record)), record.name)
        return re.sub(re.escape(str(self._root)) + r"(\S*[/\\])?", "", message)

    def _add(self, draft: Path, record: Record) -> Record:
        _write(draft / _RECORD, record)
        draft.rename(self._root / record.id)
        self.records[record.id] = record
        return record


def _describe(video: Video, folder: Path, name: str, source: str | None) -> Record:
    """Also leaves the poster in `folder`."""
    (folder / POSTER).write_bytes(jpeg(video.read(0), _POSTER_SIDE))
    return Record(
        id=secrets.token_hex(8),
        name=name.encode(errors="replace").decode(),  # A file's name need not be valid Unicode.
        added=time.time(),
        source=source,
        digest=video.digest(),
        **_facts(video),
    )


def _facts(video: Video) -> dict[str, Any]:
    fps = float((len(video) - 1) / video.times[-1]) if video.times[-1] else 24
    height, width = video.size
    return {"frames": len(video), "width": width, "height": height, "fps": fps, "cut_off": is_cut_off(video)}


def _has_left(record: Record) -> bool:
    """Whether a local video's place is empty now, or holds something else."""
    try:
        with closing(open_video(record.source or "", warn=False)) as video:
            return video.digest() != record.digest
    except (GisError, OSError):
        return True


def _write(path: Path, record: Record) -> None:
    with replacing([path], durable=True) as (draft,):
        draft.write_text(json.dumps(record.model_dump()))


def _read(path: Path) -> Record | None:
    """One that cannot be used is left as it is, and the others still open."""
    try:
        fields = json.loads(path.read_bytes())
        if fields["version"] > VERSION:
            raise ValueError("a newer gis-engine wrote it")
        return Record.model_validate(fields | {"id": path.parent.name})
    except (OSError, ValueError, KeyError, TypeError) as error:
        logging.getLogger(__name__).warning("Skipping %s: %s", path, error)
        return None
