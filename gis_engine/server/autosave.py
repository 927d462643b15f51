"""Keeping the copy on disk close behind the work, without holding it up."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from gis_engine.errors import GisError
from gis_engine.server.store import WORK, Record, Store
from gis_engine.server.worker import Worker
from gis_engine.session.session import Session
from gis_engine.session.view import SessionView

_SECONDS_AFTER_EDIT = 0.5
_SECONDS_BETWEEN_SAVES = 15


class Autosave:
    """`revision` tells whether the work has changed. `error` is why the last save failed."""

    def __init__(
        self, session: Session, record: Record, store: Store, worker: Worker, revision: Callable[[], int]
    ) -> None:
        self.error: str | None = None
        self._session, self._record, self._store, self._worker = session, record, store, worker
        self._revision, self._saved_revision, self._saved_record = revision, revision(), record.model_copy()
        self._saving, self._edited, self._closed = asyncio.Lock(), asyncio.Event(), False
        self._watching = asyncio.create_task(self._watch())

    def soon(self) -> None:
        self._edited.set()

    async def now(self) -> None:
        async with self._saving:
            if self._closed:
                return
            revision, snapshot = self._saved_revision, None
            if self._revision() != revision:
                revision, snapshot = await self._worker.run(lambda: (self._revision(), self._session.snapshot()))
            record = self._record.model_copy()
            # A thread that ends: one that lived on would keep its own OpenMP team, which slows the model's.
            writer = ThreadPoolExecutor(1, "gis-save")
            try:
                await asyncio.wrap_future(writer.submit(self._write, snapshot, record))
            except GisError as error:
                self.error = self._store.without_paths(str(error))
                raise
            finally:
                writer.shutdown(wait=False)
            self._saved_revision, self._saved_record, self.error = revision, record, None

    async def close(self) -> None:
        """Nothing is written after this."""
        async with self._saving:
            self._closed = True
            self._watching.cancel()
            # The workspace and the cancelled task each make a cycle with this object, which would keep the masks.
            del self._revision, self._session

    def _write(self, snapshot: SessionView | None, record: Record) -> None:
        if snapshot is not None:
            snapshot.save(self._store.file(record, WORK), overwrite=True, compress=False, incremental=True)
        if record != self._saved_record:
            self._store.update(record)

    async def _watch(self) -> None:
        while not self._closed:
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._edited.wait(), _SECONDS_BETWEEN_SAVES)
            await asyncio.sleep(_SECONDS_AFTER_EDIT)
            self._edited.clear()
            with suppress(GisError):
                await self.now()
