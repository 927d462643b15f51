"""Asking the decoder about a correction in three ways, and how much each answer counts."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gis_engine.masks.parts import centrality, depth_in, distance_to, touching
from gis_engine.masks.views import Crop
from gis_engine.models.sam2.decoding import Candidate, Look
from gis_engine.models.sam2.points import PointPrompts, spread
from gis_engine.models.sam2.proposals import Ballot, Proposal, propose
from gis_engine.raster_prompts import NO_PIXELS, Pixels


@dataclass(frozen=True, eq=False)
class Dispute:
    """A connected piece of a stroke that disagrees with the mask."""

    pixels: Pixels
    removes: bool
    depth: float  # how far it reaches from the mask's edge, in the frame's pixels
    reach: float = np.inf  # how far from it most of the error must lie


class Trust(NamedTuple):
    """The weights of the vote."""

    fresh: float  # of the reading from all the prompts, without the mask
    anchored: float  # of the reading that is also given the mask, and points in it
    alone: float  # of the reading of the stroke alone, as a thing of its own
    whole_frame: float  # of a look at the whole frame, beside 1 for a crop
    smallness: float  # the power by which a proposal's weight falls with its area, as a share of the mask's
    abstaining: float  # of changing nothing, which leaves the stroke to the corrector
    tokens: tuple[float, ...]  # of each of SAM's four candidates


# Given the mask, SAM hardly ever adds to it. Without it, one negative point can make it drop half the object.
_ADDING = Trust(6, 0.7, 0.4, 0.75, 0, 0.05, (3, 1, 0.35, 0.7))
_TRIMMING = Trust(0.6, 2.2, 0.4, 0.4, 0.8, 0.5, (3, 0.35, 1.5, 0.75))
# But a negative stroke in the thick of the mask says that much of it is wrong.
_GUTTING = _TRIMMING._replace(fresh=6, anchored=0.7, smallness=-0.3)
# Between these depths, as shares of the mask's own, trimming gives way to gutting.
_SHALLOW, _DEEP = 0.3, 0.7
# A candidate's log weight rises by this for each unit of its predicted IoU.
_PREDICTED_IOU = 1.5
# A proposal is in reach of a stroke if this share of it is.
_MOSTLY = 0.8
# Changes under this share of the mask's area all count as equally small.
_SMALL = 0.02
# The mask is described by this many points, at least this share as deep in it as its middle,
_CORE_POINTS, _CORE_DEPTH = 4, 0.4
# and at least this many times as far from a removing stroke as that is from the edge.
_CLEARANCE = 2.5
# They also keep off any thing under a deep stroke that is less than this share of the mask.
_PART = 0.7


def on_its_thing(look: Look, dispute: Dispute, mask_depth: float) -> Dispute:
    """A removing stroke in the thick of a mask counts as no deeper than the thing under it, which may be a hole."""
    if not dispute.removes or dispute.depth < _SHALLOW * mask_depth:
        return dispute
    stroke, depth = look.canvas.from_frame(dispute.pixels), 1.0
    for candidate in look.decode(PointPrompts(dispute.pixels, NO_PIXELS)):
        if centrality(thing := touching(candidate.logits > 0, stroke), stroke) >= _CORE_DEPTH:
            depth = max(depth, float(depth_in(thing.pixels).max(initial=0)))
    return replace(dispute, depth=min(dispute.depth, depth / look.canvas.scale))


def trust_for(dispute: Dispute, mask_depth: float) -> Trust:
    if not dispute.removes:
        return _ADDING
    share = float(np.interp(dispute.depth / mask_depth, (_SHALLOW, _DEEP), (0, 1)))
    mixed = (a + share * (b - a) for a, b in zip(_TRIMMING[:-1], _GUTTING[:-1], strict=True))
    return Trust._make([*mixed, _TRIMMING.tokens])


class Readings:
    """What the decoder makes of an object in one look, given all that has been said of it."""

    def __init__(
        self, look: Look, mask: np.ndarray, standing: PointPrompts, outlined: bool, disputes: list[Dispute]
    ) -> None:
        """If `outlined`, the mask came from these prompts. Otherwise they only mend it, and do not describe it."""
        self._look, self._standing, canvas = look, standing, look.canvas
        self._mask = canvas.shrink(mask)
        # The mask's area in the canvas's pixels, also where it lies beyond the canvas.
        self._area = (np.count_nonzero(mask) + 1) * np.prod(canvas.shape) / np.prod(canvas.extent)
        self._alone = {
            d: look.decode(PointPrompts(d.pixels, NO_PIXELS)) for d in disputes if canvas.holds(d.pixels).any()
        }
        described = standing._replace(inside=np.concatenate([self._core(), standing.inside]))
        enough = outlined and (standing.box or canvas.holds(standing.inside).any())
        self._fresh = look.decode(standing if enough else described)
        self._anchored = look.decode(described, self._mask)

    def ballot(self, dispute: Dispute, trust: Trust, whole_frame: bool) -> tuple[Ballot, Ballot]:
        """All the proposals, and those of them that speak of the whole object."""
        canvas, sign = self._look.canvas, -1 if dispute.removes else 1
        stroke = canvas.from_frame(dispute.pixels)
        opposed = canvas.from_frame(self._standing.inside if dispute.removes else self._standing.outside)
        side, scale = self._mask == dispute.removes, trust.whole_frame if whole_frame else 1
        reach = dispute.reach * canvas.scale
        near = distance_to(canvas.draw(dispute.pixels)) <= reach if reach < np.inf else None

        def in_reach(part: Crop) -> bool:
            return near is None or near[part.region][part.pixels].mean() >= _MOSTLY

        def proposals(candidates: list[Candidate], sign: int, weight: float) -> list[Proposal]:
            found = []
            for logits, predicted_iou, token in candidates:
                if (proposal := propose(sign * logits, side, stroke, opposed)) and in_reach(proposal.part):
                    size = (np.count_nonzero(proposal.part.pixels) / self._area + _SMALL) ** -trust.smallness
                    belief = trust.tokens[token] * np.exp(_PREDICTED_IOU * (predicted_iou - 1))
                    found.append(proposal._replace(weight=float(proposal.weight * weight * scale * size * belief)))
            return found

        of_object = proposals(self._fresh, sign, trust.fresh) + proposals(self._anchored, sign, trust.anchored)
        alone = proposals(self._alone.get(dispute, []), 1, trust.alone)
        return Ballot(canvas, of_object + alone), Ballot(canvas, of_object)

    def _core(self) -> Pixels:
        """A few pixels well inside the mask, away from the strokes that remove."""
        canvas, depth = self._look.canvas, depth_in(self._mask)
        deepest, area = depth.max(), np.count_nonzero(self._mask)
        for dispute in (each for each in self._alone if each.removes):
            depth *= distance_to(canvas.draw(dispute.pixels)) > _CLEARANCE * dispute.depth * canvas.scale
            if dispute.depth * canvas.scale > _SHALLOW * deepest:
                for thing in (candidate.logits > 0 for candidate in self._alone[dispute]):
                    if np.count_nonzero(thing & self._mask) < _PART * area:
                        depth[thing] = 0
        # Every other row and column is plenty, and keeps the points from being taken for a stroke.
        core = 2 * np.argwhere(depth[::2, ::2] >= max(_CORE_DEPTH * depth.max(), 1))[:, ::-1]
        return canvas.to_frame(spread(core, min(canvas.shape) / 32, _CORE_POINTS))
