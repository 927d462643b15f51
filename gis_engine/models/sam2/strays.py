"""Clearing the detached parts of a mask that an erasing stroke points at."""

import cv2
import numpy as np

from gis_engine.masks.parts import centrality, depth_in, distance_to, grown
from gis_engine.masks.views import Crop, crop_box
from gis_engine.raster_prompts import Pixels, at

# A stroke means all of a detached part if it is this central in it,
_CENTRAL = 0.6
# and this share of the part lies within this many of its depths. A long, thin part is left to the decoder.
_MOSTLY, _DEPTHS = 0.8, 3
# A part with more than this share of the mask is as likely the object, cut in two by something in front.
_LARGEST_STRAY = 0.25
# A speck has at most this share of its object's area, and fits in a square of this side at 480p.
_SPECK_SHARE, _SPECK_SIDE = 0.05, 16
# A stroke clears the specks within this many pixels at 480p: nobody can hit each of them.
SPECK_REACH = 8


class DetachedParts:
    """A mask's connected parts, apart from the largest and from those that a prompt has marked as the object."""

    def __init__(self, mask: np.ndarray, inside: Pixels, unit: float) -> None:
        """`unit` is the frame's pixels to one at 480p."""
        self._reach = round(SPECK_REACH * unit)
        self._region, self._size = crop_box(mask, self._reach), mask.shape
        self._within = Crop(self._region, np.ones(mask[self._region].shape, bool), mask.shape)
        pixels = mask[self._region] if mask.any() else np.zeros((1, 1), bool)
        self._numbers: np.ndarray = cv2.connectedComponents(pixels.astype(np.uint8))[1]
        self._areas = np.bincount(self._numbers.ravel())
        self._areas[0] = 0
        self._detached = self._areas > 0
        self._detached[[self._areas.argmax(), *self._numbers[at(self._within.own(inside))]]] = False
        self._specks = self._detached & (
            self._areas <= min(_SPECK_SHARE * self._areas.sum(), (_SPECK_SIDE * unit) ** 2)
        )

    def clear_pointed_at(self, mask: np.ndarray, erasing: Pixels) -> None:
        """Those that the strokes run through the middle of, and the specks beside the strokes."""
        if not (self._detached.any() and len(erasing := self._within.own(erasing))):
            return
        drawn = np.zeros(self._numbers.shape, bool)
        drawn[at(erasing)] = True
        distance = distance_to(drawn)
        gone = self._specks & self._among(distance <= self._reach)
        strays = self._detached & (self._areas <= _LARGEST_STRAY * self._areas.sum())
        for number in np.flatnonzero(strays & ~gone & self._among(drawn)):
            part = Crop.of(self._numbers == number)
            near = distance[part.region][part.pixels] <= _DEPTHS * depth_in(part.pixels).max()
            gone[number] = near.mean() >= _MOSTLY and centrality(part, erasing) >= _CENTRAL
        mask[self._region] &= ~gone[self._numbers]

    def clear_mostly_gone(self, mask: np.ndarray) -> None:
        """Those of which the mask has since lost more than half."""
        if self._detached.any():
            left = np.bincount(self._numbers[mask[self._region]], minlength=len(self._areas))
            mask[self._region] &= ~(self._detached & (2 * left < self._areas))[self._numbers]

    def clear_specks_beside(self, mask: np.ndarray, removed: np.ndarray) -> None:
        """The crumbs that a removal left."""
        if self._specks.any():
            mask[self._region] &= ~(self._specks & self._among(grown(removed[self._region])))[self._numbers]

    def _among(self, pixels: np.ndarray) -> np.ndarray:
        """Which parts have any pixel of a bool mask of the region."""
        return np.bincount(self._numbers[pixels], minlength=len(self._areas)) > 0
