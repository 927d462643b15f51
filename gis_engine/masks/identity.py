"""Which of two objects has the better claim, where both have found the same thing.

Each object is tracked by itself, so one that is away may settle on a look-alike that has an id of its own. That is put
right here, as label maps are derived, and so no object's logits ever depend on another's.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from gis_engine.masks.stored import LEVELS_PER_LOGIT, AnnotatedMask, PredictedMask, StoredMask
from gis_engine.masks.views import Crop, Plane, Region, no_pixels

# An arrival counts half as much after 34 frames, and this little once there has been another.
_FADING, _EARLIER = 0.98, 0.01
# A mask has jumped if it shares less than this with the one before, of the larger of the two.
_JUMP_OVERLAP = 0.2
# Two masks are of the same thing above this IoU.
_SAME_IOU = 0.5
# One mask lies within another if it has more than this share of its pixels there.
WITHIN = 0.75
# An object is in doubt beside another if its score is less than this share of the other's.
_DOUBTFUL = 0.7
# A thing that lies on another, and has less than this share of its area, is not a piece of that one.
_SMALL = 0.2
_SURE_LOGIT = 2
# Two rounds agree if no more than a few samples have crossed the threshold by a clear change of their logits.
_CLEAR_CHANGE, _STRAY_SAMPLES = 3, 2


class Defeat(NamedTuple):
    """`loser` gives up the pixels that it shares with `winner`, or with `whole` all that it has."""

    loser: int
    winner: int
    whole: bool


def followed(before: StoredMask | None, mask: PredictedMask) -> PredictedMask:
    """The mask with its `arrivals`, given the object's mask on the frame that its sweep passed last.

    That is 1 or more on a frame where the object has come back or jumped, and then fades. Of two objects that go on
    together, the later arrival so has the higher number.
    """
    if mask.settled:
        return mask
    now, faded = pixels_on(mask, mask.plane), 0.0
    if isinstance(before, PredictedMask):
        last, faded = pixels_on(before, mask.plane), _FADING * (before.arrivals or 0)
        arrived = (area := _area(now)) > 0 and shared_area(now, last) < _JUMP_OVERLAP * max(area, _area(last))
    else:
        arrived = (before is None or not before.pixels.data) and _area(now) > 0
    return replace(mask, arrivals=1 + _EARLIER * faded if arrived else faded)


def differs(old: StoredMask | None, new: PredictedMask) -> bool:
    """Whether a new round's mask is another than the last one's, beyond doubts about where its edge lies."""
    if not isinstance(old, PredictedMask):
        return True
    before, now = old.logits_on(new.plane), new.logits_on(new.plane)
    flipped = (before > 0) != (now > 0)
    # A blend leaves weak logits, so a patch of flipped samples counts however little they have moved.
    patches = cv2.erode(flipped.view(np.uint8), np.ones((3, 3), np.uint8))
    return bool(patches.any() or np.count_nonzero(flipped & (abs(before - now) > _CLEAR_CHANGE)) > _STRAY_SAMPLES)


def defeats(masks: Mapping[int, StoredMask | None], size: tuple[int, ...]) -> Iterator[Defeat]:
    """The disputes on a frame of `size`, settled. Of two objects with equal claims, the first in `masks` wins."""
    # Masks that their model has settled have no arrivals, and nor have those of work saved in versions 1 and 2.
    claims = {i: x for i, x in masks.items() if isinstance(x, AnnotatedMask) or (x and x.arrivals is not None)}
    planes = {x.plane for x in claims.values() if isinstance(x, PredictedMask)}
    if not planes or len(claims) < 2:
        return
    plane, ids = _common_plane(planes, size), list(claims)
    regions = [
        (x.plane if isinstance(x, PredictedMask) else Plane(size)).covered(x.region, plane) for x in claims.values()
    ]
    edges = np.array([[(span.start, span.stop) for span in region] for region in regions])
    meet = (edges[:, None, :, 0] < edges[:, :, 1]).all(2)
    crop = cache(lambda k: _any_pixels_on(claims[ids[k]], plane, size))
    for pair in np.argwhere(np.triu(meet & meet.T, 1)).tolist():
        shared, areas = shared_area(*map(crop, pair)), [_area(crop(k)) for k in pair]
        if (side := _loser(claims[ids[pair[0]]], claims[ids[pair[1]]], shared, areas, plane)) is not None:
            # What is left round the winner's edge is a fringe, and no object.
            yield Defeat(ids[pair[side]], ids[pair[1 - side]], shared > WITHIN * areas[side])


def _common_plane(planes: set[Plane], size: tuple[int, ...]) -> Plane:
    """The one that all are on, or else one over the whole frame that is as fine as any, up to its pixels."""
    if len(planes) == 1:
        return next(iter(planes))
    finest = np.max([np.divide(plane.shape, plane.view.length) for plane in planes], 0)
    return Plane(tuple(np.minimum(np.ceil(finest), size).astype(int).tolist()))


def _loser(first: StoredMask, second: StoredMask, shared: int, areas: list[int], plane: Plane) -> int | None:
    """0 or 1, or None if the two only touch, and their logits can settle it."""
    same = shared > _SAME_IOU * (sum(areas) - shared)
    if not same and shared <= WITHIN * min(areas):
        return None
    if isinstance(first, AnnotatedMask) or isinstance(second, AnnotatedMask):
        predicted = [side for side, mask in enumerate((first, second)) if isinstance(mask, PredictedMask)]
        return predicted[0] if predicted else None
    arrivals, scores = (first.arrivals or 0, second.arrivals or 0), (first.score, second.score)
    if same:
        # Two that run into each other may each still be sure of a half of its own.
        sure = [pixels_on(mask, plane, _SURE_LOGIT) for mask in (first, second)]
        if min(map(_area, sure)) > (1 - WITHIN) * shared and iou(*sure) < 1 - WITHIN:
            return None
        if arrivals[0] != arrivals[1]:
            return int(arrivals[1] > arrivals[0])
        return int(scores[0] >= _DOUBTFUL * scores[1])
    small = int(areas[1] < areas[0])
    doubtful = scores[small] < _DOUBTFUL * scores[1 - small]
    if arrivals[small] > arrivals[1 - small] and (doubtful or areas[small] > _SMALL * areas[1 - small]):
        return small
    # A small thing on a large one, such as a bag on a person, would otherwise never show.
    return None if doubtful else 1 - small


def pixels_on(mask: PredictedMask, plane: Plane, above: int = 0) -> Crop:
    """Where its logits are above a threshold."""
    region, levels = (mask.region, mask.levels.array()) if plane == mask.plane else mask.levels_on(plane)
    return Crop(region, levels > above * LEVELS_PER_LOGIT, plane.shape)


def shared_area(a: Crop, b: Crop) -> int:
    return int(np.count_nonzero(a.pixels[common_part(a.region, b.region)] & b.pixels[common_part(b.region, a.region)]))


def iou(a: Crop, b: Crop) -> float:
    """1 if both are empty."""
    shared, total = shared_area(a, b), _area(a) + _area(b)
    return shared / (total - shared) if total else 1.0


def common_part(own: Region, other: Region) -> Region:
    """Where two regions overlap, counted from the corner of the first."""
    return _common_span(own[0], other[0]), _common_span(own[1], other[1])


def _common_span(own: slice, other: slice) -> slice:
    return slice(max(other.start - own.start, 0), max(min(own.stop, other.stop) - own.start, 0))


def _any_pixels_on(mask: StoredMask, plane: Plane, size: tuple[int, ...]) -> Crop:
    if isinstance(mask, PredictedMask):
        return pixels_on(mask, plane)
    part = Plane(size).covered(mask.region, plane)
    if any(span.start == span.stop for span in part):
        return no_pixels(plane.shape)
    shares = Plane(size).resample(mask.pixels.array().astype(np.float32), mask.region, plane, part)
    return Crop(part, shares > 0.5, plane.shape)


def _area(crop: Crop) -> int:
    return int(np.count_nonzero(crop.pixels))
