"""From prompts to a frame's label map: SAM's decoder for new objects, corrections for those already there."""

import numpy as np

from gis_engine.masks.drawing import labels_from_logits
from gis_engine.masks.views import FrameView
from gis_engine.models.base import AnnotationInput
from gis_engine.models.sam2.correction import Correction, Decode
from gis_engine.models.sam2.corrector import Corrector
from gis_engine.models.sam2.points import PointPrompts
from gis_engine.prompts import Size
from gis_engine.raster_prompts import RasterPrompts, at


def read_prompts(frame: AnnotationInput, decode: Decode, corrector: Corrector) -> np.ndarray:
    """The label map after the frame's prompts, int32 `[height, width]`."""
    prompts = frame.prompts
    labels = prompts.with_masks(frame.labels)
    for object_id in prompts.boxes:
        labels[labels == object_id] = 0
    # An object gains pixels only from the background and from the objects that it was drawn on.
    drawn_on = {i: {*labels[at(pixels)].tolist()} - {*prompts.masks} for i, pixels in prompts.strokes.items()}

    def claim(object_id: int, mask: np.ndarray) -> None:
        labels[mask] = np.where(np.isin(labels[mask], [0, *drawn_on.get(object_id, ())]), object_id, labels[mask])

    if new := [i for i in prompts.objects if i not in prompts.masks and not (labels == i).any()]:
        points = [_points(frame.standing, i)._replace(box=prompts.boxes.get(i)) for i in new]
        found = labels_from_logits(new, decode(points), FrameView(), Size(*labels.shape))
        for object_id in new:
            claim(object_id, found == object_id)

    disputed: set[int] = set()
    for object_id, pixels in prompts.strokes.items():
        if (under := {*labels[at(pixels)].tolist()}) != {object_id}:
            disputed |= under | {object_id}
    if disputed := disputed - {0, *prompts.masks}:
        correction = Correction(frame.picture, decode, corrector)
        masks = {i: correction.apply(labels == i, _points(prompts, i), _points(frame.standing, i)) for i in disputed}
        for object_id, mask in masks.items():
            labels[(labels == object_id) & ~mask] = 0
        for object_id in sorted(masks):
            claim(object_id, masks[object_id])
    return frame.impose(labels)


def _points(prompts: RasterPrompts, object_id: int) -> PointPrompts:
    return PointPrompts(prompts.inside(object_id), prompts.outside(object_id))
