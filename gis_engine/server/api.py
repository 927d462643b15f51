"""The routes. Those that are not `async` run on a pool of threads, and only read."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse, StreamingResponse
from fastapi.security import HTTPBearer
from starlette.requests import ClientDisconnect

from gis_engine.io.video import check_frame
from gis_engine.server.downloads import Download
from gis_engine.server.library import Library
from gis_engine.server.limits import MAX_NAME_LENGTH
from gis_engine.server.messages import (
    AnnotatedFrame,
    Annotation,
    Event,
    ExportQuery,
    Focus,
    ObjectChange,
    Progress,
    Refusal,
    Runs,
    State,
    Summary,
)
from gis_engine.server.pictures import grey_png, jpeg
from gis_engine.server.runs import encode_runs
from gis_engine.server.store import POSTER
from gis_engine.server.workspace import Workspace

_NEVER_CHANGES = {"Cache-Control": "private, max-age=86400, immutable"}


class Lines(StreamingResponse):
    media_type = "application/x-ndjson"


async def _library(request: Request) -> Library:
    return request.app.state.library


Videos = Annotated[Library, Depends(_library)]


async def _workspace(video_id: str, library: Videos) -> Workspace:
    return await library.workspace(video_id)


def _binary(*media_types: str) -> dict[str, Any]:
    return {"content": {name: {"schema": {"type": "string", "format": "binary"}} for name in media_types}}


Opened = Annotated[Workspace, Depends(_workspace)]
Side = Annotated[int | None, Query(ge=1, le=1 << 16, description="Shrink it to at most this width and height.")]

router = APIRouter(
    prefix="/api/videos",
    responses={"4XX": {"model": Refusal, "description": "Refused; nothing has changed."}},
    # This only describes the token: `Guard` checks it.
    dependencies=[Depends(HTTPBearer(auto_error=False))],
    generate_unique_id_function=lambda route: route.name,
)


@router.get("")
async def list_videos(library: Videos) -> list[Summary]:
    """Newest first."""
    return sorted(library.store.records.values(), key=lambda record: -record.added)


@router.post("", status_code=201, openapi_extra={"requestBody": _binary("application/octet-stream")})
async def upload(
    request: Request, library: Videos, name: Annotated[str, Query(min_length=1, max_length=MAX_NAME_LENGTH)] = "video"
) -> Summary:
    """The body is the file itself. `name` is only a label."""
    if request.headers.get("content-type", "").startswith(("multipart/", "application/json")):
        raise HTTPException(415, "send the video's own bytes as the body, not a form or JSON")
    try:
        return await library.upload(name, request.stream())
    except ClientDisconnect:
        raise HTTPException(400, "the upload was cut off") from None


@router.get("/{video_id}")
def state(video: Opened) -> State:
    """Opens the video if need be, and starts to encode its frames."""
    return video.state()


@router.delete("/{video_id}", status_code=204)
async def delete(video_id: str, library: Videos) -> None:
    """Delete the upload and the work on it. A video named on the command line is itself left alone."""
    await library.delete(video_id)


@router.post("/{video_id}/close", status_code=204)
async def close(video_id: str, library: Videos) -> None:
    """Save the work and free its memory. The undo history goes; the next request opens the rest again."""
    await library.close(video_id)


@router.get("/{video_id}/poster", response_class=Response, responses={200: _binary("image/jpeg")})
async def poster(video_id: str, library: Videos) -> Response:
    """A small first frame, without opening the video."""
    return FileResponse(library.store.file(library.record(video_id), POSTER), headers=_NEVER_CHANGES)


@router.get("/{video_id}/frames/{frame}", response_class=Response, responses={200: _binary("image/jpeg")})
def picture(video: Opened, frame: int, side: Side = None) -> Response:
    pixels = video.viewer.read(check_frame(video.viewer, frame))
    return Response(jpeg(pixels, side), headers=_NEVER_CHANGES, media_type="image/jpeg")


@router.get("/{video_id}/frames/{frame}/mask")
def mask(video: Opened, frame: int) -> Runs:
    return Runs(**encode_runs(video.session.labels(frame)))


@router.get("/{video_id}/frames/{frame}/reliability", response_class=Response, responses={200: _binary("image/png")})
def reliability(video: Opened, frame: int, side: Side = None) -> Response:
    """How far to trust each pixel, from black to white."""
    return Response(grey_png(video.session.reliability(frame), side), media_type="image/png")


@router.post("/{video_id}/focus")
async def focus(video: Opened, focus: Focus) -> Progress:
    """Say that someone is at work, and on which frame. It is cheap enough to send every second."""
    video.focus(focus)
    return video.progress()


@router.post("/{video_id}/annotate")
async def annotate(video: Opened, annotation: Annotation) -> AnnotatedFrame:
    """Add or correct objects on one frame."""
    prompts = await run_in_threadpool(annotation.read, video.session.size)
    labels = await video.edit(lambda session: session.annotate(annotation.frame, prompts))
    return await run_in_threadpool(lambda: AnnotatedFrame(mask=Runs(**encode_runs(labels)), video=video.state()))


@router.post("/{video_id}/propagate", response_class=Lines, responses={200: {"model": Event}})
async def propagate(video: Opened) -> Lines:
    """Run a round, as one JSON event a line. Closing the stream stops it; finished frames are kept."""
    return Lines((await video.propagate()).lines(), headers={"X-Accel-Buffering": "no"})


@router.post("/{video_id}/cancel")
async def cancel(video: Opened) -> State:
    """Stop the round, if one is running. The next goes on from there."""
    await video.cancel()
    return await run_in_threadpool(video.state)


@router.get("/{video_id}/suggestions")
def suggest(video: Opened, count: int = 4) -> list[int]:
    """Frames to fix next, best first."""
    return video.session.suggest(count)


@router.post("/{video_id}/undo")
async def undo(video: Opened) -> State:
    """Take back the last annotation or removal, and its rounds. Other objects keep theirs."""
    await video.edit(lambda session: session.undo())
    return await run_in_threadpool(video.state)


@router.post("/{video_id}/redo")
async def redo(video: Opened) -> State:
    """Bring back what the last undo took."""
    await video.edit(lambda session: session.redo())
    return await run_in_threadpool(video.state)


@router.get("/{video_id}/scores")
def object_scores(video: Opened) -> dict[int, list[float]]:
    """For each object, its R-score on each frame: 1 if annotated, 0 if not yet reached."""
    return {i: scores.astype(float).round(4).tolist() for i, scores in video.session.object_scores.items()}


@router.patch("/{video_id}/objects/{object_id}")
async def set_class(video: Opened, object_id: int, change: ObjectChange) -> State:
    """Name an object's class. It is no step for undo, and a round under way goes on."""
    await video.edit(lambda session: session.set_class(object_id, change.class_name), stops_round=False)
    return await run_in_threadpool(video.state)


@router.delete("/{video_id}/objects/{object_id}")
async def remove_object(video: Opened, object_id: int) -> State:
    await video.edit(lambda session: session.remove(object_id))
    return await run_in_threadpool(video.state)


@router.get("/{video_id}/export", response_class=Response, responses={200: _binary("application/octet-stream")})
async def export(video: Opened, library: Videos, query: Annotated[ExportQuery, Query()]) -> Response:
    """The masks. A format of many files comes as a zip. Unfinished work is refused, unless `partial` is set."""
    format, options = query.format.value, query.model_dump(exclude={"format", "partial"})
    async with library.exporting:
        work = await video.snapshot()
        return await run_in_threadpool(Download, work, format, query.partial, options, video.record.name, library.store)
