"""One step from frame to frame, for objects that share a view."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from typing import cast

import numpy as np
import torch
from torch import Tensor

from gis_engine.errors import DeviceMemoryError
from gis_engine.masks.stored import PredictedMask
from gis_engine.masks.views import Crop, Plane, View
from gis_engine.models.base import AnnotationInput, Features, FrameMemory, Reframing, Routed, Segmenter, TrackingState
from gis_engine.prompts import Size
from gis_engine.raster_prompts import RasterPrompts
from gis_engine.runtimes.frame_graph import replay_frame, unpacked
from gis_engine.runtimes.loaded_model import LoadedModel
from gis_engine.session.last_round import LastRound

# The frames between two key frames are held in memory, so huge ones get key frames closer together.
_SPAN_PIXELS = 100_000_000


class Pipeline:
    """A model, set up for one view of frames of one size. At first that view is the whole frame."""

    def __init__(self, model: LoadedModel, size: Size) -> None:
        self.model, self.size, self.runtime = model, size, model.runtime
        self.view = self.whole = View(0, 0, *size, model.spec.picture_size(model.settings, size))
        shortcuts = model.spec.shortcuts(model.settings, size, model.runtime.few_sizes)
        room = max(_SPAN_PIXELS // (size.height * size.width), 1)
        self.shortcuts = shortcuts._replace(key_spacing=min(shortcuts.key_spacing, room))
        self.segmenter = model.segmenter(size)
        self.plane = self.segmenter.plane
        self._segmenters = {self.whole.picture: self.segmenter}

    def on(self, view: View) -> "Pipeline":
        if view == self.view:
            return self
        other = copy(self)
        other.view, other.segmenter = view, self._segmenter_at(view.picture)
        other.plane = Plane(other.segmenter.plane.shape, view.shares(self.size))
        return other

    def view_of(self, mask: PredictedMask) -> View | None:
        """The view that a mask was predicted in, if it is one of ours and not a frame that was filled in."""
        if mask.plane == self.plane:
            return self.view
        pictures = (x for x in self.shortcuts.crops if self._segmenter_at(x).plane.shape == mask.plane.shape)
        view = next((View.under(mask.plane, self.size, picture) for picture in pictures), None)
        # Another model's plane may reach beyond the frame.
        return view if view and min(view[:2]) >= 0 and (np.add(view[:2], view[2:4]) <= self.size).all() else None

    def encode(self, picture: np.ndarray) -> Features:
        """This view of a frame, RGB uint8 `[height, width, 3]`."""
        return self.segmenter.encode(self.segmenter.prepare(picture[self.view.region]))

    def _segmenter_at(self, picture: Size) -> Segmenter:
        if picture not in self._segmenters:
            self._segmenters[picture] = cast(Reframing, self.segmenter).at(picture)
        return self._segmenters[picture]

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
        plane, settled = self.plane, self.model.spec.objects_compete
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
