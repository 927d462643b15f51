"""A session and the label stack that shows it, which the person may paint on too."""

import zlib
from collections.abc import Iterator

import numpy as np

from gis_engine import Mask, Scribble, Session
from gis_engine.errors import InputError


class Work:
    """`labels` is `[T, height, width]`. Whatever is in it at first, or is painted there later, is taken as exact."""

    def __init__(self, session: Session, labels: np.ndarray) -> None:
        self.session, self.labels = session, labels
        # napari's tools, its undo and its console all change the array, and not all of them say so.
        self._shown = [zlib.crc32(np.zeros_like(labels[0]).data)] * len(labels)

    def stroke(self, frame: int, scribble: Scribble) -> None:
        self._take_painting(frame)
        if not scribble.negative or scribble.id in self.session.objects:
            self._show(frame, self.session.annotate(frame, scribble))

    def track(self) -> Iterator[tuple[int, int, int]]:
        """Yields each frame as it is shown, how many are done, and of how many."""
        for frame in range(len(self.labels)):
            self._take_painting(frame)
        if not self.session.objects:
            raise InputError("there is nothing to track: draw a stroke on an object first")
        total = self.session.pending
        for done, result in enumerate(self.session.propagate(), 1):
            self._show(result.frame, result.labels)
            yield result.frame, done, max(done, total)

    def undo(self) -> None:
        self.session.undo()
        for frame in range(len(self.labels)):
            self._show(frame, self.session.labels(frame))

    def _is_painted(self, frame: int) -> bool:
        return zlib.crc32(self.labels[frame].data) != self._shown[frame]

    def _show(self, frame: int, labels: np.ndarray) -> None:
        """Painting that the session has not been told of stays."""
        if not self._is_painted(frame):
            self.labels[frame] = labels = np.ascontiguousarray(labels, self.labels.dtype)
            self._shown[frame] = zlib.crc32(labels.data)

    def _take_painting(self, frame: int) -> None:
        if self._is_painted(frame):
            painted, before = self.labels[frame].copy(), self.session.labels(frame)
            changed = painted != before
            if ids := [i for i in np.union1d(painted[changed], before[changed]).tolist() if i]:
                self.session.annotate(frame, [Mask(i, painted == i) for i in ids])
            self._shown[frame] = zlib.crc32(painted.data)
