"""Where features go when the cache is full: from a CPU to disk, and from a GPU to the host's memory."""

import numpy as np
import torch

from gis_engine.io.spill import Spill
from gis_engine.models.base import Features
from gis_engine.torch_private import tree_leaves, tree_map

# Reading features back is far quicker than encoding again, so this many budgets more may go to disk.
_DISK_BUDGETS = 6
# Memory that a GPU can read by itself cannot be swapped out.
_MOST_PINNED_BYTES = 2 << 30


class DiskOverflow:
    def __init__(self, cache_bytes: int) -> None:
        self._spill = Spill(_DISK_BUDGETS * cache_bytes)
        self.room, self.clear = self._spill.room, self._spill.clear

    def __contains__(self, frame: int) -> bool:
        return frame in self._spill

    def __len__(self) -> int:
        return len(self._spill)

    def put(self, frame: int, features: Features) -> None:
        self._spill.put(frame, _as_bytes(features))

    def get(self, frame: int, like: Features) -> Features:
        features = tree_map(lambda x: x.new_empty(x.shape), like)
        self._spill.get(frame, _as_bytes(features))
        return features


class HostOverflow(dict[int, Features]):
    def __init__(self, cache_bytes: int) -> None:
        self._budget, self._each = min(cache_bytes, _MOST_PINNED_BYTES), 0

    def room(self) -> int:
        return self._budget - len(self) * self._each

    def put(self, frame: int, features: Features) -> None:
        if frame not in self:
            # Torch rounds pinned blocks up to a power of two.
            self._each = sum(1 << (x.nbytes - 1).bit_length() for x in tree_leaves(features))
            self[frame] = tree_map(lambda x: x.to("cpu", non_blocking=True), features)

    def get(self, frame: int, like: Features) -> Features:  # type: ignore[override]
        return tree_map(lambda kept, x: kept.to(x.device, non_blocking=True), self[frame], like)


def _as_bytes(features: Features) -> list[np.ndarray]:
    return [tensor.reshape(-1).view(torch.uint8).numpy() for tensor in tree_leaves(features)]
