"""A session's state as the named parts of saved work, and back. docs/formats.md describes them."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from gis_engine.classes import DEFAULT_CLASS, check_class
from gis_engine.io.shapes import value_runs
from gis_engine.models.base import ConditioningFrame
from gis_engine.prompts import MAX_ID, MAX_OBJECTS, Size
from gis_engine.session.archive import Part
from gis_engine.session.packing import (
    SavedChunk,
    as_damage,
    integer,
    pack_chunk,
    pack_mask,
    pack_prompts,
    require,
    unpack_mask,
    unpack_prompts,
)
from gis_engine.session.series import NO_PREDICTIONS, MaskSeries
from gis_engine.session.state import ObjectClass, SessionState
from gis_engine.session.tracks import MOST_SUSPECTS, UP_TO_DATE, Track, mirrored

HEAD = "work.json"


def state_entries(state: SessionState) -> dict[str, Any]:
    """What the head says of it."""
    classes = state.class_names()
    objects = [
        {
            "id": object_id,
            "class": classes[object_id],
            "awaits": value_runs(track.awaits),
            "annotated": [[frame, conditioning.turn] for frame, conditioning in track.conditioning.items()],
            "masks": list(track.masks.annotated),
            "suspects": list(track.suspects.items()),
        }
        for object_id, track in state.tracks.items()
    ]
    return {"latest": state.latest, "objects": objects, "prompts": list(state.prompts)}


def state_parts(state: SessionState, compress: bool) -> dict[str, Part]:
    parts = {f"prompts/{t}": Part(partial(pack_prompts, each), each, True) for t, each in state.prompts.items()}
    for object_id, track in state.tracks.items():
        for frame, mask in track.masks.annotated.items():
            parts[f"masks/{object_id}/{frame}"] = Part(partial(pack_mask, mask), mask, True)
        for index, chunk in enumerate(track.masks.chunks):
            if chunk is not NO_PREDICTIONS:
                parts[f"predictions/{object_id}/{index}"] = Part(partial(pack_chunk, chunk), chunk, compress)
    return parts


def read_state(head: Mapping[str, Any], parts: dict[str, bytes], length: int, size: Size) -> SessionState:
    """It takes what it reads out of `parts`. The conditioning frames have no memories yet."""
    state = SessionState(latest=integer(head["latest"], 0, length, "the latest frame"))
    require(len(head["objects"]) <= MAX_OBJECTS, "too many objects")
    for entry in head["objects"]:
        object_id = integer(entry["id"], 1, MAX_ID + 1, "an object's id")
        require(object_id not in state.tracks, "an object is there twice")
        state.tracks[object_id] = _read_track(entry, parts, length, size)
        with as_damage():
            state.classes[object_id] = ObjectClass(check_class(entry.get("class", DEFAULT_CLASS)))  # From version 3.
    for frame in head["prompts"]:
        standing = unpack_prompts(parts.pop(f"prompts/{frame}"), size)
        require({*standing.objects, *standing.negatives} <= state.tracks.keys(), "a prompt for no object")
        state.prompts[integer(frame, 0, length, "a prompt's frame")] = standing
    return state


def _read_track(entry: Mapping[str, Any], parts: dict[str, bytes], length: int, size: Size) -> Track:
    names = [f"predictions/{entry['id']}/{index}" for index in range(len(MaskSeries.empty(length).chunks))]
    chunks = tuple(SavedChunk(parts.pop(name)) if name in parts else NO_PREDICTIONS for name in names)
    annotated = {
        integer(frame, 0, length, "a mask's frame"): unpack_mask(parts.pop(f"masks/{entry['id']}/{frame}"), size)
        for frame in entry["masks"]
    }
    conditioning = {
        integer(frame, 0, length, "an annotated frame"): ConditioningFrame(None, integer(turn, 1, MAX_ID, "a turn"))
        for frame, turn in entry["annotated"]
    }
    require(conditioning and conditioning.keys() <= annotated.keys(), "an annotated frame has no mask")
    values, lengths = entry["awaits"]
    require(sum(integer(n, 1, length + 1, "a run's length") for n in lengths) == length, "a track of another length")
    values = np.array([integer(value, -MAX_ID, MAX_ID, "an awaited round") for value in values], np.int32)
    origins = np.maximum(values, mirrored(values))
    require({*origins.tolist()} <= {UP_TO_DATE, *conditioning}, "a round from a frame that is not annotated")
    suspects = {
        integer(frame, 0, length, "a fault's frame"): tuple(sorted(integer(t, 0, length, "a break") for t in frames))
        for frame, frames in entry.get("suspects", ())  # From version 3.
    }
    require(all(len(frames) <= MOST_SUSPECTS for frames in suspects.values()), "too many suspects")
    track = Track(MaskSeries(length, chunks, annotated), values.repeat(lengths), conditioning, suspects)
    done = track.awaits == UP_TO_DATE
    require(done[list(annotated)].all(), "an annotated frame awaits a round")
    require(not np.isnan(track.masks.scores()[done]).any(), "a finished frame has no mask")
    return track
