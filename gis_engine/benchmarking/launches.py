"""Counting what a frame asks of an H100, with no GPU: the real code runs on tensors that hold no data.

A *kernel* is anything that the GPU runs, a copy too. A *host call* starts one, or replays a graph, or records or waits
for an event. Kernels that a library starts within one of torch's operations count as one.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

from gis_engine.errors import BackendError
from gis_engine.masks.views import Crop
from gis_engine.models.base import ConditioningFrame, Origin
from gis_engine.models.spec import Checkpoint, ModelSpec, Settings, WeightsPath
from gis_engine.ops import backends, self_check
from gis_engine.ops.attention import ATTENTION
from gis_engine.ops.distance import DISTANCE
from gis_engine.ops.fusion import Fuser
from gis_engine.ops.transfer import TRANSFER
from gis_engine.prompts import Size
from gis_engine.runtimes import cuda_streams, torch_runtime
from gis_engine.runtimes.loaded_model import from_checkpoint
from gis_engine.session.last_round import LastRound
from gis_engine.session.pipeline import Pipeline
from gis_engine.torch_private import TorchDispatchMode, launches_nothing, tree_leaves

META = torch.device("meta")
_OURS = {f"gis_engine::{each.name}": each for each in (ATTENTION, DISTANCE, TRANSFER)}


class TritonLaunch(NamedTuple):
    kernel: Any
    grid: tuple[int, ...]
    arguments: tuple[Any, ...]
    options: dict[str, Any]


@dataclass
class Trace:
    kernels: list[str] = field(default_factory=list)
    host_calls: int = 0
    triton_launches: list[TritonLaunch] = field(default_factory=list)
    capturing: list[str] | None = None

    def call(self, *kernels: str) -> None:
        (self.kernels if self.capturing is None else self.capturing).extend(kernels)
        self.host_calls += self.capturing is None


class _Operations(TorchDispatchMode):
    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self._trace = trace

    def __torch_dispatch__(self, operation: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = {name: value for name, value in (keywords or {}).items() if name != "pin_memory"}
        if ours := _OURS.get(operation.name()):
            complete = ours.complete(arguments)[:-1]
            with self:
                backends.kernel(ours, "triton")(result := ours.empty_result(*complete), *complete)
            return result
        downloads = operation is torch.ops.aten.copy_.default and arguments[0].is_cpu
        result = arguments[0].zero_() if downloads else operation(*arguments, **keywords)
        on_device = any(isinstance(x, Tensor) and x.is_meta for x in tree_leaves((arguments, result)))
        if on_device and not launches_nothing(operation):
            self._trace.call(str(operation))
        return result


@contextmanager
def dry_gpu() -> Iterator[Trace]:
    """Within this, a `TorchRuntime` has the form that it has on a GPU, and its work is listed instead of done."""
    try:
        import triton
    except ImportError as error:
        raise BackendError("counting launches needs Triton: in a clone, pip install '.[triton]'") from error
    trace = Trace()

    def record_event() -> SimpleNamespace:
        trace.call()
        return SimpleNamespace(synchronize=trace.call)

    def graph() -> SimpleNamespace:
        kernels: list[str] = []
        return SimpleNamespace(
            capture_begin=lambda *_, **__: setattr(trace, "capturing", kernels),
            capture_end=lambda: setattr(trace, "capturing", None),
            replay=lambda: trace.call(*kernels),
        )

    def launcher(kernel: Any, grid: tuple[int, ...]) -> Callable[..., None]:
        def start(*arguments: Any, **options: Any) -> None:
            trace.triton_launches.append(TritonLaunch(kernel, grid, arguments, options))
            trace.call(kernel.__name__)

        return start

    stream = SimpleNamespace(wait_stream=lambda other: trace.call(), record_event=record_event)
    autocast = torch.autocast
    with ExitStack() as stack:
        for owner, name, stand_in in [
            (torch.cuda, "CUDAGraph", graph),
            (torch.cuda, "graph_pool_handle", tuple),
            (torch.cuda, "current_stream", lambda device=None: stream),
            (torch.cuda, "device", nullcontext),
            (torch.cuda, "stream", nullcontext),
            (torch, "autocast", lambda kind, enabled: autocast("cpu", enabled=enabled)),
            (cuda_streams, "new_stream", lambda device: stream),
            (torch_runtime, "choose_device", lambda name: META),
            (torch_runtime, "triton_refusal", lambda device, dtype: None),
            (torch_runtime, "Fuser", lambda dtype: Fuser(dtype, checks=False)),
            (self_check, "disagreement", lambda *_, **__: None),
            (triton.JITFunction, "__getitem__", launcher),
        ]:
            stack.enter_context(patch.object(owner, name, stand_in))
        stack.enter_context(_Operations(trace))
        yield trace


def count_launches(
    spec: ModelSpec, weights: WeightsPath, settings: Settings, size: Size, objects: int
) -> dict[str, dict[str, float]]:
    """Kernels and host calls a frame, once a sweep is under way. The encoder's are shared over its batch."""
    checkpoint = spec.load(weights, settings, True)
    with dry_gpu() as trace:
        return trace_rounds(trace, spec, checkpoint, size, objects)


def trace_rounds(
    trace: Trace, spec: ModelSpec, checkpoint: Checkpoint, size: Size, objects: int
) -> dict[str, dict[str, float]]:
    counts = {}
    runtime = torch_runtime.TorchRuntime(precision="bf16")
    model = from_checkpoint(spec, checkpoint, runtime)
    pipeline, batch = Pipeline(model, size), runtime.encode_batch
    picture, mask = np.zeros((*size, 3), np.uint8), Crop.of(np.ones(size, bool))
    images = [pipeline.segmenter.prepare(picture)] * batch
    features = pipeline.segmenter.encode(images[0])
    conditioning = {0: ConditioningFrame(pipeline.memorise(picture, features, mask), 1)}
    state = pipeline.segmenter.begin(Origin(0, 1, features, [mask] * objects, [conditioning] * objects))
    earlier = LastRound(np.zeros((objects, *pipeline.segmenter.plane.shape), np.float32), np.ones(objects, np.float32))
    # Each kind runs twice, since the first time captures its graphs.
    for kind, last_round in [("first_pass", None)] * 2 + [("later_round", earlier)] * 2:
        trace.kernels, trace.host_calls = [], 0
        for each in [features] * batch if last_round else pipeline.segmenter.encode_many(images):
            state, wait = pipeline.step(state, each, last_round)
            wait()
        counts[kind] = {"kernels": len(trace.kernels) / batch, "host_calls": trace.host_calls / batch}
    return counts
