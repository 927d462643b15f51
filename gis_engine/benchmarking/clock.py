"""Timing an engine's stages."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from gis_engine.models.base import Segmenter
from gis_engine.models.spec import ModelSpec

# A GPU encodes in batches, and runs the last two within one graph. `frame` is all the wait for a result.
_ON_THE_DEVICE = "encode", "encode_many", "annotate", "begin", "step", "remember", "frame"
_ON_THE_HOST = "read", "prepare", "labels"
STAGES = "read", "prepare", *_ON_THE_DEVICE, "labels"


def percentiles(seconds: Sequence[float]) -> dict[str, float]:
    """In milliseconds. Each is the time of a real call, so with few calls p99 is the slowest."""
    ranks = np.percentile(seconds, [50, 95, 99], method="inverted_cdf") * 1e3
    return {"calls": len(seconds), **dict(zip(("p50_ms", "p95_ms", "p99_ms"), ranks.tolist(), strict=True))}


class StageClock:
    """It waits for a GPU around each stage, which slows the whole: keep it out of passes that measure fps."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._seconds: dict[str, list[float]] = defaultdict(list)

    def time(self, stage: str, function: Callable[..., Any], *arguments: object) -> Any:
        self._wait(stage)
        start = time.perf_counter()
        result = function(*arguments)
        self._wait(stage)
        self._seconds[stage].append(time.perf_counter() - start)
        return result

    def watch(self, subject: Any) -> Any:
        """A stand-in for a segmenter or a video, whose stages are timed."""
        return _Watched(subject, self)

    def summary(self) -> dict[str, dict[str, float]]:
        return {stage: percentiles(self._seconds[stage]) for stage in STAGES if stage in self._seconds}

    def _wait(self, stage: str) -> None:
        # The host's stages may run on a reader thread, beside the device's work.
        if self._device.type == "cuda" and stage not in _ON_THE_HOST:
            torch.cuda.synchronize(self._device)


class _Watched:
    def __init__(self, subject: Any, clock: StageClock) -> None:
        for name in (name for name in dir(subject) if not name.startswith("_")):
            member = getattr(subject, name)
            setattr(self, name, partial(clock.time, name, member) if name in STAGES else member)
        self._subject = subject

    def __len__(self) -> int:
        return len(self._subject)


class ClockedModel:
    """Sessions that are opened on `spec` while `clock` is set report their stages to it."""

    def __init__(self, spec: ModelSpec) -> None:
        self.clock: StageClock | None = None

        def segmenter(*arguments: Any) -> Segmenter:
            plain = spec.segmenter(*arguments)
            return self.clock.watch(plain) if self.clock else plain

        self.spec = replace(spec, segmenter=segmenter)
