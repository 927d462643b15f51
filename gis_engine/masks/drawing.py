"""Full-size maps, derived from a frame's stored masks. An object that no round has reached there has None."""

from collections.abc import Mapping, Sequence

import numpy as np

from gis_engine.errors import InputError
from gis_engine.masks.identity import common_part, defeats, pixels_on
from gis_engine.masks.stored import BACKGROUND_LOGIT, AnnotatedMask, PredictedMask, StoredMask
from gis_engine.masks.views import Crop, FrameView, Plane, whole
from gis_engine.prompts import Size

FrameMasks = Mapping[int, StoredMask | None]  # by object id


def draw_labels(masks: FrameMasks, size: Size) -> np.ndarray:
    """The label map `[height, width]`: uint8, or int32 if an id needs it.

    Annotated masks come out on top. `defeats` settles it where two objects have found the same thing, and any other
    pixel goes to the object with the highest logit above 0.
    """
    labels = np.zeros(size, np.uint8 if max(masks, default=0) < 256 else np.int32)
    settled = list(defeats(masks, size))
    hidden = {defeat.loser for defeat in settled if defeat.whole}
    shown = {i: mask for i, mask in masks.items() if isinstance(mask, PredictedMask) and i not in hidden}
    plane, best = Plane(size), np.zeros(size, np.float32) if len(shown) > 1 else None
    for object_id, prediction in shown.items():
        part, levels = prediction.levels_on(plane)
        for winner in (shown[x.winner] for x in settled if x.loser == object_id and x.winner in shown):
            region, won, _ = pixels_on(winner, plane)
            levels[common_part(part, region)][won[common_part(region, part)]] = 0
        ahead = levels > (0 if best is None else best[part])
        # A masked copy takes several times as long.
        labels[part] += ahead * (labels.dtype.type(object_id) - labels[part])
        if best is not None:
            np.maximum(best[part], levels, out=best[part])
    for object_id, mask in masks.items():
        if isinstance(mask, AnnotatedMask):
            np.copyto(labels[mask.region], object_id, where=mask.pixels.array())
    return labels


def own_pixels(mask: StoredMask | None, size: Size) -> Crop:
    """As if there were no other object."""
    return Crop.of(draw_labels({1: mask}, size) > 0)


def labels_from_logits(objects: Sequence[int], logits: np.ndarray, view: FrameView, size: Size) -> np.ndarray:
    """logits `[K, h, w]` -> the label map `[height, width]`."""
    plane = Plane(logits.shape[1:], view)
    return draw_labels({i: PredictedMask.of(own, plane) for i, own in zip(objects, logits, strict=True)}, size)


def draw_logits(masks: FrameMasks, object_id: int, size: Size) -> np.ndarray:
    """One object's logits, fp32 `[height, width]`."""
    if object_id not in masks:
        raise InputError(f"there is no object {object_id!r}; the objects are {sorted(masks)}")
    if isinstance(mask := masks[object_id], PredictedMask):
        return mask.logits_on(Plane(size))
    logits = np.full(size, BACKGROUND_LOGIT, np.float32)
    if mask is not None:
        np.copyto(logits[mask.region], -BACKGROUND_LOGIT, where=mask.pixels.array())
    return logits


def draw_reliability(masks: FrameMasks, size: Size) -> np.ndarray:
    """The least reliability of any object at each pixel, fp32 `[height, width]`; 0 until all are reached."""
    least = np.full(size, bool(masks) and None not in masks.values(), np.float32)
    for mask in masks.values():
        if isinstance(mask, PredictedMask) and (coarse := mask.reliability) is not None:
            plane, region = Plane(coarse.shape, mask.plane.view), whole(coarse.shape)
            if least[part := plane.covered(region, Plane(size))].size:
                enlarged = plane.resample(coarse.astype(np.float32), region, Plane(size), part)
                np.minimum(least[part], enlarged, out=least[part])
    return least
