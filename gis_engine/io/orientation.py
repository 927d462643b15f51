"""The eight ways in which a video can say that its frames are to be turned and mirrored."""

from typing import NamedTuple

import numpy as np

from gis_engine.prompts import Size


class Orientation(NamedTuple):
    """Rows and columns are swapped first. A step of -1 then reverses them."""

    swapped: bool = False
    row_step: int = 1
    column_step: int = 1

    @classmethod
    def of(cls, a: int, b: int, c: int, d: int) -> "Orientation":
        """The nearest to a display matrix that shows the point (x, y) at (ax + cy, bx + dy)."""
        if a * d == b * c:  # It would flatten the picture, so players ignore it.
            return cls()
        if abs(b * c) > abs(a * d):
            return cls(True, 1 if b > 0 else -1, 1 if c > 0 else -1)
        return cls(False, 1 if d > 0 else -1, 1 if a > 0 else -1)

    def size(self, size: Size) -> Size:
        return Size(size.width, size.height) if self.swapped else size

    def apply(self, picture: np.ndarray) -> np.ndarray:
        picture = picture.swapaxes(0, 1) if self.swapped else picture
        return np.ascontiguousarray(picture[:: self.row_step, :: self.column_step])
