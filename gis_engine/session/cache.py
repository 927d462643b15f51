"""Each frame is encoded once and kept, up to a budget in bytes."""

from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch

from gis_engine.io.spill import Spill
from gis_engine.io.video import Video
from gis_engine.models.base import Features, Segmenter
from gis_engine.torch_private import tree_leaves, tree_map

# On a CPU, reading features back is far quicker than encoding again, so this many budgets more may go to disk.
_DISK_BUDGETS = 6


class FeatureCache:
    """When full, it drops the frames farthest from the one last annotated.

    Dropping the least recently used would miss on every frame of a pass longer than the budget.
    """

    def __init__(self, video: Video, segmenter: Segmenter, budget: int, spills: bool) -> None:
        self.nbytes = 0
        self._video, self._segmenter, self._budget = video, segmenter, budget
        self._features: dict[int, Features] = {}
        self._spill = Spill(_DISK_BUDGETS * budget if spills else 0)
        self._focus: tuple[int, np.ndarray, Features] | None = None
        self._reader = ThreadPoolExecutor(1, "gis-reader")
        self._reading: dict[int, Future[np.ndarray]] = {}

    def __getitem__(self, frame: int) -> Features:
        if self._focus and self._focus[0] == frame:
            return self._focus[2]
        return self._fetch(frame, None)

    def __contains__(self, frame: int) -> bool:
        return frame in self._features or frame in self._spill

    def __len__(self) -> int:
        return len(self._spill) + sum(frame not in self._spill for frame in self._features)

    def has_room(self) -> bool:
        """Whether one more frame can be kept without losing another."""
        if not self._features:
            return False
        size = self.nbytes // len(self._features)
        return self.nbytes + size <= self._budget or self._spill.room() >= size

    def with_picture(self, frame: int) -> tuple[np.ndarray, Features]:
        """A frame to annotate. It is kept for the next stroke, whatever the budget."""
        if not self._focus or self._focus[0] != frame:
            picture = self._video.read(frame)
            self._focus = frame, picture, self._fetch(frame, picture)
        return self._focus[1:]

    def read_ahead(self, frames: range) -> None:
        """Decode these frames on another thread while the device is busy."""
        self._reading = {
            frame: self._reading.get(frame) or self._reader.submit(self._read, frame)
            for frame in frames
            if frame not in self._features
        }

    def shrink(self) -> None:
        """Give all the memory back, and take half as much from now on."""
        self._budget, self.nbytes = self.nbytes // 2, 0
        self._features.clear()
        self._spill.clear()

    def close(self) -> None:
        self._reader.shutdown(cancel_futures=True)
        self.shrink()
        self._focus, self._reading = None, {}

    def _fetch(self, frame: int, picture: np.ndarray | None) -> Features:
        if frame in self._features:
            return self._features[frame]
        if frame in self._spill and self._features:
            features = tree_map(torch.empty_like, next(iter(self._features.values())))
            features = tree_map(torch.Tensor.contiguous, features)
            self._spill.get(frame, _as_bytes(features))
        elif picture is not None:
            features = self._segmenter.encode(self._segmenter.prepare(picture))
        else:
            reading = self._reading.pop(frame, None)
            features = self._segmenter.encode(reading.result() if reading else self._read(frame))
        self._keep(frame, features)
        return features

    def _keep(self, frame: int, features: Features) -> None:
        size = sum(tensor.nbytes for tensor in tree_leaves(features))
        if self._features and self.nbytes + size > self._budget:
            focus = self._focus[0] if self._focus else 0
            farthest = max(self._features, key=lambda kept: abs(kept - focus))
            dropped = self._features.pop(farthest)
            if self._spill.room() >= size:
                self._spill.put(farthest, _as_bytes(dropped))
        if (len(self._features) + 1) * size <= self._budget:
            self._features[frame] = features
        self.nbytes = len(self._features) * size

    def _read(self, frame: int) -> np.ndarray:
        return self._segmenter.prepare(self._video.read(frame))


def _as_bytes(features: Features) -> list[np.ndarray]:
    return [tensor.reshape(-1).view(torch.uint8).numpy() for tensor in tree_leaves(features)]
