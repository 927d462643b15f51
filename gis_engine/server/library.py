"""The stored videos, of which a few are open at a time."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterable, Callable
from contextlib import ExitStack, closing
from typing import Protocol

from fastapi import HTTPException
from fastapi.concurrency import run_in_threadpool

from gis_engine.errors import GisError, InputError
from gis_engine.io.format_1 import as_in_format_1, is_as_in_format_1
from gis_engine.io.video import VideoLike, open_video
from gis_engine.server.downloads import Exports
from gis_engine.server.limits import Limits
from gis_engine.server.messages import Revision
from gis_engine.server.store import UPLOAD, WORK, Record, Store
from gis_engine.server.uploads import receive
from gis_engine.server.worker import Worker
from gis_engine.server.workspace import Workspace
from gis_engine.session.session import Session


class Opener(Protocol):
    """What the server needs of an `Engine`."""

    def open(self, video: VideoLike) -> Session: ...

    def resume(self, path: str | os.PathLike[str], video: VideoLike | None = None) -> Session: ...


class Library:
    """It loads the engine itself, so that all the model's work is on one thread."""

    def __init__(self, store: Store, load_engine: Callable[[], Opener], limits: Limits) -> None:
        self.store, self.limits = store, limits
        self.exports = Exports(store)
        self.worker = Worker()
        self.engine = self.worker.submit(load_engine).result()
        self._open: dict[str, Workspace] = {}
        self._last_revisions: dict[str, int] = {}  # of the videos that have been closed
        self._changing = asyncio.Lock()
        self._uploads = 0

    def record(self, video_id: str) -> Record:
        if video_id not in self.store.records:
            raise HTTPException(404, "there is no video at that address: it may have been deleted")
        return self.store.records[video_id]

    def revision(self, video_id: str) -> Revision:
        if workspace := self._open.get(self.record(video_id).id):
            return Revision(revision=workspace.progress().revision, propagating=workspace.propagating)
        return Revision(revision=self._last_revisions.get(video_id))

    async def upload(self, name: str, chunks: AsyncIterable[bytes]) -> Record:
        if len(self.store.records) + self._uploads >= self.limits.stored_videos:
            raise HTTPException(409, f"the server holds its limit of {self.limits.stored_videos} videos: delete one")
        self._uploads += 1
        try:
            with self.store.scratch() as draft:
                await receive(chunks, draft / UPLOAD)
                return await run_in_threadpool(self.store.add_upload, draft, name, self.limits)
        finally:
            self._uploads -= 1

    async def workspace(self, video_id: str) -> Workspace:
        """Opens the video if need be."""
        if video_id not in self._open:
            async with self._changing:
                if video_id not in self._open:
                    self._open[video_id] = await self._load(self.record(video_id))
        self._open[video_id].keep_open()
        return self._open[video_id]

    async def close(self, video_id: str) -> None:
        async with self._changing:
            await self._unload(self.record(video_id).id)

    async def delete(self, video_id: str) -> None:
        async with self._changing:
            await self._unload(video_id, save=False)
            await run_in_threadpool(self.store.delete, self.record(video_id))

    async def shut_down(self) -> None:
        for video_id in list(self._open):
            try:
                await self.close(video_id)
            except GisError as error:
                logging.getLogger(__name__).error("The latest work was not saved: %s", error)
        await run_in_threadpool(self.worker.close)
        self.exports.close()
        self.store.close()

    async def _load(self, record: Record) -> Workspace:
        await self._make_room()
        path, work = self.store.video_path(record), self.store.file(record, WORK)
        try:
            with ExitStack() as on_failure:
                video, viewer = [
                    on_failure.enter_context(closing(await run_in_threadpool(open_video, path, warn=False)))
                    for _ in range(2)
                ]
                if await run_in_threadpool(video.digest) != record.digest:
                    raise InputError("its content has changed since it was added")
                engine = self.engine
                session = await self.worker.run(
                    lambda: engine.resume(work, video) if work.exists() else engine.open(video)
                )
                if is_as_in_format_1(session.video):
                    viewer = await run_in_threadpool(as_in_format_1, viewer, session.size)
                await run_in_threadpool(self.store.match, record, viewer)
                on_failure.pop_all()
        except InputError as error:
            raise HTTPException(409, f"{record.name} cannot be opened: {error}") from error
        return Workspace(record, session, viewer, self.store, self.worker)

    async def _make_room(self) -> None:
        if len(self._open) < self.limits.open_videos:
            return
        # A script that goes from video to video waits a moment. People at work keep theirs.
        deadline = time.monotonic() + self.limits.idle_seconds
        while not (idle := self._longest_idle()):
            if time.monotonic() > deadline:
                detail = f"the limit of {self.limits.open_videos} open videos is reached and all are in use: close one"
                raise HTTPException(429, detail)
            await asyncio.sleep(0.1)
        await self._unload(idle.record.id)

    def _longest_idle(self) -> Workspace | None:
        since = time.monotonic() - self.limits.idle_seconds
        idle = (each for each in self._open.values() if each.last_used <= since and not each.propagating)
        return min(idle, key=lambda each: each.last_used, default=None)

    async def _unload(self, video_id: str, save: bool = True) -> None:
        # Taken out first, so that new requests wait and then open it afresh.
        if workspace := self._open.pop(video_id, None):
            try:
                await workspace.close(save)
            except GisError:
                self._open[video_id] = workspace
                raise
            self._last_revisions[video_id] = workspace.progress().revision
