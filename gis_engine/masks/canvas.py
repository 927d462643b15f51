"""A region of a frame at a resolution of its own."""

from typing import NamedTuple

import cv2
import numpy as np

from gis_engine.masks.views import FrameView, Plane, Region


class Canvas(NamedTuple):
    """Pixels are (x, y), as int `[P, 2]`."""

    region: Region
    shape: tuple[int, int]

    @classmethod
    def shrunk(cls, region: Region, factor: float) -> "Canvas":
        height, width = (max(round((span.stop - span.start) / factor), 1) for span in region)
        return cls(region, (height, width))

    @property
    def extent(self) -> tuple[int, int]:
        """The height and width in the frame's pixels."""
        return self.region[0].stop - self.region[0].start, self.region[1].stop - self.region[1].start

    @property
    def scale(self) -> float:
        """The canvas's pixels to one of the frame's, down a column."""
        return self.shape[0] / self.extent[0]

    @property
    def corner(self) -> np.ndarray:
        return np.array([self.region[1].start, self.region[0].start])

    def plane(self, size: tuple[int, int]) -> Plane:
        """On a frame of that height and width."""
        return Plane(self.shape, FrameView(tuple(self.corner[::-1] / size), tuple(np.divide(self.extent, size))))

    def holds(self, pixels: np.ndarray) -> np.ndarray:
        """Which of the frame's pixels lie here: bool `[P]`."""
        return ((pixels >= self.corner) & (pixels < self.corner + self.extent[::-1])).all(1)

    def from_frame(self, pixels: np.ndarray) -> np.ndarray:
        """Those of the frame's pixels that lie here, on the canvas."""
        return ((pixels[self.holds(pixels)] - self.corner + 0.5) * self.shape[::-1] / self.extent[::-1]).astype(int)

    def to_frame(self, pixels: np.ndarray) -> np.ndarray:
        return ((pixels + 0.5) * self.extent[::-1] / self.shape[::-1]).astype(int) + self.corner

    def shrink(self, mask: np.ndarray) -> np.ndarray:
        """A bool mask of the frame, on the canvas."""
        return resize(mask[self.region].view(np.uint8) * np.uint8(255), self.shape) > 127

    def draw(self, pixels: np.ndarray) -> np.ndarray:
        """The frame's pixels as a bool mask on the canvas."""
        drawn, (xs, ys) = np.zeros(self.shape, bool), self.from_frame(pixels).T
        drawn[ys, xs] = True
        return drawn


def resize(picture: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """`[height, width]` or `[height, width, channels]`, resampled so that every pixel counts."""
    while picture.shape[:2] != size:
        # Bilinear sampling skips pixels once it shrinks by more than half.
        height, width = (max(goal, n // 2) for n, goal in zip(picture.shape, size, strict=False))
        picture = cv2.resize(picture, (width, height), interpolation=cv2.INTER_LINEAR)
    return picture
