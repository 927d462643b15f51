"""Annotating a frame while some objects keep exactly the pixels that they have."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from gis_engine.errors import InputError
from gis_engine.masks.views import Crop
from gis_engine.models.base import Annotation
from gis_engine.raster_prompts import RasterPrompts, at


class Lock:
    def __init__(self, objects: Collection[int], labels: np.ndarray) -> None:
        """`labels` is the frame's label map before the prompts."""
        self._objects, self._labels = {*objects} - {0}, labels
        self._pixels = np.isin(labels, [*self._objects])

    def allowed(self, prompts: RasterPrompts) -> RasterPrompts:
        """What is left of new prompts."""
        if named := self._objects & {*prompts.objects, *prompts.negatives}:
            raise InputError(f"object {min(named)} is locked")
        left = self.clear_of(prompts)
        if left.only_brushes and not left.brushed:
            raise InputError("the stroke lies only on objects that are locked")
        return left

    def clear_of(self, prompts: RasterPrompts) -> RasterPrompts:
        """Without the marks that other ids have on the locked pixels."""
        strokes = {i: x if i in self._objects else x[~self._pixels[at(x)]] for i, x in prompts.strokes.items()}
        return replace(
            prompts,
            strokes={i: pixels for i, pixels in strokes.items() if len(pixels)},
            brushed={i: crop for i, crop in self._trimmed(prompts.brushed).items() if crop.pixels.size},
            masks=self._trimmed(prompts.masks),
        )

    def kept_in(self, annotation: Annotation) -> Annotation:
        """A model may spread an object beyond its prompts."""
        wrong = (self._pixels | np.isin(annotation.labels, [*self._objects])) & (annotation.labels != self._labels)
        # Their memories were made of other masks, so a sweep makes them again.
        altered = {*annotation.labels[wrong].tolist(), *self._labels[wrong].tolist()}
        memories = {i: None if i in altered else x for i, x in annotation.memories.items() if i not in self._objects}
        return Annotation(np.where(wrong, self._labels, annotation.labels), memories)

    def _trimmed(self, crops: Mapping[int, Crop]) -> dict[int, Crop]:
        return {i: x if i in self._objects else Crop.of(x.full() & ~self._pixels) for i, x in crops.items()}
