"""What the server lends to other tools' routes, and the videos that those hold open."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Hashable
from concurrent.futures import Future
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Generic, NamedTuple, TypeVar

from fastapi import HTTPException
from fastapi.concurrency import run_in_threadpool

from gis_engine import Session
from gis_engine.errors import InputError

T = TypeVar("T")
Submit = Callable[[Callable[[], Any]], Future[Any]]

MOST_OPEN = 4


class ServedEngine(NamedTuple):
    """Whatever runs the model goes to the model's thread: before the waiting rounds, or in turn with them."""

    open: Callable[[Path], Session]
    submit_now: Submit
    submit_in_turn: Submit

    async def now(self, job: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self.submit_now(job))

    async def in_turn(self, job: Callable[[], T]) -> T:
        """For one frame of a round."""
        return await asyncio.wrap_future(self.submit_in_turn(job))


@dataclass
class _Held(Generic[T]):
    folder: TemporaryDirectory[str]
    session: Session
    work: T
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class OpenVideos(Generic[T]):
    """A host's videos, each in a temporary folder, with a session and the host's `work` on it.

    Hosts seldom say when they are done with a video, so the one that has been idle longest gives way to a new one.
    """

    def __init__(self, engine: ServedEngine, start_work: Callable[[Session], T]) -> None:
        self._engine, self._start_work = engine, start_work
        self._held: dict[Hashable, _Held[T]] = {}  # the most recently used last
        self._adding = asyncio.Lock()

    async def add(self, key: Hashable, write: Callable[[Path], Path]) -> None:
        """`write` puts the video in a folder and gives its path. If the key is held already, nothing happens."""
        if key in self._held:  # It need not wait for another's download.
            return
        async with self._adding:
            if key in self._held:
                return
            with ExitStack() as on_failure:
                folder = TemporaryDirectory(prefix="gis-engine-")
                on_failure.callback(folder.cleanup)
                path = await run_in_threadpool(write, Path(folder.name))
                try:
                    session = on_failure.enter_context(await self._engine.now(lambda: self._engine.open(path)))
                except InputError as error:
                    raise InputError(str(error).replace(f"{folder.name}{os.sep}", "")) from error
                await self._make_room()
                self._held[key] = _Held(folder, session, self._start_work(session))
                on_failure.pop_all()

    @asynccontextmanager
    async def using(self, key: Hashable) -> AsyncIterator[T]:
        """One request at a time has a video."""
        if held := self._held.get(key):
            async with held.lock:
                if self._held.get(key) is held:
                    self._held[key] = self._held.pop(key)
                    yield held.work
                    return
        raise HTTPException(404, "that video is no longer open here: start again")

    async def close(self, key: Hashable) -> None:
        if held := self._held.pop(key, None):
            async with held.lock:
                # A frame of an abandoned round may still be running on the model's thread.
                await self._engine.now(held.session.close)
                await run_in_threadpool(held.folder.cleanup)

    @asynccontextmanager
    async def lifespan(self, app: object) -> AsyncIterator[None]:
        yield
        while self._held:
            self._held.popitem()[1].folder.cleanup()

    async def _make_room(self) -> None:
        if len(self._held) >= MOST_OPEN:
            if not (idle := [key for key, held in self._held.items() if not held.lock.locked()]):
                raise HTTPException(429, f"{MOST_OPEN} videos are being tracked, which is the limit: try again later")
            await self.close(idle[0])
