"""An export as one file to download."""

from contextlib import ExitStack
from typing import Any

from fastapi.responses import FileResponse
from starlette.types import Receive, Scope, Send

from gis_engine.io.export import one_file_name
from gis_engine.io.paths import plain_name
from gis_engine.server.store import Store
from gis_engine.session.view import SessionView


class Download(FileResponse):
    """The file is written at once, and deleted when it has been sent or the client has left."""

    def __init__(
        self, work: SessionView, format: str, partial: bool, options: dict[str, Any], video_name: str, store: Store
    ) -> None:
        with ExitStack() as cleanup:
            file = cleanup.enter_context(store.scratch()) / one_file_name(format, options)
            work.export(file, format, partial=partial, **options)
            mark = "-partial" if len(work.finished) < len(work) else ""
            stem = plain_name(video_name.rsplit(".", 1)[0]) or "video"
            super().__init__(file, filename=f"{stem}-{format}{mark}{file.suffix}")
            self._cleanup = cleanup.pop_all()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._cleanup.close()
