"""An Image layer's data as a video. Frames are read when they are needed, so the array may be lazy, as dask's are."""

import hashlib
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from gis_engine.errors import InputError
from gis_engine.hosting import Size, check_limit


class LayerVideo:
    """`data` is `[T, height, width]`, or with `rgb` `[T, height, width, 3 or 4]`. `limits` become black and white."""

    path: Path | None = None

    def __init__(self, data: Any, rgb: bool, limits: Sequence[float]) -> None:
        if len(data.shape) != 3 + rgb or not all(data.shape):
            raise InputError(f"the image must be a stack [frames, height, width], grey or RGB, not {list(data.shape)}")
        self._data, self._rgb, self._limits = data, rgb, tuple(map(float, limits))
        self.size: Size = Size(*data.shape[1:3])
        check_limit(self.size, "the image")
        self.names: Sequence[str] = [f"{frame:05d}" for frame in range(len(self))]
        self.file_names: Sequence[str] = self.names
        self.times: Sequence[Fraction] = [Fraction(frame, 24) for frame in range(len(self))]

    def __len__(self) -> int:
        return self._data.shape[0]

    def read(self, index: int) -> np.ndarray:
        """RGB uint8 `[height, width, 3]`."""
        pixels, (low, high) = np.asarray(self._data[index]), self._limits
        if pixels.dtype != np.uint8 or (low, high) != (0, 255):
            shares = np.nan_to_num((pixels.astype(np.float32) - low) / (high - low or 1)).clip(0, 1)
            pixels = np.rint(255 * shares).astype(np.uint8)
        return np.ascontiguousarray(pixels[..., :3]) if self._rgb else np.dstack([pixels] * 3)

    def digest(self) -> str:
        return hashlib.sha256(self.read(0).tobytes()).hexdigest()

    def close(self) -> None:
        """The layer keeps its data."""
