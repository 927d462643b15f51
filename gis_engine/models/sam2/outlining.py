"""Outlining an object that has no mask on the frame yet."""

import numpy as np

from gis_engine.masks.canvas import Canvas, resize
from gis_engine.masks.parts import centrality, depth_in, distance_to, grown, touching
from gis_engine.masks.stored import PredictedMask
from gis_engine.masks.views import Crop, crop_box
from gis_engine.models.sam2.decoding import ZOOM_CONTEXT, Candidate, Look, Looks
from gis_engine.models.sam2.points import PointPrompts, spread
from gis_engine.raster_prompts import Pixels, at

# What a candidate's merit is made of. Obeying the prompts comes first, and then SAM's own view of it.
_OBEYING, _PREDICTED_IOU, _STABILITY = 6, 3, 2
# People aim at the middle of what they mean. This weighs the log of the prompts' centrality.
_CENTRALITY = 3
# They mean whole things more often than parts. These weigh the log of the area, and being SAM's own "whole".
_AREA, _WHOLE = 0.5, 0.7
# An outline narrower than this many of the logits' samples is too blurred to say where the edge is.
_BLURRED = 6
# Logits beyond this are sure. Two colours are plain if they lie this many deviations apart.
_SURE, _PLAIN = 4, 4
# A stroke only points if it is no longer than this many of a thing's depths. The middle begins at this share of one.
_POINTING, _MIDDLE = 1.5, 0.6
# Strokes follow a thing's length if this share of it lies within this share of their own length from them.
_MOSTLY, _REACH = 0.8, 0.3


def outline(looks: Looks, prompts: PointPrompts) -> PredictedMask:
    """It is found on the whole frame, and then drawn again on a crop if it is small."""
    look = looks.whole
    draft = PredictedMask.of(logits := _read(look, prompts), look.canvas.plane(looks.size))
    rows, columns = crop_box(logits > 0)
    corners = look.canvas.to_frame(np.array([[columns.start, rows.start], [columns.stop - 1, rows.stop - 1]]))
    pixels = np.concatenate([corners[: 2 * (rows.stop > 0)], prompts.inside, np.reshape(prompts.box or [], (-1, 2))])
    low, high = pixels.min(0), pixels.max(0)
    if not (closer := looks.zoom((low + high) / 2, ZOOM_CONTEXT * (high - low + 1))):
        return draft
    plane = closer.canvas.plane(looks.size)
    if max(rows.stop - rows.start, columns.stop - columns.start) < 2 * _BLURRED:
        picture = resize(looks.frame[closer.canvas.region], closer.canvas.shape)
        return PredictedMask.of(_snapped(_read(closer, prompts), picture), plane)
    coarse = draft.logits_on(plane)
    fine = _most_like(closer.decode(prompts._replace(box=prompts.box or (*low, *high))), coarse)
    # The two err in different places, so their mean beats either.
    return PredictedMask.of((coarse + fine) / 2, plane)


def trace_a_detail(strokes: Pixels, outlined: Crop) -> bool:
    """Whether strokes are too long to be only pointing at an outline, yet follow neither its middle nor its length."""
    if not len(own := outlined.own(strokes)):
        return False
    depth, drawn = depth_in(outlined.pixels), np.zeros_like(outlined.pixels)
    drawn[at(own)] = True
    return bool(
        len(own) > _POINTING * depth.max()
        and np.median(depth[drawn]) < _MIDDLE * depth.max()
        and np.mean(distance_to(drawn)[outlined.pixels] <= _REACH * len(own)) < _MOSTLY
    )


def _read(look: Look, prompts: PointPrompts) -> np.ndarray:
    candidates = look.decode(prompts)
    if prompts.box:
        draft = candidates[0].logits
    else:
        if len(prompts.inside) > 1:
            # Points close together make SAM hug them, so the stroke's middle alone is tried as well.
            candidates += look.decode(prompts._replace(inside=spread(prompts.inside, np.inf, 1)))
        draft = max(candidates, key=lambda candidate: _merit(candidate, look.canvas, prompts)).logits
    # A second reading, with the draft as a prompt, cleans up its edges and holes.
    return _most_like(look.decode(prompts, draft), draft)


def _snapped(logits: np.ndarray, picture: np.ndarray) -> np.ndarray:
    """For a tiny thing of one plain colour on another, its colour settles the doubtful pixels.

    Enlarging blurs a crisp edge, and SAM takes the blur in. On so few pixels that is a sixth of the area.
    """
    inside, outside = picture[logits > _SURE], picture[(logits < -_SURE) & grown(logits > 0, 2)]
    if not len(inside) or not len(outside):
        return logits
    contrast, middle = inside.mean(0) - outside.mean(0), (inside.mean(0) + outside.mean(0)) / 2
    if contrast @ contrast <= _PLAIN**2 * (inside.var(0) + outside.var(0)).sum():
        return logits
    by_colour = 2 * _SURE * (picture - middle) @ contrast / (contrast @ contrast)
    return np.where(abs(logits) <= _SURE, by_colour, logits).astype(np.float32)


def _most_like(candidates: list[Candidate], draft: np.ndarray) -> np.ndarray:
    def likeness(candidate: Candidate) -> float:
        mask, drafted = candidate.logits > 0, draft > 0
        return np.count_nonzero(mask & drafted) / (np.count_nonzero(mask | drafted) + 1) + candidate.predicted_iou / 2

    return max(candidates, key=likeness).logits


def _merit(candidate: Candidate, canvas: Canvas, prompts: PointPrompts) -> float:
    logits = candidate.logits
    inside, outside = (canvas.from_frame(pixels) for pixels in prompts[:2])
    sure, area, possible = (np.count_nonzero(logits > level) for level in (1, 0, -1))
    return float(
        _OBEYING * np.concatenate([logits[at(inside)] > 0, logits[at(outside)] <= 0]).mean()
        + _PREDICTED_IOU * candidate.predicted_iou
        + _STABILITY * sure / (possible + 1)
        + _CENTRALITY * np.log(centrality(touching(logits > 0, inside), inside))
        + _AREA * np.log(area + 1)
        + _WHOLE * (candidate.token == 1)
    )
