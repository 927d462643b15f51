"""The routes that other tools call, for the server to mount behind its token."""

from fastapi import APIRouter

from gis_engine.integrations.label_studio.address import LabelStudio
from gis_engine.integrations.label_studio.routes import label_studio_routes
from gis_engine.integrations.served import ServedEngine
from gis_engine.integrations.xanylabeling.routes import xanylabeling_routes


def host_routes(engine: ServedEngine, label_studio: LabelStudio | None, video_bytes: int) -> APIRouter:
    """`video_bytes` is the largest video to fetch. The protocols are the hosts' own, so our schema leaves them out."""
    router = APIRouter(include_in_schema=False)
    router.include_router(xanylabeling_routes(engine), prefix="/v1")
    if label_studio:
        router.include_router(label_studio_routes(engine, label_studio, video_bytes), prefix="/label-studio")
    return router
