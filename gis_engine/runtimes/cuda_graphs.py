"""Replaying work as CUDA graphs: one launch in place of hundreds."""

import gc
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from gis_engine.ops import self_check
from gis_engine.ops.branches import side_stream
from gis_engine.runtimes.cuda_streams import own_stream
from gis_engine.torch_private import copy_each, tree_leaves, tree_map

T = TypeVar("T")

# Enough for up to 16 objects in both orientations. Further shapes run eagerly.
MOST_GRAPHS = 96
# The same kernels run either way, so this allows only for a library that picks another under capture.
_TOLERANCE = 2e-2
# Torch allows one capture at a time in a process.
_CAPTURING = threading.Lock()
# A stage that is called within a larger graph becomes part of it.
_within: ContextVar[bool] = ContextVar("within_a_graph", default=False)


class CaptureError(Exception):
    """The work must run eagerly."""


class _Stage(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: Any


class Graphs:
    """One runtime's graphs. They share their streams and their memory, so they run in turn and end together."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._stream, self._side = own_stream(device, self), own_stream(device, self)
        self._pool = torch.cuda.graph_pool_handle()
        self.lock = threading.RLock()
        self._last_caller: torch.cuda.Stream | None = None
        self._made: dict[Hashable, Any] = {}
        # Failed ones too: destroying a graph frees the cuBLAS workspace that the others use.
        self._graphs: list[torch.cuda.CUDAGraph] = []

    def call(self, stage: Callable[..., Any], *arguments: Any) -> Any:
        """`stage(*arguments)`, by a graph for these shapes. Results are copies, so they outlive the next call."""
        if _within.get():
            return stage(*arguments)
        tensors = tree_leaves(arguments)
        with self.turn():
            made = self.find((stage, signature(tensors)), _name(stage), lambda: self._capture_stage(stage, arguments))
            if made is None:
                with eagerly():
                    return stage(*arguments)
            copy_each(made.inputs, tensors)
            made.graph.replay()
            return tree_map(torch.clone, made.outputs)

    @contextmanager
    def turn(self) -> Iterator[None]:
        """The lock orders the callers' threads, and the wait orders their streams."""
        with self.lock, torch.cuda.device(self.device):
            caller = torch.cuda.current_stream(self.device)
            if self._last_caller is not None and caller != self._last_caller:
                caller.wait_stream(self._last_caller)
            self._last_caller = caller
            yield

    def find(self, key: Hashable, name: str, make: Callable[[], T]) -> T | None:
        """What `make` captured when it first met the key, or None if the work must run eagerly."""
        if key not in self._made and len(self._made) < MOST_GRAPHS:
            try:
                self._made[key] = make()
            except CaptureError as error:
                self._made[key] = None
                self_check.warn(f"{name} will run without a CUDA graph, and so more slowly", str(error))
        return self._made.get(key)

    def rehearse(self, function: Callable[[], T]) -> T:
        """An eager run, which compiles and checks kernels and sizes workspaces. None of that can be captured."""
        with self._on_own_streams():
            return function()

    def capture(self, function: Callable[[], T], expected: T) -> tuple[torch.cuda.CUDAGraph, T]:
        """The graph, and the tensors that it writes. It is replayed once, and must give what `rehearse` gave."""
        self._graphs.append(graph := torch.cuda.CUDAGraph())
        try:
            with _CAPTURING, _collector_held(), self._on_own_streams():
                # It makes tensors for torch's random state, which the host's own graphs must be able to change.
                with torch.inference_mode(False):
                    graph.capture_begin(self._pool, capture_error_mode="thread_local")
                try:
                    outputs = function()
                finally:
                    graph.capture_end()
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # libraries refuse a capture in all sorts of ways
            # The allocator may still take the old pool for one that is being captured into.
            self._pool = torch.cuda.graph_pool_handle()
            raise CaptureError(f"its capture failed with {self_check.describe(error)}") from error
        graph.replay()
        if fault := self_check.disagreement(outputs, expected, _TOLERANCE, floor=0.1):
            raise CaptureError(f"its graph failed the self-check: {fault}")
        return graph, outputs

    def _capture_stage(self, stage: Callable[..., Any], arguments: tuple[Any, ...]) -> _Stage:
        inputs = tree_map(contiguous_copy, arguments)
        graph, outputs = self.capture(lambda: stage(*inputs), self.rehearse(lambda: stage(*inputs)))
        return _Stage(graph, tree_leaves(inputs), outputs)

    @contextmanager
    def _on_own_streams(self) -> Iterator[None]:
        caller, token = torch.cuda.current_stream(), side_stream.set(self._side)
        self._stream.wait_stream(caller)
        try:
            with torch.cuda.stream(self._stream), eagerly():
                yield
        finally:
            side_stream.reset(token)
            caller.wait_stream(self._stream)


def signature(tensors: list[Tensor]) -> Hashable:
    return tuple((tensor.shape, tensor.dtype) for tensor in tensors)


def contiguous_copy(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


@contextmanager
def eagerly() -> Iterator[None]:
    """Stages that are called here make no graphs of their own."""
    token = _within.set(True)
    try:
        yield
    finally:
        _within.reset(token)


@contextmanager
def _collector_held() -> Iterator[None]:
    """It could destroy another engine's graphs, which no capture survives."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _name(stage: Callable[..., Any]) -> str:
    return getattr(stage, "__qualname__", "a stage")
