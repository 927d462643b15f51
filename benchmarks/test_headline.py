"""The default model on 200 frames at 480p, beside SAM 2.1 tiny in transformers in the same run. Made for GPUs.

The clip is a folder of JPEG files, which a short one fills by playing to and fro. Times cover opening it, decoding,
tracking, and drawing each frame's labels at full size.
"""

import time
from importlib.util import find_spec

import numpy as np
import pytest

from benchmarks.footage import SMALL, WEIGHTS, footage
from gis_engine import Engine
from gis_engine.benchmarking.baselines import TransformersBaseline
from gis_engine.benchmarking.clock import ClockedModel
from gis_engine.benchmarking.machine import hardware, peak_memory, versions
from gis_engine.benchmarking.rounds import measure
from gis_engine.benchmarking.run import ROUNDS
from gis_engine.benchmarking.workload import Workload
from gis_engine.evaluation.metrics import object_scores
from gis_engine.models.table import find_model
from gis_engine.prompts import masks_from_labels

FRAMES = 3 if SMALL else 200
BASELINE_FRAMES = 3 if SMALL else 60
CASES = [("fast", 1)] if SMALL else [("balanced", 1), ("fast", 1), ("high", 1), ("balanced", 4), ("balanced", 16)]


def accuracy(clip, labels):
    objects = np.unique(clip.labels[0])[1:].tolist()
    return float(np.mean([object_scores(labels[t], clip.labels[t], objects) for t in range(1, len(labels), 3)]))


@pytest.mark.parametrize(("quality", "objects"), CASES)
def test_rounds(benchmark, tmp_path, quality, objects):
    clip, model = footage(tmp_path, FRAMES, objects), ClockedModel(find_model("sam2"))
    workload = Workload(clip.folder, FRAMES, masks_from_labels(clip.labels[0]))
    start = time.perf_counter()
    engine = Engine(model.spec, WEIGHTS, quality=quality)
    with engine.open(clip.folder, stop=BASELINE_FRAMES) as session:
        labels = [session.annotate(0, workload.prompts), *(result.labels for result in session.propagate())]
    found = {"seconds_to_first_round": time.perf_counter() - start, "jf": accuracy(clip, labels)}
    found |= benchmark.pedantic(measure, (engine, model, workload, 1 if SMALL else 5))[0]
    found |= {"clip": clip.name, "precision": engine.precision, "peak_mib": peak_memory(engine.device)}
    benchmark.extra_info.update(found, hardware=hardware(engine.device), versions=versions())
    print(f"\n{quality}, {objects} objects:", *(f"{kind} {found[kind]['fps']:.0f} fps" for kind in ROUNDS))
    assert found["jf"] > 80

    if quality == "balanced" and objects < 16 and find_spec("transformers"):
        timing = TransformersBaseline(weights=WEIGHTS).time(workload._replace(frames=BASELINE_FRAMES))
        peer = timing.figures() | {"jf": accuracy(clip, timing.labels)}
        peer["ratios"] = {kind: found[kind]["fps"] / peer[kind]["fps"] for kind in ROUNDS}
        benchmark.extra_info["peer"] = peer
        print("SAM 2.1:", *(f"{kind} {peer[kind]['fps']:.1f} fps" for kind in ROUNDS))
