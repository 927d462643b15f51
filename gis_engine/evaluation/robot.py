"""A simulated user, who draws along the middle of whatever is wrong."""

import cv2
import numpy as np
from skimage.graph import MCP_Geometric
from skimage.morphology import skeletonize

from gis_engine.evaluation.metrics import tolerance
from gis_engine.masks.views import crop_box
from gis_engine.prompts import Click, Scribble

_MOST_STROKES = 64
_FEWEST_PIXELS = 4
_WIDEST_OPENING = 16


def scribbles(labels: np.ndarray, truth: np.ndarray, thorough: bool = False) -> list[Scribble]:
    """For each id and the background, strokes on the regions where it was missed.

    Like DAVIS's robot it passes over whatever is thin beside the whole error. A `thorough` one also
    marks thin parts that reach well away from the mask's edge, such as a rope.
    """
    strokes = []
    for object_id in np.unique(truth[labels != truth]).tolist():
        mask = labels == object_id
        missed = (truth == object_id) & ~mask
        paths = centre_lines(missed, _MOST_STROKES)
        if thorough and mask.any() and len(paths):
            depth = cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 3)
            square = np.ones((3, 3), np.uint8)
            thin = missed & ~cv2.dilate(_without_slivers(missed.view(np.uint8)), square).view(bool)
            paths += centre_lines(thin & (depth > tolerance(truth.shape)), _MOST_STROKES, slivers=True)
        strokes += [Scribble(object_id, path) for path in paths]
    return strokes


def clicks(truth: np.ndarray, count: int, random: np.random.Generator) -> list[Click]:
    """`count` clicks on each object, anywhere clear of its edge."""
    found = []
    for object_id in np.unique(truth[truth > 0]).tolist():
        depth = cv2.distanceTransform(np.pad(truth == object_id, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
        pixels = np.argwhere(depth >= min(3, depth.max()))[:, ::-1]
        found += [Click(object_id, pixel) for pixel in random.choice(pixels, count)]
    return found


def centre_lines(region: np.ndarray, most: int, slivers: bool = False) -> list[np.ndarray]:
    """Paths `[P, 2]` of (x, y) along the skeletons of the `most` largest parts of a bool mask."""
    if not region.any():
        return []
    box = crop_box(region)
    body = np.pad(region[box], 1).view(np.uint8)
    body = body if slivers else _without_slivers(body)
    count, parts, stats, _ = cv2.connectedComponentsWithStats(body)
    paths: list[np.ndarray] = []
    for part in sorted(range(1, count), key=lambda part: -stats[part, cv2.CC_STAT_AREA]):
        x, y, width, height, area = stats[part]
        if len(paths) == most or area < _FEWEST_PIXELS:
            break
        path = _longest_path(skeletonize(parts[y : y + height, x : x + width] == part))
        if len(path) >= _FEWEST_PIXELS or not paths:
            paths.append(path[:, ::-1] + (x + box[1].start - 1, y + box[0].start - 1))
    return paths


def _without_slivers(region: np.ndarray) -> np.ndarray:
    """People ignore what is thin beside the whole error: open it with the widest disk that leaves something."""
    widest = min(int(0.075 * np.sqrt(np.count_nonzero(region))), _WIDEST_OPENING)
    for radius in range(widest, 0, -1):
        disk = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)
        if (opened := cv2.morphologyEx(region, cv2.MORPH_OPEN, disk)).any():
            return opened
    return region


def _longest_path(skeleton: np.ndarray) -> np.ndarray:
    """(y, x) from one far end to the other: the farthest pixel from anywhere is an end."""
    walker = MCP_Geometric(np.where(skeleton, 1.0, -1.0))
    end = np.unravel_index(skeleton.argmax(), skeleton.shape)
    for _ in range(2):
        distances, _ = walker.find_costs([end])
        end = np.unravel_index(np.where(np.isfinite(distances), distances, -1).argmax(), skeleton.shape)
    return np.array(walker.traceback(end))
