"""Asking the decoder about a correction in three ways a look. See `Reading`."""

import numpy as np

from gis_engine.masks.parts import depth_in, distance_to
from gis_engine.masks.views import whole
from gis_engine.models.sam2.decoding import Look
from gis_engine.models.sam2.points import PointPrompts, spread
from gis_engine.models.sam2.proposals import Dispute, Proposal, Reading, propose
from gis_engine.raster_prompts import NO_PIXELS

# The mask is in doubt for about this many of a stroke's depths round it.
_DOUBT = 3.5
# The mask is described by this many points, at least this share as deep in it as its middle,
_CORE_POINTS, _CORE_DEPTH = 4, 0.4
# and this many times as far from a removing stroke as that is from the edge, or this share of as far as can be.
_CLEARANCE, _FAR = 2.5, 0.5
# If the stroke is this share as deep as the middle, they also keep off any thing under it below this share of the mask.
_DEEP, _PART = 0.3, 0.7


class Readings:
    """What the decoder makes of an object in one look, given all that has been said of it."""

    def __init__(
        self, look: Look, mask: np.ndarray, standing: PointPrompts, outlined: bool, disputes: list[Dispute]
    ) -> None:
        """If `outlined`, the mask came from these prompts. Otherwise they only mend it, and do not describe it."""
        self._canvas, self._mask, self._standing = look.canvas, mask, standing
        self._alone = {
            d: look.decode(PointPrompts(d.pixels, NO_PIXELS)) for d in disputes if look.canvas.holds(d.pixels).any()
        }
        shrunk, marked = look.canvas.shrink(mask), standing.box or look.canvas.holds(standing.inside).any()
        # Given both the mask and points in it, SAM hardly ever adds to it. So those are only for want of others.
        prompts, logits = standing if marked else self._described(shrunk), look.as_logits(shrunk)
        self._of_object = {Reading.ANCHORED: look.decode(prompts, logits)}
        if look.canvas.region != whole(mask.shape):
            self._of_object[Reading.DOUBTFUL] = look.decode(prompts, self._doubted(logits))
        else:
            self._of_object[Reading.FRESH] = look.decode(prompts if outlined or not marked else self._described(shrunk))

    def proposals(self, dispute: Dispute) -> list[Proposal]:
        answers = {**self._of_object, Reading.ALONE: self._alone.get(dispute, [])}
        return propose(self._canvas, answers, self._mask, dispute, self._standing)

    def _doubted(self, logits: np.ndarray) -> np.ndarray:
        """They fade to 0 toward each stroke, on the side that it disputes."""
        canvas = self._canvas._replace(shape=logits.shape)
        for dispute in self._alone:
            distance = distance_to(canvas.draw(dispute.pixels)) / (_DOUBT * dispute.depth * canvas.scale)
            logits = logits * (1 - np.exp(-(distance**2)) * ((logits > 0) == dispute.removes))
        return logits.astype(np.float32)

    def _described(self, mask: np.ndarray) -> PointPrompts:
        """The prompts, and a few pixels well inside the mask, away from the strokes that remove."""
        canvas, depth = self._canvas, depth_in(mask)
        deepest, area = depth.max(), np.count_nonzero(mask)
        for dispute in (each for each in self._alone if each.removes):
            distance = distance_to(canvas.draw(dispute.pixels))
            depth *= distance > min(_CLEARANCE * dispute.depth * canvas.scale, _FAR * distance[mask].max(initial=0))
            if dispute.depth * canvas.scale > _DEEP * deepest:
                for thing in (candidate.logits > 0 for candidate in self._alone[dispute]):
                    if np.count_nonzero(thing & mask) < _PART * area:
                        depth[thing] = 0
        # Every other row and column is plenty, and keeps the points from being taken for a stroke.
        core = 2 * np.argwhere(depth[::2, ::2] >= max(_CORE_DEPTH * depth.max(), 1))[:, ::-1]
        core = canvas.to_frame(spread(core, min(canvas.shape) / 32, _CORE_POINTS))
        return self._standing._replace(inside=np.concatenate([core, self._standing.inside]))
