"""Everything that a user's edits have made."""

from dataclasses import dataclass, field

from gis_engine.masks.drawing import FrameMasks
from gis_engine.masks.stored import AnnotatedMask
from gis_engine.masks.views import crops_by_id, no_pixels
from gis_engine.models.base import Annotation
from gis_engine.raster_prompts import RasterPrompts
from gis_engine.session.tracks import UP_TO_DATE, Track


@dataclass
class SessionState:
    """An edit changes a copy, so `undo` is a step back."""

    tracks: dict[int, Track] = field(default_factory=dict)
    prompts: dict[int, RasterPrompts] = field(default_factory=dict)  # those that stand, by frame
    latest: int = 0  # the frame annotated last

    def copy(self) -> "SessionState":
        return SessionState({i: track.copy() for i, track in self.tracks.items()}, dict(self.prompts), self.latest)

    def masks(self, frame: int) -> FrameMasks:
        return {object_id: track.masks[frame] for object_id, track in self.tracks.items()}

    def record(self, frame: int, annotation: Annotation, standing: RasterPrompts, length: int) -> None:
        """Take in an annotated frame of a video of `length` frames."""
        crops = crops_by_id(annotation.labels)
        # What the user saw and left alone is accepted too. An object missing here may just be lost.
        for object_id in (self.tracks.keys() & crops.keys()) - annotation.memories.keys():
            if self.tracks[object_id].awaits[frame] == UP_TO_DATE:
                self.tracks[object_id].masks[frame] = AnnotatedMask.of(crops[object_id])
        for object_id, memory in annotation.memories.items():
            if object_id not in self.tracks:
                self.tracks[object_id] = Track.new(length)
            mask = crops.get(object_id, no_pixels(annotation.labels.shape))
            self.tracks[object_id].annotate(frame, AnnotatedMask.of(mask), memory)
        self.prompts[frame], self.latest = standing, frame

    def remove(self, object_id: int) -> None:
        del self.tracks[object_id]
        self.prompts = {frame: standing.without([object_id]) for frame, standing in self.prompts.items()}
