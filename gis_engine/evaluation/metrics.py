"""DAVIS's measures (Perazzi et al., 2016) for one object on one frame. Masks are bool `[height, width]`."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

# A correction did harm if its own frame's score fell by more points than this.
HARM = 0.5


def tolerance(shape: Sequence[int]) -> int:
    """How near two outlines must be to match, in pixels: 0.008 of the diagonal."""
    return math.ceil(0.008 * math.hypot(*shape))


def object_scores(labels: np.ndarray, truth: np.ndarray, objects: Sequence[int]) -> np.ndarray:
    """J and F in percent for each of K objects of two label maps: `[K, 2]`."""
    pairs = ((labels == object_id, truth == object_id) for object_id in objects)
    return 100 * np.array([(region_similarity(*pair), boundary_accuracy(*pair)) for pair in pairs])


def region_similarity(mask: np.ndarray, truth: np.ndarray) -> float:
    """J: the intersection over the union; 1 if both are empty."""
    union = np.count_nonzero(mask | truth)
    return float(np.count_nonzero(mask & truth) / union) if union else 1.0


def boundary_accuracy(mask: np.ndarray, truth: np.ndarray) -> float:
    """F: the harmonic mean of the shares of each outline that lie near the other."""
    outline, true_outline = _outline(mask), _outline(truth)
    if not (outline.any() and true_outline.any()):
        return float(outline.any() == true_outline.any())
    radius = tolerance(mask.shape)
    offsets = np.arange(-radius, radius + 1) ** 2
    disk = (offsets[:, None] + offsets <= radius**2).astype(np.uint8)
    x, y, width, height = cv2.boundingRect(outline | true_outline)
    outline, true_outline = (line[y : y + height, x : x + width] for line in (outline, true_outline))
    precision, recall = (
        np.count_nonzero(line & cv2.dilate(other, disk)) / np.count_nonzero(line)
        for line, other in ((outline, true_outline), (true_outline, outline))
    )
    return float(2 * precision * recall / (precision + recall)) if precision + recall else 0.0


def _outline(mask: np.ndarray) -> np.ndarray:
    """uint8: the pixels that differ from the one to their right, below, or both."""
    padded = np.pad(mask, ((0, 1), (0, 1)), mode="edge")
    return ((mask != padded[:-1, 1:]) | (mask != padded[1:, :-1]) | (mask != padded[1:, 1:])).view(np.uint8)
