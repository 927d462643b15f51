"""Bringing pictures of more than 8 bits down to 8."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

import cv2
import numpy as np

T = TypeVar("T")

_SAMPLES = 16


class Contrast(NamedTuple):
    """The values that are shown as black and as white. All of a video shares one, so that it does not flicker."""

    black: float
    white: float

    @classmethod
    def of(cls, pictures: Iterable[np.ndarray]) -> "Contrast | None":
        """The span of those pictures that have more than 8 bits. None if there are none."""
        spans = [(*_span(picture), picture.dtype == np.uint16) for picture in pictures if picture.dtype != np.uint8]
        if not spans:
            return None
        lows, highs, unsigned = zip(*spans, strict=True)
        # Ordinary 16-bit pictures already use their range, and keep their look.
        if all(unsigned) and max(highs) - min(lows) > 1 << 15:
            return cls(0, 1 << 16)
        return cls(min(lows), max(highs))


def samples(items: Sequence[T]) -> list[T]:
    """A few items, evenly spread from the first to the last."""
    return [items[i] for i in np.linspace(0, len(items) - 1, min(len(items), _SAMPLES)).round().astype(int)]


def as_rgb8(picture: np.ndarray, contrast: Contrast | None = None) -> np.ndarray:
    """Grey `[height, width]` or RGB of any type -> RGB uint8. By default the contrast is the picture's own."""
    if picture.dtype != np.uint8 and (contrast := contrast or Contrast.of([picture])):
        levels = (picture - np.float64(contrast.black)) * (256 / (contrast.white - contrast.black or 1))
        picture = np.nan_to_num(levels).clip(0, 255).astype(np.uint8)
    return picture if picture.ndim == 3 else cv2.cvtColor(picture, cv2.COLOR_GRAY2RGB)


def _span(picture: np.ndarray) -> tuple[float, float]:
    """The least and greatest values. A median leaves out hot and dead pixels, and keeps a small bright object."""
    values = picture.astype(np.float32)
    finite = np.isfinite(values)
    values[~finite] = values[finite].min() if finite.any() else 0
    smooth = cv2.medianBlur(values, 3)
    kept = smooth if smooth.min() < smooth.max() else values
    return float(kept.min()), float(kept.max())
