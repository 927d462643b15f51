"""What the decoder's candidates propose to change at a stroke, and the vote among them.

No one candidate can be trusted: SAM gives parts as well as wholes, and redraws what was right. So each proposes only
the connected piece of its difference from the mask that lies under the stroke, and a pixel changes if most of the
weight is for it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gis_engine.masks.canvas import Canvas
from gis_engine.masks.parts import centrality, grown, touching
from gis_engine.masks.views import Crop, Plane, crop_box, whole
from gis_engine.prompts import Size
from gis_engine.raster_prompts import Pixels, at

# A proposal's weight is multiplied by each of these shares, from 0 to 1, raised to its power:
_CENTRALITY = 2.5  # how near the stroke is to its middle, since that is where people aim
_COVERAGE = 3  # how much of the stroke it covers
_SURENESS = 0.6  # its mean logit, as a share of `_SURE`
_SURE = 4
# And by these, if it would undo an earlier prompt, or would not move the mask's edge but only make an island.
_UNDOES, _ISLAND = 0.35, 0.3
# A vote goes from 0 to 1 between minus this logit and plus this, so that edges fall between the canvas's pixels.
_SOFTNESS = 2


class Proposal(NamedTuple):
    logits: np.ndarray  # fp32 on the canvas, above 0 for a change
    part: Crop  # of the canvas: the change under the stroke
    weight: float


class Ballot(NamedTuple):
    """The proposals from one look at the frame."""

    canvas: Canvas
    proposals: list[Proposal]


def propose(logits: np.ndarray, side: np.ndarray, stroke: Pixels, opposed: Pixels) -> Proposal | None:
    """All on one canvas. Only the pixels of `side` can change, and earlier prompts say that `opposed` must not."""
    if not (covered := logits[at(stroke)] > 0).any():
        return None
    changed = (logits > 0) & side
    changed[at(stroke[covered])] = True
    part = touching(changed, stroke)
    sureness = float(np.minimum(logits[part.region][part.pixels], _SURE).mean()) / _SURE
    weight = centrality(part, stroke) ** _CENTRALITY * covered.mean() ** _COVERAGE * sureness**_SURENESS
    part = part.padded(1)
    weight *= _UNDOES if part.holds(opposed).any() else 1
    weight *= 1 if (grown(part.pixels) & ~side[part.region]).any() else _ISLAND
    return Proposal(logits, part, float(weight))


def vote(ballots: Sequence[Ballot], size: Size, abstaining: float, needed: float, everywhere: bool = False) -> Crop:
    """The frame's pixels that more than the `needed` share of the weight is for.

    The first ballot is of the whole frame, and the others have no say beyond their crops. With `everywhere`, a
    proposal votes for all its changes, and not only for the one under the stroke.
    """
    tallies = [_tally(ballot, everywhere) for ballot in ballots]
    planes = [ballot.canvas.plane(size) for ballot in ballots]
    voted = np.zeros(size, bool)
    for tally, plane in zip(tallies, planes, strict=True):
        voted[plane.covered(crop_box(tally > 0, 1), Plane(size))] = True
    if not (part := Crop.of(voted)).pixels.size:
        return part
    margin = np.full(part.pixels.shape, -needed * abstaining, np.float32)
    for ballot, tally, plane in zip(ballots, tallies, planes, strict=True):
        seen = tuple(
            slice(max(ours.start, theirs.start), min(ours.stop, theirs.stop))
            for ours, theirs in zip(part.region, ballot.canvas.region, strict=True)
        )
        if all(span.start < span.stop for span in seen):
            tally -= needed * sum(proposal.weight for proposal in ballot.proposals)
            local = tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(seen, part.region, strict=True))
            margin[local] += plane.resample(tally, whole(tally.shape), Plane(size), (seen[0], seen[1]))
    return part._replace(pixels=margin > 0)


def _tally(ballot: Ballot, everywhere: bool) -> np.ndarray:
    tally = np.zeros(ballot.canvas.shape, np.float32)
    for logits, part, weight in ballot.proposals:
        region = whole(tally.shape) if everywhere else part.region
        votes = (0.5 + logits[region] / (2 * _SOFTNESS)).clip(0, 1)
        tally[region] += weight * (votes if everywhere else votes * grown(part.pixels))
    return tally
