"""X-AnyLabeling's routes. It names one object at a time, and adds whatever a run returns to its label files."""

import hashlib
import json
import secrets
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from fastapi import APIRouter
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from starlette.exceptions import HTTPException

from gis_engine import GisError, Session
from gis_engine.errors import InputError
from gis_engine.hosting import check_frame
from gis_engine.integrations.clicks import Clicks
from gis_engine.integrations.served import OpenVideos, ServedEngine
from gis_engine.integrations.xanylabeling import messages
from gis_engine.integrations.xanylabeling.messages import Mark, polygons, prompts_of, write_frames

_BUTTONS = ["button_add_point", "button_remove_point", "button_clear", "button_finish_object"]
_MODELS = {
    "gis-engine-video": {
        "display_name": "Video (gis-engine)",
        "batch_processing_mode": "video",
        "widgets": [{"name": name} for name in _BUTTONS],
    },
    "gis-engine-picture": {
        "display_name": "Picture (gis-engine)",
        "batch_processing_mode": None,
        "widgets": [{"name": name} for name in [*_BUTTONS, "button_add_rect"]],
    },
}


class _Work:
    """The object that was clicked last."""

    def __init__(self, session: Session) -> None:
        self.session, self.clicks = session, Clicks(session)
        self._marks: list[Mark] = []

    def outline(self, frame: int, marks: list[Mark]) -> list[dict[str, Any]]:
        frame = check_frame(self.session.video, frame)
        # A run may begin by sending the last points again, as if they lay on its own first frame.
        if marks == self._marks and frame != self.clicks.frame:
            return []
        if not (prompts := prompts_of(marks, self.session.size)):
            return []
        labels = self.clicks.answer(frame, prompts)
        self._marks = marks
        return polygons(labels)


def xanylabeling_routes(engine: ServedEngine) -> APIRouter:
    videos, pictures = OpenVideos(engine, _Work), OpenVideos(engine, _Work)
    router = APIRouter(lifespan=videos.lifespan)
    router.include_router(APIRouter(lifespan=pictures.lifespan))

    @router.get("/models")
    async def models() -> dict[str, Any]:
        return _reply(_MODELS)

    @router.post("/predict")
    async def predict(request: messages.PictureRequest) -> dict[str, Any]:
        # The picture comes again with every click, and is encoded only once.
        key = hashlib.sha256(request.image.encode(errors="replace")).digest()
        await pictures.add(key, partial(write_frames, [request.image]))
        async with pictures.using(key) as work:
            shapes = await engine.now(partial(work.outline, 0, request.params.marks))
        return _reply({"shapes": shapes, "replace": False})

    @router.post("/video/init")
    async def init(request: messages.VideoRequest) -> dict[str, Any]:
        await videos.add(key := secrets.token_hex(16), partial(write_frames, request.frames))
        return _reply({"session_id": key})

    @router.post("/video/prompt")
    async def prompt(request: messages.PointsRequest) -> dict[str, Any]:
        async with videos.using(request.session_id) as work:
            marks = request.marks(work.session.size)
            return _reply({"masks": await engine.now(partial(work.outline, request.frame_index, marks))})

    @router.post("/video/propagate/stream")
    async def propagate(request: messages.RangeRequest) -> StreamingResponse:
        async def lines() -> AsyncIterator[str]:
            try:
                async with videos.using(request.session_id) as work:
                    async for event in _run(engine, work, request):
                        yield _line(event)
            except (GisError, HTTPException) as error:
                yield _line({"type": "error", "message": getattr(error, "detail", str(error))})

        return StreamingResponse(lines(), media_type="text/event-stream")

    @router.post("/video/cleanup/{session_id}")
    async def cleanup(session_id: str) -> dict[str, Any]:
        await videos.close(session_id)
        return _reply({})

    return router


async def _run(engine: ServedEngine, work: _Work, request: messages.RangeRequest) -> AsyncIterator[dict[str, Any]]:
    session, last = work.session, len(work.session) - 1 if request.end_frame is None else request.end_frame
    if not session.objects:
        raise InputError("there is nothing to track: click on an object first")
    frames = range(check_frame(session.video, request.start_frame), check_frame(session.video, last) + 1)
    yield {"type": "started", "total_frames": len(session), "start_frame_index": frames.start}
    work.clicks.forget()
    results, found = session.propagate(frames), {}
    while result := await engine.in_turn(partial(next, results, None)):
        found[result.frame] = await run_in_threadpool(lambda: polygons(result.labels))
        # It takes this for how far the run has come, and a round goes backward first.
        yield {"type": "progress", "current_frame": frames.start + len(found) - 1}
    # The clicked frame has its shape already, and would get a second.
    for frame in sorted({*frames} - {*found, work.clicks.frame}):
        found[frame] = await run_in_threadpool(lambda: polygons(session.labels(frame)))  # noqa: B023
    yield {"type": "completed", "results": {frame: {"masks": masks} for frame, masks in found.items()}}


def _reply(data: dict[str, Any]) -> dict[str, Any]:
    return {"success": True, "data": data}


def _line(event: dict[str, Any]) -> str:
    return f"data: {json.dumps(event)}\n\n"
