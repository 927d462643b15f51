"""Soft edges for a mask, from the picture at its full size."""

import cv2
import numpy as np

from gis_engine.masks.parts import distance_to
from gis_engine.masks.views import crop_box

# The model draws masks on a grid of about this many cells a side, so their edges are out by up to one cell.
_CELLS = 256
# Colours that differ by less than this, squared, say little. The mask itself then decides.
_NOISE = 12.0**2
# Opacity this near to 0 or 1 is taken for noise.
_SNAP = 0.08


def cut_out(picture: np.ndarray, mask: np.ndarray, feather: float | None = None) -> np.ndarray:
    """RGB `[height, width, 3]` and a bool mask -> straight RGBA. Only pixels within `feather` of the edge are soft.

    Such a pixel is taken for a mix of the object's colour nearby and the background's. Its opacity is the object's
    share, and the background's is taken out of its colour, so that it leaves no fringe on a new one.
    """
    feather = max(2, max(mask.shape) / _CELLS) if feather is None else feather
    cutout = np.zeros((*mask.shape, 4), np.uint8)
    if not mask.any():
        return cutout
    window = 2 * int(2 * feather + 1) + 1
    box = crop_box(mask, window)
    pixels, inside = picture[box], mask[box]
    distance = np.where(inside, distance_to(~inside), distance_to(inside))
    cutout[box] = cv2.cvtColor(pixels, cv2.COLOR_RGB2RGBA)
    part = cutout[box]
    part[..., 3] = inside * np.uint8(255)
    # A clear rim keeps its colour, since video codecs share colour among neighbours.
    part[~inside & (distance > feather + 2)] = 0
    if not feather or not (edge := distance <= feather).any():
        return cutout

    at = np.nonzero(edge)
    fore, fore_spread = _nearby(pixels, inside, edge, at, window)
    back, back_spread = _nearby(pixels, ~inside, edge, at, window)
    seen, contrast = pixels[at].astype(np.float32), fore - back
    blurred = cv2.GaussianBlur(inside.astype(np.float32), (0, 0), max(feather / 4, 0.6))[at]
    # Least squares, drawn toward the mask as far as the two colours are uncertain.
    doubt = _NOISE + (fore_spread + back_spread) / 2
    alpha = (((seen - back) * contrast).sum(1) + doubt * blurred) / ((contrast**2).sum(1) + doubt)
    # The picture's say fades toward the band's limits, so that they do not show.
    say = (2 * (1 - distance[at] / (feather + 1))).clip(0, 1)
    alpha = ((say * alpha + (1 - say) * inside[at] - _SNAP) / (1 - 2 * _SNAP)).clip(0, 1)[:, None]
    unmixed = np.where(alpha < 1, fore + alpha * (seen - back - alpha * contrast), seen)
    part[at] = np.rint(np.hstack([unmixed, 255 * alpha])).clip(0, 255)
    return cutout


def _nearby(
    pixels: np.ndarray, side: np.ndarray, edge: np.ndarray, at: tuple[np.ndarray, ...], window: int
) -> tuple[np.ndarray, np.ndarray]:
    """The mean `[P, 3]` and the variance `[P]` of one side's colours round the pixels `at`."""
    # The band's own pixels count a little, for parts too thin to have any others.
    weights = side * np.where(edge, np.float32(0.02), np.float32(1))
    channels = [channel * weights for channel in cv2.split(pixels)]
    squares = sum(weighted * channel for weighted, channel in zip(channels, cv2.split(pixels), strict=True))
    total, *sums = (cv2.blur(np.asarray(plane), (window, window))[at] for plane in (weights, *channels, squares))
    means = np.stack(sums, 1) / np.maximum(total, 1e-9)[:, None]
    return means[:, :3], np.maximum(means[:, 3] - (means[:, :3] ** 2).sum(1), 0)
