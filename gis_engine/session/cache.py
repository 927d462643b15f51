"""Each frame is encoded once and kept, up to a budget in bytes."""

from collections.abc import Sequence

import numpy as np

from gis_engine.io.video import Video
from gis_engine.models.base import Features, Segmenter
from gis_engine.session.overflow import DiskOverflow, HostOverflow
from gis_engine.session.reader import Reader
from gis_engine.torch_private import tree_leaves


class FeatureCache:
    """When full, it drops the frames farthest from the one last annotated.

    Dropping the least recently used would miss on every frame of a pass longer than the budget.
    """

    def __init__(self, video: Video, segmenter: Segmenter, budget: int, spills: bool) -> None:
        self.nbytes = 0
        self._video, self._segmenter, self._budget = video, segmenter, budget
        self._features: dict[int, Features] = {}
        self._spill = DiskOverflow(budget) if spills else HostOverflow(budget)
        self._focus: tuple[int, np.ndarray, Features] | None = None
        self._reader = Reader(video, segmenter.prepare)
        self._coming: dict[int, Features] = {}  # encoded in a batch, and held for their turn whatever the budget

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

    def read_ahead(self, frames: Sequence[int], batch: int) -> None:
        """These frames are wanted next, in order. If the first has to be encoded, up to `batch` are at once."""
        self._coming = {frame: self._coming[frame] for frame in frames if frame in self._coming}
        missing = [frame for frame in frames if frame not in self._coming and frame not in self]
        self._reader.expect(missing)
        if batch > 1 and missing and missing[0] == frames[0]:
            # A frame that will not decode reports that in its own turn.
            readable = [frame for frame in missing[:batch] if not self._reader.will_fail(frame)]
            images = [self._reader.take(frame) for frame in readable]
            self._coming.update(zip(readable, self._segmenter.encode_many(images), strict=True))

    def shrink(self) -> None:
        """Give all the memory back, and take half as much from now on."""
        self._budget, self.nbytes = self.nbytes // 2, 0
        self._features.clear()
        self._coming.clear()
        self._spill.clear()

    def close(self) -> None:
        self._reader.close()
        self.shrink()
        self._focus = None

    def _fetch(self, frame: int, picture: np.ndarray | None) -> Features:
        if frame in self._features:
            return self._features[frame]
        if frame in self._coming:
            features = self._coming.pop(frame)
        elif frame in self._spill and self._features:
            features = self._spill.get(frame, next(iter(self._features.values())))
        else:
            image = self._reader.take(frame) if picture is None else self._segmenter.prepare(picture)
            features = self._segmenter.encode(image)
        self._keep(frame, features)
        return features

    def _keep(self, frame: int, features: Features) -> None:
        size = sum(tensor.nbytes for tensor in tree_leaves(features))
        if self._features and self.nbytes + size > self._budget:
            focus = self._focus[0] if self._focus else 0
            farthest = max(self._features, key=lambda kept: abs(kept - focus))
            dropped = self._features.pop(farthest)
            if self._spill.room() >= size:
                self._spill.put(farthest, dropped)
        if (len(self._features) + 1) * size <= self._budget:
            self._features[frame] = features
        self.nbytes = len(self._features) * size
