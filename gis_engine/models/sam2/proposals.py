"""What the decoder's candidates propose to change at a stroke.

No one candidate can be trusted: SAM gives parts as well as wholes, and redraws what was right. So each proposes only
the connected piece of its difference from the mask that lies under the stroke, and is described for the arbiter.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from gis_engine.masks.canvas import Canvas
from gis_engine.masks.parts import depth_in, distance_to, grown, touching
from gis_engine.masks.views import Crop, whole
from gis_engine.models.sam2.decoding import Candidate
from gis_engine.models.sam2.points import PointPrompts
from gis_engine.raster_prompts import Pixels, at

# Logits beyond this are sure.
SURE = 4
# How many numbers describe a proposal, and which of them says that it was made on a crop.
TRAITS, ZOOMED_TRAIT = 26, 8
# A proposal is in reach of a stroke if this share of it is.
_MOSTLY = 0.8


@dataclass(frozen=True, eq=False)
class Dispute:
    """A connected piece of a stroke that disagrees with the mask."""

    pixels: Pixels
    removes: bool
    depth: float  # how far it reaches from the mask's edge, in the frame's pixels
    reach: float = np.inf  # how far from it most of the error must lie


class Reading(IntEnum):
    """What the decoder was told."""

    FRESH = 0  # all the prompts
    ANCHORED = 1  # those and the mask
    ALONE = 2  # the stroke alone, as a thing of its own
    DOUBTFUL = 3  # all the prompts, and the mask made unsure round the strokes


class Proposal(NamedTuple):
    canvas: Canvas
    logits: np.ndarray  # fp32 on the canvas, above 0 for a change
    part: Crop  # of the canvas: the change under the stroke, which may be empty
    traits: np.ndarray  # fp32 [TRAITS]


def propose(
    canvas: Canvas,
    answers: dict[Reading, list[Candidate]],
    mask: np.ndarray,
    dispute: Dispute,
    standing: PointPrompts,
) -> list[Proposal]:
    """One for each candidate of one look that is in reach. `mask` is bool, of the whole frame."""
    if not len(stroke := canvas.from_frame(dispute.pixels)):
        return []
    shrunk = canvas.shrink(mask)
    side, seen_area = shrunk == dispute.removes, np.count_nonzero(shrunk) + 1
    inside, outside = (canvas.from_frame(pixels) for pixels in standing[:2])
    # The mask's area in the canvas's pixels, also where it lies beyond the canvas.
    area = (np.count_nonzero(mask) + 1) * np.prod(canvas.shape) / np.prod(canvas.extent)
    depth = dispute.depth * canvas.scale
    of_look = [canvas.region != whole(mask.shape), min(seen_area / area, 1), np.log(depth) / 2]

    def proposal(reading: Reading, candidate: Candidate) -> Proposal:
        found = candidate.logits > 0
        logits = -candidate.logits if dispute.removes and reading != Reading.ALONE else candidate.logits
        changed, covered = (logits > 0) & side, logits[at(stroke)] > 0
        changed[at(stroke)] = covered
        part = touching(changed, stroke).padded(1)
        size, shared = np.count_nonzero(part.pixels), np.count_nonzero(found & shrunk)
        of_candidate = [
            2 * candidate.predicted_iou - 1,
            shared / seen_area,
            shared / (np.count_nonzero(found) + 1),
            found[at(inside)].sum() / max(len(inside), 1),
            found[at(outside)].sum() / max(len(outside), 1),
            covered.mean(),
            np.tanh(logits[at(stroke)].mean() / SURE),
        ]
        of_part: list[float] | np.ndarray = np.zeros(8)
        if size:
            depths = depth_in(part.pixels)
            # Half a pixel keeps the ratios steady in a sliver.
            at_stroke, middle = depths[at(part.own(stroke))].max() + 0.5, depths.max() + 0.5
            of_part = [
                at_stroke / middle,  # people aim at the middle of what they mean
                np.log(at_stroke / (depth + 0.5)),
                np.log(size / area) / 3,
                np.log(size / (middle * (middle + len(stroke)))) / 2,
                size / np.count_nonzero(changed),
                np.minimum(logits[part.region][part.pixels], SURE).mean() / SURE,
                bool(part.holds(inside if dispute.removes else outside).any()),  # it would undo an earlier prompt
                bool((grown(part.pixels) & ~side[part.region]).any()),  # it moves the edge, and makes no island
            ]
        traits = np.hstack([np.eye(4)[reading], np.eye(4)[candidate.token], of_look, of_candidate, of_part])
        return Proposal(canvas, logits, part, traits.astype(np.float32))

    proposals = [proposal(reading, candidate) for reading, candidates in answers.items() for candidate in candidates]
    if dispute.reach == np.inf:
        return proposals
    near = distance_to(canvas.draw(dispute.pixels)) <= dispute.reach * canvas.scale
    return [
        each for each in proposals if near[each.part.region][each.part.pixels].sum() >= _MOSTLY * each.part.pixels.sum()
    ]
