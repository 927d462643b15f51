"""All that is known about one dispute, laid out pixel by pixel for the arbiter."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gis_engine.masks.canvas import Canvas, resize
from gis_engine.masks.parts import distance_to, grown
from gis_engine.masks.views import Region, crop_box, whole
from gis_engine.models.sam2.points import PointPrompts
from gis_engine.models.sam2.proposals import SURE, TRAITS, Dispute, Proposal
from gis_engine.raster_prompts import at

# How many numbers describe a dispute, and each pixel.
CIRCUMSTANCES, CUES = 8, 11
# A stroke's surroundings reach this many of its depths from it, and this many pixels more.
_SURROUNDINGS, _MARGIN = 5, 8
# Colours this far apart, in levels of a byte, are plainly different.
_CONTRAST = 40


class Exhibits(NamedTuple):
    """N proposals and P pixels, in fp32. In training, each has a batch's axis first."""

    circumstances: np.ndarray  # [CIRCUMSTANCES]
    traits: np.ndarray  # [N, TRAITS]
    seen: np.ndarray  # [N, P] 1 where a proposal's look shows the pixel
    votes: np.ndarray  # [2, N, P] from 0 to 1: for its change under the stroke, and for all its changes
    cues: np.ndarray  # [P, CUES]


@dataclass(frozen=True)
class Evidence:
    frame: np.ndarray
    mask: np.ndarray
    standing: PointPrompts
    dispute: Dispute
    circumstances: np.ndarray  # fp32 [CIRCUMSTANCES]
    corrected: tuple[Canvas, np.ndarray]  # the corrector's logits near the stroke
    proposals: list[Proposal]

    def surroundings(self, also: np.ndarray | None = None) -> Region:
        """The frame's rectangle round the stroke, and round some more pixels `[P, 2]`."""
        pixels, reach = self.dispute.pixels, round(_SURROUNDINGS * self.dispute.depth) + _MARGIN
        corners = np.concatenate([pixels - reach, pixels + reach, pixels if also is None else also])
        (left, top), (right, bottom) = corners.min(0).clip(0), np.minimum(corners.max(0) + 1, self.mask.shape[::-1])
        return slice(int(top), int(bottom)), slice(int(left), int(right))

    def scope(self) -> Region:
        """The rectangle that holds whatever may change: the mask, and all that is proposed."""
        corners = [corners_of(Canvas(whole(self.mask.shape), self.mask.shape), crop_box(self.mask))]
        corners += [corners_of(each.canvas, each.part.region) for each in self.proposals]
        return self.surroundings(np.concatenate(corners))

    def on(self, canvas: Canvas) -> Exhibits:
        """For each pixel of a canvas that holds the stroke."""
        size, count = (self.mask.shape[0], self.mask.shape[1]), len(self.proposals)
        target, everywhere = canvas.plane(size), whole(canvas.shape)
        seen, votes = np.zeros((count, *canvas.shape), np.float32), np.zeros((2, count, *canvas.shape), np.float32)
        for number, (source, logits, part, _) in enumerate(self.proposals):
            plane = source.plane(size)
            seen[number][plane.covered(whole(source.shape), target)] = 1
            placed = plane.resample(logits, whole(source.shape), target, everywhere)
            votes[1, number] = (0.5 + placed / (2 * SURE)).clip(0, 1)
            if (under := plane.covered(part.region, target)) and placed[under].size:
                near = plane.resample(grown(part.pixels).astype(np.float32), part.region, target, under)
                votes[0, number][under] = near * (0.5 + placed[under] / SURE).clip(0, 1)
        traits = np.array([each.traits for each in self.proposals], np.float32).reshape(count, TRAITS)
        area = canvas.shape[0] * canvas.shape[1]
        flat = seen.reshape(count, area), (votes * seen).reshape(2, count, area)
        return Exhibits(self.circumstances, traits, *flat, self._cues(canvas).reshape(-1, CUES))

    def _cues(self, canvas: Canvas) -> np.ndarray:
        """What the prompts, the picture and the corrector say of each pixel: `[height, width, CUES]`."""
        dispute, size = self.dispute, (self.mask.shape[0], self.mask.shape[1])
        agreeing, opposed = self.standing[1::-1] if dispute.removes else self.standing[:2]
        depth, other_side = (dispute.depth + 0.5) * canvas.scale, canvas.shrink(self.mask) != dispute.removes
        to_stroke, to_agreeing, to_opposed, to_edge = (
            distance_to(marked).clip(0, sum(canvas.shape) * 10) / depth
            for marked in (*map(canvas.draw, (dispute.pixels, agreeing, opposed)), other_side)
        )
        picture = resize(self.frame[canvas.region], canvas.shape).astype(np.float32)
        beside = other_side & (to_stroke <= 2)
        colours = self.frame[at(dispute.pixels)], picture[beside] if beside.any() else picture[0, :1]
        like_stroke, like_other_side = (
            1 / (1 + np.square(picture - each.mean(0, np.float32)) @ np.full(3, _CONTRAST**-2, np.float32))
            for each in colours
        )
        source, logits = self.corrected
        plane, corrected = source.plane(size), np.full(canvas.shape, -1, np.float32)
        shown = plane.covered(whole(source.shape), canvas.plane(size))
        if corrected[shown].size:
            placed = plane.resample(logits, whole(source.shape), canvas.plane(size), shown)
            corrected[shown] = np.tanh((-placed if dispute.removes else placed) / SURE)
        nearness = [np.exp(-distance) for distance in (to_stroke, to_stroke / 4, to_edge, to_edge / 4)]
        nearness += [np.exp(-to_agreeing / 2), np.exp(-to_opposed / 2), np.tanh(to_edge - to_stroke)]
        nearness += [to_stroke / (to_stroke + to_opposed + 1e-3)]
        return 2 * np.stack([*nearness, like_stroke, like_other_side, corrected], -1, dtype=np.float32)


def corners_of(canvas: Canvas, region: Region) -> np.ndarray:
    """The frame's pixels just beyond two corners of a canvas's region, `[2, 2]`; none if it is empty."""
    rows, columns = region
    corners = np.array([[columns.start - 1, rows.start - 1], [columns.stop, rows.stop]])
    return canvas.to_frame(corners[: 2 * (rows.stop > rows.start)])


def canvas_of(region: Region, most_pixels: int) -> Canvas:
    """At the frame's own resolution, if that takes no more pixels."""
    area = (region[0].stop - region[0].start) * (region[1].stop - region[1].start)
    return Canvas.shrunk(region, max((area / most_pixels) ** 0.5, 1))
