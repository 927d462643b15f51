"""TensorRT: building engines with TensorRT-RTX, which needs no GPU; our side of a run; and a real run."""

import ctypes
import os
import sys
from contextlib import nullcontext
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch

from gis_engine import Engine, GisError
from gis_engine.runtimes import tensorrt_runtime
from gis_engine.runtimes.export_runtime import PLUGINS_VARIABLE, ExportRuntime
from gis_engine.runtimes.manifest import read_export
from gis_engine.runtimes.tensorrt_engines import build_engine
from tests.runtimes.exports import least_overlap, small_clip, two_rounds_each


@pytest.fixture(scope="module")
def build():
    trt = pytest.importorskip("tensorrt_rtx")
    logger = trt.Logger(trt.Logger.WARNING)

    def for_an_ampere_card(config):
        config.num_compute_capabilities = 1
        config.set_compute_capability(trt.ComputeCapability.SM86, 0)

    return lambda path, manifest: build_engine(trt, logger, path, manifest, for_an_ampere_card)


@pytest.mark.parametrize("model", ["sam2", "iap", "ldm", "ltm"])
def test_every_stage_builds(build, request, paper_export, model):
    folder, manifest = read_export(
        request.getfixturevalue("sam2_export") if model == "sam2" else paper_export(model)[0]
    )
    for name, stage in manifest.stages.items():
        # An engine holds the weights.
        assert len(build(folder / name, manifest)) > stage.bytes / 2


def test_a_file_that_is_not_onnx_is_refused(build, tmp_path):
    (tmp_path / "step.onnx").write_text("something else")
    with pytest.raises(GisError, match="cannot read"):
        build(tmp_path / "step.onnx", None)


class StandInContext:
    """TensorRT's execution context, as its documentation describes it, on ONNX Runtime and host addresses."""

    def __init__(self, model):
        self.session, self.shapes, self.addresses, self.memory = onnxruntime.InferenceSession(model), {}, {}, None

    def set_input_shape(self, name, shape):
        assert self.shapes.setdefault(name, shape) == shape, "a graph may have captured this context"
        self.memory = None
        return True

    def set_tensor_address(self, name, address):
        assert address % 64 == 0  # torch's CPU tensors start at multiples of 64, and a GPU's of 512
        self.addresses[name] = address
        return True

    def update_device_memory_size_for_shapes(self):
        return 256

    def set_device_memory(self, memory, size):
        self.memory = size

    def execute_async_v3(self, stream):
        inputs = {}
        for each in self.session.get_inputs():
            dtype = np.dtype(each.type[len("tensor(") : -1].replace("float", "float32"))
            shape = self.shapes[each.name]
            content = ctypes.string_at(self.addresses[each.name], int(np.prod(shape)) * dtype.itemsize)
            inputs[each.name] = np.frombuffer(content, dtype).reshape(shape)
        for each, result in zip(self.session.get_outputs(), self.session.run(None, inputs), strict=True):
            ctypes.memmove(self.addresses[each.name], result.tobytes(), result.nbytes)
        return self.memory == 256


@pytest.fixture
def stand_in(monkeypatch, tmp_path):
    """A TensorRT whose engines are the ONNX files themselves, on a card that is the CPU."""

    def deserialize(model):
        return SimpleNamespace(create_execution_context=lambda _: StandInContext(model)) if model[8:] else None

    def start_on_the_cpu(runtime, folder, manifest, device, can_capture):
        start(runtime, folder, manifest, torch.device("cpu"), can_capture)
        if isinstance(runtime, tensorrt_runtime.TensorRtRuntime):
            runtime._stream, runtime._turn = SimpleNamespace(cuda_stream=1), nullcontext

    trt, start = module_from_spec(ModuleSpec("tensorrt", None)), ExportRuntime.__init__
    trt.__version__, trt.built, trt.card = "10.3.0", [], SimpleNamespace(name="Orin (nvgpu)", major=8, minor=7)
    trt.Runtime = lambda _: SimpleNamespace(deserialize_cuda_engine=deserialize)
    trt.ExecutionContextAllocationStrategy = SimpleNamespace(USER_MANAGED=2)
    monkeypatch.setitem(sys.modules, "tensorrt", trt)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: trt.card)
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(ExportRuntime, "__init__", start_on_the_cpu)
    monkeypatch.setattr(tensorrt_runtime, "choose_device", lambda _: torch.device("cuda", 0))
    monkeypatch.setattr(tensorrt_runtime, "_logger", lambda _: None)
    monkeypatch.setattr(tensorrt_runtime, "build_engine", lambda *x: trt.built.append(x[2]) or x[2].read_bytes())
    return trt


def scores(engine):
    clip = small_clip()
    tracker = engine.track(clip.frames[0], clip.scribbles)
    return [tracker.step(frame).score for frame in clip.frames[1:]]


def test_the_runtime_binds_every_tensor(paper_export, stand_in):
    folder, weights = paper_export("ltm")
    expected = scores(Engine("paper", weights, "cpu", precision="fp32"))
    assert scores(Engine("paper", folder, runtime="tensorrt")) == pytest.approx(expected, rel=1e-3)


def test_engines_are_built_once_for_each_card_and_version(paper_export, stand_in, tmp_path):
    def builds():
        stand_in.built.clear()
        Engine("paper", paper_export("ltm")[0], runtime="tensorrt").open(small_clip().frames)
        return len(stand_in.built)

    assert (builds(), builds()) == (5, 0)
    next(tmp_path.glob("gis-engine/*/*.engine")).write_bytes(b"cut")
    assert (builds(), builds()) == (1, 0)
    stand_in.card.name = "H100"
    assert builds() == 5
    stand_in.__version__ = "11.1.0.106"
    assert builds() == 5
    stand_in.__version__ = "8.6.1"
    with pytest.raises(GisError, match="too old"):
        builds()


def test_plugin_nodes_need_the_library(paper_export, stand_in, monkeypatch):
    folder, _ = paper_export("ldm", plugins=True)
    assert read_export(folder)[1].stages["step-160x128.onnx"].plugins == ["GisLocalDistance"]
    monkeypatch.delenv(PLUGINS_VARIABLE, raising=False)
    with pytest.raises(GisError, match=f"set {PLUGINS_VARIABLE}"):
        Engine("paper", folder, runtime="tensorrt")
    monkeypatch.setenv(PLUGINS_VARIABLE, __file__)
    with pytest.raises(GisError, match="cannot open the plugins"):
        Engine("paper", folder, runtime="tensorrt")


@pytest.mark.gpu
def test_tensorrt_gives_the_cpus_masks(request, weights, clip):
    pytest.importorskip("tensorrt")
    sam2_export = request.getfixturevalue("sam2_export")
    reference = Engine(weights=weights, device="cpu", quality="fast", precision="fp32")
    engine = Engine(weights=sam2_export, runtime="tensorrt", quality="fast")
    expected, labels = two_rounds_each([reference, engine], clip.frames, clip.labels)
    assert least_overlap(labels, expected) >= 0.98


@pytest.mark.gpu
@pytest.mark.skipif(PLUGINS_VARIABLE not in os.environ, reason=f"needs the plugin library in {PLUGINS_VARIABLE}")
@pytest.mark.parametrize("neighbor", ["ldm", "ltm"])
def test_the_plugins_run_in_tensorrt(paper_export, neighbor):
    pytest.importorskip("tensorrt")
    (folder, weights), clip = paper_export(neighbor, plugins=True), small_clip()
    engines = Engine("paper", weights, "cpu", precision="fp32"), Engine("paper", folder, runtime="tensorrt")
    expected, labels = two_rounds_each(engines, clip.frames, clip.labels)
    assert (labels == expected).mean() > 0.995
