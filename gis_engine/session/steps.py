"""One edit as a difference, which can be taken back while other edits stay."""

from collections.abc import Container, Iterable
from dataclasses import fields, replace
from typing import Any, NamedTuple

import numpy as np

from gis_engine.masks.identity import shared_area
from gis_engine.masks.views import Crop
from gis_engine.raster_prompts import RasterPrompts
from gis_engine.session.series import NO_PREDICTIONS
from gis_engine.session.state import SessionState

_KINDS = [field.name for field in fields(RasterPrompts) if field.name != "outlined"]
_NO_PROMPTS = RasterPrompts()


class Step(NamedTuple):
    """The other side of an edit. Objects that it left alone are not part of it, so their rounds outlast an undo."""

    state: SessionState  # with only the tracks, classes and frames of prompts that differ
    objects: frozenset[int]  # those that differ, or that only one side has
    marks: dict[int, set[int]]  # by frame, the ids whose standing prompts differ
    order: list[int] | None  # of all the objects, if the edit has disturbed it

    @classmethod
    def back_to(cls, old: SessionState, new: SessionState) -> "Step":
        same = {i for i, track in old.tracks.items() if i in new.tracks and track.is_as(new.tracks[i])}
        marks = {
            frame: _differing(old.prompts.get(frame, _NO_PROMPTS), new.prompts.get(frame, _NO_PROMPTS))
            for frame in {*old.prompts, *new.prompts}
            if old.prompts.get(frame) is not new.prompts.get(frame)
        }
        order = None if [*new.tracks][: len(old.tracks)] == [*old.tracks] else [*old.tracks]
        return cls._of(old, frozenset({*old.tracks, *new.tracks} - same), marks, order)

    def taken(self, current: SessionState) -> tuple[SessionState, "Step"]:
        """The state on this side, and the step back."""
        tracks = {i: x for i, x in current.tracks.items() if i not in self.objects} | self.state.tracks
        order = (*(self.order or ()), *current.tracks, *tracks)
        prompts = dict(current.prompts)
        for frame, ids in self.marks.items():
            prompts[frame] = _mixed(prompts.get(frame, _NO_PROMPTS), self.state.prompts.get(frame, _NO_PROMPTS), ids)
            if not _ids(prompts[frame]):
                del prompts[frame]
        state = replace(
            current,
            tracks={i: tracks[i] for i in order if i in tracks},
            prompts=prompts,
            latest=self.state.latest,
            classes={i: x for i, x in current.classes.items() if i not in self.objects} | self.state.classes,
        )
        reordered = [*state.tracks][: len(current.tracks)] != [*current.tracks]
        return state.copy(), Step._of(current, self.objects, self.marks, [*current.tracks] if reordered else None)

    def then(self, later: "Step") -> "Step":
        """One step back over this edit and the next."""
        tracks = {i: x for i, x in later.state.tracks.items() if i not in self.objects} | self.state.tracks
        classes = {i: x for i, x in later.state.classes.items() if i not in self.objects} | self.state.classes
        prompts = {t: x for t, x in later.state.prompts.items() if t not in self.marks} | self.state.prompts
        marks = {t: self.marks.get(t, set()) | later.marks.get(t, set()) for t in {*self.marks, *later.marks}}
        state = replace(self.state, tracks=tracks, classes=classes, prompts=prompts)
        return Step(state, self.objects | later.objects, marks, self.order or later.order)

    def changes_predictions(self, current: SessionState) -> bool:
        """Whether a round's results lie between the two sides."""
        return any(_chunks(self.state, i) != _chunks(current, i) for i in self.objects)

    def covered(self, current: SessionState, others: Iterable[int]) -> int | None:
        """One of the `others` whose annotated pixels this side's would cover, if there is one."""
        for other in (i for i in others if i in current.tracks):
            for frame, theirs in current.tracks[other].masks.annotated.items():
                ours = (track.masks.annotated.get(frame) for track in self.state.tracks.values())
                if any(mask and shared_area(mask.crop(()), theirs.crop(())) for mask in ours):
                    return other
        return None

    @classmethod
    def _of(
        cls, side: SessionState, objects: frozenset[int], marks: dict[int, set[int]], order: list[int] | None
    ) -> "Step":
        tracks, classes = _only(side.tracks, objects), _only(side.classes, objects)
        state = replace(side, tracks=tracks, classes=classes, prompts=_only(side.prompts, marks))
        return cls(state, objects, marks, order)


def _only(values: dict[int, Any], keys: Container[int]) -> dict[int, Any]:
    return {key: value for key, value in values.items() if key in keys}


def _chunks(state: SessionState, object_id: int) -> set[int]:
    chunks = state.tracks[object_id].masks.chunks if object_id in state.tracks else ()
    return {id(chunk) for chunk in chunks if chunk is not NO_PREDICTIONS}


def _ids(prompts: RasterPrompts) -> set[int]:
    return set(prompts.outlined).union(*(getattr(prompts, kind) for kind in _KINDS))


def _differing(a: RasterPrompts, b: RasterPrompts) -> set[int]:
    pairs = [(getattr(a, kind), getattr(b, kind)) for kind in _KINDS]
    differing = {i for i in _ids(a) | _ids(b) if not all(_equal(x.get(i), y.get(i)) for x, y in pairs)}
    return differing | (a.outlined ^ b.outlined)


def _equal(a: Any, b: Any) -> bool:
    if isinstance(a, Crop) and isinstance(b, Crop):
        return a.region == b.region and np.array_equal(a.pixels, b.pixels)
    return a is b or (a is not None and b is not None and np.array_equal(a, b))


def _mixed(current: RasterPrompts, other: RasterPrompts, ids: set[int]) -> RasterPrompts:
    """`other`'s prompts for these ids, and `current`'s for the rest."""
    rest = current.without(ids)
    kinds: dict[str, Any] = {
        kind: dict(sorted((getattr(rest, kind) | _only(getattr(other, kind), ids)).items())) for kind in _KINDS
    }
    return RasterPrompts(**kinds, outlined=rest.outlined | (other.outlined & ids))
