"""Saved work: a zip of JSON and raw arrays, with no pickle. docs/formats.md describes it."""

import json
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from gis_engine.errors import GisError, InputError, MissingFileError
from gis_engine.io.atomic import replacing
from gis_engine.io.video import Video
from gis_engine.masks.stored import AnnotatedMask, Packed, PredictedMask, StoredMask
from gis_engine.masks.views import Crop, FrameView, Plane, Region
from gis_engine.models.base import ConditioningFrame
from gis_engine.prompts import Size
from gis_engine.raster_prompts import RasterPrompts
from gis_engine.session import format_1
from gis_engine.session.state import SessionState
from gis_engine.session.tracks import Track

FORMAT = "gis-engine session"
VERSION = 2


def write_work(
    path: Path,
    state: SessionState,
    video: Video,
    digest: str,
    members: Mapping[str, bytes],
    compress: bool,
) -> None:
    """`members` are further ones: the model's own, which a reader may do without."""
    with (
        replacing([path], durable=True) as (draft,),
        zipfile.ZipFile(
            draft, "w", zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED, compresslevel=1
        ) as archive,
    ):
        with archive.open("arrays", "w", force_zip64=True) as arrays:
            objects = [_track_entry(object_id, track, arrays) for object_id, track in state.tracks.items()]
            prompts = [_prompts_entry(frame, standing, arrays) for frame, standing in state.prompts.items()]
        source = {"frames": len(video), "size": video.size, "digest": digest, "paths": _paths(video, path)}
        head = {"format": FORMAT, "version": VERSION, "video": source, "latest": state.latest}
        archive.writestr("work.json", json.dumps(head | {"objects": objects, "prompts": prompts}))
        for name, data in members.items():
            archive.writestr(name, data, zipfile.ZIP_STORED)


def _paths(video: Video, saved: Path) -> list[str]:
    """Beside the saved file first, for when the two move together."""
    if video.path is None:
        return []
    same_drive = video.path.drive == saved.absolute().drive
    relative = [Path(os.path.relpath(video.path, saved.absolute().parent)).as_posix()] if same_drive else []
    return [*relative, str(video.path)]


def _track_entry(object_id: int, track: Track, arrays: IO[bytes]) -> dict[str, Any]:
    def entry(mask: StoredMask) -> dict[str, Any]:
        box = {"box": _box_entry(mask.region)}
        if isinstance(mask, AnnotatedMask):
            arrays.write(mask.pixels.array().tobytes())
            return box
        assert mask.reliability is not None
        arrays.write(mask.levels.array().astype("<i2").tobytes() + mask.reliability.astype("<f2").tobytes())
        shape, view = mask.plane
        return box | {"plane": shape, "view": view, "grid": mask.reliability.shape, "score": mask.score}

    return {
        "id": object_id,
        "masks": [mask and entry(mask) for mask in track.masks],
        "awaits": track.awaits.tolist(),
        "annotated": [[frame, conditioning.turn] for frame, conditioning in track.conditioning.items()],
    }


def _prompts_entry(frame: int, standing: RasterPrompts, arrays: IO[bytes]) -> dict[str, Any]:
    for crop in standing.brushed.values():
        arrays.write(crop.pixels.tobytes())
    return {
        "frame": frame,
        "strokes": [[object_id, pixels.tolist()] for object_id, pixels in standing.strokes.items()],
        "negatives": [[object_id, pixels.tolist()] for object_id, pixels in standing.negatives.items()],
        "boxes": list(standing.boxes.items()),
        "brushed": [[object_id, _box_entry(crop.region)] for object_id, crop in standing.brushed.items()],
    }


def _box_entry(region: Region) -> list[list[int]]:
    return [[span.start, span.stop] for span in region]


class SavedWork:
    """An open file of saved work."""

    def __init__(self, archive: zipfile.ZipFile, path: Path) -> None:
        self.archive, self._path = archive, path
        self._head = json.loads(archive.read("work.json"))
        if self._head["format"] != FORMAT:
            raise ValueError("another format")
        if self._head["version"] > VERSION:
            raise InputError(
                f"{path} was saved by a newer gis-engine (format {self._head['version']}): upgrade to open it"
            )

    def video_path(self) -> Path:
        paths = [self._path.parent / path for path in self._head["video"]["paths"]]
        if not paths:
            raise InputError(f"the video of {self._path} was given as arrays: pass them again as `video`")
        if not (found := next(filter(Path.exists, paths), None)):
            raise MissingFileError(
                f"the video of {self._path} is no longer at {paths[-1]}: pass its new place as `video`"
            )
        return found

    def check_video(self, video: Video, digest: str) -> None:
        saved, name = self._head["video"], f"{self._path} was made on another video:"
        if (size := Size(*saved["size"])) != video.size:
            raise InputError(f"{name} that one is {size}, this one {video.size}")
        if saved["frames"] != len(video):
            raise InputError(f"{name} that one has {saved['frames']} frames, this one {len(video)}")
        if saved["digest"] != digest:
            raise InputError(f"{name} the size and length agree, but the content differs")

    def state(self) -> SessionState:
        """Its conditioning frames have no memories yet."""
        state, first_format = SessionState(latest=self._head["latest"]), self._head["version"] == 1
        view_of = format_1.view_of if first_format else lambda entry: FrameView(*map(tuple, entry["view"]))
        with self.archive.open("arrays") as arrays:
            for entry in self._head["objects"]:
                masks = [
                    mask and _read_mask(mask, view_of, arrays) for mask in entry["patches" if first_format else "masks"]
                ]
                conditioning = {frame: ConditioningFrame(None, turn) for frame, turn in entry["annotated"]}
                state.tracks[entry["id"]] = Track(masks, np.array(entry["awaits"], np.int32), conditioning)
            for entry in format_1.prompt_entries(self._head) if first_format else self._head["prompts"]:
                state.prompts[entry["frame"]] = _read_prompts(entry, Size(*self._head["video"]["size"]), arrays)
            # The checksum is tested on reaching the end.
            if arrays.read():
                raise ValueError("arrays left over")
        if first_format:
            format_1.separate_objects(state, self._head["objects"])
        return state


def _read_mask(entry: Mapping[str, Any], view_of: Callable[[Any], FrameView], arrays: IO[bytes]) -> StoredMask:
    region, values = _read_crop(entry["box"], "<i2" if "plane" in entry else "?", arrays)
    if "plane" not in entry:
        return AnnotatedMask(region, Packed.of(values))
    plane, reliability = Plane(tuple(entry["plane"]), view_of(entry)), _read_array(entry["grid"], "<f2", arrays)
    return PredictedMask(plane, region, Packed.of(values), entry["score"], reliability)


def _read_prompts(entry: Mapping[str, Any], size: Size, arrays: IO[bytes]) -> RasterPrompts:
    strokes, negatives = (
        {object_id: np.array(pixels, np.int64).reshape(-1, 2) for object_id, pixels in entry[kind]}
        for kind in ("strokes", "negatives")
    )
    brushed = {object_id: Crop(*_read_crop(box, "?", arrays), size) for object_id, box in entry["brushed"]}
    return RasterPrompts(strokes, negatives, {object_id: tuple(box) for object_id, box in entry["boxes"]}, brushed)


def _read_crop(box: list[list[int]], dtype: str, arrays: IO[bytes]) -> tuple[Region, np.ndarray]:
    rows, columns = (slice(*span) for span in box)
    return (rows, columns), _read_array([stop - start for start, stop in box], dtype, arrays)


def _read_array(shape: list[int], dtype: str, arrays: IO[bytes]) -> np.ndarray:
    return np.frombuffer(arrays.read(shape[0] * shape[1] * np.dtype(dtype).itemsize), dtype).reshape(shape)


@contextmanager
def open_work(path: Path) -> Iterator[SavedWork]:
    if not path.is_file():
        raise MissingFileError(f"no such file of saved work: {path}")
    try:
        with zipfile.ZipFile(path) as archive:
            yield SavedWork(archive, path)
    except GisError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged, or is not work saved by gis-engine ({error})") from error
