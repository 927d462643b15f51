"""An open video: its session, its round and its clock. The session changes only on the worker."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import TypeVar

from fastapi import HTTPException
from fastapi.concurrency import run_in_threadpool

from gis_engine.classes import DEFAULT_CLASS
from gis_engine.errors import GisError
from gis_engine.io.video import Video, check_frame
from gis_engine.server.autosave import Autosave
from gis_engine.server.messages import Advice, Edit, EndEvent, Focus, Progress, State, TrackedObject
from gis_engine.server.object_ids import ObjectIds
from gis_engine.server.rounds import Round
from gis_engine.server.store import Record, Store
from gis_engine.server.worker import Urgency, Worker
from gis_engine.session.session import Session
from gis_engine.session.view import SessionView

T = TypeVar("T")

_LONGEST_COUNTED_PAUSE = 30
_SECONDS_KEPT_FREE = 1.5


class Workspace:
    """`viewer` is a second reader of the video, so that scrubbing does not make the model's decoder seek."""

    def __init__(self, record: Record, session: Session, viewer: Video, store: Store, worker: Worker) -> None:
        self.record, self.session, self.viewer = record, session, viewer
        self.ids, self.without_paths = ObjectIds(record), store.without_paths
        self.ids.note(session.objects)
        self.last_used = self._last_at_work = time.monotonic()
        self._worker, self._loop = worker, asyncio.get_running_loop()
        self._pending, self._encoded = session.pending, 0
        self._revision = time.time_ns() // 1000  # so that it still grows after a restart
        self._round: Round | None = None
        self._focus: int | None = None
        self._ahead: Iterator[int] | None = None
        self._closed = False
        self._autosave = Autosave(session, record, store, worker, lambda: self._revision)
        self.focus(Focus(frame=0))

    @property
    def propagating(self) -> bool:
        return self._round is not None and self._round.running

    def progress(self) -> Progress:
        return Progress(
            rounds=self.record.rounds,
            seconds=self.record.seconds,
            revision=self._revision,
            pending=self._pending,
            propagating=self.propagating,
            encoded=self._encoded,
            save_error=self._autosave.error,
        )

    def state(self, author: str | None) -> State:
        # The revision is read first, so that it never claims a change which the rest lacks.
        progress, session, classes = self.progress(), self.session, self.session.classes
        advice = [Advice(**each._asdict()) for each in session.suggestions(4) if each.object_id]
        undo, redo = (x and Edit(**x._asdict()) for x in (session.next_undo(author), session.next_redo(author)))
        return State(
            **self.record.model_dump() | progress.model_dump(),
            next_object=self.ids.next(),
            objects=[
                TrackedObject(id=i, class_name=classes.get(i, DEFAULT_CLASS), annotated=frames)
                for i, frames in session.annotated.items()
            ],
            scores=session.scores.astype(float).round(4).tolist(),
            suggestions=[each.frame for each in advice],
            advice=advice,
            can_undo=bool(undo and not undo.obstacle),
            can_redo=bool(redo and not redo.obstacle),
            undo=undo,
            redo=redo,
            unreadable=session.unreadable,
        )

    def focus(self, focus: Focus) -> None:
        self._count_time()
        if focus.frame is not None and check_frame(self.viewer, focus.frame) != self._focus:
            self._focus, self._ahead = focus.frame, self.session.encode_ahead(focus.frame)
            self._encode_next(self._ahead, Urgency.NOW if focus.drawing else Urgency.IDLE)
        if focus.drawing or focus.watching:
            self._worker.keep_free(_SECONDS_KEPT_FREE)

    def keep_open(self) -> None:
        self.last_used = time.monotonic()

    async def edit(self, change: Callable[[Session], T], stops_round: bool = True) -> T:
        """An edit stops the video's round, unless it is refused."""

        def apply() -> T:
            self._check_open()
            result = change(self.session)
            if stops_round:
                self._stop_round()
            self.ids.note(self.session.objects)
            self._changed(self.session.pending)
            self._loop.call_soon_threadsafe(self._autosave.soon)
            return result

        result = await self._worker.run(apply)
        self._count_time()
        return result

    async def propagate(self, frames: range, author: str | None) -> Round:
        """It takes over from a round under way."""

        def begin() -> Round:
            self._check_open()
            self._stop_round()
            on_end = partial(self._round_ended, author)
            self._round = Round(
                self.session, frames, self._worker, self._loop, self.without_paths, self._changed, on_end
            )
            return self._round

        self._count_time()
        return await self._worker.run(begin)

    async def cancel(self) -> None:
        await self._worker.run(self._stop_round)

    async def snapshot(self) -> SessionView:
        return await self._worker.run(self.session.snapshot)

    async def close(self, save: bool = True) -> None:
        """If the work cannot be saved, it stays open."""
        self._closed = True
        await self.cancel()
        try:
            if save:
                await self._autosave.now()
        except GisError:
            self._closed = False
            raise
        self._ahead = self._round = None
        await self._autosave.close()
        await self._worker.run(self.session.close)
        await run_in_threadpool(self.viewer.close)

    def _check_open(self) -> None:
        if self._closed:
            raise HTTPException(409, "the video was closed meanwhile: send the request again")

    def _stop_round(self) -> None:
        if self._round:
            self._round.stop()

    def _changed(self, pending: int) -> None:
        self._pending, self._revision = pending, self._revision + 1

    def _round_ended(self, author: str | None, round: Round) -> None:
        self._encoded, self._pending = self.session.encoded, self.session.pending
        self.record.rounds += round.finished and round.had_work
        asyncio.run_coroutine_threadsafe(self._report_end(author, round), self._loop)

    async def _report_end(self, author: str | None, round: Round) -> None:
        try:
            self._count_time(waited=True)
            with suppress(GisError):
                await self._autosave.now()
            state = await run_in_threadpool(self.state, author)
            round.send(EndEvent(finished=round.finished, error=round.error or state.save_error, video=state))
        finally:
            round.send(None)

    def _count_time(self, waited: bool = False) -> None:
        now = time.monotonic()
        if waited or self.propagating or now - self._last_at_work <= _LONGEST_COUNTED_PAUSE:
            self.record.seconds += now - self._last_at_work
        self.last_used = self._last_at_work = now

    def _encode_next(self, ahead: Iterator[int], urgency: Urgency = Urgency.IDLE) -> None:
        def step() -> None:
            # A failure here ends only the head start: the request that needs the frame reports it.
            if ahead is self._ahead and next(ahead, None) is not None:
                self._encoded = self.session.encoded
                self._encode_next(ahead)

        self._worker.submit(step, urgency)
