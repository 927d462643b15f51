"""Saved work: writing it, and opening it on its video. It holds no pickle. docs/formats.md describes it."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gis_engine.errors import GisError, InputError, MissingFileError
from gis_engine.io.format_1 import as_in_format_1, is_as_in_format_1
from gis_engine.io.frame_slice import WHOLE, FrameSlice
from gis_engine.io.video import Video, frame_slice
from gis_engine.prompts import MAX_ID, Size
from gis_engine.runtimes.loaded_model import LoadedModel
from gis_engine.session import format_1
from gis_engine.session.archive import Archive, Part
from gis_engine.session.model_state import maker, model_parts, restore
from gis_engine.session.packing import as_damage, integer
from gis_engine.session.parts import HEAD, read_state, state_entries, state_parts
from gis_engine.session.planning import SweepPosition
from gis_engine.session.state import SessionState


def head_part(path: Path, state: SessionState, video: Video, digest: str, model: LoadedModel | None) -> dict[str, Part]:
    source = {"frames": len(video), "size": video.size, "digest": digest, "paths": _paths(video, path)}
    reading = {"slice": frame_slice(video), "as_in_format_1": is_as_in_format_1(video)}
    head = {"video": source | reading, "model": model and maker(model)}
    return {HEAD: Part(json.dumps(head | state_entries(state)).encode, compress=True)}


def _paths(video: Video, saved: Path) -> list[str]:
    """Beside the saved file first, for when the two move together."""
    if video.path is None:
        return []
    same_drive = video.path.drive == saved.absolute().drive
    relative = [Path(os.path.relpath(video.path, saved.absolute().parent)).as_posix()] if same_drive else []
    return [*relative, str(video.path)]


class SavedWork:
    """A file of saved work, read into memory."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise MissingFileError(f"no such file of saved work: {path}")
        self.archive, self._path = Archive(), path
        with self._reading():
            self._parts = format_1.migrate(path) if format_1.is_zip(path) else self.archive.read(path)
            self._head = json.loads(self._parts.pop(HEAD))
            video = self._head["video"]
            self._size = Size(*(integer(side, 1, MAX_ID, "the video's size") for side in video["size"]))
            self._length, self._digest = integer(video["frames"], 1, MAX_ID, "the video's length"), video["digest"]
            self._video_paths = [path.parent / each for each in video["paths"]]
            with as_damage():
                self.frame_slice = FrameSlice.of(*video.get("slice", WHOLE))  # Before version 3, all the frames.
            self._as_in_format_1, self._maker = video["as_in_format_1"], self._head["model"]

    def video_path(self) -> Path:
        if not self._video_paths:
            raise InputError(f"the video of {self._path} was given as arrays: pass them again as `video`")
        # Unlike `Path.exists`, this raises for no name.
        if not (found := next(filter(os.path.exists, self._video_paths), None)):
            raise MissingFileError(
                f"the video of {self._path} is no longer at {self._video_paths[-1]}: pass its new place as `video`"
            )
        return found

    def as_it_was_read(self, video: Video) -> Video:
        """The reader whose frames the masks lie on."""
        return as_in_format_1(video, self._size) if self._as_in_format_1 else video

    def check_video(self, video: Video, digest: str) -> None:
        name = f"{self._path} was made on another video:"
        if self._size != video.size:
            raise InputError(f"{name} that one is {self._size}, this one {video.size}")
        if self.frame_slice != frame_slice(video):
            raise InputError(f"{self._path} was made on the frames {self.frame_slice}, not {frame_slice(video)}")
        if self._length != len(video):
            raise InputError(f"{name} that one has {self._length} frames, this one {len(video)}")
        if self._digest != digest:
            raise InputError(f"{name} the size and length agree, but the content differs")

    def unpack(self, model: LoadedModel) -> tuple[SessionState, SweepPosition | None]:
        """Call it once, after `check_video`, which vouches for the sizes."""
        with self._reading():
            state = read_state(self._head, self._parts, self._length, self._size)
        sweep = restore(state, self._parts, model) if self._maker == maker(model) else None
        self.archive.recognise(state_parts(state, False) | model_parts(state, None))
        return state, sweep

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """Only parsing happens within, and each parser has its own errors for what it cannot read."""
        try:
            yield
        except (GisError, MemoryError):
            raise
        except PermissionError as error:
            raise InputError(f"cannot read {self._path}: {error.strerror}") from error
        except Exception as error:
            cause = " ".join(str(error).split())[:200]
            raise InputError(f"{self._path} is damaged, or is not work saved by gis-engine ({cause})") from error
