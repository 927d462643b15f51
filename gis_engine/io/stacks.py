"""Image files that hold several frames: TIFF stacks, animated PNG and animated WebP."""

import math
import warnings
from collections.abc import Sequence
from fractions import Fraction
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image

from gis_engine.errors import InputError
from gis_engine.io.handles import HoldsHandles
from gis_engine.io.images import (
    DECODING_ERRORS,
    check_limit,
    decode_with_opencv,
    is_beyond_pillow,
    is_tiff,
    pixels_of,
    reading,
)
from gis_engine.io.spill import Spill
from gis_engine.prompts import Size

_SPILLED_BYTES = 16 << 30
# What browsers give a frame that states no duration.
_DEFAULT_MILLISECONDS = 100


class Stack(HoldsHandles):
    """The pictures of one file, at their own depth."""

    times: Sequence[Fraction] | None = None  # None if the file has no timing
    cut_off = False
    count: int
    _image: Image.Image | None

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path

    def read(self, index: int) -> np.ndarray:
        with self._lock, reading(self._path):
            try:
                return self._read(index)
            except BaseException:
                self._release()  # Pillow cannot go on from a failed seek.
                raise

    def close(self) -> None:
        with self._lock:
            self._release()

    def _read(self, index: int) -> np.ndarray:
        raise NotImplementedError

    def _seek(self, page: int) -> Image.Image:
        if self._image is None:
            self._image = Image.open(self._path)
        self._image.seek(page)
        check_limit(Size(self._image.height, self._image.width), str(self._path))
        return self._image

    def _release(self) -> None:
        if self._image is not None:
            self._image.close()
        self._image = None

    def _closed(self) -> dict[str, Any]:
        return {"_image": None}


class TiffStack(Stack):
    """Each page is a frame, apart from thumbnails and the lower levels of a pyramid."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._pages: list[int] = []
        with tifffile.TiffFile(path) as tiff:
            self._beyond_pillow = is_beyond_pillow(tiff.pages.first)
            try:
                for number, page in enumerate(tiff.pages):
                    ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
                    if max(ends, default=math.inf) > tiff.filehandle.size:
                        raise EOFError
                    if not (number and _is_preview(page.aspage(), tiff.pages.first)):
                        self._pages.append(number)
                # The last page points to no other. tifffile only logs it if one points past the file's end.
                tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
                self.cut_off = tiff.filehandle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize)
            except DECODING_ERRORS:
                self.cut_off = True
            axes = [(tiff.imagej_metadata or {}).get(axis, 1) for axis in ("channels", "slices", "frames")]
        self.count = len(self._pages)
        if not self.count:
            raise InputError(f"{path} is cut off within its first picture")
        if not self.cut_off and math.prod(axes) > 1 and max(axes) != self.count:
            warnings.warn(
                f"{path} has {axes[0]} channels, {axes[1]} slices and {axes[2]} times, but its {self.count} pages "
                "are read as frames: save one channel and slice as an image sequence",
                stacklevel=2,
            )

    def _read(self, index: int) -> np.ndarray:
        page = self._pages[index]
        return decode_with_opencv(self._path, page) if self._beyond_pillow else pixels_of(self._seek(page))


class Animation(Stack):
    """Each frame is drawn over the one before. Those passed are kept on disk, so going backward stays quick."""

    _passed: Spill

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        image, durations = self._seek(0), []
        # An animated PNG may begin with a still, for programs that cannot play it.
        self._skipped = int(image.info.get("default_image", False))
        try:
            for page in range(self._skipped, image.n_frames):  # type: ignore[attr-defined]
                self._seek(page).load()
                durations.append(Fraction(image.info.get("duration") or _DEFAULT_MILLISECONDS).limit_denominator())
        except DECODING_ERRORS:
            if not durations:
                raise
            self.cut_off = True
        finally:
            self._release()
        self.count = len(durations)
        self.times = [time / 1000 for time in accumulate(durations[:-1], initial=Fraction(0))]

    def close(self) -> None:
        super().close()
        with self._lock:
            self._passed.clear()

    def _read(self, index: int) -> np.ndarray:
        if index in self._passed:
            self._passed.get(index, [picture := np.empty(*self._layout)])
            return picture
        reached = self._image.tell() - self._skipped if self._image else 0
        if reached > index:
            self._release()
            for earlier in range(index):
                self._passed.put(earlier, [self._decode(earlier)])
        return self._decode(index)

    def _decode(self, index: int) -> np.ndarray:
        picture = pixels_of(self._seek(index + self._skipped))
        self._layout = picture.shape, picture.dtype
        return picture

    def _closed(self) -> dict[str, Any]:
        return super()._closed() | {"_passed": Spill(_SPILLED_BYTES)}


def _is_preview(page: tifffile.TiffPage, first: tifffile.TiffPage) -> bool:
    """Not every program marks one as reduced."""
    return page.is_reduced or (2 * page.imagewidth <= first.imagewidth and 2 * page.imagelength <= first.imagelength)


def open_stack(path: Path) -> Stack | None:
    """None if the file is a single picture. A JPEG's further pictures are previews and depth maps, not frames."""
    with reading(path):
        if is_tiff(path):
            stack = TiffStack(path)
            return stack if stack.count > 1 or stack.cut_off else None
        with Image.open(path) as image:
            animated = image.format in ("PNG", "WEBP", "GIF") and getattr(image, "is_animated", False)
        return Animation(path) if animated else None
