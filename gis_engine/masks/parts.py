"""Distances in a bool mask, and its connected parts. Pixels are (x, y), as int `[P, 2]`."""

import cv2
import numpy as np

from gis_engine.masks.views import Crop


def distance_to(mask: np.ndarray) -> np.ndarray:
    """The distance from each pixel to the nearest true one, fp32; huge if there is none."""
    return cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 3)


def depth_in(mask: np.ndarray) -> np.ndarray:
    """The distance from each pixel to the nearest one that is false or beyond the border, fp32."""
    return distance_to(~np.pad(mask, 1))[1:-1, 1:-1]


def grown(mask: np.ndarray, margin: int = 1) -> np.ndarray:
    return cv2.dilate(mask.view(np.uint8), np.ones((2 * margin + 1,) * 2, np.uint8)).view(bool)


def touching(mask: np.ndarray, pixels: np.ndarray) -> Crop:
    """The connected parts that hold any of the pixels."""
    filled = mask.astype(np.uint8)
    while len(pixels := pixels[filled[pixels[:, 1], pixels[:, 0]] == 1]):
        cv2.floodFill(filled, None, pixels[0].tolist(), (2,), flags=8)
    return Crop.of(filled == 2)


def centrality(part: Crop, pixels: np.ndarray) -> float:
    """From 0 to 1: how deep the deepest of the pixels lies in a part, against the part's own middle."""
    depth, (xs, ys) = depth_in(part.pixels), part.own(pixels).T
    # Half a pixel keeps the ratio steady in a sliver.
    return float((depth[ys, xs].max(initial=0) + 0.5) / (depth.max(initial=1) + 0.5))
