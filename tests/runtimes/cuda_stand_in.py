"""A stand-in for `torch.cuda` on the CPU, under which the real code for graphs and copies runs.

Work is done at once, but it keeps CUDA's rules and fails when they are broken:
- two streams may not touch the same memory, one of them writing, unless an event orders them;
- a graph replays the very operations that it captured, on the very same memory, and a capture reads nothing back;
- a download holds rubbish until the host has waited for it;
- `Stream()` deals out 32 streams in turn, and destroying a graph frees its stream's workspace.
"""

import gc
import itertools
import threading
import weakref
from collections import Counter, defaultdict
from contextlib import contextmanager, nullcontext

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from gis_engine.runtimes import cuda_streams, cuda_transfers
from gis_engine.runtimes.cuda_graphs import Graphs
from gis_engine.torch_private import tree_leaves


class RuleBrokenError(AssertionError):
    pass


class Stream:
    def __init__(self):
        self.seen = Counter()  # how much of each stream's work is sure to come before this one's next
        self.capturing, self.workspace, self.downloads = None, 0, []

    @property
    def cuda_stream(self):
        return self

    def wait_stream(self, other):
        self.seen |= other.seen
        if other.capturing and not self.capturing:
            self.capturing = other.capturing
            self.capturing.forks.append(self)

    def record_event(self):
        arrived, self.downloads = self.downloads, []
        return Event(arrived)


class Event:
    def __init__(self, downloads):
        self._downloads = downloads

    def synchronize(self):
        for target, values in self._downloads:
            target.numpy()[...] = values


class Graph:
    def __init__(self, gpu):
        self._gpu, self.steps, self.forks, self._stream = gpu, [], [], None

    def capture_begin(self, pool, capture_error_mode):
        self._stream = self._gpu.current_stream()
        if self._stream.capturing or gc.isenabled():
            raise RuleBrokenError("a capture began within another, or while the collector could run")
        self._stream.capturing, self._workspace = self, self._stream.workspace
        self._gpu.captures += 1

    def capture_end(self):
        forks, self.forks = self.forks, []
        for stream in (self._stream, *forks):
            stream.capturing = None
        if any(self._stream.seen[fork] < fork.seen[fork] for fork in forks):
            raise RuleBrokenError("a capture ended with a stream that had not joined")

    def replay(self):
        if self._workspace != self._stream.workspace:
            raise RuleBrokenError("this graph's workspace was freed with another graph")
        self._gpu.replays += 1
        for operation, arguments, keywords, result in self.steps:
            found = operation(*arguments, **keywords)
            if not operation._schema.is_mutable:
                for target, source in zip(tree_leaves(result), tree_leaves(found), strict=True):
                    target.copy_(source)

    def __del__(self):
        if self._stream:
            self._stream.workspace += 1


class Operations(TorchDispatchMode):
    def __init__(self, gpu):
        super().__init__()
        self._gpu = gpu

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        keywords, gpu, stream = dict(keywords or {}), self._gpu, self._gpu.current_stream()
        if keywords.pop("pin_memory", False):
            gpu.pinned.add((result := operation(*arguments, **keywords)).untyped_storage())
            return result
        if operation.is_view or operation is torch.ops.aten._unsafe_view.default:
            result = operation(*arguments, **keywords)
            # Under inference mode, `to` and `reshape` come here whole, and may copy.
            if all(x.untyped_storage() is arguments[0].untyped_storage() for x in tree_leaves(result)):
                return result
        if stream.capturing and operation in (torch.ops.aten._local_scalar_dense.default, torch.ops.aten.item.default):
            raise RuntimeError("operation not permitted when stream is capturing")
        mutates = operation._schema.is_mutable
        written = keywords.get("out", arguments[0]) if mutates else None
        if operation is torch.ops.aten.copy_.default and written.untyped_storage() in gpu.pinned:
            stream.downloads.append((written, arguments[1].numpy().copy()))
            written.numpy()[...] = 99
            result = written
        elif stream.capturing and mutates:
            result = written if operation._schema.returns else None
        else:
            result = operation(*arguments, **keywords)
        if stream.capturing:
            stream.capturing.steps.append((operation, arguments, keywords, result))
        gpu.touch(stream, arguments, written if mutates else result)
        return result


class Gpu:
    def __init__(self, monkeypatch):
        self.captures = self.replays = 0
        self.pinned = weakref.WeakSet()
        self._default, self._thread, self._lock = Stream(), threading.local(), threading.Lock()
        self._writers, self._readers = weakref.WeakKeyDictionary(), weakref.WeakKeyDictionary()
        pool = itertools.cycle([Stream() for _ in range(32)])
        for name, stand_in in {
            "Stream": lambda device=None: next(pool),
            "CUDAGraph": lambda: Graph(self),
            "graph_pool_handle": object,
            "current_stream": self.current_stream,
            "stream": self.stream,
            "device": nullcontext,
        }.items():
            monkeypatch.setattr(torch.cuda, name, stand_in)
        monkeypatch.setattr(cuda_streams, "new_stream", lambda device: Stream())
        monkeypatch.setattr(cuda_streams, "_spare", defaultdict(list))
        # The CPU's own kernels write through pointers, unseen.
        monkeypatch.setattr("gis_engine.models.layers.kernels_for", lambda *_: None)
        pin = cuda_transfers.pin

        def pin_on_any_thread(array, device):
            with Operations(self):
                return pin(array, device).clone()

        monkeypatch.setattr(cuda_transfers, "pin", pin_on_any_thread)

    def adopt(self, runtime, encode_batch=1):
        """Make a CPU's runtime, which has loaded no stage yet, treat its device as a GPU."""
        runtime.on_gpu, runtime.lookahead, runtime.encode_batch = True, 2, encode_batch
        runtime.graphs = Graphs(runtime.device)

    def running(self):
        """Each thread enters this for itself."""
        return Operations(self)

    def current_stream(self, device=None):
        return getattr(self._thread, "stream", self._default)

    @contextmanager
    def stream(self, stream):
        before, self._thread.stream = self.current_stream(), stream
        try:
            yield
        finally:
            self._thread.stream = before

    def touch(self, stream, read, written):
        read, written = ([x.untyped_storage() for x in tree_leaves(y) if torch.is_tensor(x)] for y in (read, written))
        with self._lock:
            stream.seen[stream] += 1
            earlier = [self._writers.get(memory, {}) for memory in read + written]
            earlier += [self._readers.get(memory, {}) for memory in written]
            if any(stream.seen[other] < when for uses in earlier for other, when in uses.items()):
                raise RuleBrokenError("two streams use the same memory with nothing to order them")
            for memory in read:
                self._readers.setdefault(memory, {})[stream] = stream.seen[stream]
            for memory in written:
                self._writers[memory], self._readers[memory] = {stream: stream.seen[stream]}, {}
