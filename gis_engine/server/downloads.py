"""An export as one file to download."""

import re
import unicodedata
from contextlib import ExitStack

from fastapi.responses import FileResponse
from starlette.types import Receive, Scope, Send

from gis_engine.server.store import Store
from gis_engine.session.view import SessionView


class Download(FileResponse):
    """The file is written at once, and deleted when it has been sent or the client has left."""

    def __init__(self, work: SessionView, format: str, partial: bool, video_name: str, store: Store) -> None:
        with ExitStack() as cleanup:
            folder = cleanup.enter_context(store.scratch())
            work.export(folder / "masks.zip" if format == "davis" else folder, format, partial=partial)
            (file,) = folder.iterdir()
            mark = "-partial" if len(work.finished) < len(work) else ""
            super().__init__(file, filename=f"{_plain(video_name.rsplit('.', 1)[0])}-{format}{mark}{file.suffix}")
            self._cleanup = cleanup.pop_all()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._cleanup.close()


def _plain(name: str) -> str:
    """Letters, digits and marks, such as the vowel signs of Hindi, which a pattern's `\\w` leaves out."""
    kept = "".join(char if unicodedata.category(char)[0] in "LMN" or char in "._-" else " " for char in name)
    return re.sub(" +", "_", kept).strip("._")[:80] or "video"
