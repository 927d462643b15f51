"""Masks drawn over their frames."""

import cv2
import numpy as np

_COLOURS = np.array(
    [
        (255, 64, 64),
        (40, 220, 90),
        (255, 210, 40),
        (60, 130, 255),
        (230, 80, 255),
        (40, 225, 225),
        (255, 140, 30),
    ],
    np.uint8,
)


def draw_overlay(frame: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """frame `[height, width, 3]`, labels `[height, width]` -> the frame with each object tinted and outlined."""
    picture = np.array(frame)
    x, y, width, height = cv2.boundingRect((labels > 0).view(np.uint8))
    if width:
        box = np.s_[max(y - 1, 0) : y + height + 1, max(x - 1, 0) : x + width + 1]
        ids, region = labels[box], picture[box]
        colours = _COLOURS.take(ids - 1, axis=0, mode="wrap")
        shades = (ids % 255).astype(np.uint8)
        outline = cv2.morphologyEx(shades, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
        tinted = cv2.copyTo(colours, outline, cv2.addWeighted(region, 0.55, colours, 0.45, 0))
        region[:] = cv2.copyTo(tinted, (ids > 0).view(np.uint8), region.copy())
    return picture
