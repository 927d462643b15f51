"""The routes that bring videos and labels in, and take labels out."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from gis_engine.io.export import check_options
from gis_engine.io.formats import FORMATS, find_format
from gis_engine.server.imports import Import
from gis_engine.server.messages import ExportEnd, ExportQuery, ImportEnd, ProgressEvent, Summary
from gis_engine.server.routing import Author, Lines, Name, Opened, Videos, api_router, binary, raw_body
from gis_engine.server.uploads import receive

_FILE = binary("application/octet-stream")

router = api_router("/api")
downloads = APIRouter(include_in_schema=False)


@router.post("/videos", status_code=201, openapi_extra={"requestBody": _FILE})
async def upload(request: Request, library: Videos, name: Name = "video") -> Summary:
    """The body is a video, a TIFF stack, or a zip or tar of one folder's pictures. `name` is only a label."""
    if request.headers.get("content-type", "").startswith("application/json"):
        raise HTTPException(415, "send the video's own bytes as the body, not JSON")
    return await library.upload(name, raw_body(request))


@router.post(
    "/videos/{video_id}/labels",
    response_class=Lines,
    responses={200: {"model": ProgressEvent | ImportEnd}},
    openapi_extra={"requestBody": _FILE},
)
async def import_labels(
    request: Request, video: Opened, library: Videos, name: Name, as_new: bool = False, author: Author = None
) -> Lines:
    """The body is a label file called `name`, or a zip or tar of several. `as_new` gives every object a new id.

    Closing the stream stops it. The frames that are done stay, and one undo takes them all back.
    """
    with library.store.scratch() as folder:
        await receive(raw_body(request), file := folder / "labels")
        labels = await run_in_threadpool(Import, file, name, await library.workspace(video.record.id), as_new)
    return Lines(labels.events(author))


@router.get("/formats")
def formats() -> dict[str, list[str]]:
    """Each output format's own options. All of them also take `objects` and `min_area`."""
    return {name: [*find_format(name).options] for name in FORMATS}


@router.get("/videos/{video_id}/export", response_class=Response, responses={200: _FILE})
async def export(request: Request, video: Opened, library: Videos, query: Annotated[ExportQuery, Query()]) -> Response:
    """The masks. A format of many files comes as a zip. Unfinished work is refused, unless `partial` is set."""
    export = library.exports.begin(video, query)
    async for _ in export.progress():
        if await request.is_disconnected():
            export.abandon()
            raise HTTPException(400, "the client has left")
    return export.result()


@router.post("/videos/{video_id}/export", response_class=Lines, responses={200: {"model": ProgressEvent | ExportEnd}})
async def export_with_progress(video: Opened, library: Videos, query: Annotated[ExportQuery, Query()]) -> Lines:
    """The same, as a stream that ends with the file's address. Closing the stream cancels it."""
    check_options(query.format.value, query.options())
    query.frames(len(video.session))
    return Lines(library.exports.events(video, query))


@downloads.get("/downloads/{ticket}")
async def download(ticket: str, library: Videos) -> Response:
    return library.exports.collect(ticket)
