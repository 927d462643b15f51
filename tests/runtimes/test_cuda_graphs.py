"""The code for graphs, streams and copies, on the stand-in. Eager runs on the CPU are the oracle."""

import gc
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
import pytest
import torch

from gis_engine import Engine, Mask
from gis_engine.evaluation.made_clips import aquarium
from gis_engine.models.base import Prediction, Reliability
from gis_engine.models.sam2.settings import QUALITIES
from gis_engine.ops.branches import together
from gis_engine.prompts import Size
from gis_engine.runtimes import cuda_graphs
from gis_engine.runtimes.cuda_graphs import Graphs
from gis_engine.runtimes.torch_runtime import TorchRuntime
from tests.runtimes.cuda_stand_in import Gpu, RuleBrokenError
from tests.runtimes.exports import small_paper_weights
from tests.toy_model import ToySegmenter, toy_spec

CPU = torch.device("cpu")
SIDE = 16


@pytest.fixture
def gpu(monkeypatch):
    return Gpu(monkeypatch)


class Drifting(ToySegmenter):
    """Tensors alone: each frame moves the masks along, by a state that has a fixed part and a changing one."""

    def encode(self, image):
        return torch.tensor([image[0, 0, 0] / 64], dtype=torch.float32)

    def encode_many(self, images):
        return [self.encode(image) for image in images]

    def begin(self, origin):
        masks = super().begin(origin).float()
        return masks.mean((1, 2)), masks

    def step(self, state, features):
        moved, offset = together(lambda: 8 * state[1].roll(1, 2) - 4, lambda: state[0] + features)
        return Prediction(moved + offset[:, None, None], None)

    def remember(self, state, features, logits, outputs):
        return (state[0], logits.sigmoid()), Reliability(logits.sigmoid().mean((1, 2)), logits[:, :2, :2].sigmoid())

    def narrow(self, state, rows):
        return tuple(x[rows] for x in state)


def drifting_engine(gpu=None):
    spec = replace(toy_spec(), segmenter=lambda settings, stages, runtime, size: Drifting(size))
    engine = Engine(spec, device="cpu", precision="fp32")
    if gpu:
        gpu.adopt(engine._model.runtime, encode_batch=3)
    return engine


def stripes(objects, seed):
    columns = np.random.default_rng(seed).random((objects, SIDE)) < 0.5
    return [Mask(k + 1, (np.arange(SIDE) == k)[:, None] & columns[k]) for k in range(objects)]


def two_rounds(engine, objects, seed, frames=6):
    """Yields each result's logits and score. In the second round one object stops early."""
    session = engine.open([np.full((SIDE, SIDE, 3), (seed + 7 * t) % 64, np.uint8) for t in range(frames)])
    for annotated in ([(0, objects)], [(2, 1), (frames - 1, objects)]):
        for frame, count in annotated:
            session.annotate(frame, stripes(count, seed + frame))
        for result in session.propagate():
            yield result.frame, result.score, result.logits(1).tolist(), result.labels.tolist()


def test_interleaved_videos_cause_few_captures_and_keep_their_own_results(gpu):
    order = random.Random(0)
    videos = [(1 + seed % 16, seed) for seed in range(200)]
    found, engine = [[] for _ in videos], drifting_engine(gpu)
    with gpu.running():
        running = {seed: islice(two_rounds(engine, objects, seed, 4), 6) for objects, seed in videos}
        while running:
            seed = order.choice(list(running))
            if results := list(islice(running[seed], 2)):
                found[seed] += results
            else:
                del running[seed]
            if seed == 7:  # Other engines come and go, and destroy their graphs.
                next(two_rounds(drifting_engine(gpu), 1, 0))
                gc.collect(1)
    assert len(engine._model.runtime.graphs._graphs) <= 2 * 16 and gpu.replays > 800
    eager = drifting_engine()
    assert found[:40] == [list(islice(two_rounds(eager, *video, 4), 6)) for video in videos[:40]]


def test_threads_on_streams_of_their_own_share_the_graphs(gpu):
    engine = drifting_engine(gpu)

    def run(seed):
        with gpu.running(), gpu.stream(torch.cuda.Stream()):
            return list(two_rounds(engine, 1 + seed % 2, seed))

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(run, range(8)))
    assert found == [list(two_rounds(drifting_engine(), 1 + seed % 2, seed)) for seed in range(8)]
    assert gpu.captures <= 4


def test_shapes_beyond_the_limit_run_eagerly(gpu, monkeypatch):
    monkeypatch.setattr(cuda_graphs, "MOST_GRAPHS", 1)
    with gpu.running():
        found = list(two_rounds(drifting_engine(gpu), 3, 0))
    assert found == list(two_rounds(drifting_engine(), 3, 0)) and gpu.captures == 1


def reads_back(x):
    return x * x.sum().item()


def changes_with_each_call(x, calls=iter(range(1, 99))):  # noqa: B008
    return x * next(calls)


@pytest.mark.parametrize(("stage", "cause"), [(reads_back, "capture failed"), (changes_with_each_call, "self-check")])
def test_a_stage_that_cannot_be_replayed_gives_way_with_a_warning(gpu, stage, cause):
    graphs = Graphs(CPU)
    with gpu.running():
        assert graphs.call(torch.neg, torch.ones(2)).tolist() == [-1, -1]
        with pytest.warns(RuntimeWarning, match=cause):
            first = graphs.call(stage, torch.ones(2))
        assert graphs.call(stage, torch.full((2,), 2.0))[0] > 2 * first[0]
        gc.collect(1)
        assert graphs.call(torch.neg, torch.full((2,), 3.0)).tolist() == [-3, -3]
    assert gpu.captures == 2 and gc.isenabled()


def test_the_stand_in_notices_a_race_and_a_lost_workspace(gpu):
    with gpu.running():
        x = torch.ones(2)
        with gpu.stream(torch.cuda.Stream()), pytest.raises(RuleBrokenError, match="two streams"):
            x + 1
        graphs = Graphs(CPU)
        for length in (1, 2):
            graphs.call(torch.neg, torch.ones(length))
        del graphs._graphs[0], graphs._made[next(iter(graphs._made))]
        with pytest.raises(RuleBrokenError, match="workspace"):
            graphs.call(torch.neg, torch.ones(2))


@pytest.mark.parametrize("model", ["sam2", "paper"])
def test_a_model_replays_as_it_runs_and_resumes_in_mid_round(gpu, model, weights, tmp_path, monkeypatch):
    fast, clip = QUALITIES["fast"], aquarium(5, Size(64, 96))
    small = replace(fast, grids=((6, 10),), key_spacing=1, coarse_context=False, memory=replace(fast.memory, tokens=40))
    arguments = (weights, "cpu", "torch", small) if model == "sam2" else (small_paper_weights(tmp_path, "iap"), "cpu")
    monkeypatch.setattr("gis_engine.engine.TorchRuntime", partial(TorchRuntime, static_shapes=True))

    def rounds(engine):
        session, found = engine.open(clip.frames), []
        for frame in (0, 4):
            session.annotate(frame, [Mask(k, clip.labels[frame] == k) for k in (1, 2)])
            found += islice(session.propagate(), 1)
            session.save(tmp_path / "work.gis", overwrite=True)
            session = engine.resume(tmp_path / "work.gis", clip.frames)
            found += session.propagate()
        return np.stack([result.logits(2) for result in found]), [result.score for result in found]

    logits, scores = rounds(Engine(model, *arguments, precision="fp32"))
    engine = Engine(model, *arguments, precision="fp32")
    gpu.adopt(engine._model.runtime, encode_batch=3)
    with gpu.running():
        replayed = rounds(engine)
    np.testing.assert_allclose(replayed[0], logits, atol=0.02)
    np.testing.assert_allclose(replayed[1], scores, atol=1e-3)
    assert None not in engine._model.runtime.graphs._made.values() and (logits > 0).any()
