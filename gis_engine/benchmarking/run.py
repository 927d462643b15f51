"""A whole benchmark. Each side runs in a new process, so that it starts cold and its peak memory is its own."""

import multiprocessing
import time
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from datetime import datetime, timezone
from typing import Any

import numpy as np

from gis_engine.benchmarking.workload import Workload
from gis_engine.errors import BackendError, GisError
from gis_engine.prompts import Size
from gis_engine.raster_prompts import read_prompts

ROUNDS = "first_pass", "later_round"


def benchmark(
    workload: Workload,
    engine: dict[str, Any],
    repeats: int,
    baselines: Sequence[str],
    baseline_frames: int,
    announce: Callable[[str], None],
) -> dict[str, Any]:
    """The report. `engine` holds `Engine`'s arguments, and `baselines` any of `peer` and `dense`."""
    announce("gis-engine")
    report, labels = _apart(_ours, workload, engine, repeats)
    objects = read_prompts(workload.prompts, Size(*labels.shape)).objects
    clip = {"frames": workload.frames, "width": labels.shape[1], "height": labels.shape[0], "objects": len(objects)}
    report["workload"] = clip | {"covered": float(np.mean(labels > 0)), "repeats": repeats}
    report["baselines"] = {}
    for name in baselines:
        announce(name)
        try:
            figures = _apart(_baseline, name, workload, baseline_frames, labels, objects, engine)
            figures["ratios"] = {kind: report["engine"][kind]["fps"] / figures[kind]["fps"] for kind in ROUNDS}
        except GisError as error:
            figures = {"not_run": str(error)}
        report["baselines"][name] = figures
    return {"date": datetime.now(timezone.utc).isoformat(timespec="seconds"), **report}


def _apart(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        try:
            return process.submit(function, *arguments).result()
        except BrokenExecutor as error:
            raise BackendError("the measuring process died, perhaps for lack of memory") from error


# These two import torch, which the process that waits for them does without.


def _ours(workload: Workload, arguments: dict[str, Any], repeats: int) -> tuple[dict[str, Any], np.ndarray]:
    from gis_engine.benchmarking import machine
    from gis_engine.benchmarking.clock import ClockedModel
    from gis_engine.benchmarking.rounds import measure
    from gis_engine.engine import Engine
    from gis_engine.models.table import find_model

    model = ClockedModel(find_model(arguments["model"]))
    start = time.perf_counter()
    engine = Engine(model.spec, **{name: value for name, value in arguments.items() if name != "model"})
    load = time.perf_counter() - start
    figures, labels = measure(engine, model, workload, repeats)
    settings = {name: arguments[name] for name in ("model", "runtime", "quality")}
    settings |= {"device": str(engine.device), "precision": engine.precision}
    figures = {**settings, "load_ms": 1e3 * load, **figures, "peak_mib": machine.peak_memory(engine.device)}
    return {"hardware": machine.hardware(engine.device), "versions": machine.versions(), "engine": figures}, labels


def _baseline(
    name: str, workload: Workload, frames: int, labels: np.ndarray, objects: list[int], arguments: dict[str, Any]
) -> dict[str, Any]:
    from gis_engine.benchmarking.baselines import DenseBaseline, TransformersBaseline, from_masks
    from gis_engine.benchmarking.machine import peak_memory
    from gis_engine.models.sam2.variants import VARIANTS
    from gis_engine.runtimes.devices import choose_device

    device = arguments["device"]
    # An export's or another model's weights and precision mean nothing to a baseline.
    alike = arguments["model"] in VARIANTS and arguments["runtime"] == "torch"
    shared = {name: arguments[name] for name in (("model", "weights", "device") if alike else ("device",))}
    baseline = (
        TransformersBaseline(**shared)
        if name == "peer"
        else DenseBaseline(**shared, precision=arguments["precision"] if alike else "auto")
    )
    timing = baseline.time(from_masks(workload, frames, labels, objects))
    return timing.figures() | {"peak_mib": peak_memory(choose_device(device))}
