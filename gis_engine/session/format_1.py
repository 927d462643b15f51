"""Migrating saved work of format version 1, which stored objects merged.

It held z = log(P(object) / P(background)) in thousandths, for a `batch` of objects at a time. Where an object
wins, z is twice its own logit, so the same integers serve. Where a rival of its batch wins, the background is
so unlikely that even an object that is not there beats it; that is undone here, without moving any edge.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from gis_engine.masks.stored import BACKGROUND_LOGIT, LEVELS_PER_LOGIT, Packed, PredictedMask
from gis_engine.masks.views import FrameView, Region
from gis_engine.session.state import SessionState


def view_of(entry: Mapping[str, Any]) -> FrameView:
    """Its `window` was the inverse of a view: where the frame lies in the plane."""
    (top, left), (height, width) = entry["window"]
    return FrameView((-top / height, -left / width), (1 / height, 1 / width))


def prompt_entries(head: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Of all prompts it kept only the strokes, in one flat list."""
    strokes = defaultdict(list)
    for frame, object_id, pixels in head["strokes"]:
        strokes[frame].append([object_id, pixels])
    return [{"frame": t, "strokes": drawn, "negatives": [], "boxes": [], "brushed": []} for t, drawn in strokes.items()]


def separate_objects(state: SessionState, objects: Sequence[Mapping[str, Any]]) -> None:
    """`objects` are the file's entries, from which `state` was read."""
    batches = defaultdict(list)
    for entry in objects:
        for frame, mask in enumerate(entry["patches"]):
            if mask and mask.get("batch"):
                batches[frame, mask["batch"]].append(state.tracks[entry["id"]])
    for (frame, _), tracks in batches.items():
        merged = [mask for track in tracks if isinstance(mask := track.masks[frame], PredictedMask)]
        for track, mask in zip(tracks, merged, strict=True):
            track.masks[frame] = _separated(mask, [rival for rival in merged if rival is not mask])


def _separated(mask: PredictedMask, rivals: Sequence[PredictedMask]) -> PredictedMask:
    merged = mask.levels.array()
    own = merged.astype(np.int32)
    for rival in rivals:
        if not all(a.start < b.stop and b.start < a.stop for a, b in zip(mask.region, rival.region, strict=True)):
            continue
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
