"""The routes of Label Studio's ML backends."""

import logging
import time
from functools import partial
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter
from fastapi.concurrency import run_in_threadpool

from gis_engine import GisError
from gis_engine.integrations.label_studio.address import LabelStudio
from gis_engine.integrations.label_studio.messages import PredictRequest, Region, Task, video_tag
from gis_engine.integrations.label_studio.regions import Regions
from gis_engine.integrations.served import OpenVideos, ServedEngine

# Label Studio waits 100 s for an answer. What has been tracked by then is returned, and the next request goes on.
ANSWER_SECONDS = 80


def label_studio_routes(engine: ServedEngine, studio: LabelStudio, video_bytes: int) -> APIRouter:
    videos = OpenVideos(engine, Regions)
    router, model_version = APIRouter(lifespan=videos.lifespan), f"gis-engine {version('gis-engine')}"

    async def track(task: Task, config: str, regions: list[Region], deadline: float) -> list[Region]:
        """The regions of one video."""
        link, frame_rate = video_tag(config, regions[0].to_name, task.data)
        await videos.add(key := (task.id, link), partial(studio.fetch, link, video_bytes))
        async with videos.using(key) as work:
            if frames := await engine.in_turn(partial(work.tell, regions, frame_rate)):
                results = work.session.propagate(frames, on_unreadable=logging.getLogger(__name__).warning)
                while time.monotonic() < deadline and (result := await engine.in_turn(partial(next, results, None))):
                    await run_in_threadpool(lambda: work.measure(result.frame, result.labels))
            return await run_in_threadpool(work.tracked)

    @router.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "UP"}

    @router.post("/setup")
    async def setup() -> dict[str, str]:
        """It is sent an address and a token, and uses neither."""
        return {"model_version": model_version}

    @router.post("/webhook")
    async def webhook() -> dict[str, str]:
        """Label Studio reports each annotation here, for models that learn."""
        return {"status": "ok"}

    @router.post("/predict")
    async def predict(request: PredictRequest) -> dict[str, Any]:
        deadline, predictions = time.monotonic() + ANSWER_SECONDS, []
        for task in request.tasks:
            boxes, tracked = request.regions(task), []
            try:
                # Label Studio asks again for a task that has no prediction.
                for name in dict.fromkeys(each.to_name for each in boxes if time.monotonic() < deadline):
                    tracked += await track(
                        task, request.label_config, [x for x in boxes if x.to_name == name], deadline
                    )
            except GisError as error:
                # It shows its user only the status.
                logging.getLogger(__name__).error("Label Studio's task %d was not tracked: %s", task.id, error)
                if len(request.tasks) == 1:
                    raise
            result = [each.model_dump(exclude_unset=True) for each in tracked]
            # An empty list is no prediction, where an empty prediction would be stored.
            predictions.append({"result": result, "model_version": model_version} if result else [])
        return {"results": predictions}

    return router
