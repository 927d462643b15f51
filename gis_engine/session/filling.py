"""Filling in a frame between two key frames: optical flow carries the mask from each, and the two check each other.

A window is a rectangle of a frame, as its corner and its extent in pixels: `[2, 2]`, with y before x.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from gis_engine.masks.canvas import resize
from gis_engine.masks.stored import BACKGROUND_LOGIT, AnnotatedMask, PredictedMask, StoredMask
from gis_engine.masks.views import FrameView, Plane, whole
from gis_engine.prompts import Size
from gis_engine.session.framing import Bearing

# A window is this many times the object's box, and no fewer pixels a side.
_CONTEXT, _LEAST_PIXELS = 1.3, 32
# A filled mask's plane is as fine as its key frame's, with at least this many samples along its mean side. The flow's
# pictures have twice as many.
_SAMPLES = 112
# A carried mask counts e times less where its picture misses the frame by this many more levels.
_MISFIT_SCALE = 4
# Where both miss it by more than this, the frame shows something that neither key frame does.
_NEW = 45
# A frame is not calm if what is new on the object, or within that many samples of it, is this share of its area.
_MOST_NEW, _NEAR = 0.05, 9
# An object that is away stays so only if no 3x3 pixels differ from both key frames by more than this.
_STILL = 24


class Key(NamedTuple):
    """One object on a frame that was annotated, or that the model ran on."""

    frame: int
    picture: np.ndarray  # RGB uint8 [height, width, 3]
    mask: StoredMask


class Filled(NamedTuple):
    mask: PredictedMask
    agreement: float  # the IoU of the masks that were carried from either side; 0 if the frame shows something new


class Bridge:
    """One object from a key frame to the next, which the model has run on."""

    def __init__(self, first: Key, last: Key) -> None:
        self._keys, self._size = (first, last), Size(*first.picture.shape[:2])
        self._seen = [bearing for key in self._keys if (bearing := Bearing.of(key.mask, self._size))]
        if len(self._seen) < 2:
            return
        # Windows that move and grow with the object leave the flow only what is left to find.
        centres, extents = np.array([bearing[:2] for bearing in self._seen]).transpose(1, 0, 2)
        extent = np.maximum(_CONTEXT * extents.max(0), max(_LEAST_PIXELS, extents.max() / 3))
        spans = np.sqrt(extents.prod(1) / extents.prod(1).max()).clip(0.8)[:, None] * extent
        self._windows = np.stack([centres - spans / 2, spans], 1)
        assert isinstance(last.mask, PredictedMask)
        density = np.divide(last.mask.plane.shape, np.multiply(last.mask.plane.view.length, self._size)).prod()
        density = min(np.sqrt(max(density, _SAMPLES**2 / extent.prod())), 2)
        # Odd sides tell these planes from a model's.
        height, width = ((density * extent).astype(int) | 1).tolist()
        self._shape, self._grid = (
            (height, width),
            np.dstack(np.meshgrid(range(width), range(height))).astype(np.float32),
        )
        pictures = [self._cut_out(key.picture, window) for key, window in zip(self._keys, self._windows, strict=True)]
        self._pictures = [resize(picture, self._shape) for picture in pictures]
        self._logits = [self._logits_of(side) for side in (0, 1)]
        self._to_grey = _telling_grey(self._pictures[1], self._logits_at(1, self._grid) > 0)
        self._greys = [cv2.transform(picture, self._to_grey) for picture in pictures]
        self._flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        self._flow.setFinestScale(1)
        # It would double the time, and gains nothing here.
        self._flow.setVariationalRefinementIterations(0)

    def fill(self, frame: int, picture: np.ndarray) -> Filled:
        if len(self._seen) < 2:
            return self._while_away(picture)
        first, last = self._keys
        share = (frame - first.frame) / (last.frame - first.frame)
        window = self._windows[0] + share * (self._windows[1] - self._windows[0])
        picture = self._cut_out(picture, window)
        grey, picture = cv2.transform(picture, self._to_grey), resize(picture, self._shape)
        logits, misfits = np.stack([self._carried(side, grey, picture) for side in (0, 1)], 1)
        odds = np.exp(((misfits[0] - misfits[1]) / _MISFIT_SCALE).clip(-4, 4)) * np.float32(share / (1 - share))
        mixed = (logits[0] + odds * logits[1]) / (1 + odds)

        both, either = (logits > 0).all(0), (logits > 0).any(0)
        near = cv2.dilate(either.view(np.uint8), np.ones((2 * _NEAR + 1,) * 2, np.uint8)) > 0
        familiar = np.count_nonzero(near & (misfits.min(0) > _NEW)) < _MOST_NEW * either.sum()
        agreement = float(both.sum() / either.sum()) if familiar else 0.0
        # An annotated frame's score says nothing of how well the model tracks.
        scores = [key.mask.score for key in self._keys if isinstance(key.mask, PredictedMask)]
        score = (scores[0] + share * (scores[-1] - scores[0])) * (1 + agreement) / 2
        reliability = self._reliability(share, both == either)
        return Filled(PredictedMask.of(mixed, self._plane(window, self._shape), score, reliability), agreement)

    def _carried(self, side: int, grey: np.ndarray, picture: np.ndarray) -> np.ndarray:
        """A key frame's logits on this frame, and how far its picture, carried likewise, misses: `[2, h, w]`."""
        flow = self._flow.calc(grey, self._greys[side], None)  # type: ignore[call-overload]
        places = self._grid + resize(flow, self._shape) / 2
        red, green, blue = cv2.split(cv2.absdiff(_sampled(self._pictures[side], places), picture))
        misfit = cv2.blur(np.maximum(np.maximum(red, green), blue).astype(np.float32), (5, 5))
        return np.stack([self._logits_at(side, places), misfit])

    def _while_away(self, picture: np.ndarray) -> Filled:
        first, last = self._keys
        assert isinstance(last.mask, PredictedMask)
        if self._seen:
            return Filled(last.mask, 0)
        change = cv2.min(cv2.absdiff(picture, first.picture), cv2.absdiff(picture, last.picture))
        plane, score = Plane((1, 1)), min(first.mask.score, last.mask.score)
        mask = PredictedMask.of(np.full(plane.shape, BACKGROUND_LOGIT), plane, score, last.mask.reliability)
        return Filled(mask, float(cv2.blur(change, (3, 3)).max() <= _STILL))

    def _cut_out(self, picture: np.ndarray, window: np.ndarray) -> np.ndarray:
        """A window of a picture, at twice the plane's resolution. Beyond the frame, its edge is repeated."""
        corner = np.floor(window[0]).clip(0, np.subtract(self._size, 1)).astype(int)
        end = np.ceil(window.sum(0)).clip(corner + 1, self._size).astype(int)
        target = self._plane(window, (2 * self._shape[0], 2 * self._shape[1]))
        shape = np.maximum((end - corner) // max(int(np.min(window[1] / target.shape)), 1), 1).tolist()
        part = resize(picture[corner[0] : end[0], corner[1] : end[1]], tuple(shape))
        source = self._plane(np.array([corner, end - corner]), shape)
        return source.resample(part, whole(shape), target, whole(target.shape))

    def _logits_of(self, side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A key frame's logits, and the scale and shift that take (x, y) from its window's plane to them."""
        mask, target = self._keys[side].mask, self._plane(self._windows[side], self._shape)
        if isinstance(mask, AnnotatedMask):
            pixels = mask.crop(self._size).full().view(np.uint8) * np.uint8(255)
            shares = resize(self._cut_out(pixels, self._windows[side]), self._shape).astype(np.float32) / 255
            logits, plane = BACKGROUND_LOGIT * (1 - 2 * cv2.GaussianBlur(shares, (0, 0), 0.7)), target
        else:
            logits, plane = mask.logits_on(mask.plane), mask.plane
        scale, shift = np.array([plane.edges_of(target, axis) for axis in (1, 0)], np.float32).T
        return logits, scale, shift + scale / 2 - 0.5

    def _logits_at(self, side: int, places: np.ndarray) -> np.ndarray:
        logits, scale, shift = self._logits[side]
        return _sampled(logits, places * scale + shift)

    def _reliability(self, share: float, agreed: np.ndarray) -> np.ndarray:
        """On a coarse grid: the nearer key frame's map, lowered where the two masks differ."""
        side = int(share >= 0.5 or isinstance(self._keys[0].mask, AnnotatedMask))
        mask = self._keys[side].mask
        assert isinstance(mask, PredictedMask) and mask.reliability is not None
        target = self._plane(self._windows[side], (self._shape[0] // 4 + 1, self._shape[1] // 4 + 1))
        coarse, source = mask.reliability.astype(np.float32), Plane(mask.reliability.shape, mask.plane.view)
        carried = source.resample(coarse, whole(coarse.shape), target, whole(target.shape))
        return carried * resize(agreed.astype(np.float32), target.shape)

    def _plane(self, window: np.ndarray, shape: Sequence[int]) -> Plane:
        (top, left), (height, width) = (window / self._size).tolist()
        return Plane(tuple(shape), FrameView((top, left), (height, width)))


def _sampled(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """At (x, y) places, fp32 `[h, w, 2]`."""
    return cv2.remap(values, places, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)


def _telling_grey(picture: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Weights `[1, 3]` for a grey in which the object stands out, even if only its hue differs from the ground's."""
    inside, outside = (cv2.mean(picture, part.view(np.uint8))[:3] for part in (mask, ~mask))
    contrast = np.subtract(inside, outside)
    hue = contrast - contrast.mean()
    return 1 / 3 + np.copysign(0.7, contrast.mean()) * hue[None] / max(float(np.linalg.norm(hue)), 40)
