"""Everything that a user's edits have made."""

from dataclasses import dataclass, field, replace

import numpy as np

from gis_engine.classes import DEFAULT_CLASS
from gis_engine.masks.drawing import FrameMasks
from gis_engine.masks.stored import AnnotatedMask
from gis_engine.masks.views import crops_by_id, no_pixels
from gis_engine.models.base import Annotation
from gis_engine.raster_prompts import RasterPrompts
from gis_engine.session.tracks import UP_TO_DATE, Track


@dataclass
class ObjectClass:
    """All the states that hold an object share this, so a name outlasts undoing the edits made before it."""

    name: str = DEFAULT_CLASS


@dataclass
class SessionState:
    """An edit changes a copy, so `undo` is a step back."""

    tracks: dict[int, Track] = field(default_factory=dict)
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
            track.conditioning = {frame: each._replace(memory=None) for frame, each in track.conditioning.items()}
        return state

    def scores(self, length: int) -> np.ndarray:
        """`frame_score` of every frame."""
        total = sum((track.masks.scores() for track in self.tracks.values()), np.zeros(length))
        return np.nan_to_num(total / max(len(self.tracks), 1)).astype(np.float32)

    def finished(self, length: int) -> list[int]:
        """The frames on which no object awaits a round."""
        done = np.ones(length, bool)
        for track in self.tracks.values():
            done &= track.awaits == UP_TO_DATE
        return np.flatnonzero(done).tolist()

    def unreadable(self) -> list[int]:
        """The frames that a round has set aside."""
        return sorted({t for track in self.tracks.values() for t in np.flatnonzero(track.awaits < UP_TO_DATE).tolist()})

    def record(self, frame: int, annotation: Annotation, standing: RasterPrompts, length: int) -> None:
        """Take in an annotated frame of a video of `length` frames."""
        crops = crops_by_id(annotation.labels)
        # What the user saw and left alone is accepted too. An object missing here may just be lost.
        for object_id in (self.tracks.keys() & crops.keys()) - annotation.memories.keys():
            if self.tracks[object_id].awaits[frame] == UP_TO_DATE:
                self.tracks[object_id].store(frame, AnnotatedMask.of(crops[object_id]))
        for object_id, memory in annotation.memories.items():
            if object_id not in self.tracks:
                self.tracks[object_id], self.classes[object_id] = Track.new(length), ObjectClass()
            mask = crops.get(object_id, no_pixels(annotation.labels.shape))
            self.tracks[object_id].annotate(frame, AnnotatedMask.of(mask), memory)
        self.prompts[frame], self.latest = standing, frame

    def remove(self, object_id: int) -> None:
        del self.tracks[object_id]
        self.classes.pop(object_id, None)
        for frame, standing in self.prompts.items():
            if object_id in standing.objects or object_id in standing.negatives:
                self.prompts[frame] = standing.without([object_id])
