"""A whole frame as one CUDA graph, which keeps the tracking state in place from frame to frame.

Sweeps and trackers still treat a state as a value that never changes. Each replay ends in one buffer, of the results
and the state's changing tensors, and a copy of that buffer is the value. It is copied back only when the graph has
served someone else in between.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gis_engine.models.base import Features, Routed, TrackingState
from gis_engine.runtimes import cuda_transfers
from gis_engine.runtimes.cuda_graphs import Graphs, contiguous_copy, eagerly, signature
from gis_engine.runtimes.layout import ALIGNMENT, Layout
from gis_engine.torch_private import copy_each, tree_flatten, tree_leaves, tree_map, tree_unflatten

# From a state, a frame's features and any further tensors, to the next state and the results that the host wants.
Advance = Callable[..., tuple[TrackingState, Sequence[Tensor]]]
Download = Callable[[], list[np.ndarray]]

# Beyond this many bytes of state, the GPU is so busy that a graph would save no time, and only hold memory.
_MOST_STATE_BYTES = 96 << 20


class PackedState(NamedTuple):
    """A tracking state as a graph leaves it."""

    graph: "FrameGraph"
    fixed: list[Tensor]  # those of its tensors that a step passes on unchanged
    flat: Tensor  # the results, then the other tensors
    stamp: object  # the graph remembers this, and so holds none of the memory


def unpacked(state: TrackingState) -> TrackingState:
    """The state as its model knows it."""
    if isinstance(state, Routed):
        return state._replace(tensors=unpacked(state.tensors))
    return state.graph.unpack(state) if isinstance(state, PackedState) else state


def replay_frame(
    graphs: Graphs, advance: Advance, state: TrackingState, features: Features, arrays: Sequence[np.ndarray]
) -> tuple[TrackingState, Download]:
    """Queue `advance` on a state that is all tensors."""
    shapes = state.graph.state_shapes if isinstance(state, PackedState) else signature(tree_leaves(state))
    inputs = tree_leaves(features)
    with torch.inference_mode(), graphs.turn():

        def uploaded() -> list[Tensor]:
            return [cuda_transfers.pin(x, graphs.device).to(graphs.device, non_blocking=True) for x in arrays]

        def capture() -> FrameGraph | None:
            small = sum(tensor.nbytes for tensor in tree_leaves(unpacked(state))) <= _MOST_STATE_BYTES
            return FrameGraph(graphs, advance, unpacked(state), features, uploaded()) if small else None

        if graph := graphs.find((shapes, signature(inputs), len(arrays)), "a frame", capture):
            return graph.replay(state, inputs, arrays)
        with eagerly():
            state, results = advance(unpacked(state), features, *uploaded())
        return state, cuda_transfers.download(results, graphs.device)


class FrameGraph:
    def __init__(
        self, graphs: Graphs, advance: Advance, state: TrackingState, features: Features, uploads: list[Tensor]
    ) -> None:
        self._device = device = graphs.device
        state, features = tree_map(contiguous_copy, (state, features))
        before, self._nesting = tree_flatten(state)
        self.state_shapes: Hashable = signature(before)
        moved_on, results = graphs.rehearse(lambda: advance(state, features, *uploads))
        after = tree_leaves(moved_on)
        self._changes = [new is not old for new, old in zip(after, before, strict=True)]
        expected = [*results, *self._changing(after)]

        self._results, self._packed, self._uploads = Layout(results), Layout(expected), Layout(uploads)
        self._result_types = [x.new_empty(0, device="cpu").numpy().dtype for x in results]
        self._flat, self._uploaded, self._zeros = (
            torch.zeros(size, dtype=torch.uint8, device=device)
            for size in (self._packed.nbytes, self._uploads.nbytes, ALIGNMENT)
        )
        outputs, given = self._packed.tensors(self._flat), self._uploads.tensors(self._uploaded)
        self._state = self._joined(self._fixed(before), outputs[len(results) :])
        self._inputs, self._holds = tree_leaves(features), object()
        copy_each([*self._changing(self._state), *given], [*self._changing(before), *uploads])

        def frame() -> list[Tensor]:
            moved_on, results = advance(tree_unflatten(self._state, self._nesting), features, *given)
            # A new tensor may be a view of an old one, which is about to be overwritten.
            new = [x.clone() if _share_memory(x, self._flat) else x for x in self._changing(tree_leaves(moved_on))]
            torch.cat(self._packed.pieces([*results, *new], self._zeros), out=self._flat)
            return outputs

        self._graph, _ = graphs.capture(frame, expected)

    def replay(
        self, state: TrackingState, inputs: list[Tensor], arrays: Sequence[np.ndarray]
    ) -> tuple[PackedState, Download]:
        held, self._holds = self._holds, object()
        if isinstance(state, PackedState) and state.stamp is held:
            fixed = state.fixed
        else:
            tensors = tree_leaves(unpacked(state))
            copy_each(self._state, tensors)
            fixed = self._fixed(tensors)
        copy_each(self._inputs, inputs)
        if arrays:
            pinned = cuda_transfers.pinned_empty([self._uploads.nbytes], torch.uint8)
            for place, array in zip(
                self._uploads.arrays(pinned.numpy(), [x.dtype for x in arrays]), arrays, strict=True
            ):
                place[...] = array
            self._uploaded.copy_(pinned, non_blocking=True)
        self._graph.replay()
        packed = PackedState(self, fixed, self._flat.clone(), self._holds)
        wait = cuda_transfers.download([self._flat[: self._results.nbytes]], self._device)
        return packed, lambda: self._results.arrays(wait()[0], self._result_types)

    def unpack(self, state: PackedState) -> TrackingState:
        changing = self._packed.tensors(state.flat)[len(self._result_types) :]
        return tree_unflatten(self._joined(state.fixed, changing), self._nesting)

    def _changing(self, tensors: list[Tensor]) -> list[Tensor]:
        return [x for x, changes in zip(tensors, self._changes, strict=True) if changes]

    def _fixed(self, tensors: list[Tensor]) -> list[Tensor]:
        return [x for x, changes in zip(tensors, self._changes, strict=True) if not changes]

    def _joined(self, fixed: list[Tensor], changing: list[Tensor]) -> list[Tensor]:
        sources = iter(fixed), iter(changing)
        return [next(sources[changes]) for changes in self._changes]


def _share_memory(first: Tensor, second: Tensor) -> bool:
    return first.untyped_storage() is second.untyped_storage()
