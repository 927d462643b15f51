"""A tracker for `cvat-cli function run-agent --function-module gis_engine.integrations.cvat.tracker`."""

from collections.abc import Callable, Sequence
from typing import Any

import cvat_sdk.auto_annotation as cvat
import numpy as np
from cvat_sdk.masks import decode_mask
from PIL import Image

from gis_engine import EncodedFrame, Engine, Mask, Tracker
from gis_engine.hosting import Prompt, Size, shapes_in
from gis_engine.integrations.clicks import OBJECT
from gis_engine.integrations.cvat.conversions import POINTS, box_prompt, polygon_prompt, rgb


def _mask_prompt(points: Sequence[float], size: Size) -> Mask:
    return Mask(OBJECT, decode_mask(points, image_width=size.width, image_height=size.height))


_PROMPTS: dict[str, Callable[[Sequence[float], Size], Prompt]] = {
    "mask": _mask_prompt,
    "polygon": polygon_prompt,
    "rectangle": lambda points, size: box_prompt(np.reshape(points, (-1, 2)), size),
}


class TrackerFunction:
    spec = cvat.TrackingFunctionSpec(supported_shape_types=_PROMPTS.keys())

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def preprocess_image(self, context: object, image: Image.Image) -> EncodedFrame:
        """All the shapes on a frame share this."""
        return self._engine.encode(rgb(image))

    def init_tracking_state(self, context: object, frame: EncodedFrame, shape: cvat.TrackableShape) -> Tracker:
        prompt = _PROMPTS[shape.type](shape.points, Size(*frame.picture.shape[:2]))
        tracker = self._engine.track(frame, [prompt])
        # The agent keeps many idle trackers, and never corrects one.
        tracker.release_frame()
        return tracker

    def track(
        self, context: cvat.TrackingFunctionShapeContext, frame: EncodedFrame, state: Tracker
    ) -> cvat.TrackableShape | None:
        """None while the object is out of sight."""
        kind, found = context.original_shape_type, next(shapes_in(state.step(frame).labels), None)
        state.release_frame()
        return found and cvat.TrackableShape(type=kind, points=POINTS[kind](found))


def create(**options: Any) -> TrackerFunction:
    """The agent's `-p` parameters are `Engine`'s arguments."""
    return TrackerFunction(Engine(**options))
