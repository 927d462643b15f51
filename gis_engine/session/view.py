"""Reading a session's work, and writing it out."""

import os
from pathlib import Path

import numpy as np

from gis_engine.errors import InputError
from gis_engine.io.export import Export, Stamp, check_destination, stamp
from gis_engine.io.video import Video, check_frame
from gis_engine.masks.drawing import draw_labels, draw_logits, draw_reliability
from gis_engine.prompts import Size
from gis_engine.session.guidance import least_reliable
from gis_engine.session.model_state import ModelState, pack_state
from gis_engine.session.pipeline import Pipeline
from gis_engine.session.result import frame_score
from gis_engine.session.saving import write_work
from gis_engine.session.state import SessionState
from gis_engine.session.sweep import Sweep


class SessionView:
    """The members of a `Session` that change nothing. `Session.snapshot` gives one that stands still."""

    def __init__(
        self,
        video: Video,
        video_digest: str,
        pipeline: Pipeline,
        state: SessionState,
        sweep: Sweep | None,
        written: set[Stamp],
    ) -> None:
        self.video = video
        self._video_digest, self._pipeline = video_digest, pipeline
        self._state, self._sweep, self._written = state, sweep, written

    def __len__(self) -> int:
        return len(self.video)

    @property
    def size(self) -> Size:
        """(height, width) of the frames as displayed."""
        return self.video.size

    @property
    def objects(self) -> list[int]:
        return sorted(self._state.tracks)

    @property
    def annotated(self) -> dict[int, list[int]]:
        """For each object, the frames on which prompts have set it."""
        return {object_id: sorted(track.conditioning) for object_id, track in sorted(self._state.tracks.items())}

    @property
    def scores(self) -> np.ndarray:
        """Each frame's reliability from 0 to 1, `[frames]`: 1 if annotated, 0 if not yet reached."""
        return np.array([frame_score(self._state.masks(frame).values()) for frame in range(len(self))], np.float32)

    def frame(self, frame: int) -> np.ndarray:
        """The picture, RGB uint8 `[height, width, 3]`."""
        return self.video.read(check_frame(self.video, frame)).copy()

    def labels(self, frame: int) -> np.ndarray:
        """Object ids `[height, width]`; 0 for the background and for objects not yet propagated here."""
        return draw_labels(self._state.masks(check_frame(self.video, frame)), self.size)

    def logits(self, frame: int, object_id: int) -> np.ndarray:
        """One object's own logits, fp32 `[height, width]`: above 0 inside it. Objects may overlap."""
        return draw_logits(self._state.masks(check_frame(self.video, frame)), object_id, self.size)

    def reliability(self, frame: int) -> np.ndarray:
        """How far to trust each pixel, from 0 to 1: fp32 `[height, width]`."""
        return draw_reliability(self._state.masks(check_frame(self.video, frame)), self.size)

    def suggest(self, count: int = 4) -> list[int]:
        """Frames to fix next, least reliable first, spread over the video."""
        if not isinstance(count, int | np.integer) or count < 1:
            raise InputError(f"count must be a positive integer, not {count!r}")
        return least_reliable(self.scores, count)

    def export(self, path: str | os.PathLike[str], format: str | None = None, overwrite: bool = False) -> None:
        """Write the labels as they stand, as `davis`, `coco`, `cvat`, `boxes`, `polygons` or `overlay`.

        By default the format follows the path's suffix. Only this session's own files are replaced unasked.
        """
        export = Export(path, format, self.video, max(self._state.tracks, default=0), overwrite, ours=self._written)
        export.write(self.labels)
        self._written.update(map(stamp, export.files))

    def save(self, path: str | os.PathLike[str], overwrite: bool = False, compress: bool = True) -> None:
        """Write all the work but the undo history, for `Engine.resume`. It may be in the middle of a round.

        Without `compress` the file is larger and written sooner.
        """
        path = Path(path).expanduser()
        check_destination(path, [path], [self.video.path], overwrite, self._written)
        conditioning = {object_id: track.conditioning for object_id, track in self._state.tracks.items()}
        members = pack_state(
            ModelState(conditioning, self._sweep.position if self._sweep else None), self._pipeline.model
        )
        write_work(path, self._state, self.video, self._video_digest, members, compress)
        self._written.add(stamp(path))
