"""Correcting one object's mask with strokes.

The corrector redraws the edge near the strokes. A stroke far from the edge points at a whole thing,
which SAM's decoder outlines first.
"""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from gis_engine.masks.views import crop_box
from gis_engine.models.pictures import resize
from gis_engine.models.sam2.corrector import Corrector, corrector_input, distance_to
from gis_engine.models.sam2.points import PointPrompts
from gis_engine.prompts import Size
from gis_engine.raster_prompts import at

Decode = Callable[[Sequence[PointPrompts]], np.ndarray]

# Larger frames are shrunk to the diagonal of 854x480. The lengths below are in those pixels.
_DIAGONAL = 980
_REACH = 20  # how far from a stroke the corrector may change the mask
_CONTEXT = 16  # how much farther it sees
_CAUTION = 3  # the logit that it needs to change a pixel at full reach; beside a stroke it needs none
_DEEP = 14  # how far from the edge a stroke may point at a whole thing
_LONG = 100  # the length of a stroke that traces a thing to remove; a quarter of it will do to add one
_WIDTH_PER_LENGTH = 0.6  # how far a traced thing may reach from its stroke
_MOST_DEEP_STROKES = 4


class Correction:
    """The strokes of one frame, and the tools to apply them."""

    def __init__(self, picture: np.ndarray, decode: Decode, corrector: Corrector) -> None:
        self._full = Size(*picture.shape[:2])
        scale = min(_DIAGONAL / np.hypot(*self._full), 1)
        self._size = Size(*(max(round(length * scale), 1) for length in self._full))
        self._factors = np.divide(self._size, self._full)[::-1]
        self._picture, self._decode, self._corrector = resize(picture, self._size), decode, corrector

    def apply(self, mask: np.ndarray, new: PointPrompts, standing: PointPrompts) -> np.ndarray:
        """The mask, changed only where the `new` strokes disagree with it. `standing` has the older ones too."""
        adding = self._drawn(new.inside[~mask[at(new.inside)]])
        removing = self._drawn(new.outside[mask[at(new.outside)]])
        if not (adding | removing).any():
            return mask
        inside, outside = self._drawn(standing.inside), self._drawn(standing.outside)
        old = mask if self._size == self._full else resize(mask.astype(np.float32), self._size) >= 0.5
        ink = int(np.count_nonzero(adding | removing))
        kept = inside | _far_core(old, removing)
        rough = (
            old ^ self._things(adding, ~old, outside, ink, _LONG / 4) ^ self._things(removing, old, kept, ink, _LONG)
        )
        distance = distance_to(adding | removing)
        box = crop_box(distance <= _REACH, _CONTEXT)
        logits = np.where(rough, np.float32(4), np.float32(-4))
        found = self._corrector(corrector_input(self._picture[box], rough[box], inside[box], outside[box]))
        found = found + np.sign(logits[box]) * (_CAUTION / _REACH * distance[box])
        np.copyto(logits[box], found, where=distance[box] <= _REACH)
        if self._size == self._full:
            return logits > 0
        changed = resize(((logits > 0) != old).astype(np.float32), self._full) > 0
        return np.where(changed, resize(logits, self._full) > 0, mask)

    def _things(self, wrong: np.ndarray, side: np.ndarray, opposed: np.ndarray, ink: int, long: float) -> np.ndarray:
        """The things under those `wrong` strokes that lie deep in their `side` of the mask's edge.

        A stroke points at a thing if it is `long`, or most of the call's `ink`. Short strokes among others
        mark details, such as holes, where the decoder would answer with the whole part around them.
        """
        found = np.zeros_like(wrong)
        if not wrong.any():
            return found
        depth = np.minimum(distance_to(~side), _DIAGONAL)
        _, numbered = cv2.connectedComponents(wrong.view(np.uint8))
        lengths = np.bincount(numbered[wrong])
        deep = [n for n in np.unique(numbered[wrong & (depth > _DEEP)]) if lengths[n] >= min(long, ink / 2)]
        deep = sorted(deep, key=lambda number: -lengths[number])[:_MOST_DEEP_STROKES]
        strokes = [numbered == number for number in deep]
        prompts = [PointPrompts(self._pixels(stroke), self._pixels(opposed)) for stroke in strokes]
        for stroke, logits in zip(strokes, self._decode(prompts) if prompts else (), strict=True):
            logits = resize(logits, self._size)
            if not (thing := _touching((logits > 0) & side, stroke)).any():
                continue
            # The decoder is believed if it is sure of its thing, and the thing is in scale with the stroke.
            length = np.count_nonzero(stroke)
            widest = 2.5 * float(depth[stroke].max()) if length == ink else _WIDTH_PER_LENGTH * length
            sure, in_scale = (
                np.median(logits[thing]) > 2.2,
                np.quantile(distance_to(stroke)[thing], 0.8) <= widest,
            )
            if sure and in_scale and thing.sum() <= 0.6 * side.sum():
                found |= thing
        return found

    def _drawn(self, pixels: np.ndarray) -> np.ndarray:
        canvas = np.zeros(self._size, bool)
        canvas[at(((pixels + 0.5) * self._factors).astype(int))] = True
        return canvas

    def _pixels(self, canvas: np.ndarray) -> np.ndarray:
        """The inverse of `_drawn`."""
        ys, xs = np.divmod(np.flatnonzero(canvas), canvas.shape[1])
        return (np.stack([xs, ys], 1) + 0.5) / self._factors - 0.5


def _far_core(mask: np.ndarray, strokes: np.ndarray) -> np.ndarray:
    """A pixel deep in the mask and far from the strokes. As a prompt, it keeps a part from becoming the whole."""
    core = np.zeros_like(mask)
    if strokes.any():
        core.flat[(np.minimum(distance_to(~mask), _LONG) * distance_to(strokes)).argmax()] = True
    return core & ~strokes


def _touching(region: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """The connected parts of a region that hold a seed."""
    _, parts = cv2.connectedComponents(region.view(np.uint8))
    return np.isin(parts, np.unique(parts[seeds & region]))
