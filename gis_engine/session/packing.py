"""Masks and prompts as safetensors. Whatever unpacks without an error is safe to draw and to work on."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import safetensors.numpy

from gis_engine.errors import InputError
from gis_engine.masks.stored import AnnotatedMask, Packed, PredictedMask
from gis_engine.masks.views import Crop, FrameView, Plane, Region
from gis_engine.prompts import MAX_ID, Size
from gis_engine.raster_prompts import RasterPrompts
from gis_engine.session.archive import inflate
from gis_engine.session.series import CHUNK_FRAMES, Chunk, mean_reliability

_LONGEST_SIDE = 1 << 14
# How far a view may reach, and how small it may be, in frames.
_WIDEST_VIEW = 1 << 14
_LEVEL = np.dtype(np.int16)


def require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


@contextmanager
def as_damage() -> Iterator[None]:
    """What a check of arguments refuses within is the file's fault, and not the caller's."""
    try:
        yield
    except InputError as error:
        raise ValueError(str(error)) from error


def integer(value: object, low: int, high: int, name: str) -> int:
    """From `low` up to `high`, which is left out."""
    if type(value) is not int or not low <= value < high:
        raise ValueError(f"{name} is out of range")
    return value


def pack_chunk(chunk: Chunk) -> bytes:
    if isinstance(chunk, SavedChunk):
        return safetensors.numpy.save(chunk.arrays)
    masks = {slot: mask for slot, mask in enumerate(chunk.masks()) if mask is not None}
    table, grids = [], [np.zeros(0, np.float16)]
    for slot, mask in masks.items():
        assert mask.reliability is not None
        (rows, columns), levels = mask.region, mask.levels
        place = rows.start, columns.start, *levels.shape
        table.append([slot, *place, *mask.plane.shape, *mask.reliability.shape, len(levels.data), levels.compressed])
        grids.append(mask.reliability.ravel())
    arrays = {
        "table": np.array(table, np.int32).reshape(-1, 11),
        "views": np.array([mask.plane.view for mask in masks.values()], np.float64).reshape(-1, 4),
        "scores": np.nan_to_num(chunk.scores[list(masks)]).clip(0, 1),
        "arrivals": np.array([mask.arrivals for mask in masks.values()], float),
        "levels": np.frombuffer(b"".join(mask.levels.data for mask in masks.values()), np.uint8),
        "reliability": np.concatenate(grids),
    }
    return safetensors.numpy.save(arrays)


class SavedChunk:
    """A `Chunk` that stays as it was read. It is checked as a whole, and a mask is made when one is asked for."""

    def __init__(self, data: bytes) -> None:
        self.arrays = arrays = safetensors.numpy.load(data)
        table = _array(arrays, "table", np.int32, None, 11).astype(np.int64)
        slots, corners, crops, planes, grids = table[:, 0], table[:, 1:3], table[:, 3:5], table[:, 5:7], table[:, 7:9]
        lengths, compressed = table[:, 9], table[:, 10] > 0
        views, scores = _array(arrays, "views", float, len(table), 4), _array(arrays, "scores", float, len(table))
        require((table >= 0).all() and (np.diff(slots, append=CHUNK_FRAMES) > 0).all(), "a misplaced prediction")
        require((table[:, 5:9] > 0).all() and (table[:, 5:9] <= _LONGEST_SIDE).all(), "a plane of an impossible size")
        require((corners + crops <= planes).all(), "a prediction outside its plane")
        require((abs(views) <= _WIDEST_VIEW).all() and (views[:, 2:] >= 1 / _WIDEST_VIEW).all(), "an impossible view")
        require(((scores >= 0) & (scores <= 1)).all(), "a score out of range")
        arrays.setdefault("arrivals", np.full(len(table), np.nan))  # Before version 3, they were not known.
        arrivals = _array(arrays, "arrivals", float, len(table))
        require(not ((arrivals < 0) | (arrivals > MAX_ID)).any(), "arrivals out of range")
        sizes, cells = crops.prod(1) * _LEVEL.itemsize, grids.prod(1)
        require((compressed | (lengths == sizes)).all(), "logits of the wrong length")
        levels = _array(arrays, "levels", np.uint8, lengths.sum())
        _array(arrays, "reliability", np.float16, cells.sum())
        self._ends = np.stack([lengths.cumsum(), cells.cumsum()], 1)
        for end, length, size in zip(self._ends[compressed, 0], lengths[compressed], sizes[compressed], strict=True):
            require(len(inflate(levels[end - length : end].tobytes(), size)) == size, "logits of the wrong length")
        self.scores, self._rows = np.full(CHUNK_FRAMES, np.nan), np.full(CHUNK_FRAMES, -1, np.int16)
        self.scores[slots], self._rows[slots] = scores, np.arange(len(slots))

    @cached_property
    def signs(self) -> np.ndarray:
        table, signs = self.arrays["table"], np.full((3, CHUNK_FRAMES), np.nan)
        grids = np.split(self.arrays["reliability"], self._ends[:, 1])[:-1]
        signs[:, table[:, 0]] = self.arrays["arrivals"], table[:, 3:5].prod(1), list(map(mean_reliability, grids))
        return signs

    def __getitem__(self, slot: int) -> PredictedMask | None:
        if (row := self._rows[slot]) < 0:
            return None
        _, top, left, height, width, *plane, rows, columns, length, compressed = self.arrays["table"][row].tolist()
        view, (end, grid_end) = tuple(self.arrays["views"][row].tolist()), self._ends[row].tolist()
        # Copies, so that one mask does not keep its whole chunk in memory.
        levels = Packed(self.arrays["levels"][end - length : end].tobytes(), (height, width), _LEVEL, bool(compressed))
        grid = self.arrays["reliability"][grid_end - rows * columns : grid_end].reshape(rows, columns).copy()
        region = slice(top, top + height), slice(left, left + width)
        score, arrivals = float(self.scores[slot]), None if np.isnan(x := self.arrays["arrivals"][row]) else float(x)
        return PredictedMask(Plane(tuple(plane), FrameView(view[:2], view[2:])), region, levels, score, grid, arrivals)

    def masks(self) -> Sequence[PredictedMask | None]:
        return [self[slot] for slot in range(CHUNK_FRAMES)]

    def bytes_beyond(self, other: Chunk) -> int:
        summaries = self.scores, self.signs, self._rows, self._ends
        return sum(array.nbytes for array in (*self.arrays.values(), *summaries))


def pack_mask(mask: AnnotatedMask) -> bytes:
    return safetensors.numpy.save(_crop_arrays("", mask.region, mask.pixels.array()))


def unpack_mask(data: bytes, size: Size) -> AnnotatedMask:
    return AnnotatedMask.of(_crop(safetensors.numpy.load(data), "", size))


def pack_prompts(prompts: RasterPrompts) -> bytes:
    arrays = {f"boxes/{i}": np.array(box, np.float64) for i, box in prompts.boxes.items()}
    arrays["outlined"] = np.array(sorted(prompts.outlined), np.int32)
    for kind, marks in ("strokes", prompts.strokes), ("negatives", prompts.negatives):
        arrays |= {f"{kind}/{i}": np.ascontiguousarray(pixels, np.int32) for i, pixels in marks.items()}
    for i, crop in prompts.brushed.items():
        arrays |= _crop_arrays(f"/{i}", crop.region, crop.pixels)
    return safetensors.numpy.save(arrays)


def unpack_prompts(data: bytes, size: Size) -> RasterPrompts:
    arrays = safetensors.numpy.load(data)

    def ids(kind: str) -> list[int]:
        named = (name.removeprefix(f"{kind}/") for name in arrays if name.startswith(f"{kind}/"))
        return sorted(integer(int(text), 0, MAX_ID + 1, "a prompt's id") for text in named)

    def pixels(name: str) -> np.ndarray:
        points = _array(arrays, name, np.int32, None, 2).astype(np.int64)
        require(((points >= 0) & (points < size[::-1])).all(), "a stroke outside the picture")
        return points

    def box(name: str) -> tuple[float, ...]:
        low, high = (corners := _array(arrays, name, float, 4)).reshape(2, 2)
        require(((low >= 0) & (low < high) & (high <= size[::-1])).all(), "a box outside the picture")
        return tuple(corners.tolist())

    strokes, negatives = ({i: pixels(f"{kind}/{i}") for i in ids(kind)} for kind in ("strokes", "negatives"))
    brushed = {i: _crop(arrays, f"/{i}", size) for i in ids("pixels")}
    require(all(crop.pixels.any() for crop in brushed.values()), "an empty brush")
    boxes, outlined = {i: box(f"boxes/{i}") for i in ids("boxes")}, _array(arrays, "outlined", np.int32, None)
    return RasterPrompts(strokes, negatives, boxes, brushed, outlined=frozenset(outlined.tolist()))


def _crop_arrays(suffix: str, region: Region, pixels: np.ndarray) -> dict[str, np.ndarray]:
    corner = np.array([region[0].start, region[1].start], np.int32)
    return {f"corner{suffix}": corner, f"pixels{suffix}": np.ascontiguousarray(pixels).view(np.uint8)}


def _crop(arrays: Mapping[str, np.ndarray], suffix: str, size: Size) -> Crop:
    top, left = _array(arrays, f"corner{suffix}", np.int32, 2).tolist()
    height, width = (pixels := _array(arrays, f"pixels{suffix}", np.uint8, None, None)).shape
    require(0 <= top <= size.height - height and 0 <= left <= size.width - width, "a mask outside the picture")
    return Crop((slice(top, top + height), slice(left, left + width)), pixels != 0, size)


def _array(arrays: Mapping[str, np.ndarray], name: str, dtype: type, *shape: int | None) -> np.ndarray:
    """None stands for any length."""
    array = arrays[name]
    fits = array.ndim == len(shape) and all(n in (None, m) for n, m in zip(shape, array.shape, strict=True))
    require(fits and array.dtype == dtype, f"{name} has the wrong shape or type")
    return array
