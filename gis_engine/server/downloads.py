"""An export as one file to download. It is written on a thread, and stops when no one waits for it any more."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import ExitStack

from fastapi import HTTPException
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse
from starlette.types import Receive, Scope, Send

from gis_engine.errors import GisError
from gis_engine.io.export import one_file_name
from gis_engine.io.paths import plain_name
from gis_engine.server.messages import ExportEnd, ExportQuery, ProgressEvent
from gis_engine.server.store import Store
from gis_engine.server.workspace import Workspace
from gis_engine.session.view import SessionView

_AT_ONCE = 2
_SECONDS_BETWEEN_REPORTS = 0.25
_SECONDS_KEPT = 60


class _AbandonedError(Exception):
    pass


class Download(FileResponse):
    """The file is deleted when it has been sent or the client has left."""

    def __init__(self, export: "Export", work: SessionView, store: Store) -> None:
        query, video = export.query, export.video
        format, options, frames = query.format.value, query.options(), query.frames(len(work))
        with ExitStack() as cleanup:
            file = cleanup.enter_context(store.scratch()) / one_file_name(format, options)
            work.export(file, format, partial=query.partial, frames=frames, on_progress=export.advance, **options)
            part = f"-frames-{frames[0]}-{frames[-1]}" if len(frames) < len(work) else ""
            mark = "-partial" if {*frames} - {*work.finished} else ""
            stem = plain_name(video.record.name.rsplit(".", 1)[0]) or "video"
            super().__init__(file, filename=f"{stem}-{format}{part}{mark}{file.suffix}")
            self.discard = cleanup.pop_all().close

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            self.discard()


class Export:
    """Begun at once, or when one of the `turns` is free."""

    def __init__(self, video: Workspace, query: ExportQuery, store: Store, turns: asyncio.Semaphore) -> None:
        self.video, self.query = video, query
        self._share: float | None = None
        self._abandoned = False
        self._task = asyncio.create_task(self._write(store, turns))

    def advance(self, share: float) -> None:
        if self._abandoned:
            raise _AbandonedError
        self._share = share
        self.video.keep_open()

    async def progress(self) -> AsyncIterator[ProgressEvent]:
        """Until the file is written, or has failed."""
        while not (await asyncio.wait([self._task], timeout=_SECONDS_BETWEEN_REPORTS))[0]:
            yield ProgressEvent(share=self._share)

    def result(self) -> Download:
        return self._task.result()

    def abandon(self) -> None:
        self._abandoned = True
        self._task.add_done_callback(lambda task: task.cancelled() or task.exception() or task.result().discard())

    async def _write(self, store: Store, turns: asyncio.Semaphore) -> Download:
        async with turns:
            self.advance(0)
            return await run_in_threadpool(Download, self, await self.video.snapshot(), store)


class Exports:
    """A finished one waits a while under a secret address, from which a browser saves it straight to disk."""

    def __init__(self, store: Store) -> None:
        self._store, self._turns = store, asyncio.Semaphore(_AT_ONCE)
        self._waiting: dict[str, Download] = {}

    def begin(self, video: Workspace, query: ExportQuery) -> Export:
        return Export(video, query, self._store, self._turns)

    async def events(self, video: Workspace, query: ExportQuery) -> AsyncIterator[ProgressEvent | ExportEnd]:
        export = self.begin(video, query)
        try:
            async for event in export.progress():
                yield event
            download = export.result()
        except (GisError, HTTPException) as error:
            cause = error.detail if isinstance(error, HTTPException) else str(error)
            yield ExportEnd(error=self._store.without_paths(cause))
            return
        except BaseException:
            export.abandon()
            raise
        self._waiting[ticket := secrets.token_hex(24)] = download
        asyncio.get_running_loop().call_later(_SECONDS_KEPT, self._expire, ticket)
        yield ExportEnd(url=f"downloads/{ticket}", name=download.filename)

    def collect(self, ticket: str) -> Download:
        if ticket not in self._waiting:
            raise HTTPException(404, "that download has been fetched, or has expired: export again")
        return self._waiting.pop(ticket)

    def close(self) -> None:
        for ticket in list(self._waiting):
            self._expire(ticket)

    def _expire(self, ticket: str) -> None:
        if download := self._waiting.pop(ticket, None):
            download.discard()
