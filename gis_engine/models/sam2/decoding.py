"""SAM's decoder on a whole frame, or on a zoomed crop of it."""

from typing import NamedTuple

import cv2
import numpy as np

from gis_engine.masks.canvas import Canvas, resize
from gis_engine.masks.views import Region, whole
from gis_engine.models.base import Runtime, Stages
from gis_engine.models.sam2.encoder import Features
from gis_engine.models.sam2.points import PointPrompts, point_arrays
from gis_engine.prompts import Size

# A mask is told to the decoder as logits of this size, with a blurred edge: it was trained on its own soft ones.
_MASK_LOGIT = 6
# A crop is this many times as wide as what it is for. With less around it, SAM takes a part for the whole.
ZOOM_CONTEXT = 2
# Any narrower, in pixels, and a crop is all blur.
_LEAST_CROP = 64
# A crop is stretched by at most this to fit its subject.
_MOST_STRETCH = 1.5
# A crop of more than this share of the frame shows too little more to be worth encoding.
_LARGEST_CROP = 0.5
# Crops come in this many sizes an octave, and in steps of this share of their width, so that clicks can share one.
_SIZES_AN_OCTAVE, _STEP = 3, 1 / 8


class Candidate(NamedTuple):
    """One of the four masks that the decoder gives for a set of prompts."""

    logits: np.ndarray  # fp32, on its look's canvas
    predicted_iou: float
    token: int  # 0 is its answer to clear prompts; 1, 2 and 3 are the whole, a small part and a large part


class Look:
    """A region of a frame, encoded at the working size `picture`."""

    def __init__(self, region: Region, picture: Size, features: Features, stages: Stages, runtime: Runtime) -> None:
        self._picture, self._features, self._stages, self._runtime = picture, features, stages, runtime
        self._logits_shape = picture.height // 4, picture.width // 4
        # Twice the logits' resolution tells a sliver along an edge from the edge itself.
        height, width = np.minimum(Canvas(region, picture).extent, np.multiply(self._logits_shape, 2)).tolist()
        self.canvas = Canvas(region, (height, width))

    def decode(self, prompts: PointPrompts, last: np.ndarray | None = None) -> list[Candidate]:
        """Prompts are in the frame's pixels, and those beyond the region are left out.

        `last` is the object so far, as logits that cover the region.
        """
        canvas, upload = self.canvas, self._runtime.upload
        inside, outside = (pixels[canvas.holds(pixels)] - canvas.corner for pixels in prompts[:2])
        box = prompts.box and tuple((np.reshape(prompts.box, (2, 2)) - canvas.corner).clip(0, canvas.extent[::-1]).flat)
        points, kinds = point_arrays(PointPrompts(inside, outside, box), Size(*canvas.extent))
        prior = np.zeros(self._logits_shape, np.float32) if last is None else resize(last, self._logits_shape)
        inputs = (upload(np.asarray(x)[None]) for x in (points, kinds, prior, last is not None))
        logits, ious = self._runtime.download(*self._stages("decode", self._picture)(self._features, *inputs))()
        return [Candidate(resize(logits[0, i], canvas.shape), float(ious[0, i]), i) for i in range(4)]

    def as_logits(self, mask: np.ndarray) -> np.ndarray:
        """A bool mask on the canvas, as the decoder takes it for `last`."""
        shrunk = resize(mask.astype(np.float32), self._logits_shape)
        return _MASK_LOGIT * (2 * cv2.GaussianBlur(shrunk, (0, 0), 1) - 1)


class Looks:
    """The ways to look at one frame. `pictures` are the working sizes of the whole frame and of a crop."""

    def __init__(
        self, frame: np.ndarray, features: Features, pictures: tuple[Size, Size], stages: Stages, runtime: Runtime
    ) -> None:
        self.frame, self.size = frame, Size(*frame.shape[:2])
        self.whole = Look(whole(self.size), pictures[0], features, stages, runtime)
        self._zoomed, self._stages, self._runtime = pictures[1], stages, runtime
        self._last_crop: Look | None = None

    def zoom(self, centre: np.ndarray, extent: np.ndarray) -> Look | None:
        """A look at about this rectangle, given as (x, y). None if the whole frame shows it nearly as well."""
        size, shape = np.array(self.size[::-1]), np.array(self._zoomed[::-1])
        scales = np.maximum(extent, _LEAST_CROP) / shape
        octaves = np.log2(np.maximum(scales, scales.max() / _MOST_STRETCH))
        extent = np.minimum(2 ** (np.round(octaves * _SIZES_AN_OCTAVE) / _SIZES_AN_OCTAVE) * shape, size).astype(int)
        if extent.prod() > _LARGEST_CROP * size.prod():
            return None
        centre = np.round(centre / (_STEP * extent)) * _STEP * extent
        left, top = np.clip(centre - extent / 2, 0, size - extent).astype(int).tolist()
        return self.crop((slice(top, top + int(extent[1])), slice(left, left + int(extent[0]))))

    def crop(self, region: Region) -> Look:
        if self._last_crop is None or self._last_crop.canvas.region != region:
            crop, zoomed = self.frame[region], self._zoomed
            enlarged = np.less(crop.shape[:2], zoomed).all()
            image = cv2.resize(crop, zoomed[::-1], interpolation=cv2.INTER_CUBIC) if enlarged else resize(crop, zoomed)
            features = self._stages("encode", zoomed)(self._runtime.upload(np.array(image[None])))
            self._last_crop = Look(region, zoomed, features, self._stages, self._runtime)
        return self._last_crop
