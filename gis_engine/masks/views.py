"""Where a plane of logits lies on its frame, and resampling from one such plane to another."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

# The rows and the columns of a rectangle in an array.
Region = tuple[slice, slice]


class Size(NamedTuple):
    height: int
    width: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"


def whole(shape: Sequence[int]) -> Region:
    return slice(0, shape[0]), slice(0, shape[1])


def crop_box(mask: np.ndarray, margin: int = 0) -> Region:
    """The rows and columns that hold a bool mask; empty ones if it is empty."""
    if not mask.size:
        return whole((0, 0))
    x, y, width, height = cv2.boundingRect(np.ascontiguousarray(mask).view(np.uint8))
    margin = margin if width else 0
    return (
        slice(max(y - margin, 0), min(y + height + margin, mask.shape[0])),
        slice(max(x - margin, 0), min(x + width + margin, mask.shape[1])),
    )


class FrameView(NamedTuple):
    """The rectangle that a plane covers, in shares of the frame's height and width.

    A crop is smaller than the frame, and a padded picture is larger.
    """

    start: tuple[float, float] = (0, 0)  # top, left
    length: tuple[float, float] = (1, 1)  # height, width


class Plane(NamedTuple):
    """A grid of `shape` samples, spread evenly over a view of the frame."""

    shape: tuple[int, ...]
    view: FrameView = FrameView()

    def covered(self, region: Region, target: "Plane") -> Region:
        """The samples of `target` that lie in a region of this plane."""

        def span(axis: int) -> slice:
            scale, shift = self.edges_of(target, axis)
            edges = (np.array([region[axis].start, region[axis].stop]) - shift) / scale
            return slice(*np.rint(edges.clip(0, target.shape[axis])).astype(int).tolist())

        return span(0), span(1)

    def resample(self, values: np.ndarray, region: Region, target: "Plane", part: Region) -> np.ndarray:
        """From fp32 `values`, which fill a region of this plane, to a part of `target`. It is bilinear."""
        rows = []
        for axis in (1, 0):
            scale, shift = self.edges_of(target, axis)
            first = shift + (part[axis].start + 0.5) * scale - 0.5 - region[axis].start
            rows.append([scale * axis, scale * (1 - axis), first])
        height, width = (span.stop - span.start for span in part)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(values, np.array(rows), (width, height), None, flags, cv2.BORDER_REPLICATE)

    def edges_of(self, target: "Plane", axis: int) -> tuple[float, float]:
        """The scale and shift that take an edge between samples of `target` to this plane."""
        density = self.shape[axis] / self.view.length[axis]
        scale = density * target.view.length[axis] / target.shape[axis]
        return scale, density * (target.view.start[axis] - self.view.start[axis])


class Crop(NamedTuple):
    """A bool mask, held as the rectangle of it that has any pixels."""

    region: Region
    pixels: np.ndarray
    size: tuple[int, ...]  # of the whole mask

    @classmethod
    def of(cls, mask: np.ndarray) -> "Crop":
        region = crop_box(mask)
        return cls(region, mask[region].copy(), mask.shape)

    def full(self) -> np.ndarray:
        mask = np.zeros(self.size, bool)
        mask[self.region] = self.pixels
        return mask

    def __array__(self, dtype: None = None, copy: bool | None = None) -> np.ndarray:
        return self.full()

    def padded(self, margin: int) -> "Crop":
        """The same mask in a rectangle that is wider all round, as far as there is room."""
        room = [
            (min(margin, span.start), min(margin, n - span.stop))
            for span, n in zip(self.region, self.size, strict=True)
        ]
        rows, columns = (slice(span.start - a, span.stop + b) for span, (a, b) in zip(self.region, room, strict=True))
        return Crop((rows, columns), np.pad(self.pixels, room), self.size)

    def own(self, pixels: np.ndarray) -> np.ndarray:
        """Those of the whole mask's (x, y) pixels `[P, 2]` that are set, counted from the rectangle's corner."""
        return pixels[self.holds(pixels)] - (self.region[1].start, self.region[0].start)

    def holds(self, pixels: np.ndarray) -> np.ndarray:
        """Which of the whole mask's (x, y) pixels `[P, 2]` are set: bool `[P]`."""
        xs, ys = (pixels - (self.region[1].start, self.region[0].start)).T
        held = (xs >= 0) & (ys >= 0) & (xs < self.pixels.shape[1]) & (ys < self.pixels.shape[0])
        held[held] = self.pixels[ys[held], xs[held]]
        return held

    def paint(self, canvas: np.ndarray, value: float) -> None:
        np.copyto(canvas[self.region], value, where=self.pixels)


class View(NamedTuple):
    """A rectangle of a frame, in its pixels, and the working size at which a model sees it."""

    top: int
    left: int
    height: int
    width: int
    picture: Size

    @classmethod
    def under(cls, plane: Plane, size: Size, picture: Size) -> "View":
        """The one that a plane of logits was made in, on a frame of `size`."""
        top, left, height, width = np.rint(np.multiply(plane.view, size)).astype(int).ravel().tolist()
        return cls(top, left, height, width, picture)

    @property
    def region(self) -> Region:
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)

    def shares(self, size: Size) -> FrameView:
        height, width = size
        return FrameView((self.top / height, self.left / width), (self.height / height, self.width / width))

    def crop(self, mask: Crop) -> Crop:
        """A mask of the frame, counted from this view's corner."""
        return mask if mask.size == self[2:4] else Crop.of(mask.full()[self.region])

    def cuts(self, mask: Crop, size: Size) -> bool:
        """Whether a mask that is spread over this view reaches one of its edges, other than the frame's own."""
        pixels, ends = mask.full(), (self.top + self.height, self.left + self.width)
        edges = pixels[0], pixels[:, 0], pixels[-1], pixels[:, -1]
        return any(x.any() and at != own for x, at, own in zip(edges, (*self[:2], *ends), (0, 0, *size), strict=True))

    def moved(self, shift: np.ndarray) -> "View":
        return self._replace(top=self.top + round(shift[0]), left=self.left + round(shift[1]))

    def drift(self, other: "View") -> float:
        """How far an edge lies from the other's at most, in the other's working pixels."""
        starts, lengths = np.subtract(self[:2], other[:2]), np.subtract(self[2:4], other[2:4])
        return float((np.maximum(abs(starts), abs(starts + lengths)) * other.picture / other[2:4]).max())


def crops_by_id(labels: np.ndarray) -> dict[int, Crop]:
    """Each id but 0 of a label map `[height, width]`, in one pass over it and one over each object's rectangle."""
    width, opens = labels.shape[1], np.ones(labels.shape, bool)
    np.not_equal(labels[:, 1:], labels[:, :-1], out=opens[:, 1:])
    starts = np.flatnonzero(opens)
    lengths, (rows, lefts) = np.diff(starts, append=labels.size), np.divmod(starts, width)
    owners = labels[rows, lefts]
    order = np.argsort(owners, kind="stable")
    ids, firsts = np.unique(owners[order], return_index=True)
    crops = {}
    for object_id, runs in zip(ids.tolist(), np.split(order, firsts[1:]), strict=True):
        if object_id:
            top, bottom, left, right = (
                rows[runs[0]],
                rows[runs[-1]] + 1,
                lefts[runs].min(),
                (lefts[runs] + lengths[runs]).max(),
            )
            region = slice(int(top), int(bottom)), slice(int(left), int(right))
            crops[int(object_id)] = Crop(region, labels[region] == object_id, labels.shape)
    return crops


def no_pixels(size: tuple[int, ...]) -> Crop:
    return Crop(whole((0, 0)), np.zeros((0, 0), bool), size)
