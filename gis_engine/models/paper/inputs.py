"""Frames and prompts as the network takes them."""

import cv2
import numpy as np

from gis_engine.masks.canvas import resize
from gis_engine.masks.views import FrameView
from gis_engine.models.base import AnnotationInput
from gis_engine.prompts import Size
from gis_engine.raster_prompts import at

# The network was trained at 480p; larger videos are shrunk to this many pixels.
_MOST_PIXELS = 480 * 1152
_SHORT_SIDE = 480
_BRUSH = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))


class Canvas:
    """The working size for a video, and its padding."""

    def __init__(self, size: Size) -> None:
        scale = min(1, _SHORT_SIDE / min(size), (_MOST_PIXELS / size.height / size.width) ** 0.5)
        self.size = Size(*(max(round(length * scale), 1) for length in size))
        self._factors = np.divide(self.size, size)[::-1]
        totals = np.array([32 - length % 32 for length in self.size])
        self._padding = [(total // 2, total - total // 2) for total in totals.tolist()]
        padded = totals + self.size
        self.padded = Size(*padded.tolist())
        self.view = FrameView(tuple((-(totals // 2) / self.size).tolist()), tuple((padded / self.size).tolist()))

    def pad(self, picture: np.ndarray) -> np.ndarray:
        """`[height, width, C]` at the working size -> `[H, W, C]`."""
        return np.pad(picture, (*self._padding, (0, 0)), "reflect")

    def fit(self, mask: np.ndarray) -> np.ndarray:
        """A bool mask at the working size."""
        return resize(mask.astype(np.float32), self.size) >= 0.5

    def draw(self, pixels: np.ndarray) -> np.ndarray:
        """The video's (x, y) pixels `[P, 2]` as a bool map at the working size."""
        lines = np.zeros(self.size, bool)
        lines[at(((pixels + 0.5) * self._factors).astype(int))] = True
        return lines


def input_maps(previous: np.ndarray | None, own: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The last mask, if any, and 1-pixel lines, all bool `[height, width]` -> fp32 `[height, width, 3]`."""
    own, other = (cv2.GaussianBlur(cv2.dilate(x.astype(np.float32), _BRUSH), (5, 5), 6) for x in (own, other))
    if previous is None:
        return np.dstack([np.full_like(own, 0.5), own, np.zeros_like(own)])
    return np.dstack([previous.astype(np.float32), own, other * previous])


def object_maps(frame: AnnotationInput, object_id: int, canvas: Canvas) -> np.ndarray:
    """One object's padded input maps. The network knows only strokes, so a box or a mask is told in strokes."""
    prompts = frame.prompts
    own, other = (
        canvas.draw(frame.standing.inside(object_id)),
        canvas.draw(frame.standing.outside(object_id)),
    )
    previous = None
    if object_id in prompts.masks:
        previous = canvas.fit(prompts.masks[object_id].full())
        own |= _core_lines(previous)
    elif object_id in prompts.boxes:
        previous = canvas.fit(box_mask(prompts.boxes[object_id], Size(*frame.labels.shape)))
        if not own.any():
            own = _core_lines(previous)
    elif object_id in frame.known or object_id in prompts.brushed:
        previous = canvas.fit(prompts.with_masks(frame.labels) == object_id)
        if object_id in prompts.brushed:
            own |= _core_lines(canvas.fit(prompts.brushed[object_id].full()))
    return canvas.pad(input_maps(previous, own, other))


def box_mask(box: tuple[float, ...], size: Size) -> np.ndarray:
    mask = np.zeros(size, bool)
    x0, y0, x1, y1 = map(int, box)
    mask[y0 : y1 + 1, x0 : x1 + 1] = True
    return mask


def _core_lines(mask: np.ndarray) -> np.ndarray:
    """The ridge of a mask's deeper half."""
    depth = cv2.distanceTransform(np.pad(mask, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    return (depth > depth.max() / 2) & (depth >= cv2.dilate(depth, np.ones((3, 3), np.uint8)) - 0.5)
