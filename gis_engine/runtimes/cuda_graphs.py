"""Replaying a stage as a CUDA graph: one launch in place of hundreds."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gis_engine.torch_private import copy_each, tree_leaves, tree_map

# Each graph holds its own activations; a stage meets a new shape with each number of objects.
_GRAPHS_KEPT = 4
# Torch allows one capture at a time in a process, and a graph's buffers serve one call at a time.
_LOCK = threading.Lock()


class Captured(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: Any


class GraphedStage:
    """Captures a graph for each set of input shapes. Results are copies, so they outlive the next call."""

    def __init__(self, stage: Callable[..., Any], device: torch.device) -> None:
        self._stage, self._device = stage, device
        self._graphs: OrderedDict[tuple[Any, ...], Captured] = OrderedDict()

    def __call__(self, *arguments: Any) -> Any:
        tensors = tree_leaves(arguments)
        key = tuple((tensor.shape, tensor.dtype) for tensor in tensors)
        with _LOCK, torch.cuda.device(self._device):
            if key not in self._graphs:
                if len(self._graphs) == _GRAPHS_KEPT:
                    self._graphs.popitem(last=False)
                self._graphs[key] = self._capture(arguments)
            self._graphs.move_to_end(key)
            graph, inputs, outputs = self._graphs[key]
            copy_each(inputs, tensors)
            graph.replay()
            return tree_map(torch.clone, outputs)

    def _capture(self, arguments: tuple[Any, ...]) -> Captured:
        inputs = tree_map(lambda tensor: tensor.clone(memory_format=torch.contiguous_format), arguments)
        # A first run compiles and checks kernels and sizes workspaces, none of which can be captured.
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            self._stage(*inputs)
        torch.cuda.current_stream().wait_stream(stream)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            outputs = self._stage(*inputs)
        return Captured(graph, tree_leaves(inputs), outputs)
