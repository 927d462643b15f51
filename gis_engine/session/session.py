"""The work on one video."""

import os
from collections.abc import Callable, Collection, Container, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from copy import copy
from functools import partial
from itertools import chain

import numpy as np

from gis_engine.classes import check_class
from gis_engine.errors import DeviceMemoryError, GisError, InputError, UnreadableFrameError
from gis_engine.io.export import stamp
from gis_engine.io.paths import expand_home
from gis_engine.io.video import Video, VideoLike, check_frame, open_video
from gis_engine.prompts import Prompt
from gis_engine.session.archive import Archive
from gis_engine.session.cache import FeatureCache
from gis_engine.session.editing import Noted, annotated
from gis_engine.session.following import Follower
from gis_engine.session.history import Author, Edit, History
from gis_engine.session.overflow import overflow_for
from gis_engine.session.pipeline import Pipeline
from gis_engine.session.planning import plan_sweeps
from gis_engine.session.result import Result
from gis_engine.session.saving import SavedWork
from gis_engine.session.series import CHUNK_FRAMES
from gis_engine.session.state import ObjectClass, SessionState
from gis_engine.session.sweep import FramePassedOverError, Sweep
from gis_engine.session.view import SessionView


class Session(SessionView):
    """Made by `Engine.open` or `Engine.resume`. For one thread at a time. An edit that raises changes nothing."""

    def __init__(self, video: Video, pipeline: Pipeline, cache_bytes: int) -> None:
        # The digest is taken now, so that work can still be saved after the video has been moved away.
        super().__init__(video, video.digest(), pipeline.model, SessionState(), None, set(), Archive())
        self._pipeline, self._follower = pipeline, Follower(pipeline)
        self._cache = FeatureCache(video, pipeline, cache_bytes, overflow_for(pipeline.runtime.device, cache_bytes))
        self._history = History()
        self._closed = False
        self._holds_saved_tensors = False

    @classmethod
    def resume(
        cls,
        path: str | os.PathLike[str],
        video: VideoLike | None,
        pipeline_for: Callable[[Video], Pipeline],
        cache_bytes: int,
    ) -> "Session":
        """See `Engine.resume`."""
        saved = SavedWork(path := expand_home(path))
        with ExitStack() as on_failure:
            source = saved.video_path() if video is None else video
            opened = on_failure.enter_context(closing(open_video(source, frames=saved.frame_slice)))
            opened = saved.as_it_was_read(opened)
            session = on_failure.enter_context(cls(opened, pipeline_for(opened), cache_bytes))
            saved.check_video(opened, session._video_digest)
            session._state, position = saved.unpack(session._pipeline.model)
            session._sweep = position and Sweep(position, session._state.tracks, session._follower, session._cache)
            session._archive, session._holds_saved_tensors = saved.archive, True
            session._written.add(stamp(path))
            on_failure.pop_all()
        return session

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def pending(self) -> int:
        """How many results `propagate` has yet to give. The `unreadable` frames do not count, so it reaches 0."""
        position = self._sweep.position if self._sweep else None
        later = (max(len(each.frames) for each in sweep.values()) for sweep in plan_sweeps(self._state, position))
        return sum(later, len(position.frames) if position else 0)

    def pending_among(self, frames: range) -> int:
        """How many results `propagate(frames)` would give."""
        sweeps = plan_sweeps(self._state, wanted=frames)
        return sum(max(sum(t in frames for t in each.frames) for each in sweep.values()) for sweep in sweeps)

    @property
    def can_undo(self) -> bool:
        return self.next_undo() is not None

    @property
    def can_redo(self) -> bool:
        return self.next_redo() is not None

    @property
    def encoded(self) -> int:
        """How many frames the cache holds. A round passes quickly over those."""
        return len(self._cache)

    def encode_ahead(self, frame: int = 0) -> Iterator[int]:
        """Use idle time: make `frame` ready for a stroke, then encode the others until the cache is full.

        Yields each frame as it is done, in the order of a round from `frame`. Stop, or edit, at any time.
        """
        return self._encode_from(check_frame(self.video, frame))

    def annotate(
        self,
        frame: int,
        prompts: Prompt | Iterable[Prompt],
        *,
        locked: Collection[int] = (),
        author: Author = None,
        joined: bool = False,
    ) -> np.ndarray:
        """Add or correct objects on a frame, and return its label map. `propagate` spreads the change.

        The `locked` objects keep their pixels. If `joined`, one `undo` takes back this and the author's last edit.
        """
        frame = check_frame(self.video, frame)
        prompts = Noted(prompts)
        look = partial(self._cache.with_picture, frame)
        with self._computing():
            state = annotated(self._state, frame, prompts, self._pipeline, look, self.size, len(self), locked)
        self._edit(state, author, prompts.action, [frame], joined)
        return self.labels(frame)

    def propagate(
        self,
        frames: Iterable[int] | None = None,
        *,
        on_unreadable: Callable[[UnreadableFrameError], object] | None = None,
    ) -> Iterator[Result]:
        """Spread the annotations backward, then forward, as far as the next annotated frames.

        Each result is stored as it is yielded. Stop at any time: the next call goes on from there.
        Given `frames`, it does only those. It leaps over the others, which stay pending.
        A frame that will not decode raises its error, or with `on_unreadable` hands it there and is passed over.
        It keeps its mask, and each call ends by trying such frames once more. That second try never raises.
        """
        if not self._state.tracks:
            raise InputError("there is nothing to propagate: annotate a frame first")
        return self._results(on_unreadable, self._checked_frames(frames))

    def set_class(self, object_id: int, name: str) -> None:
        """Say what kind of thing an object is. It is no step for `undo`, and a round under way goes on."""
        self._check_object(object_id)
        name = check_class(name)
        self._state.classes.setdefault(object_id, ObjectClass()).name = name

    def remove(self, object_id: int, *, author: Author = None) -> None:
        """Remove an object from every frame."""
        self._check_object(object_id)
        state = self._state.copy()
        state.remove(object_id)
        self._edit(state, author, "remove", [])

    def next_undo(self, author: Author = None) -> Edit | None:
        return self._history.next_undo(self._state, author)

    def next_redo(self, author: Author = None) -> Edit | None:
        return self._history.next_redo(self._state, author)

    def undo(self, author: Author = None) -> None:
        """Take back the author's last `annotate` or `remove`, and its rounds. Other objects keep theirs."""
        self._state, self._sweep = self._history.undo(self._state, author), None

    def redo(self, author: Author = None) -> None:
        """Bring back what the last `undo` took, with what had been propagated. A new edit ends the chance."""
        self._state, self._sweep = self._history.redo(self._state, author), None

    def snapshot(self) -> SessionView:
        """The work as it stands, to read, export or save on any thread while the session goes on."""
        state, sweep = self._state.detached(), copy(self._sweep)
        return SessionView(self.video, self._video_digest, self._model, state, sweep, self._written, self._archive)

    def close(self) -> None:
        """Release the video, the cache and the undo history. The labels can still be read, exported and saved."""
        self._closed, self._history = True, History()
        self._cache.close()
        self.video.close()

    def _check_object(self, object_id: int) -> None:
        if object_id not in self.objects:
            raise InputError(f"there is no object {object_id!r}; the objects are {self.objects}")

    def _checked_frames(self, frames: Iterable[int] | None) -> Container[int]:
        if frames is None:
            return range(len(self))
        if not isinstance(frames, Iterable):
            raise InputError(f"frames must be frame numbers, such as range(20, 36), not {frames!r}")
        return {check_frame(self.video, frame) for frame in frames}

    def _results(
        self, on_unreadable: Callable[[UnreadableFrameError], object] | None, wanted: Container[int]
    ) -> Iterator[Result]:
        reported: set[int] = set()
        yield from self._sweep_all(on_unreadable, reported, wanted)
        if unreadable := [frame for frame in self.unreadable if frame in wanted]:
            # They have raised already. Raising again would never let a caller that catches and goes on finish.
            reported.update([] if on_unreadable else unreadable)
            self._sweep = None
            for track in self._state.tracks.values():
                track.take_up_again()
            yield from self._sweep_all(on_unreadable, reported, wanted)

    def _sweep_all(
        self, on_unreadable: Callable[[UnreadableFrameError], object] | None, reported: set[int], wanted: Container[int]
    ) -> Iterator[Result]:
        while True:
            try:
                if (frame := self._advance(wanted)) is None:
                    return
            except FramePassedOverError as error:
                if not reported.issuperset(error.frames):
                    if on_unreadable is None:
                        raise
                    reported.update(error.frames)
                    on_unreadable(error)
            else:
                yield Result(frame, self._state.masks(frame), self.size)

    def _advance(self, wanted: Container[int]) -> int | None:
        """Finish the next wanted frame that is pending, and return its number."""
        try:
            with self._computing():
                if self._sweep is None or not self._sweep.position.leap(wanted).frames:
                    if not (sweeps := plan_sweeps(self._state, wanted=wanted)):
                        # One that was cut short is kept, to go on as if it had never stopped.
                        self._sweep = self._sweep if self._sweep and self._sweep.position.frames else None
                        return None
                    self._sweep = None
                    self._sweep = Sweep.begin(sweeps[0], self._state.tracks, self._follower, self._cache)
                frame = self._sweep.advance(wanted)
        except Exception as error:
            if isinstance(error, GisError | MemoryError) or not self._holds_saved_tensors:
                raise
            # Only the model can tell whether tensors from a file fit it. It can do without them.
            self._state, self._sweep, self._holds_saved_tensors = self._state.without_memories(), None, False
            self._history.forget_memories()
            return self._advance(wanted)
        if frame % CHUNK_FRAMES == 0 or not self._sweep.position.frames:
            self._history.trim(self._state)
        return frame

    def _encode_from(self, start: int) -> Iterator[int]:
        with self._computing():
            self._cache.with_picture(start)
        yield start
        for frame in chain(range(start - 1, -1, -1), range(start + 1, len(self))):
            if frame in self._cache:
                continue
            if not self._cache.has_room():
                return
            try:
                with self._computing():
                    self._cache[frame]
            except UnreadableFrameError:
                continue  # The round that meets it reports it.
            self._cache.idly_encoded.add(frame)
            yield frame

    @contextmanager
    def _computing(self) -> Iterator[None]:
        if self._closed:
            raise InputError("the session is closed")
        try:
            with self._pipeline.computing():
                yield
        except DeviceMemoryError:
            self._cache.shrink()
            raise

    def _edit(self, state: SessionState, author: Author, action: str, frames: list[int], joined: bool = False) -> None:
        self._history.push(self._state, state, author, action, frames, joined)
        self._state, self._sweep = state, None
