"""From prompts to a frame's label map: outlines for objects that have no pixels there, corrections for the rest."""

import numpy as np

from gis_engine.masks.drawing import draw_labels
from gis_engine.masks.parts import grown
from gis_engine.masks.views import Crop, crops_by_id
from gis_engine.models.base import AnnotationInput
from gis_engine.models.sam2.arbiter import shipped_arbiter
from gis_engine.models.sam2.correction import Correction, correct, traced, unit_of
from gis_engine.models.sam2.corrector import Corrector
from gis_engine.models.sam2.decoding import Looks
from gis_engine.models.sam2.outlining import outline, trace_a_detail
from gis_engine.models.sam2.points import PointPrompts
from gis_engine.models.sam2.strays import SPECK_REACH
from gis_engine.raster_prompts import Pixels, RasterPrompts, at

# A box is drawn on the objects that have more than this share of its outline. Less is a neighbour's edge.
_BOXED_SHARE = 0.1


def annotate(frame: AnnotationInput, looks: Looks, corrector: Corrector) -> np.ndarray:
    """The label map after the prompts, int32 `[height, width]`."""
    prompts, standing = frame.prompts, frame.standing
    labels = prompts.with_masks(frame.labels)
    for object_id in prompts.boxes:
        labels[labels == object_id] = 0
    # An object gains pixels only from the background and from the objects that it was drawn on.
    drawn_on = {i: {*labels[at(pixels)].tolist()} for i, pixels in prompts.strokes.items() if len(pixels)}

    def claim(object_id: int, mask: Crop) -> None:
        part = labels[mask.region]
        part[mask.pixels & np.isin(part, [0, *drawn_on.get(object_id, set()) - prompts.masks.keys()])] = object_id

    if new := [i for i in sorted({*drawn_on, *prompts.boxes} - {0, *prompts.masks}) if not (labels == i).any()]:
        outlines = draw_labels({i: outline(looks, _points(standing, i)) for i in new}, looks.size)
        for object_id, mask in crops_by_id(outlines).items():
            if object_id in prompts.boxes:
                under, counts = np.unique(labels[mask.region][mask.pixels], return_counts=True)
                drawn_on.setdefault(object_id, set()).update(under[counts > _BOXED_SHARE * counts.sum()].tolist())
            # SAM takes strokes along a bag's straps for the person who wears it, who would then be lost.
            elif drawn_on[object_id] - {0} and trace_a_detail(prompts.inside(object_id), mask):
                mask = Crop.of(traced(looks.frame, corrector, _points(standing, object_id)))
            claim(object_id, mask)

    corrected = {}
    for i in sorted(_disputed(labels, prompts) - {0, *prompts.masks}):
        correction = Correction(labels == i, _points(prompts, i), _points(standing, i), i in standing.outlined)
        corrected[i] = Crop.of(correct(looks, corrector, shipped_arbiter(), correction))
    for object_id, mask in corrected.items():
        labels[(labels == object_id) & ~mask.full()] = 0
    for object_id, mask in corrected.items():
        claim(object_id, mask)
    return frame.impose(labels)


def _disputed(labels: np.ndarray, prompts: RasterPrompts) -> set[int]:
    """The objects that a stroke disagrees with, or that may have specks beside an erasing one."""
    disputed = {*prompts.negatives, *_near(labels, prompts.inside(0))}
    for object_id, pixels in prompts.strokes.items():
        if (under := {*labels[at(pixels)].tolist()}) - {object_id}:
            disputed |= under | {object_id}
    return disputed


def _near(labels: np.ndarray, pixels: Pixels) -> list[int]:
    if not len(pixels):
        return []
    drawn, reach = np.zeros(labels.shape, bool), round(SPECK_REACH * unit_of(labels.shape))
    drawn[at(pixels)] = True
    around = Crop.of(drawn).padded(reach)
    return np.unique(labels[around.region][grown(around.pixels, reach)]).tolist()


def _points(prompts: RasterPrompts, object_id: int) -> PointPrompts:
    inside, box = prompts.inside(object_id), prompts.boxes.get(object_id)
    # A stroke beyond the box says that the box was too small.
    outgrown = box is not None and bool(((inside + 1 < box[:2]) | (inside > box[2:])).any())
    return PointPrompts(inside, prompts.outside(object_id), None if outgrown else box)
