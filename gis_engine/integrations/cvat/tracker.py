"""A tracker for `cvat-cli function run-agent --function-module gis_engine.integrations.cvat.tracker`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cvat_sdk.auto_annotation as cvat
import numpy as np
from cvat_sdk.masks import decode_mask
from PIL import Image

from gis_engine import EncodedFrame, Engine, Mask, Tracker
from gis_engine.hosting import Prompt, Shape, Size, shapes_in
from gis_engine.integrations.clicks import OBJECT
from gis_engine.integrations.cvat.conversions import (
    box_prompt,
    mask_points,
    polygon_points,
    polygon_prompt,
    rgb,
)


class _ShapeType(NamedTuple):
    read: Callable[[Sequence[float], Size], Prompt]
    write: Callable[[Shape], list[int]]


def _mask_prompt(points: Sequence[float], size: Size) -> Mask:
    return Mask(OBJECT, decode_mask(points, image_width=size.width, image_height=size.height))


_SHAPE_TYPES = {
    "mask": _ShapeType(_mask_prompt, mask_points),
    "polygon": _ShapeType(polygon_prompt, polygon_points),
    "rectangle": _ShapeType(lambda points, size: box_prompt(np.reshape(points, (-1, 2)), size), lambda x: x.box),
}


class TrackerFunction:
    spec = cvat.TrackingFunctionSpec(supported_shape_types=_SHAPE_TYPES.keys())

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def preprocess_image(self, context: object, image: Image.Image) -> EncodedFrame:
        """All the shapes on a frame share this."""
        return self._engine.encode(rgb(image))

    def init_tracking_state(self, context: object, frame: EncodedFrame, shape: cvat.TrackableShape) -> Tracker:
        prompt = _SHAPE_TYPES[shape.type].read(shape.points, Size(*frame.picture.shape[:2]))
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
        return found and cvat.TrackableShape(type=kind, points=_SHAPE_TYPES[kind].write(found))


def create(**options: Any) -> TrackerFunction:
    """The agent's `-p` parameters are `Engine`'s arguments."""
    return TrackerFunction(Engine(**options))
