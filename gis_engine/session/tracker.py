"""Tracking for hosts that send one frame at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gis_engine.errors import InputError
from gis_engine.io.images import as_frame, check_size
from gis_engine.masks.drawing import draw_labels
from gis_engine.masks.stored import AnnotatedMask
from gis_engine.masks.views import crops_by_id, no_pixels
from gis_engine.models.base import AnnotationInput, ConditioningFrame, Features, Origin, Runtime
from gis_engine.prompts import Prompt, Size, masks_from_labels
from gis_engine.raster_prompts import read_prompts
from gis_engine.session.pipeline import Pipeline
from gis_engine.session.result import Result


class EncodedFrame(NamedTuple):
    """Made by `Engine.encode`, and good for that engine's trackers alone."""

    picture: np.ndarray
    features: Features
    runtime: Runtime

    @classmethod
    def of(cls, picture: np.ndarray, pipeline: Pipeline) -> "EncodedFrame":
        with pipeline.computing():
            return cls(picture, pipeline.segmenter.encode(pipeline.segmenter.prepare(picture)), pipeline.runtime)


def picture_of(frame: np.ndarray | EncodedFrame, name: str) -> np.ndarray:
    return frame.picture if isinstance(frame, EncodedFrame) else as_frame(frame, name)


class Tracker:
    """Made by `Engine.track`. It stores no frames or results, so its memory stays constant."""

    def __init__(
        self, pipeline: Pipeline, frame: np.ndarray | EncodedFrame, labels: np.ndarray | Sequence[Prompt]
    ) -> None:
        self._pipeline, self._size, self._frame = pipeline, Size(*picture_of(frame, "the frame").shape[:2]), 0
        prompts = read_prompts(masks_from_labels(labels) if isinstance(labels, np.ndarray) else labels, self._size)
        self.objects = prompts.objects
        if not self.objects:
            raise InputError("the first prompts must mark an object: id 0 is the background")
        picture, features, _ = self._encoded(frame)
        with pipeline.computing():
            annotated = AnnotationInput(
                picture,
                features,
                np.zeros(self._size, np.uint8),
                [],
                prompts,
                prompts.over(None, np.zeros(self._size, np.uint8)),
            )
            first_labels, memories = pipeline.segmenter.annotate(annotated)
            crops = crops_by_id(first_labels)
            masks = [crops.get(object_id, no_pixels(self._size)) for object_id in self.objects]
            for object_id, mask in zip(self.objects, masks, strict=True):
                if memories[object_id] is None:
                    memories[object_id] = pipeline.memorise(picture, features, mask)
            conditioning = [{0: ConditioningFrame(memories[object_id], 1)} for object_id in self.objects]
            self._tracking = pipeline.segmenter.begin(Origin(0, 1, features, masks, conditioning))
        # Packed, since a host may hold many trackers, and a 4K label map would outweigh all the rest of one.
        self._first = dict(zip(self.objects, map(AnnotatedMask.of, masks), strict=True))

    @property
    def first_labels(self) -> np.ndarray:
        """The first frame's object ids `[height, width]`."""
        return draw_labels(self._first, self._size)

    def step(self, frame: np.ndarray | EncodedFrame) -> Result:
        """Segment the next frame, RGB uint8 `[height, width, 3]` or encoded. The first call gives frame 1."""
        features = self._encoded(frame).features
        with self._pipeline.computing():
            tracking, wait = self._pipeline.step(self._tracking, features)
            masks = wait()
        self._tracking, self._frame = tracking, self._frame + 1
        return Result(self._frame, dict(zip(self.objects, masks, strict=True)), self._size)

    def _encoded(self, frame: np.ndarray | EncodedFrame) -> EncodedFrame:
        picture = check_size(picture_of(frame, "the frame"), self._size, "the frame")
        if not isinstance(frame, EncodedFrame):
            return EncodedFrame.of(picture, self._pipeline)
        if frame.runtime is not self._pipeline.runtime:
            raise InputError("the frame was encoded by another engine")
        return frame
