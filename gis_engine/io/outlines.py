"""Masks as polygons with few points, and polygons as masks.

Tools differ on what a polygon covers. To COCO and CVAT it runs along pixel *edges*, and holds the pixels whose
centres it encloses. To YOLO's readers and LabelMe it runs through the border's pixels, which count as inside.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from gis_engine.io.shapes import Shape
from gis_engine.io.slits import Ring

Part = list[Ring]  # an outline, then its holes

# Unless a tolerance is given, it is the first of these that costs at most so much IoU, and does not take it below this.
_TOLERANCES, _MOST_LOST, _LEAST_IOU = (2, 1, 0.75, 0.5), 0.01, 0.98
# Unless a least area is given, parts and holes under this many pixels go, up to this share of the object.
_SPECK, _SPECKS_SHARE = 64, 0.01


def without_specks(pixels: np.ndarray, min_area: int | None) -> np.ndarray:
    """A bool mask with its parts of under `min_area` pixels cleared, and its holes of that size filled."""
    kept, allowance = np.pad(pixels, 1), _SPECKS_SHARE * np.count_nonzero(pixels)
    if not min_area and len(cv2.findContours(kept.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]) == 1:
        return pixels
    for value, connectivity in (True, 8), (False, 4):
        _, pieces, facts, _ = cv2.connectedComponentsWithStats(
            (kept == value).view(np.uint8), None, None, None, connectivity
        )
        areas = facts[:, cv2.CC_STAT_AREA]
        is_small = areas < (_SPECK if min_area is None else min_area)
        is_small[[0, pieces[0, 0]]] = False  # The other value, and the background all round.
        small = np.flatnonzero(is_small)
        if min_area is None:
            small = small[np.argsort(areas[small], kind="stable")]
            small = small[areas[small].cumsum() <= allowance]
            allowance -= areas[small].sum()
        if len(small):
            kept[np.isin(pieces, small)] = not value
    return kept[1:-1, 1:-1]


def outlines(shape: Shape, tolerance: float | None, edges: bool, traced: np.ndarray | None = None) -> list[Part]:
    """Each connected part's rings, which stray by at most `tolerance` pixels. With 0 they cover exactly the mask.

    Given a tidier mask to be `traced`, they follow that, and are simplified less for what it has lost already.
    """
    traced = shape.pixels if traced is None else traced
    exact, best = _trace(traced, edges), _iou(traced, shape.pixels)
    least = min(max(best - _MOST_LOST, _LEAST_IOU), best)
    for each in (*_TOLERANCES, 0) if tolerance is None else [tolerance]:
        parts = [[_simplified(ring, each) for ring in part] for part in exact] if each else exact
        if tolerance is not None or not each:
            break
        if _iou(fill([ring for part in parts for ring in part], traced.shape, edges), shape.pixels) >= least:
            break
    return [[ring + np.array([shape.left, shape.top]) for ring in part] for part in parts]


def fill(rings: Sequence[np.ndarray], size: Sequence[int], edges: bool) -> np.ndarray:
    """The bool mask of `size` that the rings cover. Where two overlap, there is a hole."""
    height, width = size
    if not edges:
        corners = [np.rint(ring).astype(np.int32) for ring in rings]
        return cv2.fillPoly(np.zeros((height, width), np.uint8), corners, (1,)).view(bool)
    # From the centres of the pixels, each side flips all that lies to its right on the rows that it crosses.
    starts, ends = np.concatenate(rings) - 0.5, np.concatenate([np.roll(ring, -1, 0) for ring in rings]) - 0.5
    firsts, stops = np.sort(np.ceil([starts[:, 1], ends[:, 1]]).clip(0, height).astype(int), 0)
    sides = np.repeat(np.arange(len(starts)), counts := stops - firsts)
    rows = np.arange(len(sides)) + (stops - counts.cumsum())[sides]
    (x, y), (across, down) = starts[sides].T, (ends - starts)[sides].T
    columns = np.ceil((x + (rows - y) * across / down).round(6)).clip(0, width).astype(int)
    flips = np.zeros((height, width + 1), np.uint8)
    np.bitwise_xor.at(flips, (rows, columns), 1)
    return np.bitwise_xor.accumulate(flips, 1)[:, :-1].astype(bool)


def _iou(one: np.ndarray, other: np.ndarray) -> float:
    return np.count_nonzero(one & other) / np.count_nonzero(one | other)


def _trace(pixels: np.ndarray, edges: bool) -> list[Part]:
    # OpenCV traces through pixel centres. At twice the size, halving those gives the pixels' corners.
    traced = pixels.repeat(2, 0).repeat(2, 1) if edges else np.ascontiguousarray(pixels)
    contours, hierarchy = cv2.findContours(traced.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    rings = [contour[:, 0] for contour in contours]
    if edges:
        rings = [ring[(ring != np.roll(ring, 1, 0)).any(1)] for ring in ((ring + 1) // 2 for ring in rings)]
    parents = hierarchy[0, :, 3].tolist()
    parts = {index: [rings[index]] for index, parent in enumerate(parents) if parent < 0}
    for ring, parent in zip(rings, parents, strict=True):
        if parent >= 0:
            parts[parent].append(ring)
    return list(parts.values())


def _simplified(ring: Ring, tolerance: float) -> Ring:
    fewer = cv2.approxPolyDP(ring, tolerance, True)[:, 0]
    return fewer if len(fewer) > 2 else ring
