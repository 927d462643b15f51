"""One step from frame to frame: what a round and the tracker have in common."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gis_engine.errors import DeviceMemoryError
from gis_engine.masks.stored import PredictedMask
from gis_engine.masks.views import Crop
from gis_engine.models.base import AnnotationInput, Features, FrameMemory, Routed, Segmenter, TrackingState
from gis_engine.raster_prompts import RasterPrompts
from gis_engine.runtimes.base import DeviceRuntime
from gis_engine.runtimes.frame_graph import replay_frame, unpacked
from gis_engine.runtimes.loaded_model import LoadedModel
from gis_engine.session.last_round import LastRound


class Pipeline(NamedTuple):
    """A model, set up for frames of one size."""

    model: LoadedModel
    segmenter: Segmenter

    @property
    def runtime(self) -> DeviceRuntime:
        return self.model.runtime

    @contextmanager
    def computing(self) -> Iterator[None]:
        """Keep the caller's autocast out of the model, and name a GPU's lack of memory."""
        try:
            with torch.autocast(self.runtime.device.type, enabled=False):
                yield
        except torch.OutOfMemoryError as error:
            raise DeviceMemoryError(
                "the GPU ran out of memory; the work is intact: try again, or use fewer objects or a lower quality"
            ) from error

    def memorise(self, picture: np.ndarray, features: Features, mask: Crop) -> FrameMemory:
        """One object's memory of an annotated frame, from its mask alone."""
        labels, prompts = np.zeros(mask.size, np.uint8), RasterPrompts(masks={1: mask})
        return self.segmenter.annotate(
            AnnotationInput(picture, features, labels, [], prompts, RasterPrompts())
        ).memories[1]

    def step(
        self, state: TrackingState, features: Features, last_round: LastRound | None = None
    ) -> tuple[TrackingState, Callable[[], list[PredictedMask]]]:
        """Queue a frame's work. Returns the state past it, and a function that waits for its results."""
        if isinstance(state, Routed):
            route, change = state.route.ahead(self.segmenter)
            tensors, masks = self.step(
                change(unpacked(state.tensors)) if change else state.tensors, features, last_round
            )
            return Routed(route, tensors), masks
        runtime, arrays = self.runtime, last_round or ()
        if runtime.graphs:
            state, wait = replay_frame(runtime.graphs, self._advance, state, features, arrays)
        else:
            state, results = self._advance(state, features, *map(runtime.upload, arrays))
            wait = runtime.download(*results)
        plane, settled = self.segmenter.plane, self.model.spec.objects_compete
        return state, lambda: [
            PredictedMask.of(own, plane, score, reliability, settled)
            for own, score, reliability in zip(*wait(), strict=True)
        ]

    def _advance(
        self, state: TrackingState, features: Features, *last_round: Tensor
    ) -> tuple[TrackingState, list[Tensor]]:
        logits, outputs = self.segmenter.step(state, features)
        if last_round:
            logits = self.segmenter.blend(logits, *last_round)
        state, reliability = self.segmenter.remember(state, features, logits, outputs)
        return state, [logits, *reliability]
