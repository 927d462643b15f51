"""A round that runs on the worker a frame at a time, and is read as lines of JSON."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable

from pydantic import BaseModel

from gis_engine.errors import GisError, UnreadableFrameError
from gis_engine.server.messages import FrameEvent, Runs, SkippedEvent, as_line
from gis_engine.server.runs import encode_runs
from gis_engine.server.worker import Urgency, Worker
from gis_engine.session.session import Session


class Round:
    """Made on the worker, where `on_frame` and `on_end` are also called. It never waits for its reader."""

    def __init__(
        self,
        session: Session,
        frames: range,
        worker: Worker,
        loop: asyncio.AbstractEventLoop,
        without_paths: Callable[[str], str],
        on_frame: Callable[[int], None],
        on_end: Callable[["Round"], None],
    ) -> None:
        self._session, self._frames, self._worker, self._loop = session, frames, worker, loop
        self._whole = len(frames) == len(session)
        self._results = session.propagate(None if self._whole else frames, on_unreadable=self._skipped)
        self._pending = self._count_pending()
        self._pending_elsewhere = 0 if self._whole else max(session.pending - self._pending, 0)
        self._without_paths, self._on_frame, self._on_end = without_paths, on_frame, on_end
        self._lines: asyncio.Queue[bytes | None] = asyncio.Queue()
        self.running, self.had_work = True, self._pending > 0
        self.error: str | None = None
        self._exhausted = False
        worker.submit(self._step, Urgency.ROUND)

    @property
    def finished(self) -> bool:
        return not self._pending

    def stop(self) -> None:
        """From any thread. The frame in hand is finished and kept."""
        self.running = False

    async def lines(self) -> AsyncIterator[bytes]:
        """The round stops if its reader leaves."""
        try:
            while line := await self._lines.get():
                yield line
        finally:
            self.stop()

    def send(self, event: BaseModel | None) -> None:
        """None closes the stream."""
        # As text, a mask that waits for a slow reader takes far less room.
        self._loop.call_soon_threadsafe(self._lines.put_nowait, as_line(event) if event else None)

    def _step(self) -> None:
        try:
            if self.running and self._has_work():
                self._advance()
        except GisError as error:
            self.error = self._without_paths(str(error))
        except Exception:
            logging.getLogger(__name__).exception("A round failed")
            self.error = "the round failed: the server's log has the cause"
        if self.running and not self.error and self._has_work():
            self._worker.submit(self._step, Urgency.ROUND)
        else:
            self.stop()
            self._results = iter(())  # They refer back to this round, and that cycle would keep the session.
            self._on_end(self)

    def _has_work(self) -> bool:
        return bool(self._pending or (not self._exhausted and self._session.unreadable))

    def _advance(self) -> None:
        if result := next(self._results, None):
            self._count_frame()
            mask = Runs(**encode_runs(result.labels))
            self.send(FrameEvent(frame=result.frame, score=result.score, pending=self._pending, mask=mask))
        else:
            self._pending, self._exhausted = 0, True
            self._on_frame(self._pending_elsewhere)

    def _skipped(self, error: UnreadableFrameError) -> None:
        self._count_frame()
        self.send(SkippedEvent(detail=self._without_paths(str(error.__cause__))))

    def _count_frame(self) -> None:
        # Asking the session at every frame would walk the whole video each time.
        self._pending = max(self._pending - 1, 0) or self._count_pending()
        self._on_frame(self._pending + self._pending_elsewhere)

    def _count_pending(self) -> int:
        return self._session.pending if self._whole else self._session.pending_among(self._frames)
