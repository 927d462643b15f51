"""Examples for the arbiter: robots correct masks on photos, and each dispute's evidence is kept with the truth."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from gis_engine.evaluation.click_robots import OBJECT, careful, sloppy
from gis_engine.evaluation.metrics import region_similarity
from gis_engine.evaluation.robot import scribbles
from gis_engine.masks.canvas import Canvas, resize
from gis_engine.masks.drawing import draw_labels
from gis_engine.masks.parts import depth_in, distance_to, grown, touching
from gis_engine.masks.views import Region, crop_box
from gis_engine.models.base import AnnotationInput
from gis_engine.models.sam2.arbiter import Arbiter
from gis_engine.models.sam2.correction import DRAFT_PIXELS, Correction, correct
from gis_engine.models.sam2.decoding import Look, Looks
from gis_engine.models.sam2.evidence import Evidence, Exhibits, canvas_of
from gis_engine.models.sam2.outlining import outline
from gis_engine.models.sam2.points import PointPrompts
from gis_engine.models.sam2.proposals import Dispute
from gis_engine.models.sam2.segmenter import Sam2Segmenter
from gis_engine.prompts import Click, Scribble
from gis_engine.raster_prompts import NO_PIXELS, RasterPrompts, at, read_prompts

# An example has this many proposals, some of them blank, and this many pixels near the stroke and beyond.
_PROPOSALS, _NEAR, _BEYOND = 24, 320, 192
_LEAST_AREA, _DONE = 150, 0.97
# Encoding takes most of the time. So an object gets this many crops, and one serves for any that overlaps it this much.
_CROPS, _OVERLAP = 2, 0.3


class Example(NamedTuple):
    exhibits: Exhibits
    wrong: np.ndarray  # [P] the share of each pixel that should change
    weights: np.ndarray  # [P] how much of the frame each stands for, against the size of the error and the object


class _Witness(Arbiter):
    """Judges as another arbiter does, and keeps the fullest evidence of each dispute."""

    def __init__(self, arbiter: Arbiter) -> None:
        super().__init__()
        self.arbiter, self.heard = arbiter, dict[Dispute, Evidence]()

    def judge(self, evidence: Evidence, canvas: Canvas) -> np.ndarray:
        self.heard[evidence.dispute] = evidence
        return self.arbiter.judge(evidence, canvas)


class _ThriftyLooks(Looks):
    def __init__(self, looks: Looks) -> None:
        vars(self).update(vars(looks))
        self.crops_left = _CROPS

    def crop(self, region: Region) -> Look:
        if (last := self._last_crop) and (not self.crops_left or self._overlap(region, last.canvas.region) > _OVERLAP):
            return last
        self.crops_left -= 1
        return super().crop(region)

    def _overlap(self, first: Region, second: Region) -> float:
        marks = np.zeros((2, *self.size), bool)
        marks[0][first] = marks[1][second] = True
        return region_similarity(*marks)


class Rehearsal:
    """On one photo."""

    def __init__(
        self, segmenter: Sam2Segmenter, photo: np.ndarray, arbiter: Arbiter, random: np.random.Generator
    ) -> None:
        features, nothing = segmenter.encode(segmenter.prepare(photo)), RasterPrompts()
        frame = AnnotationInput(photo, features, np.zeros(photo.shape[:2], np.uint8), [], nothing, nothing)
        self._looks, self._corrector, self._random = _ThriftyLooks(segmenter.looks(frame)), segmenter.corrector, random
        self._witness = _Witness(arbiter)

    def on(self, truth: np.ndarray, others: list[np.ndarray]) -> Iterator[tuple[Evidence, np.ndarray]]:
        """An object is clicked from nothing, and then mended as if tracked. With each dispute comes its true mask."""
        random, looks = self._random, self._looks
        if np.count_nonzero(truth) < _LEAST_AREA:
            return
        # People take a rider and a bicycle for one object.
        if (beside := [other for other in others if (other & grown(truth)).any()]) and random.random() < 0.4:
            truth = truth | beside[random.integers(len(beside))]
        looks.crops_left, (rows, columns) = _CROPS, crop_box(truth)
        boxed = PointPrompts(NO_PIXELS, NO_PIXELS, (columns.start, rows.start, columns.stop, rows.stop))
        tracked = self._drawn(boxed, truth)[0]
        # Polygons stray from the edge. On their own, they would teach that SAM's edges are never right.
        if random.random() < 0.5 and region_similarity(snapped := self._outlined(boxed), truth) > 0.7:
            truth = snapped
        # Nor have they any holes, as where a strap crosses a coat.
        if random.random() < 0.35:
            place = random.permutation(np.argwhere(depth_in(truth) >= depth_in(truth).max() / 3))[:1, ::-1]
            hole = min(self._drawn(PointPrompts(place, NO_PIXELS)), key=np.count_nonzero)
            truth = truth & ~hole if np.count_nonzero(hole) < 0.25 * np.count_nonzero(truth) else truth
        robot = "careful" if random.random() < 0.65 else "sloppy"
        standing = self._prompts(robot, np.zeros_like(truth), truth)
        yield from self._steer(self._outlined(_points(standing)), truth, standing, robot, int(random.integers(2, 7)))
        if random.random() < 0.6:
            yield from self._steer(self._misread(tracked, standing, others), truth, standing, robot, 2)
        robot = str(random.choice(["careful", "sloppy", "tracing"]))
        yield from self._steer(self._spoiled(tracked), truth, None, robot, 2)

    def _steer(
        self, mask: np.ndarray, truth: np.ndarray, standing: RasterPrompts | None, robot: str, turns: int
    ) -> Iterator[tuple[Evidence, np.ndarray]]:
        outlined = standing is not None
        for _ in range(turns):
            if not mask.any() or region_similarity(mask, truth) > _DONE:
                return
            new = self._prompts(robot, mask, truth)
            standing = new.over(standing, mask)
            correction = Correction(mask, _points(new), _points(standing), outlined)
            mask = standing.impose(correct(self._looks, self._corrector, self._witness, correction)) == OBJECT
            while self._witness.heard:
                yield self._witness.heard.popitem()[1], truth

    def _prompts(self, robot: str, mask: np.ndarray, truth: np.ndarray) -> RasterPrompts:
        traced = scribbles(mask.view(np.uint8), truth.view(np.uint8)) if robot == "tracing" else []
        clicker = sloppy if robot == "sloppy" else careful
        prompts: list[Click | Scribble] = [*traced] or [clicker(mask, truth, self._random)]
        return read_prompts(prompts, self._looks.size)

    def _outlined(self, prompts: PointPrompts) -> np.ndarray:
        return draw_labels({OBJECT: outline(self._looks, prompts)}, self._looks.size) == OBJECT

    def _drawn(self, prompts: PointPrompts, last: np.ndarray | None = None) -> list[np.ndarray]:
        look = self._looks.whole
        candidates = look.decode(prompts, None if last is None else look.as_logits(look.canvas.shrink(last)))
        return [resize(candidate.logits, self._looks.size) > 0 for candidate in candidates]

    def _misread(self, mask: np.ndarray, prompts: RasterPrompts, others: list[np.ndarray]) -> np.ndarray:
        """As a first click gets it wrong: it takes a part, or the object with all that is round it."""
        random = self._random
        candidates = sorted(self._drawn(_points(prompts)), key=np.count_nonzero)
        if random.random() < 0.25:
            return prompts.impose(candidates[0]) == OBJECT
        if np.count_nonzero(candidates[-1]) > 1.5 * np.count_nonzero(mask):
            return prompts.impose(candidates[-1]) == OBJECT
        reach = random.uniform(0.4, 1.2) * np.sqrt(np.count_nonzero(mask))
        distance = distance_to(mask)
        around = np.argwhere((distance > 0) & (distance < reach))[:, ::-1]
        inside = np.concatenate([prompts.inside(OBJECT), random.permutation(around)[:2]])
        crowd = self._drawn(PointPrompts(inside, NO_PIXELS))[0] & (distance < 2 * reach)
        near = [other for other in others if (distance[other] < 0.2 * reach).any()]
        return prompts.impose(np.any([mask, crowd, *near[:2]], 0)) == OBJECT

    def _spoiled(self, mask: np.ndarray) -> np.ndarray:
        """As a tracker gets it wrong: gaps are filled, a part or a side is lost, or something beside it is gained."""
        random, radius = self._random, np.sqrt(np.count_nonzero(mask))
        gains, distance = random.random() < 0.55, distance_to(mask)
        places = np.argwhere((distance > 0) & (distance < 0.4 * radius) if gains else mask)[:, ::-1]
        if not len(places) or random.random() < 0.25:
            gap = random.uniform(0.03, 0.25) * radius
            return mask | (depth_in(distance <= gap) > gap + 1)
        place = places[random.integers(len(places), size=1)]
        ys, xs = np.indices(mask.shape, np.float32)
        away = np.hypot(xs - place[0, 0], ys - place[0, 1]) / radius
        if random.random() < 0.6:
            thing = self._drawn(PointPrompts(place, NO_PIXELS))[random.integers(1, 4)]
            fault = thing & (away < random.uniform(0.6, 1.5))
        else:
            ripples = cv2.resize(
                random.standard_normal((12, 12), np.float32), mask.shape[::-1], interpolation=cv2.INTER_CUBIC
            )
            fault = away < random.uniform(0.25, 0.9) * np.exp(0.25 * ripples)
        spoiled = mask | fault if gains else mask & ~fault
        return spoiled if np.count_nonzero(spoiled) > 0.1 * radius**2 else mask


def _points(prompts: RasterPrompts) -> PointPrompts:
    return PointPrompts(prompts.inside(OBJECT), prompts.outside(OBJECT))


def example_of(evidence: Evidence, truth: np.ndarray, random: np.random.Generator) -> Example:
    """Pixels are drawn more often where they are wrong, proposed or near the stroke, and weighted to make up for it."""
    dispute, near = evidence.dispute, evidence.surroundings()
    side = evidence.mask == dispute.removes
    wrong, beyond = side & (truth != dispute.removes), side.copy()
    beyond[near] = False
    drawn = []
    for region, open_to_change, count in (near, side, _NEAR), (evidence.scope(), beyond, _BEYOND):
        canvas = canvas_of(region, DRAFT_PIXELS)
        exhibits, eligible = evidence.on(canvas), canvas.shrink(open_to_change).ravel()
        sides, wrongs = (resize(each[region].astype(np.float32), canvas.shape).ravel() for each in (side, wrong))
        labels = wrongs / sides.clip(1e-3)
        interest = np.stack([labels, exhibits.votes[0].sum(0), exhibits.cues[:, 0], np.ones_like(labels)])
        interest = interest.astype(float) * eligible + 1e-9
        chances = (interest / (interest.sum(1, keepdims=True) + 1)).sum(0)
        chosen = random.choice(len(chances), count, p=(chances := chances / chances.sum()))
        weights = eligible[chosen] / (chances[chosen] * count * canvas.scale**2)
        seen, votes, cues = exhibits.seen[:, chosen], exhibits.votes[..., chosen], exhibits.cues[chosen]
        drawn.append((seen, votes, cues.T, labels[chosen], weights))
    seen, votes, cues, labels, weights = (np.concatenate(each, -1) for each in zip(*drawn, strict=True))
    blanks = (0, _PROPOSALS - len(seen)), (0, 0)
    padded = np.pad(exhibits.traits, blanks), np.pad(seen, blanks), np.pad(votes, ((0, 0), *blanks))
    wrong[at(dispute.pixels)] = True
    error, union = np.count_nonzero(touching(wrong, dispute.pixels).pixels), np.count_nonzero(truth | evidence.mask)
    # By the object's size alone, a few gross errors would be all that counts.
    weights /= np.sqrt((error + 0.01 * union) * union)
    return Example(Exhibits(evidence.circumstances, *padded, cues.T), labels, weights.astype(np.float32))
