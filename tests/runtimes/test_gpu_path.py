"""The engine's GPU path: on a GPU where there is one, and what can be proved of it without."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from gis_engine import Click, Engine, GisError
from gis_engine.evaluation.made_clips import aquarium
from gis_engine.evaluation.metrics import region_similarity
from gis_engine.models.paper.checkpoint import save_network
from gis_engine.models.paper.config import Config
from gis_engine.models.paper.network import Network
from gis_engine.models.sam2.settings import QUALITIES
from gis_engine.prompts import Size
from gis_engine.runtimes.torch_runtime import TorchRuntime
from gis_engine.torch_private import tree_map
from tests.runtimes.exports import small_paper_weights

# A kernel or a graph that gives way would otherwise pass unseen.
pytestmark = pytest.mark.filterwarnings("error:.*(self-check|CUDA graph):RuntimeWarning")


def two_rounds(engine, clip):
    session = engine.open(clip.frames[:4])
    session.annotate(0, clip.scribbles)
    list(session.propagate())
    session.annotate(3, [Click(k, np.argwhere(clip.labels[3] == k).mean(0)[::-1]) for k in (1, 2)])
    return np.stack([result.labels for result in session.propagate()])


def assert_alike(labels, expected, least):
    assert min(region_similarity(labels == k, expected == k) for k in (1, 2)) > least


class NoHostTensors(TorchDispatchMode):
    """A graph cannot capture a copy from the host; single numbers travel as kernel arguments."""

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        hosted = []
        tree_map(
            lambda x: hosted.append(x) if isinstance(x, torch.Tensor) and x.is_cpu and x.ndim else 0,
            arguments,
        )
        assert not hosted, operation
        return operation(*arguments, **(keywords or {}))


@pytest.mark.parametrize("model", ["sam2", "paper"])
def test_stages_have_fixed_shapes_and_never_look_at_data(model, weights, clip, tmp_path, monkeypatch):
    """They must run on tensors that hold no data, and agree with the CPU's sparse form."""
    if model == "paper":
        torch.manual_seed(0)
        save_network(Network(Config(width=4)), weights := tmp_path / "a.safetensors")
    options = {"quality": "fast" if model == "sam2" else "balanced", "precision": "fp32"}
    expected = two_rounds(Engine(model, weights, "cpu", **options), clip)
    calls = {}

    class Watched(TorchRuntime):
        def load(self, stage, replay=True):
            run = super().load(stage, replay)
            return lambda *arguments: calls.update({stage: arguments}) or run(*arguments)

    monkeypatch.setattr("gis_engine.engine.TorchRuntime", partial(Watched, static_shapes=True))
    assert_alike(two_rounds(Engine(model, weights, "cpu", **options), clip), expected, 0.995)
    assert {type(stage).__name__ for stage in calls} >= {
        "Decode" if model == "sam2" else "Annotate",
        "Step",
        "Blend",
        "Remember",
    }
    assert {type(stage).__name__ for stage in calls} & {"Encode", "ImageEncoder"}
    for stage, arguments in calls.items():
        stage, empty = stage.to("meta"), tree_map(lambda x: x.to("meta"), arguments)
        with torch.inference_mode(), NoHostTensors():
            stage(*empty)


@pytest.mark.parametrize(
    ("options", "cause"), [({"device": "cuda:99"}, "not available"), ({"device": "tpu"}, "auto, cpu")]
)
def test_a_missing_device_is_refused(options, cause):
    with pytest.raises(GisError, match=cause):
        Engine(**options)


def test_a_gpu_that_torch_cannot_use_is_warned_of(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.warns(RuntimeWarning, match="update the driver"):
        assert TorchRuntime().device.type == "cpu"


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16", "auto"])
def test_a_gpu_gives_the_cpus_masks(weights, clip, precision):
    whole_frames = replace(QUALITIES["balanced"], crop_grids=(), key_spacing=1)
    expected = two_rounds(Engine(weights=weights, device="cpu", quality=whole_frames, precision="fp32"), clip)
    assert_alike(two_rounds(Engine(weights=weights, device="cuda", precision=precision), clip), expected, 0.98)


@pytest.mark.gpu
def test_a_round_waits_only_for_its_downloads(weights, clip):
    session = Engine(weights=weights, device="cuda").open(clip.frames)
    session.annotate(0, clip.scribbles)
    results = session.propagate()
    next(results)
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert len(list(results)) == len(session) - 2
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.gpu
def test_graphs_change_nothing_and_resuming_gives_the_unbroken_rounds_logits(weights, tmp_path, monkeypatch):
    clip = aquarium(20, Size(180, 320))

    def logits(engine, stop=None):
        session = engine.open(clip.frames)
        session.annotate(0, clip.scribbles)
        if stop:
            list(islice(session.propagate(), stop))
            session.save(tmp_path / "work.gis")
            session = engine.resume(tmp_path / "work.gis", clip.frames)
        list(session.propagate())
        return np.stack([session.logits(t, 1) for t in range(20)])

    expected = logits(engine := Engine(weights=weights, device="cuda"))
    assert np.array_equal(logits(engine, stop=3), expected)
    monkeypatch.setenv("GIS_ENGINE_CUDA_GRAPHS", "0")
    assert np.array_equal(logits(Engine(weights=weights, device="cuda")), expected)


@pytest.mark.gpu
def test_threads_on_their_own_streams_and_a_small_cache_give_the_same_masks(weights, clip):
    expected = two_rounds(Engine(weights=weights, device="cuda"), clip)
    engine = Engine(weights=weights, device="cuda", cache_bytes=16 << 20)

    def run(_):
        with torch.cuda.stream(torch.cuda.Stream()):
            return two_rounds(engine, clip)

    with ThreadPoolExecutor(4) as pool:
        assert all(np.array_equal(labels, expected) for labels in pool.map(run, range(8)))


@pytest.mark.gpu
def test_a_gpu_runs_the_paper_model(clip, tmp_path):
    weights = small_paper_weights(tmp_path, "ldm")
    found, expected = (
        two_rounds(Engine("paper", weights, device, precision="fp32"), clip) for device in ("cuda", "cpu")
    )
    assert (found == expected).mean() > 0.995
