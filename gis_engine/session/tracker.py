"""Tracking for hosts that send one frame at a time."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from gis_engine.errors import InputError
from gis_engine.io.images import as_frame, check_size
from gis_engine.masks.drawing import draw_labels, own_pixels
from gis_engine.masks.identity import followed
from gis_engine.masks.stored import StoredMask
from gis_engine.masks.views import View
from gis_engine.models.base import ConditioningFrame, Features, Runtime
from gis_engine.prompts import Prompt, masks_from_labels
from gis_engine.raster_prompts import RasterPrompts
from gis_engine.session import cuts
from gis_engine.session.editing import annotated
from gis_engine.session.following import Follower
from gis_engine.session.groups import NOTHING_FOLLOWED, Followed
from gis_engine.session.pipeline import Pipeline
from gis_engine.session.result import Result
from gis_engine.session.series import MaskSeries
from gis_engine.session.state import SessionState
from gis_engine.session.tracks import Track

# Besides an object's first annotated frame, which is kept for good.
_LATEST_ANNOTATED = 2


class EncodedFrame(NamedTuple):
    """Made by `Engine.encode`, and good for that engine's trackers alone."""

    picture: np.ndarray
    features: Features
    runtime: Runtime

    @classmethod
    def of(cls, picture: np.ndarray, pipeline: Pipeline) -> "EncodedFrame":
        with pipeline.computing():
            features = pipeline.encode(picture)
        # A camera may fill the same array again before this frame is annotated.
        return cls(picture.copy(), features, pipeline.runtime)


class _GivenFrame:
    """See `Frame`. Its views are encoded as they are asked for."""

    def __init__(self, frame: np.ndarray | EncodedFrame, pipeline: Pipeline) -> None:
        picture = check_size(picture_of(frame, "the frame"), pipeline.size, "the frame")
        self._pipeline, self._features = pipeline, {}
        if isinstance(frame, EncodedFrame):
            if frame.runtime is not pipeline.runtime:
                raise InputError("the frame was encoded by another engine")
            self._features[pipeline.whole] = frame.features
        # A camera may fill the same array again before this frame is annotated.
        self._picture, self.encoded = picture if self._features else picture.copy(), list(self._features)

    def picture(self) -> np.ndarray:
        return self._picture

    def features(self, view: View) -> Features:
        if view not in self._features:
            self._features[view] = self._pipeline.on(view).encode(self._picture)
        return self._features[view]

    def whole(self) -> tuple[np.ndarray, Features]:
        return self._picture, self.features(self._pipeline.whole)


def picture_of(frame: np.ndarray | EncodedFrame, name: str) -> np.ndarray:
    return frame.picture if isinstance(frame, EncodedFrame) else as_frame(frame, name)


class Tracker:
    """Made by `Engine.track`. It holds only the frame last given, so its memory stays constant."""

    def __init__(
        self, pipeline: Pipeline, frame: np.ndarray | EncodedFrame, labels: np.ndarray | Iterable[Prompt] | None
    ) -> None:
        self._pipeline, self._follower, self._size, self._number = pipeline, Follower(pipeline), pipeline.size, 0
        self._frame: _GivenFrame | None = _GivenFrame(frame, pipeline)
        self._thumbnail, self._change = cuts.thumbnail(self._frame.picture()), cuts.USUAL_CHANGE
        self._masks: dict[int, StoredMask] = {}
        self._first = self._masks
        self._standing: RasterPrompts | None = None
        self._conditioning: dict[int, dict[int, ConditioningFrame]] = {}
        # An edit leaves this, so that the next step is the one to wait for the model.
        self._followed = NOTHING_FOLLOWED
        if labels is not None:
            self.annotate(labels)

    @property
    def objects(self) -> list[int]:
        return sorted(self._masks)

    @property
    def first_labels(self) -> np.ndarray:
        """The first frame's object ids `[height, width]`."""
        return draw_labels(self._first, self._size)

    def annotate(self, prompts: np.ndarray | Prompt | Iterable[Prompt]) -> np.ndarray:
        """Add or correct objects on the frame last given, by prompts or a label map. Returns its label map."""
        if (frame := self._frame) is None:
            raise InputError("the tracker has let go of its frame: step to the next one first")
        prompts = masks_from_labels(prompts) if isinstance(prompts, np.ndarray) else prompts
        # The frame as a video of its own.
        state = SessionState(prompts={0: self._standing} if self._standing else {})
        for object_id, mask in self._masks.items():
            state.tracks[object_id] = Track.new(1)
            state.tracks[object_id].masks = MaskSeries.of([mask])
        with self._pipeline.computing():
            state = annotated(state, 0, prompts, self._pipeline, frame.whole, self._size, 1)
        for object_id, track in state.tracks.items():
            if edit := track.conditioning.get(0):
                self._condition(object_id, ConditioningFrame(edit.memory, self._number))
            elif track.masks[0] is not self._masks[object_id]:  # Another was drawn over it on this frame.
                self._condition(object_id, ConditioningFrame(None, self._number))
        self._standing = state.prompts[0]
        self._show({i: mask for i, mask in state.masks(0).items() if mask})
        return draw_labels(self._masks, self._size)

    def remove(self, object_id: int) -> None:
        """Stop following an object. Its id is free again."""
        if object_id not in self.objects:
            raise InputError(f"there is no object {object_id!r}; the objects are {self.objects}")
        del self._conditioning[object_id]
        self._standing = self._standing and self._standing.without([object_id])
        self._show({i: mask for i, mask in self._masks.items() if i != object_id})

    def step(self, frame: np.ndarray | EncodedFrame) -> Result:
        """Segment the next frame, RGB uint8 `[height, width, 3]` or encoded. The first call gives frame 1."""
        given, masks = _GivenFrame(frame, self._pipeline), {}
        thumbnail = cuts.thumbnail(given.picture())
        change = cuts.change(self._thumbnail, thumbnail)
        with self._pipeline.computing():
            state = self._ready(given.encoded) if self._masks else NOTHING_FOLLOWED
            if self._masks:
                cut = cuts.is_cut(change, self._change)
                state, wait = self._follower.step(state, self._masks.keys(), given, cut=cut)
                masks = wait()
        self._followed, self._standing, self._thumbnail, self._change = state, None, thumbnail, change
        self._frame, self._number = given, self._number + 1
        self._masks = {i: followed(before, masks[i]) for i, before in self._masks.items()}
        return Result(self._number, self._masks, self._size)

    def release_frame(self) -> None:
        """Let go of what only `annotate` needs, which is most of an idle tracker's memory.

        That is the frame last given, and the earlier annotated frames that a later correction would have consulted.
        """
        with self._pipeline.computing():
            self._followed = self._ready(self._frame.encoded if self._frame else [])
        self._frame, self._conditioning = None, {object_id: {} for object_id in self._conditioning}

    def _show(self, masks: dict[int, StoredMask]) -> None:
        self._masks, self._first = masks, self._first if self._number else masks

    def _condition(self, object_id: int, edit: ConditioningFrame) -> None:
        first, *later = {**self._conditioning.get(object_id, {}), self._number: edit}.items()
        self._conditioning[object_id] = dict([first, *later[-_LATEST_ANNOTATED:]])

    def _ready(self, coming: Collection[View]) -> Followed:
        """The objects after the edits on the frame last given. Those that were not edited keep their memories."""
        number, frame, consults = self._number, self._frame, self._pipeline.segmenter.consults
        edited = {i: frames for i, frames in self._conditioning.items() if number in frames}
        if not (frame and edited):
            return self._followed
        masks = {i: own_pixels(self._masks[i], self._size) for i in edited}
        for i, view in self._follower.first_views(masks).items():
            edited[i][number] = self._follower.memorised(edited[i][number], frame, masks[i], view)
        consulted = {i: {t: frames[t] for t in consults(list(frames), number, 1)} for i, frames in edited.items()}
        return self._followed.joined(self._follower.begin(number, 1, frame, masks, consulted, coming))
