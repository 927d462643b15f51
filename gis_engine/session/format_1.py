"""Migrating saved work of format version 1: a zip of JSON and raw arrays, which stored objects merged.

It held z = log(P(object) / P(background)) in thousandths, for a `batch` of objects at a time. Where an object
wins, z is twice its own logit, so the same integers serve. Where a rival of its batch wins, the background is
so unlikely that even an object that is not there beats it; that is undone here, without moving any edge.
"""

import json
import zipfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import cv2
import numpy as np

from gis_engine.masks.stored import BACKGROUND_LOGIT, LEVELS_PER_LOGIT, AnnotatedMask, Packed, PredictedMask, StoredMask
from gis_engine.masks.views import FrameView, Plane, Region
from gis_engine.models.base import ConditioningFrame
from gis_engine.prompts import MAX_OBJECTS
from gis_engine.raster_prompts import RasterPrompts
from gis_engine.session.archive import MOST_PART_BYTES, check_version
from gis_engine.session.packing import integer, require
from gis_engine.session.parts import HEAD, state_entries, state_parts
from gis_engine.session.series import MaskSeries
from gis_engine.session.state import SessionState
from gis_engine.session.tracks import UP_TO_DATE, Track


def is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"PK"


def migrate(path: Path) -> dict[str, bytes]:
    """The parts of the same work in the present format, whose reader checks them. The model's state is left out."""
    with zipfile.ZipFile(path) as archive:
        require(archive.getinfo(HEAD).file_size <= MOST_PART_BYTES, f"{HEAD} is too large")
        head = json.loads(archive.read(HEAD))
        require(head["format"] == "gis-engine session", "another format")
        check_version(head["version"], path)
        with archive.open("arrays") as arrays:
            masks = [[entry and _read_mask(entry, arrays) for entry in each["patches"]] for each in head["objects"]]
            # The checksum is tested on reaching the end.
            require(not arrays.read(1), "arrays left over")
    batches: dict[tuple[int, int], list[list[Any]]] = defaultdict(list)
    for series, entry in zip(masks, head["objects"], strict=True):
        for frame, patch in enumerate(entry["patches"]):
            if patch and patch.get("batch"):
                batches[frame, patch["batch"]].append(series)
    for (frame, _), batch in batches.items():
        require(len(batch) <= MAX_OBJECTS, "too many objects")
        for series, own in zip(batch, separate_objects([series[frame] for series in batch]), strict=True):
            series[frame] = own
    tracks = {entry["id"]: _track(entry, series) for series, entry in zip(masks, head["objects"], strict=True)}
    require(len(tracks) == len(masks), "an object is there twice")
    state = SessionState(tracks, _prompts(head["strokes"], tracks), head["latest"])
    entries = {"video": head["video"] | {"as_in_format_1": True}, "model": None} | state_entries(state)
    return {HEAD: json.dumps(entries).encode()} | {name: x.pack() for name, x in state_parts(state, False).items()}


def _read_mask(entry: Mapping[str, Any], arrays: IO[bytes]) -> StoredMask:
    region = slice(*entry["box"][0]), slice(*entry["box"][1])
    values = _read_array([span.stop - span.start for span in region], "<i2" if "plane" in entry else "?", arrays)
    if "plane" not in entry:
        return AnnotatedMask(region, Packed.of(values))
    # Its `window` was the inverse of a view: where the frame lies in the plane.
    (top, left), (height, width) = entry["window"]
    plane = Plane(tuple(entry["plane"]), FrameView((-top / height, -left / width), (1 / height, 1 / width)))
    return PredictedMask(plane, region, Packed.of(values), entry["score"], _read_array(entry["grid"], "<f2", arrays))


def _read_array(shape: Sequence[int], dtype: str, arrays: IO[bytes]) -> np.ndarray:
    height, width = (integer(side, 0, (1 << 14) + 1, "an array's size") for side in shape)
    return np.frombuffer(arrays.read(height * width * np.dtype(dtype).itemsize), dtype).reshape(height, width)


def _track(entry: Mapping[str, Any], masks: Sequence[StoredMask | None]) -> Track:
    conditioning = {frame: ConditioningFrame(None, turn) for frame, turn in entry["annotated"]}
    track = Track(MaskSeries.of(masks), np.array(entry["awaits"], np.int32), conditioning)
    # A frame that would not decode was left empty, and marked as done.
    for frame in np.flatnonzero(np.isnan(track.masks.scores()) & (track.awaits == UP_TO_DATE)).tolist():
        track.awaits[frame] = min(conditioning, key=lambda annotated: abs(annotated - frame))
    return track


def _prompts(strokes: Sequence[Any], tracks: Mapping[int, Track]) -> dict[int, RasterPrompts]:
    """Of all prompts it kept only the strokes, in one flat list."""
    by_frame: dict[int, dict[int, np.ndarray]] = defaultdict(dict)
    for frame, object_id, pixels in strokes:
        if object_id == 0 or object_id in tracks:
            by_frame[frame][object_id] = np.array(pixels, np.int64).reshape(-1, 2)
    return {frame: RasterPrompts(drawn) for frame, drawn in by_frame.items()}


def separate_objects(merged: Sequence[PredictedMask]) -> list[PredictedMask]:
    """Each object's own mask, from those of one batch on one frame."""
    starts, stops = np.array([[(span.start, span.stop) for span in mask.region] for mask in merged]).transpose(2, 1, 0)
    overlap = (starts[:, :, None] < stops[:, None]).all(0)
    overlap = overlap & overlap.T & ~np.eye(len(merged), dtype=bool)
    return [
        _separated(mask, [merged[i] for i in np.flatnonzero(rivals).tolist()]) if rivals.any() else mask
        for mask, rivals in zip(merged, overlap, strict=True)
    ]


def _separated(mask: PredictedMask, rivals: Sequence[PredictedMask]) -> PredictedMask:
    merged = mask.levels.array()
    own = merged.astype(np.int32)
    for rival in rivals:
        shared = _shared(mask, rival)
        ours, theirs = merged[shared].astype(np.int32), rival.levels.array()[_shared(rival, mask)]
        # The object loses wherever the rival, or half of it, is level with it or ahead. A sample can be
        # lowered if one of the two holds at all the samples that it is interpolated with.
        hidden = np.zeros(merged.shape, np.uint8)
        for factor in 1, 2:
            behind = np.zeros_like(hidden)
            behind[shared] = factor * ours <= theirs
            hidden[cv2.erode(behind, np.ones((3, 3), np.uint8)) > 0] = 1
        lowered = hidden.view(bool)[shared] & (theirs > np.maximum(ours, 0))
        np.minimum(own[shared], 2 * ours - theirs, out=own[shared], where=lowered)
    return replace(mask, levels=Packed.of(own.clip(int(BACKGROUND_LOGIT * LEVELS_PER_LOGIT)).astype(np.int16)))


def _shared(mask: PredictedMask, other: PredictedMask) -> Region:
    """The part of a mask's crop that lies in another's."""
    rows, columns = (
        slice(max(theirs.start - ours.start, 0), min(ours.stop, theirs.stop) - ours.start)
        for ours, theirs in zip(mask.region, other.region, strict=True)
    )
    return rows, columns
