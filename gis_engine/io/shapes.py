"""Masks as runs and boxes. Coordinates are pixel corners: the first pixel spans (0, 0) to (1, 1)."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gis_engine.masks.views import crop_box, crops_by_id


class Shape(NamedTuple):
    """One object on one frame."""

    id: int
    left: int
    top: int
    pixels: np.ndarray  # bool, cut to the object's box

    @property
    def box(self) -> list[int]:
        """(x0, y0, x1, y1)."""
        height, width = self.pixels.shape
        return [self.left, self.top, self.left + width, self.top + height]

    def with_pixels(self, pixels: np.ndarray) -> "Shape":
        """Another mask in the same rectangle, cut to its own box."""
        rows, columns = crop_box(pixels)
        return Shape(self.id, self.left + columns.start, self.top + rows.start, pixels[rows, columns])


def shapes_in(labels: np.ndarray) -> Iterator[Shape]:
    for object_id, ((rows, columns), pixels, _) in crops_by_id(labels).items():
        yield Shape(object_id, columns.start, rows.start, pixels)


def value_runs(flat: np.ndarray) -> tuple[list[int], list[int]]:
    """The value and the length of each run of equal values."""
    starts = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1])
    return flat[starts].tolist(), np.diff(starts, append=len(flat)).tolist()


def runs(flat: np.ndarray) -> list[int]:
    """The lengths of a bool array's runs, the false one first, even if it is empty."""
    values, lengths = value_runs(flat)
    return [0, *lengths] if values[0] else lengths


def coco_counts(shape: Shape, height: int, width: int) -> str:
    """COCO's compressed run lengths, down the columns of the whole picture."""
    strip = np.pad(shape.pixels, ((shape.top, height - shape.box[3]), (0, 0)))
    lengths = runs(strip.T.ravel())
    lengths[0] += shape.left * height
    if rest := (width - shape.box[2]) * height:
        lengths = [*lengths[:-1], lengths[-1] + rest] if len(lengths) % 2 else [*lengths, rest]
    text = bytearray()
    for index, length in enumerate(lengths):
        # From the fourth on, each is told against the one two before: signed, five bits a character.
        value = length - lengths[index - 2] if index > 2 else length
        while not -16 <= value < 16:
            text.append(48 + 32 + (value & 31))
            value >>= 5
        text.append(48 + (value & 31))
    return text.decode()


def coco_lengths(counts: str) -> list[int]:
    """The run lengths in `coco_counts`."""
    lengths: list[int] = []
    for word in re.findall("[P-o]{0,12}[0-O]", counts):
        digits = [ord(char) - 48 for char in word]
        value = sum((digit & 31) << 5 * place for place, digit in enumerate(digits))
        value -= (digits[-1] >= 16) << 5 * len(digits)
        lengths.append(value + lengths[-2] if len(lengths) > 2 else value)
    return lengths
