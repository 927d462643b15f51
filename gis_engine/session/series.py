"""One object's masks through a video. A series never changes: a new one shares all that it leaves alone."""

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import is_not
from typing import Protocol

import numpy as np

from gis_engine.masks.stored import AnnotatedMask, PredictedMask, StoredMask

CHUNK_FRAMES = 128
# Of a chunk's sizes, scores and signs.
_SUMMARY_BYTES = 40 * CHUNK_FRAMES


def mean_reliability(grid: np.ndarray | None) -> float:
    """Roughly, since fp16 is slow to add up."""
    sample = np.zeros(0) if grid is None else grid.ravel()[::5]
    return float(sample.sum(dtype=float)) / len(sample) if len(sample) else np.nan


class Chunk(Protocol):
    """The predictions on `CHUNK_FRAMES` frames in a row: the unit that is copied, and that is saved."""

    @property
    def scores(self) -> np.ndarray:
        """`[CHUNK_FRAMES]`; NaN where there is no prediction."""

    @property
    def signs(self) -> np.ndarray:
        """`[3, CHUNK_FRAMES]`: `arrivals`, how many logits are stored, and `mean_reliability`; NaN where not known."""

    def __getitem__(self, slot: int) -> PredictedMask | None: ...

    def masks(self) -> Sequence[PredictedMask | None]: ...

    def bytes_beyond(self, other: "Chunk") -> int:
        """The memory that it holds and the other does not."""


class MaskChunk:
    """A `Chunk` that rounds have made."""

    def __init__(self, masks: Sequence[PredictedMask | None]) -> None:
        self._masks = masks

    @cached_property
    def scores(self) -> np.ndarray:
        return np.array([np.nan if mask is None else mask.score for mask in self._masks])

    @cached_property
    def signs(self) -> np.ndarray:
        rows = [
            (x.arrivals, math.prod(x.levels.shape), mean_reliability(x.reliability)) if x else (None,) * 3
            for x in self._masks
        ]
        return np.array(rows, float).T

    def __getitem__(self, slot: int) -> PredictedMask | None:
        return self._masks[slot]

    def masks(self) -> Sequence[PredictedMask | None]:
        return self._masks

    def bytes_beyond(self, other: Chunk) -> int:
        others = other.masks() if isinstance(other, MaskChunk) else NO_PREDICTIONS.masks()
        own = np.fromiter(map(is_not, self._masks, others), bool)
        return int(self._sizes[own].sum()) + _SUMMARY_BYTES + sys.getsizeof(self._masks)

    @cached_property
    def _sizes(self) -> np.ndarray:
        return np.array([0 if mask is None else mask.nbytes for mask in self._masks])


NO_PREDICTIONS = MaskChunk([None] * CHUNK_FRAMES)


@dataclass(frozen=True, eq=False)
class MaskSeries:
    """By frame; None where no round has come. Annotated masks lie over the chunks, so a stroke changes no chunk."""

    length: int
    chunks: tuple[Chunk, ...]
    annotated: Mapping[int, AnnotatedMask] = field(default_factory=dict)

    @classmethod
    def empty(cls, length: int) -> "MaskSeries":
        return cls(length, (NO_PREDICTIONS,) * -(-length // CHUNK_FRAMES))

    @classmethod
    def of(cls, masks: Sequence[StoredMask | None]) -> "MaskSeries":
        predictions = [mask if isinstance(mask, PredictedMask) else None for mask in masks] + [None] * CHUNK_FRAMES
        chunks = (MaskChunk(predictions[start : start + CHUNK_FRAMES]) for start in range(0, len(masks), CHUNK_FRAMES))
        return cls(len(masks), tuple(chunks), {t: x for t, x in enumerate(masks) if isinstance(x, AnnotatedMask)})

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, frame: int) -> StoredMask | None:
        if not 0 <= frame < self.length:
            raise IndexError(frame)
        return self.annotated.get(frame) or self.prediction(frame)

    def prediction(self, frame: int) -> PredictedMask | None:
        """What a round left on a frame, even if it has been annotated since."""
        return self.chunks[frame // CHUNK_FRAMES][frame % CHUNK_FRAMES]

    def scores(self) -> np.ndarray:
        """Each frame's R-score; NaN where there is no mask."""
        scores = np.concatenate([chunk.scores for chunk in self.chunks])[: self.length]
        scores[list(self.annotated)] = AnnotatedMask.score
        return scores

    def signs(self) -> np.ndarray:
        """`Chunk.signs` of every frame, `[3, T]`."""
        signs = np.concatenate([chunk.signs for chunk in self.chunks], 1)[:, : self.length]
        for frame, mask in self.annotated.items():
            signs[:, frame] = 0, math.prod(mask.pixels.shape), np.nan
        return signs

    def with_mask(self, frame: int, mask: StoredMask) -> "MaskSeries":
        if isinstance(mask, AnnotatedMask):
            return replace(self, annotated={**self.annotated, frame: mask})
        index, slot = divmod(frame, CHUNK_FRAMES)
        masks = list(self.chunks[index].masks())
        masks[slot] = mask
        return replace(self, chunks=(*self.chunks[:index], MaskChunk(masks), *self.chunks[index + 1 :]))
