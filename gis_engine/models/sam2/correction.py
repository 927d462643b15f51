"""Correcting one object's mask with clicks and strokes.

The decoder's candidates propose what each stroke points at, and the arbiter decides. The corrector settles whatever
that leaves, and the strokes that trace a thin error, near those strokes alone.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from gis_engine.masks.canvas import Canvas, resize
from gis_engine.masks.parts import depth_in, distance_to, grown, touching
from gis_engine.masks.views import Crop, crop_box, whole
from gis_engine.models.sam2.arbiter import Arbiter
from gis_engine.models.sam2.corrector import Corrector, corrector_input
from gis_engine.models.sam2.decoding import ZOOM_CONTEXT, Look, Looks
from gis_engine.models.sam2.evidence import Evidence, canvas_of, corners_of
from gis_engine.models.sam2.points import PointPrompts, spread
from gis_engine.models.sam2.proposals import Dispute
from gis_engine.models.sam2.readings import Readings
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
_MOST_ASKED = 4
# The arbiter drafts a change on this many pixels, and then draws on this many wherever the draft had this logit.
DRAFT_PIXELS, _VERDICT_PIXELS, _POSSIBLE = 112**2, 180**2, -1.5
# It is told how many places have prompts, up to this many.
_MANY_MARKS = 12
# For its sake the corrector sees a deeper stroke shrunk to this depth, so as to see the whole error.
_CORRECTOR_DEPTH = 6
# A change of more than this share of the mask says that the object was misread, so its other parts follow.
_MISREAD = 0.25
# Otherwise only the change under the stroke is made. A thin rim is broken by gaps of twice this many pixels.
_GAP = 2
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


class Correction(NamedTuple):
    """What is asked of one object."""

    before: np.ndarray  # its mask, bool
    new: PointPrompts
    standing: PointPrompts  # the frame's older prompts too
    outlined: bool  # whether those made the mask, and not a round or a mask prompt


def correct(looks: Looks, corrector: Corrector, arbiter: Arbiter, correction: Correction) -> np.ndarray:
    """The bool mask, changed where the new prompts point."""
    before, new, standing, _ = correction
    mask, unit = before.copy(), unit_of(before.shape)
    detached = DetachedParts(before, standing.inside, unit) if len(new.outside) else None
    if detached:
        detached.clear_pointed_at(mask, new.outside)
    disputes, mask_depth = _disputes(mask, new, unit)
    if asked := {d: _circumstances(d, len(disputes), correction, mask_depth) for d in _for_decoder(disputes, unit)}:
        _ask_arbiter(looks, corrector, arbiter, mask, correction, asked)
    unsettled = [dispute.pixels[mask[at(dispute.pixels)] == dispute.removes] for dispute in disputes]
    if len(wrong := np.concatenate([NO_PIXELS, *unsettled])):
        _ask_corrector(looks.frame, corrector, mask, wrong, standing)
    if detached and disputes:
        detached.clear_mostly_gone(mask)
        DetachedParts(mask, standing.inside, unit).clear_specks_beside(mask, before & ~mask)
    return mask


def traced(frame: np.ndarray, corrector: Corrector, prompts: PointPrompts) -> np.ndarray:
    """The bool mask of a detail that strokes trace, from the corrector alone."""
    mask = np.zeros(frame.shape[:2], bool)
    _ask_corrector(frame, corrector, mask, prompts.inside, prompts)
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
    return asked[:_MOST_ASKED]


def _circumstances(dispute: Dispute, disputes: int, correction: Correction, mask_depth: float) -> np.ndarray:
    length, unit = len(dispute.pixels), unit_of(correction.before.shape)
    marks = np.concatenate(correction.standing[:2])
    found = [
        2 * dispute.removes - 1,
        2 * correction.outlined - 1,
        disputes > 1,
        length > 1,
        np.log1p(length / (dispute.depth + unit)),
        np.log(dispute.depth / mask_depth).clip(-4, 2) / 2,
        np.log(dispute.depth / unit).clip(-1, 4) / 2,
        np.log(max(len(spread(marks, 2 * mask_depth / 3, _MANY_MARKS)), 1)) / 2,
    ]
    return np.array(found, np.float32)


def _ask_arbiter(
    looks: Looks,
    corrector: Corrector,
    arbiter: Arbiter,
    mask: np.ndarray,
    correction: Correction,
    asked: dict[Dispute, np.ndarray],
) -> None:
    """`asked` has each dispute's circumstances."""
    before, (_, _, standing, outlined), disputes = mask.copy(), correction, [*asked]
    strokes = np.concatenate([dispute.pixels for dispute in disputes])
    corrected = _corrected(looks.frame, corrector, before, strokes, standing, disputes[0].depth / _CORRECTOR_DEPTH)
    whole_frame, closer = Readings(looks.whole, before, standing, outlined, disputes), None
    for dispute, circumstances in asked.items():
        proposals = whole_frame.proposals(dispute)
        evidence = Evidence(looks.frame, before, standing, dispute, circumstances, corrected, proposals)
        canvas = canvas_of(evidence.scope(), DRAFT_PIXELS)
        draft = np.where(canvas.shrink(before) == dispute.removes, arbiter.judge(evidence, canvas), -np.inf)
        # On so coarse a canvas, a stroke near the edge may fall on its other side.
        drawn, stroke = grown(canvas.draw(dispute.pixels)), canvas.from_frame(dispute.pixels)
        likely, possible = (touching((draft > level) | drawn, stroke) for level in (0, _POSSIBLE))
        drafted = np.count_nonzero(draft[likely.region][likely.pixels] > 0) / canvas.scale**2
        misread = dispute.reach == np.inf and drafted > _MISREAD * np.count_nonzero(before)
        # One crop serves the whole call, since encoding it takes longer than all the rest.
        if dispute is disputes[0] and (look := _zoom(looks, before, canvas, likely, dispute)):
            closer = Readings(look, before, standing, outlined, disputes)
        if closer:
            evidence = replace(evidence, proposals=proposals + closer.proposals(dispute))
        corners = corners_of(canvas, crop_box(draft > _POSSIBLE) if misread else possible.region)
        canvas = canvas_of(evidence.surroundings(corners), _VERDICT_PIXELS)
        wrong = resize(arbiter.judge(evidence, canvas), canvas.extent) > 0
        wrong &= before[canvas.region] == dispute.removes
        if not misread:
            joined = grown(wrong, round(_GAP / canvas.scale))
            wrong &= touching(joined, dispute.pixels - canvas.corner).full()
        np.copyto(mask[canvas.region], not dispute.removes, where=wrong)


def _zoom(looks: Looks, mask: np.ndarray, canvas: Canvas, change: Crop, dispute: Dispute) -> Look | None:
    """On the object as it may become, if that is small; or else on the stroke, if its error is."""
    likely = mask.copy()
    changed = resize(change.full().astype(np.float32), canvas.extent)
    likely[canvas.region][changed > 0.5] = not dispute.removes
    likely[at(dispute.pixels)] = True
    rows, columns = crop_box(likely)
    low, high = np.array([columns.start, rows.start]), np.array([columns.stop, rows.stop])
    around_stroke = np.maximum(_CROP_PER_DEPTH * dispute.depth, ZOOM_CONTEXT * np.ptp(dispute.pixels, axis=0))
    on_object = looks.zoom((low + high) / 2, ZOOM_CONTEXT * (high - low))
    return on_object or looks.zoom(dispute.pixels.mean(0), around_stroke)


def _corrected(
    frame: np.ndarray, corrector: Corrector, mask: np.ndarray, wrong: Pixels, standing: PointPrompts, shrink: float = 1
) -> tuple[Canvas, np.ndarray]:
    """The corrector's logits round some pixels, on a canvas that is shrunk by at least `shrink`."""
    spans = [span.stop - span.start for span in crop_box(mask)] + np.ptp(wrong, axis=0).tolist()
    unit = max(min(unit_of(mask.shape), max(spans) / _LEAST_WIDTH), shrink, 1)
    margin = round((_REACH + _CONTEXT) * unit)
    left, top = (wrong.min(0) - margin).clip(0).tolist()
    right, bottom = np.minimum(wrong.max(0) + margin + 1, mask.shape[::-1]).tolist()
    canvas = Canvas.shrunk(region := (slice(top, bottom), slice(left, right)), unit)
    strokes = canvas.draw(standing.inside), canvas.draw(standing.outside)
    return canvas, corrector(corrector_input(resize(frame[region], canvas.shape), canvas.shrink(mask), *strokes))


def _ask_corrector(
    frame: np.ndarray, corrector: Corrector, mask: np.ndarray, wrong: Pixels, standing: PointPrompts
) -> None:
    canvas, logits = _corrected(frame, corrector, mask, wrong, standing)
    old, distance = canvas.shrink(mask), distance_to(canvas.draw(wrong))
    side = np.where(old, np.float32(_CAUTION), np.float32(-_CAUTION))
    logits = np.where(distance <= _REACH, logits + side * distance / _REACH, side)
    changed = resize(((logits > 0) != old).astype(np.float32), canvas.extent) > 0
    np.copyto(mask[canvas.region], resize(logits, canvas.extent) > 0, where=changed)
