"""Decoding and resizing frames on other threads, while the device is busy."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from gis_engine.io.video import Video

# More would only queue for the interpreter's lock.
_MOST_THREADS = 6


class Reader:
    def __init__(self, video: Video, prepare: Callable[[np.ndarray], Any]) -> None:
        self._video, self._prepare = video, prepare
        self._pool = ThreadPoolExecutor(min(max((os.cpu_count() or 1) - 1, 1), _MOST_THREADS), "gis-reader")
        # A file's frames must be decoded in order, or each would cost a seek. A folder's need not.
        self._decoder = None if video.path and video.path.is_dir() else ThreadPoolExecutor(1, "gis-decoder")
        self._started: dict[int, Future[Any]] = {}

    def expect(self, frames: Iterable[int]) -> None:
        """Start on these frames, in order, and forget any others."""
        self._started = {frame: self._started.get(frame) or self._start(frame) for frame in frames}

    def expects(self, frame: int) -> bool:
        return frame in self._started

    def take(self, frame: int) -> Any:
        """An expected frame, prepared."""
        return self._started.pop(frame).result()

    def will_fail(self, frame: int) -> bool:
        """Waits for an expected frame. Its error is kept for `take`."""
        return self._started[frame].exception() is not None

    def close(self) -> None:
        for pool in filter(None, (self._decoder, self._pool)):
            pool.shutdown(cancel_futures=True)
        self._started = {}

    def _start(self, frame: int) -> Future[Any]:
        if self._decoder is None:
            return self._pool.submit(lambda: self._prepare(self._video.read(frame)))
        decoding = self._decoder.submit(self._video.read, frame)
        return self._pool.submit(lambda: self._prepare(decoding.result()))
