"""The default model beside SAM 2.1 tiny in transformers and our own layers run dense, on one clip in one run.

Times are per frame. GIS_BENCH_BASELINES chooses among `peer,dense`; empty, it leaves both out.
"""

import os
from importlib.util import find_spec

import cv2
import numpy as np
import pytest

from benchmarks.footage import SMALL, WEIGHTS, footage
from gis_engine import Engine, Mask
from gis_engine.benchmarking.baselines import DenseBaseline, TransformersBaseline, from_masks
from gis_engine.benchmarking.workload import Workload
from gis_engine.evaluation import robot
from gis_engine.evaluation.click_robots import careful
from gis_engine.evaluation.metrics import object_scores
from gis_engine.io.images import read_frame
from gis_engine.io.video import list_images
from gis_engine.models.sam2.decoding import Looks
from gis_engine.prompts import masks_from_labels

FRAMES = 3 if SMALL else 24
REPEATS = 1 if SMALL else 3
QUALITIES = ["fast"] if SMALL else ["fast", "balanced", "high"]
BASELINE_FRAMES = min(FRAMES, 12)
BASELINES = os.environ.get(
    "GIS_BENCH_BASELINES", "" if SMALL else "peer,dense" if find_spec("transformers") else "dense"
)


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return footage(tmp_path_factory.mktemp("clip"), FRAMES)


@pytest.fixture(scope="module", params=QUALITIES)
def engine(request):
    return Engine(weights=WEIGHTS, quality=request.param)


def accuracy(clip, labels):
    return float(np.mean([object_scores(labels[t], clip.labels[t], [1]) for t in range(1, len(labels))]))


@pytest.fixture(scope="module")
def baselines(clip):
    """Each runs once, for all the qualities."""
    workload = from_masks(Workload(clip.folder, FRAMES, []), BASELINE_FRAMES, clip.labels[0], [1])
    makers = {"peer": lambda: TransformersBaseline(weights=WEIGHTS), "dense": lambda: DenseBaseline(weights=WEIGHTS)}
    timings = {name: makers[name]().time(workload) for name in BASELINES.replace(",", " ").split()}
    return {name: timing.figures() | {"jf": accuracy(clip, timing.labels)} for name, timing in timings.items()}


def record(benchmark, engine, clip, frames, baselines=None, kind=None):
    seconds = benchmark.stats.stats.median / frames
    benchmark.extra_info.update(clip=clip.name, device=str(engine.device), precision=engine.precision)
    benchmark.extra_info.update(ms_per_frame=1e3 * seconds, fps=1 / seconds)
    for name, figures in (baselines or {}).items():
        rate = figures[kind]
        benchmark.extra_info[name] = {"precision": figures["precision"], "jf": figures["jf"], **rate}
        benchmark.extra_info[f"over_{name}"] = 1 / (seconds * rate["fps"])


def first_pass(engine, clip):
    session = engine.open(clip.folder)
    labels = [session.annotate(0, masks_from_labels(clip.labels[0]))]
    return session, labels + [result.labels for result in session.propagate()]


def test_first_pass(benchmark, engine, clip, baselines):
    """Opening, decoding, encoding, tracking and full-size labels."""
    _, labels = benchmark.pedantic(first_pass, (engine, clip), rounds=REPEATS, warmup_rounds=1)
    record(benchmark, engine, clip, FRAMES, baselines, "first_pass")
    benchmark.extra_info.update(
        jf=accuracy(clip, labels), jf_on_baseline_frames=accuracy(clip, labels[:BASELINE_FRAMES])
    )
    assert accuracy(clip, labels) > 80


def test_later_round(benchmark, engine, clip, baselines):
    """From a second annotated frame, over cached frames, blended with the first round."""
    session, _ = first_pass(engine, clip)

    def annotate():
        session.annotate(FRAMES - 1, masks_from_labels(clip.labels[-1]))

    labels = benchmark.pedantic(
        lambda: [result.labels for result in session.propagate()],
        setup=annotate,
        rounds=2 * REPEATS - 1,
        warmup_rounds=1,
    )
    assert len(labels) == FRAMES - 2
    record(benchmark, engine, clip, len(labels), baselines, "later_round")


def test_tracker(benchmark, engine, clip):
    frames = [read_frame(path) for path in list_images(clip.folder)]

    def run():
        tracker = engine.track(frames[0], clip.labels[0])
        return [tracker.first_labels, *(tracker.step(frame).labels for frame in frames[1:])]

    assert accuracy(clip, benchmark.pedantic(run)) > 80
    record(benchmark, engine, clip, FRAMES)


@pytest.mark.parametrize("height", [96] if SMALL else [480, 1080])
@pytest.mark.parametrize("kind", ["strokes", "large click", "small click", "small click again"])
def test_correction(benchmark, engine, clip, kind, height, monkeypatch):
    """From a correction on a cached frame to its mask. Only a click `again` may reuse the last crop."""
    size = round(clip.labels.shape[2] * height / clip.labels.shape[1]), height
    picture = cv2.resize(read_frame(list_images(clip.folder)[0]), size, interpolation=cv2.INTER_CUBIC)
    truth = cv2.resize((clip.labels[0] == 1).astype(np.float32), size) > 0.5
    # The mask lacks its lower part, and for strokes is shifted too.
    kept = np.arange(height) < np.quantile(truth.nonzero()[0], 0.97 if "small" in kind else 0.6)
    before = np.roll(truth, height // 160 * (kind == "strokes"), 1) & kept[:, None]
    prompts = robot.scribbles(before.view(np.uint8), truth) if kind == "strokes" else careful(before, truth, None)
    crops, crop = [], Looks.crop
    monkeypatch.setattr(Looks, "crop", lambda *arguments: crops.append(1) or crop(*arguments))

    def setup():
        session = engine.open([picture])
        session.annotate(0, Mask(1, before))
        if "again" in kind:
            session.annotate(0, prompts)
            session.undo()
        return (session,), {}

    after = benchmark.pedantic(
        lambda session: session.annotate(0, prompts), setup=setup, rounds=2 * REPEATS - 1, warmup_rounds=1
    )
    benchmark.extra_info["zooms"] = bool(crops)
    assert (after != truth).sum() < (before != truth).sum()


@pytest.mark.parametrize("objects", [3] if SMALL else [1, 3, 16])
def test_objects(benchmark, tmp_path, objects):
    engine, clip = Engine(weights=WEIGHTS), footage(tmp_path, min(FRAMES, 12), objects)
    _, labels = benchmark.pedantic(first_pass, (engine, clip), warmup_rounds=0 if SMALL else 1)
    assert len(np.unique(labels[-1])) == objects + 1
    record(benchmark, engine, clip, len(labels))
