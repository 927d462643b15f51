"""Label maps as image files."""

from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from gis_engine.errors import InputError
from gis_engine.io.images import open_image
from gis_engine.prompts import Size

# DAVIS's colours: an id's bits go to red, green and blue in turn, from each one's top bit down.
PALETTE = np.array(
    [[sum((i >> 3 * n + channel & 1) << 7 - n for n in range(3)) for channel in range(3)] for i in range(256)],
    np.uint8,
)
MAX_PNG_ID = 65535
# DAVIS and Pascal VOC mark unlabelled pixels with 255. A PNG of ours with an object of that id says so in a note.
_VOID, _NO_VOID = 255, "255 is an object"
_PLACE_VALUES = np.array([1 << 16, 1 << 8, 1], np.int32)
_SQUARE = np.ones((3, 3), np.uint8)


def png_notes(description: str) -> PngInfo:
    notes = PngInfo()
    if description:
        notes.add_text("Description", description)
    return notes


def write_labels(path: Path | BinaryIO, labels: np.ndarray, description: str = "") -> None:
    """An indexed PNG for uint8 labels; a 16-bit grey one for larger ids."""
    image = Image.fromarray(labels if labels.dtype == np.uint8 else labels.astype(np.uint16))
    if labels.dtype == np.uint8:
        image.putpalette(PALETTE.tobytes())
    notes = png_notes(description)
    if (labels == _VOID).any():
        notes.add_text("Comment", _NO_VOID)
    image.save(path, format="PNG", compress_level=1, pnginfo=notes)


def is_written_like_ours(path: Path) -> bool:
    """Whether a file is a PNG in one of the two forms of `write_labels`."""
    try:
        with open_image(path) as image:
            return image.mode == "I;16" or (image.mode == "P" and image.getpalette() == PALETTE.ravel().tolist())
    except InputError:
        return False


def resize_labels(labels: np.ndarray, size: Size) -> np.ndarray:
    """Each pixel takes the id that lies under its centre."""
    for axis, (old, new) in enumerate(zip(labels.shape, size, strict=True)):
        if old != new:
            labels = labels.take((2 * np.arange(new) + 1) * old // (2 * new), axis)
    return labels


def read_labels(path: Path) -> np.ndarray:
    """The label map `[height, width]` of an indexed, grey or flat-colour image, or of a cut-out.

    Indexes and grey levels are ids, except that white on black is object 1. Colours of DAVIS's
    palette give their ids; other colours are numbered from 1.
    """
    with open_image(path) as image:
        labels = _labels_of(image, path)
        if labels.dtype != np.uint8 or labels.max() != _VOID or image.info.get("Comment") == _NO_VOID:
            return labels
    # Alone, or as the last of a count, it is an object.
    is_void = 0 < labels[labels != _VOID].max(initial=0) < _VOID - 1
    return labels * (labels != _VOID) if is_void else labels


def _labels_of(image: Image.Image, path: Path) -> np.ndarray:
    if image.mode.startswith("I"):
        labels = np.array(image)
        return (labels > 0).astype(np.uint8) if np.isin(labels, (0, 65535)).all() else labels
    if image.mode == "P" and _indexes_are_ids(image):
        labels = np.array(image)
        _check_flat(labels, path, thin_allowed=32)
        return labels
    pixels = np.array(image.convert("RGBA"))
    colours, opacity = pixels[..., :3], pixels[..., 3]
    opaque = opacity > opacity.max() // 2
    # Black ink on a clear layer, or an object cut out of a photo.
    if not opacity.all() and (not colours[opacity > 0].any() or _is_textured(colours @ _PLACE_VALUES, opaque)):
        return opaque.astype(np.uint8)
    colours[~opaque] = 0
    if (colours == colours[..., :1]).all():
        return _grey_labels(np.ascontiguousarray(colours[..., 0]), path)
    codes = colours @ _PLACE_VALUES
    _check_flat(codes, path)
    present = np.unique(codes[codes > 0]).tolist()
    davis = {code: index for index, code in enumerate((PALETTE @ _PLACE_VALUES).tolist())}
    ids = [davis[code] for code in present] if davis.keys() >= {*present} else range(1, len(present) + 1)
    return np.array([0, *ids], np.uint8)[np.searchsorted(present, codes, side="right")]


def _indexes_are_ids(image: Image.Image) -> bool:
    """Not if the image is a grey one in disguise, or if its background has an index other than 0."""
    palette = np.reshape(image.getpalette() or [], (-1, 3))
    if (palette == np.arange(len(palette))[:, None]).all():
        return False
    used = np.flatnonzero(image.histogram())
    swatch = image.crop((0, 0, 256, 1))
    swatch.frombytes(bytes(range(256)))
    looks = np.array(swatch.convert("RGBA"))[0]
    clear, black = looks[:, 3] == 0, ~looks[:, :3].any(1)
    background = clear if clear[used].any() else black
    return bool(background[0] or not background[used].any())


def _is_textured(codes: np.ndarray, opaque: np.ndarray) -> bool:
    """Whether the opaque part has many colours, and most of its inside is not flat."""
    inside = cv2.erode(opaque.view(np.uint8), _SQUARE) > 0
    return len(np.unique(codes[inside])) > 16 and _is_solid(codes)[inside].mean() < 0.5


def _grey_labels(levels: np.ndarray, path: Path) -> np.ndarray:
    present = np.unique(levels[levels > 0])
    between = present[present < 255]
    # White on black is one object, however smoothed or compressed; ids beside DAVIS's void label are not.
    solid_grey = np.isin(_solid_values(levels), range(16, 240)).any()
    if levels.max() >= 240 and not solid_grey and (not len(between) or between.max() >= 16):
        return (levels >= 128).astype(np.uint8)
    _check_flat(levels, path)
    return levels


def _solid_values(values: np.ndarray) -> np.ndarray:
    """The values that fill some 3x3 square. Those that smoothing makes along an edge do not."""
    return np.unique(values[_is_solid(values)])


def _is_solid(values: np.ndarray) -> np.ndarray:
    plane = values.astype(np.float32)
    return cv2.erode(plane, _SQUARE) == cv2.dilate(plane, _SQUARE)


def _check_flat(values: np.ndarray, path: Path, thin_allowed: int = 2) -> None:
    """A few thin objects are believable; more of them than solid ones are the marks of smoothing."""
    present = np.unique(values[values > 0])
    if len(present) <= thin_allowed:
        return
    thin = np.isin(present, _solid_values(values), invert=True).sum()
    if len(present) > 255 or thin > max(thin_allowed, len(present) / 2):
        raise InputError(
            f"{path} has {len(present)} shades, as if its edges were smoothed or compressed: "
            "save it as a PNG with one flat colour an object"
        )
