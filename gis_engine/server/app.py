"""The application: the API, the page, and what guards them."""

import mimetypes
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from gis_engine.integrations.label_studio.address import LabelStudio
from gis_engine.integrations.routes import host_routes
from gis_engine.integrations.served import ServedEngine
from gis_engine.server import api, transfer_api
from gis_engine.server.access import Access, Guard
from gis_engine.server.library import Library, Opener
from gis_engine.server.limits import Limits
from gis_engine.server.refusals import explain_failures
from gis_engine.server.store import Store
from gis_engine.server.worker import Urgency

_PAGE = Path(__file__).with_name("page")
# Else a browser may mix the modules of two releases.
_ALWAYS_CHECK = {"Cache-Control": "no-cache"}

# Windows' registry can call these plain text, which browsers refuse to run.
mimetypes.add_type("text/javascript", ".js")


class _PageFiles(StaticFiles):
    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        response.headers.update(_ALWAYS_CHECK)
        return response


def create_app(
    store: Store,
    load_engine: Callable[[], Opener],
    access: Access = Access(),  # noqa: B008
    limits: Limits = Limits(),  # noqa: B008
    label_studio: LabelStudio | None = None,
) -> FastAPI:
    """`load_engine` is called at once. When the application stops, it saves the work and closes `store`."""
    library = Library(store, load_engine, limits)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        yield
        await library.shut_down()

    # FastAPI's own documentation pages load scripts from a CDN.
    app = FastAPI(title="gis-engine", version=version("gis-engine"), lifespan=lifespan, docs_url=None, redoc_url=None)
    app.state.library = library
    for router in api.router, transfer_api.router, transfer_api.downloads:
        app.include_router(router)
    submit = library.worker.submit
    served = ServedEngine(library.engine.open, submit, partial(submit, urgency=Urgency.ROUND))
    app.include_router(host_routes(served, label_studio, limits.upload_bytes))
    app.mount("/page", _PageFiles(directory=_PAGE))

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return FileResponse(_PAGE / "index.html", headers=_ALWAYS_CHECK)

    explain_failures(app, store.without_paths)
    app.add_middleware(Guard, access=access, upload_bytes=limits.upload_bytes)
    if access.origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=access.origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["Content-Disposition"],
        )
    return app
