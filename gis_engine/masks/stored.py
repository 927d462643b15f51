"""One object on one frame, cropped to where it is. Stored masks never change, so states can share them."""

import zlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gis_engine.masks.views import Crop, Plane, Region, crop_box

# The logit where an object surely is not. SAM 2 gives a mask prompt the same, and its negative inside.
BACKGROUND_LOGIT = -10.0
# A prediction is cropped to the logits above this, a probability of 0.7%.
_KEPT_ABOVE = -5.0
# In int16 this reaches a logit of 16.4, past which fp32 cannot tell a probability from 1.
LEVELS_PER_LOGIT = 2000
# Compressing fewer bytes would cost more time than it saves room.
_COMPRESS_FROM = 96 << 10
# A generous allowance for the Python objects round a mask's arrays.
OBJECT_BYTES = 1 << 10


class Packed(NamedTuple):
    """An array at rest."""

    data: bytes
    shape: tuple[int, ...]
    dtype: np.dtype
    compressed: bool

    @classmethod
    def of(cls, array: np.ndarray) -> "Packed":
        large, data = array.nbytes > _COMPRESS_FROM, array.tobytes()
        return cls(zlib.compress(data, 1) if large else data, array.shape, array.dtype, large)

    def array(self) -> np.ndarray:
        data = zlib.decompress(self.data) if self.compressed else self.data
        return np.frombuffer(data, self.dtype).reshape(self.shape)


@dataclass(frozen=True, eq=False)
class AnnotatedMask:
    """A mask at the video's size, from an annotated frame. Rounds stop at it."""

    region: Region
    pixels: Packed  # bool
    score = 1.0

    @classmethod
    def of(cls, mask: Crop) -> "AnnotatedMask":
        return cls(mask.region, Packed.of(mask.pixels))

    def crop(self, size: tuple[int, ...]) -> Crop:
        """The inverse of `of`, on a frame of that size."""
        return Crop(self.region, self.pixels.array(), size)

    @property
    def nbytes(self) -> int:
        return OBJECT_BYTES + len(self.pixels.data)


@dataclass(frozen=True, eq=False)
class PredictedMask:
    """An object's own logits, at the model's resolution and in its own view of the frame."""

    plane: Plane
    region: Region
    levels: Packed  # int16
    score: float
    reliability: np.ndarray | None  # fp16, on a coarser grid over the same view
    arrivals: float | None = None  # see `identity.followed`; None for a mask with no known past
    settled: bool = False  # its model has weighed the objects against each other, so that no dispute is left

    @classmethod
    def of(
        cls,
        logits: np.ndarray,
        plane: Plane,
        score: float = 1,
        reliability: np.ndarray | None = None,
        settled: bool = False,
    ) -> "PredictedMask":
        """logits: fp32, of the plane's shape."""
        region = crop_box(logits > _KEPT_ABOVE, margin=1)
        levels = np.rint(logits[region] * LEVELS_PER_LOGIT).clip(BACKGROUND_LOGIT * LEVELS_PER_LOGIT, 32767)
        compact = None if reliability is None else reliability.astype(np.float16)
        return cls(plane, region, Packed.of(levels.astype(np.int16)), float(score), compact, settled=settled)

    @property
    def nbytes(self) -> int:
        return OBJECT_BYTES + len(self.levels.data) + (0 if self.reliability is None else self.reliability.nbytes)

    def levels_on(self, target: Plane) -> tuple[Region, np.ndarray]:
        """The part of `target` that the crop covers, and the levels there in fp32."""
        levels = self.levels.array().astype(np.float32)
        if target == self.plane:
            return self.region, levels
        part = self.plane.covered(self.region, target)
        shape = [span.stop - span.start for span in part]
        if not all(shape):
            return part, np.zeros(shape, np.float32)
        return part, self.plane.resample(levels, self.region, target, part)

    def logits_on(self, target: Plane) -> np.ndarray:
        """fp32, of the target's shape."""
        logits = np.full(target.shape, BACKGROUND_LOGIT, np.float32)
        part, levels = self.levels_on(target)
        logits[part] = levels / LEVELS_PER_LOGIT
        return logits


StoredMask = AnnotatedMask | PredictedMask
