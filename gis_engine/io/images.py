"""Single pictures, from files and from arrays."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import tifffile
from PIL import Image, ImageOps

from gis_engine.errors import GisError, InputError, MissingFileError
from gis_engine.io.containers import ends_early
from gis_engine.io.contrast import as_rgb8
from gis_engine.prompts import Size

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})
MAX_PIXELS = 8192 * 8192
MAX_SIDE = 16384
# The libraries have no one error for a damaged file.
DECODING_ERRORS = (
    OSError,
    EOFError,
    SyntaxError,
    ValueError,
    TypeError,
    IndexError,
    struct.error,
    cv2.error,
    tifffile.TiffFileError,
)


def plain_names(numbers: range) -> list[str]:
    """What DAVIS calls a video's frames."""
    return [f"{number:05d}" for number in numbers]


def frame_names(numbers: range) -> list[str]:
    """What CVAT calls a video's frames."""
    return [f"frame_{number:06d}" for number in numbers]


def check_limit(size: Size, name: str) -> None:
    if size.height * size.width > MAX_PIXELS or max(size) > MAX_SIDE:
        raise InputError(f"{name} is {size}; the limit is {MAX_PIXELS >> 20} megapixels and {MAX_SIDE} a side")


def check_size(frame: np.ndarray, size: Size, name: str) -> np.ndarray:
    if frame.shape[:2] != size:
        raise InputError(f"{name} is {Size(*frame.shape[:2])}, but the video is {size}")
    return frame


def as_frame(frame: object, name: str) -> np.ndarray:
    """The array itself, if it is RGB uint8 `[height, width, 3]`."""
    array = np.asarray(frame)
    if array.dtype != np.uint8 or array.ndim != 3 or array.shape[2] != 3 or not array.size:
        raise InputError(f"{name} must be RGB uint8 [height, width, 3], not {array.dtype} {list(array.shape)}")
    check_limit(Size(*array.shape[:2]), name)
    return array


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file, and the cause, in whatever goes wrong while it is read as an image."""
    try:
        yield
    except GisError:
        raise
    except FileNotFoundError:
        raise MissingFileError(f"no such image file: {path}") from None
    except (*DECODING_ERRORS, Image.DecompressionBombError) as error:
        is_io_error = getattr(error, "errno", None)
        cut_off = not is_io_error and ("truncated" in str(error).lower() or ends_early(path))
        raise InputError(f"cannot read {path} as an image: {'it is cut off' if cut_off else error}") from error


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """An image file, turned as its EXIF data says."""
    with reading(path), Image.open(path) as image:
        check_limit(Size(image.height, image.width), str(path))
        ImageOps.exif_transpose(image, in_place=True)
        yield image


def read_frame(path: Path) -> np.ndarray:
    """RGB uint8 `[height, width, 3]`."""
    return as_rgb8(read_pixels(path))


def read_pixels(path: Path) -> np.ndarray:
    """A file's first picture at its own depth: grey `[height, width]`, or RGB."""
    with reading(path):
        if _needs_opencv(path):
            return decode_with_opencv(path, 0)
    with open_image(path) as image:
        return pixels_of(image)


def pixels_of(image: Image.Image) -> np.ndarray:
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)
        return values.astype(values.dtype.newbyteorder("="))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def is_tiff(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def is_beyond_pillow(page: tifffile.TiffPage) -> bool:
    """Pillow narrows deep colour to 8 bits, takes signed bytes for unsigned, and has no 10, 14 or 64 bits."""
    check_limit(Size(page.imagelength, page.imagewidth), page.parent.filename)
    bits = np.max(page.bitspersample)
    if bits <= 8:
        return page.dtype == np.int8
    return page.samplesperpixel > 1 or bits not in (16, 32)


def decode_with_opencv(path: Path, page: int) -> np.ndarray:
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
    # From memory, since OpenCV cannot open every file name.
    _, pictures = cv2.imdecodemulti(np.memmap(path, mode="r"), flags, range=(page, page + 1))
    if not pictures:
        raise ValueError("it is damaged or cut off")
    return pictures[0][..., 2::-1] if pictures[0].ndim == 3 else pictures[0]


def _needs_opencv(path: Path) -> bool:
    if is_tiff(path):
        with tifffile.TiffFile(path) as tiff:
            return is_beyond_pillow(tiff.pages.first)
    with path.open("rb") as file:
        header = file.read(26)
    # A PNG's header has its size, bit depth and colour type at fixed places.
    if not header.startswith(b"\x89PNG") or header[24:] not in (b"\x10\x02", b"\x10\x04", b"\x10\x06"):
        return False
    check_limit(Size(*struct.unpack(">II", header[16:24])[::-1]), str(path))
    return True
