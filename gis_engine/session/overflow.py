"""Where features go when the cache is full: from a CPU to disk, and from a GPU to the host's memory."""

from collections.abc import Iterator

import numpy as np
import torch

from gis_engine.io.spill import Spill
from gis_engine.masks.views import View
from gis_engine.models.base import Features
from gis_engine.torch_private import tree_leaves, tree_map

Key = tuple[int, View]  # a frame, and the view of it

# Reading features back is far quicker than encoding again, so this many budgets more may go to disk.
_DISK_BUDGETS = 6
# Memory that a GPU can read by itself cannot be swapped out.
_MOST_PINNED_BYTES = 2 << 30


class DiskOverflow:
    def __init__(self, cache_bytes: int) -> None:
        self._spill = Spill(_DISK_BUDGETS * cache_bytes)
        self._records: dict[Key, tuple[int, Features]] = {}  # each one's number, and its shapes
        self.room = self._spill.room

    def __contains__(self, key: Key) -> bool:
        return key in self._records

    def __iter__(self) -> Iterator[Key]:
        return iter(self._records)

    def put(self, key: Key, features: Features) -> None:
        if key not in self:
            self._spill.put(number := len(self._records), _as_bytes(features))
            if number in self._spill:
                self._records[key] = number, tree_map(lambda x: x.new_empty(x.shape, device="meta"), features)

    def take(self, key: Key) -> Features:
        number, shapes = self._records[key]
        features = tree_map(lambda x: x.new_empty(x.shape, device="cpu"), shapes)
        self._spill.get(number, _as_bytes(features))
        return features

    def clear(self) -> None:
        self._spill.clear()
        self._records.clear()


class HostOverflow:
    def __init__(self, cache_bytes: int, device: torch.device) -> None:
        self._budget, self._device, self._used = min(cache_bytes, _MOST_PINNED_BYTES), device, 0
        self._features: dict[Key, Features] = {}

    def __contains__(self, key: Key) -> bool:
        return key in self._features

    def __iter__(self) -> Iterator[Key]:
        return iter(self._features)

    def room(self) -> int:
        return self._budget - self._used

    def put(self, key: Key, features: Features) -> None:
        if key not in self:
            # Torch rounds pinned blocks up to a power of two.
            self._used += sum(1 << (x.nbytes - 1).bit_length() for x in tree_leaves(features))
            self._features[key] = tree_map(lambda x: x.to("cpu", non_blocking=True), features)

    def take(self, key: Key) -> Features:
        return tree_map(lambda x: x.to(self._device, non_blocking=True), self._features[key])

    def clear(self) -> None:
        self._features, self._used = {}, 0


def overflow_for(device: torch.device, cache_bytes: int) -> DiskOverflow | HostOverflow:
    return DiskOverflow(cache_bytes) if device.type == "cpu" else HostOverflow(cache_bytes, device)


def _as_bytes(features: Features) -> list[np.ndarray]:
    return [tensor.reshape(-1).view(torch.uint8).numpy() for tensor in tree_leaves(features)]
