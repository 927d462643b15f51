"""Reading a session's work, and writing it out."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from gis_engine.errors import InputError
from gis_engine.io.export import Export, Stamp, check_destination, stamp
from gis_engine.io.masks import resize_labels
from gis_engine.io.paths import expand_home
from gis_engine.io.video import Video, check_frame, source_frames
from gis_engine.masks.drawing import draw_labels, draw_logits, draw_reliability
from gis_engine.masks.stored import AnnotatedMask
from gis_engine.prompts import Size
from gis_engine.runtimes.loaded_model import LoadedModel
from gis_engine.session.archive import Archive
from gis_engine.session.guidance import Suggestion, suggestions
from gis_engine.session.lanes import Lane
from gis_engine.session.model_state import model_parts
from gis_engine.session.parts import state_parts
from gis_engine.session.saving import head_part
from gis_engine.session.state import SessionState
from gis_engine.session.sweep import Sweep


class SessionView:
    """The members of a `Session` that change nothing. `Session.snapshot` gives one that stands still."""

    def __init__(
        self,
        video: Video,
        video_digest: str,
        model: LoadedModel | None,
        state: SessionState,
        sweep: Sweep | None,
        written: set[Stamp],
        archive: Archive,
    ) -> None:
        self.video = video
        self._video_digest, self._model = video_digest, model
        self._state, self._sweep, self._written, self._archive = state, sweep, written, archive

    def __reduce__(self) -> tuple[Callable[..., "SessionView"], tuple[object, ...]]:
        """Another process gets the video and the masks as they stand. The model stays here."""
        state = self._state.without_memories()
        return SessionView, (self.video, self._video_digest, None, state, None, set(), Archive())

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
    def classes(self) -> dict[int, str]:
        """Each object's class name, which is `object` until `set_class` gives another."""
        return self._state.class_names()

    @property
    def source_frames(self) -> range:
        """Each frame's number in the source, of which `Engine.open` may have chosen a part."""
        return source_frames(self.video)

    @property
    def annotated(self) -> dict[int, list[int]]:
        """For each object, the frames on which prompts have set it."""
        return {object_id: sorted(track.conditioning) for object_id, track in sorted(self._state.tracks.items())}

    @property
    def scores(self) -> np.ndarray:
        """Each frame's reliability from 0 to 1, `[frames]`: its objects' mean, held down by the worst."""
        return self._state.scores(len(self))

    @property
    def object_scores(self) -> dict[int, np.ndarray]:
        """For each object, its R-score on each frame, `[frames]`: 1 if annotated, 0 if not yet reached."""
        return self._state.object_scores()

    @property
    def lanes(self) -> dict[int, Lane]:
        """Each object through the video, as a timeline shows it."""
        return {i: Lane.of(track) for i, track in sorted(self._state.tracks.items())}

    @property
    def finished(self) -> list[int]:
        """The frames that await no round. These are what a partial export holds."""
        return self._state.finished(len(self))

    @property
    def unreadable(self) -> list[int]:
        """The frames that a round had to pass over, for want of a picture. `propagate` tries them again."""
        return self._state.unreadable()

    def frame(self, frame: int) -> np.ndarray:
        """The picture, RGB uint8 `[height, width, 3]`."""
        return self.video.read(check_frame(self.video, frame)).copy()

    def labels(self, frame: int) -> np.ndarray:
        """Object ids `[height, width]`; 0 for the background and for objects not yet propagated here."""
        return draw_labels(self._state.masks(check_frame(self.video, frame)), self.size)

    def preview(self, frame: int, size: Size) -> np.ndarray:
        """The label map at a smaller size, which is quicker to draw."""
        masks = self._state.masks(check_frame(self.video, frame))
        # Only predictions can be drawn at any size.
        drawn = self.size if any(isinstance(mask, AnnotatedMask) for mask in masks.values()) else size
        return resize_labels(draw_labels(masks, drawn), size)

    def logits(self, frame: int, object_id: int) -> np.ndarray:
        """One object's own logits, fp32 `[height, width]`: above 0 inside it. Objects may overlap."""
        return draw_logits(self._state.masks(check_frame(self.video, frame)), object_id, self.size)

    def reliability(self, frame: int) -> np.ndarray:
        """How far to trust each pixel, from 0 to 1: fp32 `[height, width]`."""
        return draw_reliability(self._state.masks(check_frame(self.video, frame)), self.size)

    def suggest(self, count: int = 4) -> list[int]:
        """Frames to fix next, spread over the video. The first has the most to gain."""
        return [each.frame for each in self.suggestions(count)]

    def suggestions(self, count: int = 4, frames: range | None = None, pending: bool = True) -> list[Suggestion]:
        """The frames of `suggest`, each with the object that it is for, and why.

        They can be kept among `frames`, and without `pending` to those that a round has reached.
        """
        if not isinstance(count, int | np.integer) or count < 1:
            raise InputError(f"count must be a positive integer, not {count!r}")
        return suggestions(self._state.tracks, len(self), self.size, count, self._checked_range(frames), pending)

    def export(
        self,
        path: str | os.PathLike[str],
        format: str | None = None,
        overwrite: bool = False,
        *,
        partial: bool = False,
        frames: range | None = None,
        on_progress: Callable[[float], object] | None = None,
        **options: Any,
    ) -> None:
        """Write the labels in one of the formats of docs/formats.md, which also lists their `options`.

        By default the format follows the path's suffix. Only this session's own files are replaced unasked.
        Unfinished work is refused, unless `partial` is set: then only the `finished` frames are written.
        `frames` keeps it to a range. `on_progress` is told the share that is done, and may raise to cancel.
        """
        frames = self._checked_range(frames)
        export = Export(path, format, self.video, self.classes, overwrite, ours=self._written, **options)
        if len(finished := [t for t in self.finished if t in frames]) < len(frames) and not partial:
            unread = f", and {len(self.unreadable)} of them could not be read" if self.unreadable else ""
            raise InputError(
                f"{len(frames) - len(finished)} of {len(frames)} frames await a round{unread}: "
                "propagate first, or pass partial=True to leave them out"
            )
        self._written.update(map(stamp, export.write(self.labels, finished, on_progress)))

    def save(
        self, path: str | os.PathLike[str], overwrite: bool = False, compress: bool = True, *, incremental: bool = False
    ) -> None:
        """Write all the work but the undo history, for `Engine.resume`. It may be in the middle of a round.

        Without `compress` the file is larger and written sooner. With `incremental`, the file that this session
        resumed or last saved in that way is updated in place, with only what has changed.
        """
        path, state = expand_home(path), self._state
        check_destination(path, [path], [self.video.path], overwrite, self._written)
        parts = head_part(path, state, self.video, self._video_digest, self._model) | state_parts(state, compress)
        parts |= model_parts(state, self._sweep.position if self._sweep else None)
        self._archive.write(path, parts, incremental)
        self._written.add(stamp(path))

    def _checked_range(self, frames: range | None) -> range:
        if frames is None:
            return range(len(self))
        if not isinstance(frames, range) or not frames:
            raise InputError(f"frames must be a range of one or more, such as range(20, 36), not {frames!r}")
        for end in frames[0], frames[-1]:
            check_frame(self.video, end)
        return frames
