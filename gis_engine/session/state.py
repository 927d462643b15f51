"""Everything that a user's edits have made."""

from dataclasses import dataclass, field, replace

import numpy as np

from gis_engine.classes import DEFAULT_CLASS
from gis_engine.masks.drawing import FrameMasks, draw_labels
from gis_engine.masks.identity import WITHIN
from gis_engine.masks.views import Crop, crops_by_id, no_pixels
from gis_engine.models.base import Annotation, AnnotationInput, ConditioningFrame
from gis_engine.prompts import Size
from gis_engine.raster_prompts import RasterPrompts
from gis_engine.session.result import combined
from gis_engine.session.tracks import UP_TO_DATE, Track


@dataclass
class ObjectClass:
    """All the states that hold an object share this, so a name outlasts undoing the edits made before it."""

    name: str = DEFAULT_CLASS


@dataclass
class SessionState:
    """An edit changes a copy, so `undo` is a step back."""

    tracks: dict[int, Track] = field(default_factory=dict)  # in the order that `defeats` favours them
    prompts: dict[int, RasterPrompts] = field(default_factory=dict)  # those that stand, by frame
    latest: int = 0  # the frame annotated last
    classes: dict[int, ObjectClass] = field(default_factory=dict)

    def copy(self) -> "SessionState":
        tracks = {i: track.copy() for i, track in self.tracks.items()}
        return SessionState(tracks, dict(self.prompts), self.latest, dict(self.classes))

    def detached(self) -> "SessionState":
        """A copy that keeps its class names, too, as they are now."""
        return replace(self.copy(), classes={i: replace(each) for i, each in self.classes.items()})

    def class_names(self) -> dict[int, str]:
        return {i: self.classes.get(i, ObjectClass()).name for i in sorted(self.tracks)}

    def masks(self, frame: int) -> FrameMasks:
        return {object_id: track.masks[frame] for object_id, track in self.tracks.items()}

    def without_memories(self) -> "SessionState":
        """A copy that holds nothing of the model's."""
        state = self.copy()
        for track in state.tracks.values():
            track.conditioning = {
                frame: ConditioningFrame(None, each.turn) for frame, each in track.conditioning.items()
            }
        return state

    def object_scores(self) -> dict[int, np.ndarray]:
        return {i: np.nan_to_num(self.tracks[i].masks.scores()).astype(np.float32) for i in sorted(self.tracks)}

    def scores(self, length: int) -> np.ndarray:
        """`frame_score` of every frame."""
        total, worst = np.zeros(length), np.ones(length)
        for scores in (track.masks.scores() for track in self.tracks.values()):
            total, worst = total + scores, np.minimum(worst, scores)
        return np.nan_to_num(combined(total / max(len(self.tracks), 1), worst)).astype(np.float32)

    def finished(self, length: int) -> list[int]:
        """The frames on which no object awaits a round."""
        done = np.ones(length, bool)
        for track in self.tracks.values():
            done &= track.awaits == UP_TO_DATE
        return np.flatnonzero(done).tolist()

    def unreadable(self) -> list[int]:
        """The frames that a round has set aside."""
        return sorted({t for track in self.tracks.values() for t in np.flatnonzero(track.awaits < UP_TO_DATE).tolist()})

    def record(self, frame: int, given: AnnotationInput, annotation: Annotation, length: int) -> None:
        """Take in an annotated frame of a video of `length` frames. Only the objects that it is about begin a round."""
        labels, size = annotation.labels, Size(*annotation.labels.shape)
        crops, edited = crops_by_id(labels), _edited_objects(given, annotation)
        for object_id in edited:
            if object_id not in self.tracks:
                self.tracks[object_id], self.classes[object_id] = Track.new(length), ObjectClass()
            mask = crops.get(object_id, no_pixels(size))
            self.tracks[object_id].annotate(frame, mask, annotation.memories[object_id])
        if covered := annotation.memories.keys() - edited:
            self._draw_over(frame, edited, covered, given.labels, np.isin(labels, edited))
        if _erases(given.prompts):
            # An object that was hidden under an erased one would show, where the user has said that nothing is.
            while (wrong := (shown := draw_labels(self.masks(frame), size))[_erased(given, shown)]).size:
                object_id = int(wrong[0])
                self.tracks[object_id].annotate(frame, Crop.of((shown == object_id) & ~_erased(given, shown)), None)
        self.prompts[frame], self.latest = given.standing, frame

    def _draw_over(self, frame: int, edited: list[int], covered: set[int], old: np.ndarray, drawn: np.ndarray) -> None:
        """The edited objects have taken the `drawn` pixels. The covered ones lose those and nothing else."""
        for object_id in covered:
            self.tracks[object_id].cut(frame, drawn)
        # Drawing over nearly all of an object says whose thing it is, so the edited ones go before it.
        if replaced := [i for i in covered if drawn[old == i].mean() > WITHIN]:
            order = list(self.tracks)
            self.tracks = {i: self.tracks[i] for i in (*order[: min(map(order.index, replaced))], *edited, *order)}

    def remove(self, object_id: int) -> None:
        del self.tracks[object_id]
        self.classes.pop(object_id, None)
        for frame, standing in self.prompts.items():
            if object_id in standing.objects or object_id in standing.negatives:
                self.prompts[frame] = standing.without([object_id])


def _erases(prompts: RasterPrompts) -> bool:
    return 0 in {*prompts.strokes, *prompts.brushed, *prompts.masks}


def _edited_objects(given: AnnotationInput, annotation: Annotation) -> list[int]:
    """Those that a prompt names, and those that a prompt for the background has taken pixels from."""
    prompts = given.prompts
    named = {*prompts.objects, *prompts.negatives}
    if _erases(prompts):
        named.update(np.unique(given.labels[(annotation.labels == 0) & (given.labels > 0)]).tolist())
    return sorted(named & annotation.memories.keys())


def _erased(given: AnnotationInput, labels: np.ndarray) -> np.ndarray:
    """The objects' pixels in a label map that the prompts give to the background, as bool."""
    return (labels > 0) & (given.impose(labels) == 0)
