"""Each view of a frame is encoded once and kept, up to a budget in bytes."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gis_engine.io.video import Video
from gis_engine.masks.views import View
from gis_engine.models.base import Features
from gis_engine.session.cuts import Cuts
from gis_engine.session.overflow import DiskOverflow, HostOverflow, Key
from gis_engine.session.pipeline import Pipeline
from gis_engine.session.reader import Reader
from gis_engine.torch_private import tree_leaves


class FeatureCache:
    """When full, it drops the frames farthest from the one last annotated.

    Dropping the least recently used would miss on every frame of a pass longer than the budget.
    """

    def __init__(self, video: Video, pipeline: Pipeline, budget: int, overflow: DiskOverflow | HostOverflow) -> None:
        self.nbytes = 0
        self.idly_encoded: set[int] = set()  # whole frames, encoded before any round asked for them
        # Enough for a stretch between key frames, so that no frame is decoded twice or out of order.
        self.picture = lru_cache(spacing + 3 if (spacing := pipeline.shortcuts.key_spacing) > 1 else 1)(video.read)
        self.cuts = Cuts(self.picture, len(video))
        self._pipeline, self._budget, self._overflow = pipeline, budget, overflow
        self._features: dict[Key, Features] = {}
        self._largest = 0  # of any view's features
        self._focus: tuple[int, np.ndarray, Features] | None = None
        self._reader = Reader(video, pipeline.segmenter.prepare)
        self._coming: dict[int, Features] = {}  # encoded in a batch, and held for their turn whatever the budget

    def __getitem__(self, frame: int) -> Features:
        """Of the whole frame."""
        return self.features(frame, self._pipeline.whole)

    def __contains__(self, frame: int) -> bool:
        return (key := (frame, self._pipeline.whole)) in self._features or key in self._overflow

    def __len__(self) -> int:
        """How many frames it holds some view of."""
        return len({frame for frame, _ in (*self._features, *self._overflow)})

    def has_room(self) -> bool:
        """Whether one more frame can be kept without losing another."""
        room = max(self._budget - self.nbytes, self._overflow.room())
        return bool(self._features) and room >= self._largest

    def with_picture(self, frame: int) -> tuple[np.ndarray, Features]:
        """A frame to annotate. It is kept for the next stroke, whatever the budget."""
        if not self._focus or self._focus[0] != frame:
            self._focus = frame, self.picture(frame), self[frame]
        return self._focus[1:]

    def features(self, frame: int, view: View) -> Features:
        key, whole = (frame, view), view == self._pipeline.whole
        if whole and self._focus and self._focus[0] == frame:
            return self._focus[2]
        if key in self._features:
            return self._features[key]
        if whole and frame in self._coming:
            features = self._coming.pop(frame)
        elif key in self._overflow:
            features = self._overflow.take(key)
        elif whole and self._reader.expects(frame):
            features = self._pipeline.segmenter.encode(self._reader.take(frame))
        else:
            features = self._pipeline.on(view).encode(self.picture(frame))
        self._keep(key, features)
        return features

    def read_ahead(self, frames: Sequence[int], batch: int) -> None:
        """These frames are wanted next, whole and in order. If the first is missing, up to `batch` are encoded."""
        self._coming = {frame: self._coming[frame] for frame in frames if frame in self._coming}
        missing = [frame for frame in frames if frame not in self._coming and frame not in self]
        self._reader.expect(missing)
        if batch > 1 and missing and missing[0] == frames[0]:
            # A frame that will not decode reports that in its own turn.
            readable = [frame for frame in missing[:batch] if not self._reader.will_fail(frame)]
            images = [self._reader.take(frame) for frame in readable]
            self._coming.update(zip(readable, self._pipeline.segmenter.encode_many(images), strict=True))

    def shrink(self) -> None:
        """Give all the memory back, and take half as much from now on."""
        self._budget, self.nbytes = self.nbytes // 2, 0
        for held in self._features, self._coming, self._overflow, self.idly_encoded:
            held.clear()

    def close(self) -> None:
        self._reader.close()
        self.shrink()
        self.picture.cache_clear()
        self._focus = None

    def _keep(self, key: Key, features: Features) -> None:
        size, focus = _size(features), self._focus[0] if self._focus else 0
        self._largest = max(self._largest, size)
        while self._features and self.nbytes + size > self._budget:
            farthest = max(self._features, key=lambda kept: abs(kept[0] - focus))
            dropped = self._features.pop(farthest)
            self.nbytes -= _size(dropped)
            if self._overflow.room() >= _size(dropped):
                self._overflow.put(farthest, dropped)
        if self.nbytes + size <= self._budget:
            self._features[key], self.nbytes = features, self.nbytes + size


class CachedFrame(NamedTuple):
    """See `Frame`."""

    cache: FeatureCache
    number: int
    encoded: Sequence[View] = ()

    def picture(self) -> np.ndarray:
        return self.cache.picture(self.number)

    def features(self, view: View) -> Features:
        return self.cache.features(self.number, view)


def _size(features: Features) -> int:
    return sum(tensor.nbytes for tensor in tree_leaves(features))
