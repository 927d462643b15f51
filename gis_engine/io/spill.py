"""A bounded place on disk for what is costly to make again."""

import shutil
import tempfile
from collections.abc import Sequence
from typing import IO

import numpy as np


class Spill:
    """Records, by number, in a nameless temporary file.

    It takes at most `budget` bytes and a quarter of the free space. Past that, or if the disk fails, it is full.
    """

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._file: IO[bytes] | None = None
        self._offsets: dict[int, int] = {}
        self._end = 0

    def __contains__(self, number: int) -> bool:
        return number in self._offsets

    def __len__(self) -> int:
        return len(self._offsets)

    def room(self) -> int:
        """The bytes that it could still take."""
        if self._file is None and self._budget:
            return min(self._budget, shutil.disk_usage(tempfile.gettempdir()).free // 4)
        return self._budget - self._end

    def put(self, number: int, arrays: Sequence[np.ndarray]) -> None:
        size = sum(array.nbytes for array in arrays)
        try:
            if number in self or size > self.room():
                return
            if self._file is None:
                self._budget = self.room()
                self._file = tempfile.TemporaryFile(prefix="gis-engine-", buffering=0)  # noqa: SIM115
            self._file.seek(self._end)
            if sum(self._file.write(np.ascontiguousarray(array).data) for array in arrays) < size:
                raise OSError("a short write")
        except OSError:
            self._budget = self._end
            return
        self._offsets[number], self._end = self._end, self._end + size

    def get(self, number: int, like: Sequence[np.ndarray]) -> None:
        """Read a record into contiguous arrays of the sizes that were put."""
        assert self._file is not None
        self._file.seek(self._offsets[number])
        for array in like:
            self._file.readinto(array.data)  # type: ignore[attr-defined]

    def clear(self) -> None:
        if self._file is not None:
            self._file.close()
        self._file, self._offsets, self._end = None, {}, 0
