"""Correcting one object's mask with clicks and strokes.

The decoder's candidates vote on what each stroke points at. The corrector settles whatever they leave, and the
strokes that trace a thin error, near those strokes alone.
"""

import math
from dataclasses import replace

import cv2
import numpy as np

from gis_engine.masks.canvas import Canvas, resize
from gis_engine.masks.parts import depth_in, distance_to, touching
from gis_engine.masks.views import Crop, crop_box, whole
from gis_engine.models.sam2.corrector import Corrector, corrector_input
from gis_engine.models.sam2.decoding import ZOOM_CONTEXT, Look, Looks
from gis_engine.models.sam2.points import PointPrompts
from gis_engine.models.sam2.proposals import vote
from gis_engine.models.sam2.readings import Dispute, Readings, on_its_thing, trust_for
from gis_engine.models.sam2.strays import DetachedParts
from gis_engine.raster_prompts import NO_PIXELS, Pixels, at

# Lengths here are in pixels at 854x480, which has this diagonal, and grow with a larger frame.
_DIAGONAL = 980
# A stroke traces its error if it is this many times as long as it is deep. A shorter one only points, like a click.
_TRACING = 4
# A traced error reaches this share of the stroke's length from it,
_REACH_PER_LENGTH = 0.6
# and one within this depth of the edge is too thin for the decoder.
_THIN = 8
# Among other strokes, a shorter one than this marks a detail, where the decoder would take the whole part around it.
_LONG_ADDING, _LONG_REMOVING = 25, 100
# The decoder is asked about this many strokes of one call, the deepest first.
_MOST_VOTES = 4
# A pixel changes with this share of the weight. A crop takes in all that has `_POSSIBLE`, on the whole frame.
_NEEDED, _POSSIBLE = 0.55, 0.3
# A change of more than this share of the mask says that the object was misread, so its other parts follow.
_MISREAD = 0.25
# A crop around a stroke is this many times as wide as the stroke is deep.
_CROP_PER_DEPTH = 14
_REACH = 20  # how far from a stroke the corrector may change the mask
_CONTEXT = 16  # how much farther it sees
_CAUTION = 3  # the logit that it needs to change a pixel at full reach; beside a stroke it needs none
# It sees an object at least this wide, if the frame has the pixels.
_LEAST_WIDTH = 150


def unit_of(size: tuple[int, ...]) -> float:
    """A frame's pixels to one at 480p."""
    return max(math.hypot(*size) / _DIAGONAL, 1)


def correct(
    looks: Looks, corrector: Corrector, before: np.ndarray, new: PointPrompts, standing: PointPrompts, outlined: bool
) -> np.ndarray:
    """The bool mask, changed where the `new` prompts point. `standing` has the frame's older ones too.

    If `outlined`, the mask was made by those prompts, and not by a round or a mask prompt.
    """
    mask, unit = before.copy(), unit_of(before.shape)
    detached = DetachedParts(before, standing.inside, unit) if len(new.outside) else None
    if detached:
        detached.clear_pointed_at(mask, new.outside)
    disputes, mask_depth = _disputes(mask, new, unit)
    if asked := _for_decoder(disputes, unit):
        _ask_decoder(looks, mask, asked, standing, outlined, mask_depth)
    unsettled = [dispute.pixels[mask[at(dispute.pixels)] == dispute.removes] for dispute in disputes]
    if len(wrong := np.concatenate([NO_PIXELS, *unsettled])):
        _ask_corrector(looks.frame, corrector, mask, wrong, standing, unit)
    if detached and disputes:
        detached.clear_mostly_gone(mask)
        DetachedParts(mask, standing.inside, unit).clear_specks_beside(mask, before & ~mask)
    return mask


def _disputes(mask: np.ndarray, new: PointPrompts, unit: float) -> tuple[list[Dispute], float]:
    """The deepest come first. With them, the depth of the mask's own middle."""
    canvas = Canvas.shrunk(whole(mask.shape), unit)
    shrunk, found = canvas.shrink(mask), []
    for removes, pixels in (False, new.inside), (True, new.outside):
        if len(pixels := pixels[mask[at(pixels)] == removes]):
            placed = canvas.from_frame(pixels)
            depths = unit * distance_to(shrunk != removes)[at(placed)].clip(0.5, _DIAGONAL)
            pieces = cv2.connectedComponents(canvas.draw(pixels).view(np.uint8))[1][at(placed)]
            order = np.argsort(pieces, kind="stable")
            for piece in np.split(order, np.flatnonzero(np.diff(pieces[order])) + 1):
                found.append(Dispute(pixels[piece], removes, float(depths[piece].max())))
    mask_depth = unit * float(depth_in(shrunk[crop_box(shrunk)]).max(initial=1))
    return sorted(found, key=lambda dispute: -dispute.depth), mask_depth


def _for_decoder(disputes: list[Dispute], unit: float) -> list[Dispute]:
    """Those that point at a thing, each with how far the thing may reach."""
    ink, asked = sum(len(dispute.pixels) for dispute in disputes), []
    for dispute in disputes:
        length = len(dispute.pixels)
        # Someone who draws several strokes at once marks each error along its whole length.
        among_others = length < ink and ink > len(disputes)
        long = (_LONG_REMOVING if dispute.removes else _LONG_ADDING) * unit
        if not among_others and length <= _TRACING * (dispute.depth + unit):
            asked.append(dispute)
        elif dispute.depth >= _THIN * unit and length >= min(long, ink / 2):
            asked.append(replace(dispute, reach=_REACH_PER_LENGTH * length))
    return asked[:_MOST_VOTES]


def _ask_decoder(
    looks: Looks, mask: np.ndarray, disputes: list[Dispute], standing: PointPrompts, outlined: bool, mask_depth: float
) -> None:
    before, area = mask.copy(), np.count_nonzero(mask)
    # A mask that rests on a few clicks is often grossly wrong. One from a round more often lacks a hole.
    if not outlined:
        disputes = [on_its_thing(looks.whole, dispute, mask_depth) for dispute in disputes]
    whole_frame, closer = Readings(looks.whole, before, standing, outlined, disputes), None
    for dispute in disputes:
        trust = trust_for(dispute, mask_depth)
        ballots = [whole_frame.ballot(dispute, trust, whole_frame=True)]
        # One crop serves the whole call, since encoding it takes longer than all the rest.
        if dispute is disputes[0]:
            possible = vote([ballots[0][0]], looks.size, 0, _POSSIBLE)
            if look := _zoom(looks, before, possible, dispute):
                closer = Readings(look, before, standing, outlined, disputes)
        if closer:
            ballots.append(closer.ballot(dispute, trust, whole_frame=False))
        at_stroke, of_object = zip(*ballots, strict=True)
        voted = vote(at_stroke, looks.size, trust.abstaining, _NEEDED)
        change = touching(voted.pixels & (before[voted.region] == dispute.removes), voted.own(dispute.pixels))
        change.paint(mask[voted.region], not dispute.removes)
        if dispute.reach == np.inf and np.count_nonzero(change.pixels) > _MISREAD * area:
            vote(of_object, looks.size, trust.abstaining, _NEEDED, everywhere=True).paint(mask, not dispute.removes)


def _zoom(looks: Looks, mask: np.ndarray, possible: Crop, dispute: Dispute) -> Look | None:
    """On the object as it may become, if that is small; or else on the stroke, if its error is."""
    likely = mask.copy()
    possible.paint(likely, not dispute.removes)
    likely[at(dispute.pixels)] = True
    rows, columns = crop_box(likely)
    low, high = np.array([columns.start, rows.start]), np.array([columns.stop, rows.stop])
    around_stroke = np.maximum(_CROP_PER_DEPTH * dispute.depth, ZOOM_CONTEXT * np.ptp(dispute.pixels, axis=0))
    on_object = looks.zoom((low + high) / 2, ZOOM_CONTEXT * (high - low))
    return on_object or looks.zoom(dispute.pixels.mean(0), around_stroke)


def _ask_corrector(
    frame: np.ndarray, corrector: Corrector, mask: np.ndarray, wrong: Pixels, standing: PointPrompts, unit: float
) -> None:
    spans = [span.stop - span.start for span in crop_box(mask)] + np.ptp(wrong, axis=0).tolist()
    unit = max(min(unit, max(spans) / _LEAST_WIDTH), 1)
    margin = round((_REACH + _CONTEXT) * unit)
    left, top = (wrong.min(0) - margin).clip(0).tolist()
    right, bottom = np.minimum(wrong.max(0) + margin + 1, mask.shape[::-1]).tolist()
    canvas = Canvas.shrunk(region := (slice(top, bottom), slice(left, right)), unit)
    old, distance = canvas.shrink(mask), distance_to(canvas.draw(wrong))
    picture = resize(frame[region], canvas.shape)
    logits = corrector(corrector_input(picture, old, canvas.draw(standing.inside), canvas.draw(standing.outside)))
    side = np.where(old, np.float32(_CAUTION), np.float32(-_CAUTION))
    logits = np.where(distance <= _REACH, logits + side * distance / _REACH, side)
    changed = resize(((logits > 0) != old).astype(np.float32), canvas.extent) > 0
    np.copyto(mask[region], resize(logits, canvas.extent) > 0, where=changed)
