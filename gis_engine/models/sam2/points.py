"""An object's prompts as the few points that SAM's decoder takes."""

from typing import NamedTuple

import numpy as np

from gis_engine.models.sam2.prompt_encoder import PointKind
from gis_engine.prompts import Size

# The most points that stand for strokes. More make SAM hug them.
_ALONG_INSIDE, _ALONG_OUTSIDE = 12, 9
# With the clicks, of which the newest are kept.
_MOST_OF_A_KIND = 20
POINT_SLOTS = 2 * _MOST_OF_A_KIND + 3  # a box's corners, and the end
# Points along strokes lie about this share of the frame's diagonal apart.
_SPACING = 0.06


class PointPrompts(NamedTuple):
    """What is said of one object."""

    inside: np.ndarray  # [P, 2] the (x, y) of pixels on it
    outside: np.ndarray  # [Q, 2] those of pixels off it
    box: tuple[float, ...] | None = None


def spread(pixels: np.ndarray, spacing: float, most: int) -> np.ndarray:
    """Up to `most` of the pixels `[P, 2]`, far apart; a few even if the stroke is short."""
    if not len(pixels):
        return pixels
    spacing = min(spacing, max(float(np.ptp(pixels, axis=0).max()) / 4, 1))
    distance = np.full(len(pixels), np.inf)
    chosen = [int(np.linalg.norm(pixels - pixels.mean(0), axis=1).argmin())]
    while len(chosen) < most:
        distance = np.minimum(distance, np.linalg.norm(pixels - pixels[chosen[-1]], axis=1))
        if distance.max() < spacing:
            break
        chosen.append(int(distance.argmax()))
    return pixels[chosen]


def _points(pixels: np.ndarray, spacing: float, most_along: int) -> np.ndarray:
    """Every click, and a few points along the strokes. A click is a pixel that has no neighbour."""
    keys = pixels[:, 0] << 32 | pixels[:, 1]
    steps = [(dx << 32) + dy for dx in (-1, 0, 1) for dy in (-1, 0, 1) if dx or dy]
    clicked = ~np.isin(keys[:, None] + steps, keys).any(1)
    return np.concatenate([spread(pixels[~clicked], spacing, most_along), pixels[clicked]])[-_MOST_OF_A_KIND:]


def point_arrays(prompts: PointPrompts, size: Size) -> tuple[np.ndarray, np.ndarray]:
    """(x, y) from 0 to 1, fp32 `[POINT_SLOTS, 2]`, and each one's `PointKind`."""
    spacing = _SPACING * float(np.hypot(*size))
    listed = [(point, PointKind.INSIDE) for point in _points(prompts.inside, spacing, _ALONG_INSIDE)]
    listed += [(point, PointKind.OUTSIDE) for point in _points(prompts.outside, spacing, _ALONG_OUTSIDE)]
    if prompts.box is not None:
        listed += [(prompts.box[:2], PointKind.TOP_LEFT), (prompts.box[2:], PointKind.BOTTOM_RIGHT)]
    listed.append(((0, 0), PointKind.END))
    listed += [((0, 0), PointKind.PADDING)] * (POINT_SLOTS - len(listed))
    points = (np.array([point for point, _ in listed]) + 0.5) / (size.width, size.height)
    return points.astype(np.float32), np.array([kind for _, kind in listed], np.int64)
