"""What the routes have in common."""

from collections.abc import AsyncIterable, AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, HTTPException, Query, Request
from fastapi.responses import StreamingResponse
from fastapi.security import HTTPBearer
from pydantic import BaseModel

from gis_engine.server.library import Library
from gis_engine.server.limits import MAX_NAME_LENGTH
from gis_engine.server.messages import Refusal, as_line
from gis_engine.server.workspace import Workspace


class Lines(StreamingResponse):
    """One JSON event a line, which a proxy is asked not to hold back."""

    media_type = "application/x-ndjson"

    def __init__(self, events: AsyncIterable[BaseModel | bytes], status_code: int = 200) -> None:
        async def lines() -> AsyncIterator[bytes]:
            async for event in events:
                yield event if isinstance(event, bytes) else as_line(event)

        super().__init__(lines(), status_code, {"X-Accel-Buffering": "no"})


async def _library(request: Request) -> Library:
    return request.app.state.library


Videos = Annotated[Library, Depends(_library)]


async def _workspace(video_id: str, library: Videos) -> Workspace:
    return await library.workspace(video_id)


Opened = Annotated[Workspace, Depends(_workspace)]
Name = Annotated[str, Query(min_length=1, max_length=MAX_NAME_LENGTH)]
Author = Annotated[
    str | None,
    Header(
        alias="X-Author", max_length=100, description="Any name of yours. Undo reaches only the edits made under it."
    ),
]


def api_router(prefix: str = "/api/videos") -> APIRouter:
    return APIRouter(
        prefix=prefix,
        responses={"4XX": {"model": Refusal, "description": "Refused; nothing has changed."}},
        # This only describes the token: `Guard` checks it.
        dependencies=[Depends(HTTPBearer(auto_error=False))],
        generate_unique_id_function=lambda route: route.name,
    )


def binary(*media_types: str) -> dict[str, Any]:
    return {"content": {name: {"schema": {"type": "string", "format": "binary"}} for name in media_types}}


def raw_body(request: Request) -> AsyncIterator[bytes]:
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise HTTPException(415, "send the file's own bytes as the body, not a form")
    return request.stream()
