"""The routes for looking at a video and editing it. Those that are not `async` run on threads, and only read."""

from typing import Annotated

from fastapi import Query, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse

from gis_engine.io.video import check_frame, keyframes
from gis_engine.server.messages import (
    Advice,
    AnnotatedFrame,
    Annotation,
    Event,
    Focus,
    FrameRange,
    NewObject,
    ObjectChange,
    Progress,
    Revision,
    Runs,
    State,
    Summary,
    Timeline,
    TimelineQuery,
)
from gis_engine.server.pictures import divided, grey_png, jpeg, resized
from gis_engine.server.routing import Author, Lines, Opened, Videos, api_router, binary
from gis_engine.server.runs import encode_runs
from gis_engine.server.scenes import packed_scene
from gis_engine.server.store import POSTER
from gis_engine.server.timeline import sent_lane

_NEVER_CHANGES = {"Cache-Control": "private, max-age=86400, immutable"}

Side = Annotated[int | None, Query(ge=1, le=1 << 16, description="Shrink it to at most this width and height.")]
Shrink = Annotated[int, Query(ge=1, le=1 << 16, description="Divide its width and height by this, rounding up.")]

router = api_router()


@router.get("")
async def list_videos(library: Videos) -> list[Summary]:
    """Newest first."""
    return sorted(library.store.records.values(), key=lambda record: -record.added)


@router.get("/{video_id}")
def state(video: Opened, author: Author = None) -> State:
    """Opens the video if need be, and starts to encode its frames."""
    return video.state(author)


@router.delete("/{video_id}", status_code=204)
async def delete(video_id: str, library: Videos) -> None:
    """Delete the upload and the work on it. A video named on the command line is itself left alone."""
    await library.delete(video_id)


@router.post("/{video_id}/close", status_code=204)
async def close(video_id: str, library: Videos) -> None:
    """Save the work and free its memory. The undo history goes; the next request opens the rest again."""
    await library.close(video_id)


@router.get("/{video_id}/poster", response_class=Response, responses={200: binary("image/jpeg")})
async def poster(video_id: str, library: Videos) -> Response:
    """A small first frame, without opening the video."""
    return FileResponse(library.store.file(library.record(video_id), POSTER), headers=_NEVER_CHANGES)


@router.get("/{video_id}/keyframes")
def list_keyframes(video: Opened) -> list[int]:
    """The frames that are much quicker to leap to than the others. Empty if none is."""
    return keyframes(video.viewer)


@router.get("/{video_id}/frames/{frame}", response_class=Response, responses={200: binary("image/jpeg")})
def picture(video: Opened, frame: int, side: Side = None, shrink: Shrink = 1) -> Response:
    pixels = resized(video.viewer.read(check_frame(video.viewer, frame)), divided(video.viewer.size, shrink))
    return Response(jpeg(pixels, side), headers=_NEVER_CHANGES, media_type="image/jpeg")


@router.get("/{video_id}/scenes", response_class=Response, include_in_schema=False)
def scenes(video: Opened, start: int, count: Annotated[int, Query(ge=1, le=16)], shrink: Shrink = 1) -> Response:
    """The page's own way to get moving frames."""
    packed = (packed_scene(video.session, video.viewer, frame, shrink) for frame in range(start, start + count))
    return Response(b"".join(packed), headers={"Cache-Control": "no-store"}, media_type="application/octet-stream")


@router.get("/{video_id}/frames/{frame}/mask")
def mask(video: Opened, frame: int, shrink: Shrink = 1) -> Runs:
    return Runs(**encode_runs(video.session.preview(frame, divided(video.session.size, shrink))))


@router.get("/{video_id}/frames/{frame}/reliability", response_class=Response, responses={200: binary("image/png")})
def reliability(video: Opened, frame: int, side: Side = None) -> Response:
    """How far to trust each pixel, from black to white."""
    return Response(grey_png(video.session.reliability(frame), side), media_type="image/png")


@router.get("/{video_id}/revision")
async def revision(video_id: str, library: Videos) -> Revision:
    """Whether anything has changed. It opens no video, keeps none open, and counts no time."""
    return library.revision(video_id)


@router.get("/{video_id}/timeline")
def timeline(video: Opened, query: Annotated[TimelineQuery, Query()]) -> Timeline:
    """Each object's lane, and advice on the frames of the range whose masks are up to date."""
    session, known = video.session, {*query.known}
    advice = session.suggestions(query.count, query.frames(len(session)), pending=False) if query.count else []
    return Timeline(
        lanes=[sent_lane(object_id, lane, known) for object_id, lane in session.lanes.items()],
        advice=[Advice(**each._asdict()) for each in advice if each.object_id],
    )


@router.post("/{video_id}/focus")
async def focus(video: Opened, focus: Focus) -> Progress:
    """Say that someone is at work, and on which frame. It is cheap enough to send every second."""
    video.focus(focus)
    return video.progress()


@router.post("/{video_id}/annotate")
async def annotate(video: Opened, annotation: Annotation, author: Author = None) -> AnnotatedFrame:
    """Add or correct objects on one frame."""
    prompts = await run_in_threadpool(annotation.read, video.session.size)
    labels = await video.edit(
        lambda session: session.annotate(annotation.frame, prompts, locked=annotation.locked, author=author)
    )
    return await run_in_threadpool(lambda: AnnotatedFrame(mask=Runs(**encode_runs(labels)), video=video.state(author)))


@router.post("/{video_id}/propagate", response_class=Lines, responses={200: {"model": Event}})
async def propagate(video: Opened, within: Annotated[FrameRange, Query()], author: Author = None) -> Lines:
    """Run a round, as one JSON event a line. Closing the stream stops it; finished frames are kept."""
    return Lines((await video.propagate(within.frames(len(video.session)), author)).lines())


@router.post("/{video_id}/cancel")
async def cancel(video: Opened, author: Author = None) -> State:
    """Stop the round, if one is running. The next goes on from there."""
    await video.cancel()
    return await run_in_threadpool(video.state, author)


@router.get("/{video_id}/suggestions")
def suggest(video: Opened, count: int = 4) -> list[int]:
    """Frames to fix next, best first."""
    return video.session.suggest(count)


@router.post("/{video_id}/undo")
async def undo(video: Opened, author: Author = None) -> State:
    """Take back the author's last annotation or removal, and its rounds. Other objects keep theirs."""
    await video.edit(lambda session: session.undo(author))
    return await run_in_threadpool(video.state, author)


@router.post("/{video_id}/redo")
async def redo(video: Opened, author: Author = None) -> State:
    """Bring back what the last undo took."""
    await video.edit(lambda session: session.redo(author))
    return await run_in_threadpool(video.state, author)


@router.get("/{video_id}/scores")
def object_scores(video: Opened) -> dict[int, list[float]]:
    """For each object, its R-score on each frame: 1 if annotated, 0 if not yet reached."""
    return {i: scores.astype(float).round(4).tolist() for i, scores in video.session.object_scores.items()}


@router.post("/{video_id}/objects", status_code=201)
async def new_object(video: Opened) -> NewObject:
    """An id that no one else will be given. The object exists from its first prompt."""
    return NewObject(id=video.ids.give())


@router.patch("/{video_id}/objects/{object_id}")
async def set_class(video: Opened, object_id: int, change: ObjectChange, author: Author = None) -> State:
    """Name an object's class. It is no step for undo, and a round under way goes on."""
    await video.edit(lambda session: session.set_class(object_id, change.class_name), stops_round=False)
    return await run_in_threadpool(video.state, author)


@router.delete("/{video_id}/objects/{object_id}")
async def remove_object(video: Opened, object_id: int, author: Author = None) -> State:
    await video.edit(lambda session: session.remove(object_id, author=author))
    return await run_in_threadpool(video.state, author)
