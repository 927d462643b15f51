"""The stages behind the interface that the rounds use."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from gis_engine.masks.canvas import resize
from gis_engine.masks.views import Plane, View
from gis_engine.models.base import (
    Annotation,
    AnnotationInput,
    ConditioningFrame,
    Origin,
    Prediction,
    Reliability,
    Runtime,
    Stages,
)
from gis_engine.models.sam2 import memory_bank
from gis_engine.models.sam2.annotation import annotate
from gis_engine.models.sam2.corrector import Corrector
from gis_engine.models.sam2.decoder import DecoderOutputs
from gis_engine.models.sam2.decoding import Looks
from gis_engine.models.sam2.encoder import Features
from gis_engine.models.sam2.memory_bank import ConditioningFrames, MemoryBank
from gis_engine.models.sam2.queries import DenseQueries, SparseQueries
from gis_engine.models.sam2.reframing import Grid, conditioning_on, grid_of, reframed
from gis_engine.models.sam2.settings import TOKEN_PIXELS, Settings, picture_of
from gis_engine.prompts import Size
from gis_engine.torch_private import tree_map


class Sam2Segmenter:
    """See `Reframing`. A frame's memory and the tracking state are both a `MemoryBank`."""

    def __init__(self, settings: Settings, stages: Stages, runtime: Runtime, picture: Size) -> None:
        self._settings, self._stages, self._runtime, self._picture = settings, stages, runtime, picture
        self._grid = height, width = picture.height // TOKEN_PIXELS, picture.width // TOKEN_PIXELS
        margin = None if runtime.static_shapes else settings.query_margin
        self._queries = DenseQueries() if margin is None else SparseQueries(height, width, margin)
        self._looks: Looks | None = None
        self.corrector = Corrector(runtime, stages)
        self.plane, self.least_weight = Plane((4 * height, 4 * width)), settings.least_weight

    @classmethod
    def for_video(cls, settings: Settings, stages: Stages, runtime: Runtime, size: Size) -> "Sam2Segmenter":
        return cls(settings, stages, runtime, settings.picture_size(size))

    def at(self, picture: Size) -> "Sam2Segmenter":
        return Sam2Segmenter(self._settings, self._stages, self._runtime, picture)

    def prepare(self, frame: np.ndarray) -> Tensor:
        return self._runtime.pin(np.ascontiguousarray(resize(frame, self._picture)))

    def encode(self, image: Tensor) -> Features:
        return self._stages("encode", self._picture)(self._runtime.upload(image)[None])

    def encode_many(self, images: Sequence[Tensor]) -> list[Features]:
        if 3 * len(images) < (batch := self._runtime.encode_batch) or len(images) < 2:
            return [self.encode(image) for image in images]
        # A batch is filled up, since each size would need a graph of its own.
        uploaded = [self._runtime.upload(image) for image in images]
        features = self._stages("encode", self._picture)(torch.stack(uploaded + uploaded[:1] * (batch - len(images))))
        # Copies, so that dropping a frame from the cache frees its memory.
        apart = [[torch.empty_like(tensor[:1]) for _ in range(batch)] for tensor in features]
        for tensor, copies in zip(features, apart, strict=True):
            torch.split_with_sizes_copy(tensor, [1] * batch, out=copies)
        return [Features(*frame) for frame in zip(*apart, strict=True)][: len(images)]

    def annotate(self, frame: AnnotationInput) -> Annotation:
        labels = annotate(frame, self.looks(frame), self.corrector)
        given = {i: self.memorise(frame.features, labels == i) for i in frame.prompts.masks if i}
        if given:  # No click will follow on a view that was only memorised.
            self._looks = None
        return Annotation(labels, {i: given.get(i) for i in frame.changed_objects(labels)})

    def looks(self, frame: AnnotationInput) -> Looks:
        """The last frame's are kept, so that the next click can use the same crop."""
        if self._looks is None or self._looks.frame is not frame.picture:
            zoomed = picture_of(self._settings.zoom_grid)
            self._looks = Looks(frame.picture, frame.features, (self._picture, zoomed), self._stages, self._runtime)
        return self._looks

    def memorise(self, features: Features, mask: np.ndarray) -> MemoryBank:
        """One object's mask, bool `[height, width]`."""
        share = resize(mask.astype(np.float32), self._picture)
        # A mask too thin to survive shrinking keeps every pixel that it touches.
        shrunk = share >= 0.5 if share.max() >= 0.5 else share > 0
        return memory_bank.without_spare_slots(
            self._stages("condition", self._picture)(features, self._runtime.upload(shrunk[None]))
        )

    def consults(self, annotated: Sequence[int], origin: int, direction: int) -> list[int]:
        return memory_bank.consulted(annotated, origin, direction)

    def begin(self, origin: Origin) -> MemoryBank:
        self._looks, banks = None, []
        for mask, frames in zip(origin.masks, origin.conditioning, strict=True):
            start = (
                frames[origin.frame].memory if origin.frame in frames else self.memorise(origin.features, mask.full())
            )
            banks.append(MemoryBank(self._consulted(frames, origin.frame, origin.direction, self._grid), start.recent))
        return self.join(banks)

    def step(self, state: MemoryBank, features: Features) -> Prediction:
        step = self._stages("step", self._picture)
        return self._queries.predict(lambda queries: step(state, features, queries), state.recent.occupied)

    def blend(self, logits: Tensor, previous: Tensor, weight: Tensor) -> Tensor:
        return self._stages("blend", self._picture)(logits, previous, weight)

    def remember(
        self, state: MemoryBank, features: Features, logits: Tensor, outputs: DecoderOutputs
    ) -> tuple[MemoryBank, Reliability]:
        queries = self._queries.for_memory(logits)
        recent, reliability = self._stages("remember", self._picture)(state, features, logits, outputs, queries)
        return state._replace(recent=recent), reliability

    def recall(self, conditioning: Mapping[int, ConditioningFrame], origin: int, direction: int) -> MemoryBank:
        self._looks, first = None, next(iter(conditioning.values())).memory
        return MemoryBank(self._consulted(conditioning, origin, direction, grid_of(first)), first.recent)

    def reframe(self, state: MemoryBank, source: View, target: View, lent: MemoryBank | None) -> MemoryBank:
        return reframed(state, source, target, lent, self._runtime)

    def narrow(self, state: MemoryBank, rows: Sequence[int]) -> MemoryBank:
        index = self._runtime.upload(np.array(rows))
        return tree_map(lambda tensor: tensor[index], state)

    def join(self, states: Sequence[MemoryBank]) -> MemoryBank:
        return tree_map(lambda *rows: torch.cat(rows), *states)

    def _consulted(
        self, frames: Mapping[int, ConditioningFrame], origin: int, direction: int, grid: Grid
    ) -> ConditioningFrames:
        held = [conditioning_on(each.memory, grid, self._runtime) for each in frames.values()]
        return memory_bank.assemble(frames, held, origin, direction, self._settings.memory, self._runtime)
