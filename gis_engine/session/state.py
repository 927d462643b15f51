"""Everything that a user's edits have made."""

from dataclasses import dataclass, field

import numpy as np

from gis_engine.masks.drawing import FrameMasks
from gis_engine.masks.stored import AnnotatedMask
from gis_engine.models.base import Annotation
from gis_engine.session.tracks import UP_TO_DATE, Track


@dataclass
class SessionState:
    """An edit changes a copy, so `undo` is a step back."""

    tracks: dict[int, Track] = field(default_factory=dict)
    strokes: dict[int, dict[int, np.ndarray]] = field(default_factory=dict)  # by frame, then by id
    latest: int = 0  # the frame annotated last

    def copy(self) -> "SessionState":
        return SessionState({i: track.copy() for i, track in self.tracks.items()}, dict(self.strokes), self.latest)

    def masks(self, frame: int) -> FrameMasks:
        return {object_id: track.masks[frame] for object_id, track in self.tracks.items()}

    def record(self, frame: int, annotation: Annotation, strokes: dict[int, np.ndarray], length: int) -> None:
        """Take in an annotated frame of a video of `length` frames."""
        # What the user saw and left alone is accepted too. An object missing here may just be lost.
        for object_id, track in self.tracks.items():
            seen = object_id not in annotation.memories and track.awaits[frame] == UP_TO_DATE
            if seen and (mask := annotation.labels == object_id).any():
                track.masks[frame] = AnnotatedMask.of(mask)
        for object_id, memory in annotation.memories.items():
            track = self.tracks.setdefault(object_id, Track.new(length))
            track.annotate(frame, AnnotatedMask.of(annotation.labels == object_id), memory)
        self.strokes[frame], self.latest = strokes, frame

    def remove(self, object_id: int) -> None:
        del self.tracks[object_id]
        for frame, strokes in self.strokes.items():
            self.strokes[frame] = {other: pixels for other, pixels in strokes.items() if other != object_id}
