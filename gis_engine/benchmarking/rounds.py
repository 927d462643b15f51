"""The engine's own figures, taken through its public interface."""

import statistics
import time
from collections import deque
from itertools import islice
from operator import attrgetter
from typing import Any

import numpy as np

from gis_engine.benchmarking.clock import ClockedModel, StageClock, percentiles
from gis_engine.benchmarking.workload import Workload
from gis_engine.engine import Engine
from gis_engine.prompts import Mask, Scribble
from gis_engine.session.session import Session

_STROKES = 20
_STROKE_LENGTH = 0.04  # of the picture's height


def measure(engine: Engine, model: ClockedModel, workload: Workload, repeats: int) -> tuple[dict[str, Any], np.ndarray]:
    """The figures, and the first frame's label map. The engine runs `model`, and must be unused to start cold."""
    start = time.perf_counter()
    with engine.open(workload.open()) as session:
        first_labels = session.annotate(0, workload.prompts)
        cold = time.perf_counter() - start
        # Kernels are compiled, and graphs captured, on first use.
        list(islice(session.propagate(), 2))
        strokes = _stroke_seconds(session, first_labels)
    first_masks, first_passes, later_rounds = zip(*(_rounds(engine, workload) for _ in range(repeats)), strict=True)

    model.clock = clock = StageClock(engine.device)
    with engine.open(clock.watch(workload.open())) as session:
        session.annotate(0, workload.prompts)
        results = session.propagate()
        for _ in range(session.pending):
            clock.time("labels", attrgetter("labels"), clock.time("frame", next, results))
    model.clock = None
    figures = {
        "first_mask_ms": {"cold": 1e3 * cold, "warm": 1e3 * statistics.median(first_masks)},
        "stroke_to_mask": percentiles(strokes),
        "first_pass": _rate(workload.frames, first_passes),
        "later_round": _rate(workload.frames - 2, later_rounds),
        "stages": clock.summary(),
    }
    return figures, first_labels


def confirm_last_frame(session: Session) -> None:
    """Annotate it with the masks that it has, so that a later round is due for every object."""
    labels = session.labels(len(session) - 1)
    session.annotate(len(session) - 1, [Mask(object_id, labels == object_id) for object_id in session.objects])


def _rounds(engine: Engine, workload: Workload) -> tuple[float, float, float]:
    """Seconds to the first mask, of the whole first pass, and of a later round's propagation."""
    start = time.perf_counter()
    with engine.open(workload.open()) as session:
        session.annotate(0, workload.prompts)
        first_mask = time.perf_counter() - start
        _propagate(session)
        first_pass = time.perf_counter() - start
        confirm_last_frame(session)
        start = time.perf_counter()
        _propagate(session)
        return first_mask, first_pass, time.perf_counter() - start


def _propagate(session: Session) -> None:
    deque(map(attrgetter("labels"), session.propagate()), maxlen=0)


def _stroke_seconds(session: Session, labels: np.ndarray) -> list[float]:
    """Short strokes on frame 0 that cut into the masks from their edge, so that each one has work to do."""
    height, width = labels.shape
    columns = np.flatnonzero(labels.any(0)) if labels.any() else np.arange(width)
    seconds = []
    for x in columns[np.linspace(0, len(columns) - 1, _STROKES + 1).astype(int)]:
        y = int((labels[:, x] > 0).argmax())
        stroke = Scribble(0, [(x, y), (x, min(y + _STROKE_LENGTH * height, height - 1))])
        start = time.perf_counter()
        session.annotate(0, stroke)
        seconds.append(time.perf_counter() - start)
        session.undo()
    return seconds[1:]  # The first loads the corrector and the stages for crops.


def _rate(frames: int, seconds: tuple[float, ...]) -> dict[str, Any]:
    return {"frames": frames, "fps": frames / statistics.median(seconds), "seconds": [*seconds]}
