"""DAVIS's semi-supervised protocol: track each object from the first true mask that shows it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gis_engine.engine import Engine
from gis_engine.errors import InputError
from gis_engine.evaluation.davis import Clip
from gis_engine.evaluation.metrics import object_scores
from gis_engine.prompts import Mask


@dataclass(frozen=True)
class Tracked:
    """J and F are in percent, one for each object."""

    name: str
    j: tuple[float, ...]
    f: tuple[float, ...]
    frames: int
    seconds: float
    objects: tuple[int, ...] = ()  # their ids, within one clip

    def summary(self) -> dict[str, float]:
        j, f = float(np.mean(self.j)), float(np.mean(self.f))
        return {"objects": len(self.j), "J&F": (j + f) / 2, "J": j, "F": f, "fps": self.frames / self.seconds}

    def by_object(self) -> dict[int, dict[str, float]]:
        return {i: {"J&F": (j + f) / 2, "J": j, "F": f} for i, j, f in zip(self.objects, self.j, self.f, strict=True)}


def together(clips: Sequence[Tracked]) -> Tracked:
    """All the clips as one; as in DAVIS, every object counts the same."""
    j, f = (tuple(value for clip in clips for value in getattr(clip, name)) for name in "jf")
    return Tracked("mean", j, f, sum(clip.frames for clip in clips), sum(clip.seconds for clip in clips))


def track_clip(engine: Engine, clip: Clip) -> Tracked:
    """The time covers reading, encoding, tracking and drawing labels.

    An object is scored on the labelled frames after its first, apart from the clip's last.
    """
    start = time.perf_counter()
    with engine.open(clip.frames) as session:
        seconds, names = time.perf_counter() - start, session.video.names
        entrances = clip.entrances(names, session.size)
        for frame, truth in clip.truths(names[: max(entrances.values()) + 1], session.size):
            start = time.perf_counter()
            if masks := [Mask(i, truth == i) for i, first in entrances.items() if first == frame]:
                session.annotate(frame, masks)
            seconds += time.perf_counter() - start
        start = time.perf_counter()
        for result in session.propagate():
            _ = result.labels
        seconds += time.perf_counter() - start
        scores: dict[int, list[np.ndarray]] = {}
        for frame, truth in clip.truths(names[:-1], session.size):
            entered = [i for i, first in entrances.items() if first < frame]
            for object_id, score in zip(entered, object_scores(session.labels(frame), truth, entered), strict=True):
                scores.setdefault(object_id, []).append(score)
    if not scores:
        raise InputError(f"{clip.name} has no labelled frame between its first and its last")
    objects = tuple(sorted(scores))
    j, f = np.transpose([np.mean(scores[i], 0) for i in objects]).tolist()
    return Tracked(clip.name, tuple(j), tuple(f), len(names), seconds, objects)
