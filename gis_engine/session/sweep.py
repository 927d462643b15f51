"""Half a round: objects carried as one batch in one direction, each as far as it has to go."""

from collections.abc import Callable, Container, Mapping
from typing import NamedTuple

from gis_engine.errors import UnreadableFrameError
from gis_engine.masks.drawing import draw_labels
from gis_engine.masks.stored import PredictedMask, StoredMask
from gis_engine.masks.views import Crop
from gis_engine.models.base import ConditioningFrame, Origin, TrackingState
from gis_engine.prompts import Size
from gis_engine.runtimes.frame_graph import unpacked
from gis_engine.session.cache import FeatureCache
from gis_engine.session.last_round import last_round
from gis_engine.session.pipeline import Pipeline
from gis_engine.session.state import SessionState
from gis_engine.session.tracks import UP_TO_DATE, Stretch, Track

# Enough that the decoder's thread keeps up through a keyframe's longer decode.
_FRAMES_READ_AHEAD = 4

Stretches = dict[int, Stretch]  # by object id


def _from_first(frames: range, wanted: Container[int]) -> range:
    return frames[next((i for i, frame in enumerate(frames) if frame in wanted), len(frames)) :]


def plan_sweeps(
    state: SessionState, under_way: "Sweep | None" = None, wanted: Container[int] | None = None
) -> list[Stretches]:
    """The work left: nearest to the latest annotated frame first, backward before forward.

    Each stretch begins at its first `wanted` frame.
    """
    sweeps: dict[tuple[int, ...], Stretches] = {}
    for object_id, track in state.tracks.items():
        for stretch in track.stretches():
            if under_way is not None and under_way.covers(object_id, stretch):
                continue
            if (
                wanted is not None
                and not (stretch := stretch._replace(frames=_from_first(stretch.frames, wanted))).frames
            ):
                continue
            order = abs(stretch.origin - state.latest), stretch.origin, stretch.frames.step, stretch.frames.start
            sweeps.setdefault(order, {})[object_id] = stretch
    return [sweeps[order] for order in sorted(sweeps)]


class SweepPosition(NamedTuple):
    """Where a sweep stands: the tracking state's rows are the objects of `stretches`."""

    tracking: TrackingState
    stretches: Stretches
    frames: range  # still to come

    def leap(self, wanted: Container[int]) -> "SweepPosition":
        """On to the next wanted frame. Those before it are no longer this sweep's."""
        if (frames := _from_first(self.frames, wanted)) == self.frames:
            return self
        ahead = {
            i: x._replace(frames=range(frames.start, x.frames.stop, frames.step)) for i, x in self.stretches.items()
        }
        return SweepPosition(self.tracking, ahead, frames)

    def within(self, tracks: Mapping[int, Track]) -> "SweepPosition | None":
        """A position from a file, with the tracks' own stretches; None unless it has just their work left."""
        first = self.frames[0]
        stretches: dict[int, Stretch | None] = {}
        for object_id, (origin, frames, stop) in self.stretches.items():
            if first in frames:
                awaited = list(tracks[object_id].stretches())
                left = Stretch(origin, range(first, frames.stop, self.frames.step), stop)
                stretches[object_id] = awaited[awaited.index(left)] if left in awaited else None
            else:  # It has ended, and its row goes at the next step.
                stretches[object_id] = Stretch(origin, range(0), None)
        fitting = {object_id: stretch for object_id, stretch in stretches.items() if stretch}
        if fitting != stretches or max((each.frames for each in fitting.values()), key=len) != self.frames:
            return None
        return self._replace(stretches=fitting)


class _Queued(NamedTuple):
    frame: int
    wait: Callable[[], list[PredictedMask]]
    after: SweepPosition


class FramePassedOverError(UnreadableFrameError):
    """The sweep has moved on past the frame, so the round can go on."""

    frames: range  # that one, or all those of a sweep that could not set out


def _pass_over(
    frames: range, stretches: Stretches, tracks: Mapping[int, Track], error: UnreadableFrameError
) -> FramePassedOverError:
    """Set aside the next frames of the stretches."""
    for object_id, stretch in stretches.items():
        if frames[0] in stretch.frames:
            tracks[object_id].set_aside(range(frames.start, stretch.frames.stop, frames.step)[: len(frames)])
    passed = FramePassedOverError(f"{error}; propagating again goes on past it, and then tries it once more")
    passed.frames = frames
    return passed


class Sweep:
    """It writes into the tracks frame by frame, and can be left or interrupted at any moment."""

    def __init__(
        self, position: SweepPosition, tracks: Mapping[int, Track], pipeline: Pipeline, cache: FeatureCache
    ) -> None:
        self.position = position
        self._tracks, self._pipeline, self._cache = tracks, pipeline, cache
        self._queued: list[_Queued] = []

    @classmethod
    def begin(
        cls, stretches: Stretches, tracks: Mapping[int, Track], pipeline: Pipeline, cache: FeatureCache, size: Size
    ) -> "Sweep":
        longest = max(stretches.values(), key=lambda stretch: len(stretch.frames))
        direction, segmenter = longest.frames.step, pipeline.segmenter
        # It sets out from the last frame that is done, which is the one before unless that would not decode.
        passed = range(longest.frames.start - direction, longest.origin, -direction)
        start = next((t for t in passed if all(tracks[i].awaits[t] == UP_TO_DATE for i in stretches)), longest.origin)
        masks = [own_pixels(tracks[object_id].masks[start], size) for object_id in stretches]
        conditioning = []
        try:
            for track in (tracks[object_id] for object_id in stretches):
                frames = segmenter.consults(list(track.conditioning), start, direction)
                conditioning.append({t: _with_memory(track, t, pipeline, cache, size) for t in frames})
            tracking = segmenter.begin(Origin(start, direction, cache[start], masks, conditioning))
        except UnreadableFrameError as error:
            raise _pass_over(longest.frames, stretches, tracks, error) from error
        return cls(SweepPosition(tracking, stretches, longest.frames), tracks, pipeline, cache)

    def covers(self, object_id: int, stretch: Stretch) -> bool:
        ours = self.position.stretches.get(object_id)
        return ours is not None and stretch.frames.start in ours.frames

    def advance(self, wanted: Container[int]) -> int:
        """Finish the next wanted frame and return its number."""
        if self._queued and self._queued[0].frame != self.position.leap(wanted).frames[0]:
            self._queued = []
        while len(self._queued) <= self._pipeline.runtime.lookahead:
            position = (self._queued[-1].after if self._queued else self.position).leap(wanted)
            if not position.frames:
                break
            try:
                self._queued.append(self._queue(position, wanted))
            except UnreadableFrameError as error:
                if self._queued:
                    break
                passed = _pass_over(position.frames[:1], position.stretches, self._tracks, error)
                self.position = position._replace(frames=position.frames[1:])
                raise passed from error
        frame, wait, after = self._queued[0]
        for object_id, mask in list(zip(after.stretches, wait(), strict=True)):
            self._tracks[object_id].store(frame, mask)
        self.position, self._queued = after, self._queued[1:]
        return frame

    def _queue(self, position: SweepPosition, wanted: Container[int]) -> _Queued:
        tracking, frames = position.tracking, position.frames
        if (runtime := self._pipeline.runtime).lookahead:
            coming = frames[: 2 * runtime.encode_batch + _FRAMES_READ_AHEAD]
            self._cache.read_ahead([frame for frame in coming if frame in wanted], runtime.encode_batch)
        stretches = {i: stretch for i, stretch in position.stretches.items() if frames[0] in stretch.frames}
        if len(stretches) < len(position.stretches):
            rows = [row for row, object_id in enumerate(position.stretches) if object_id in stretches]
            tracking = self._pipeline.segmenter.narrow(unpacked(tracking), rows)
        earlier = last_round(frames[0], stretches, self._tracks, self._pipeline.segmenter)
        tracking, wait = self._pipeline.step(tracking, self._cache[frames[0]], earlier)
        return _Queued(frames[0], wait, SweepPosition(tracking, stretches, frames[1:]))


def _with_memory(track: Track, frame: int, pipeline: Pipeline, cache: FeatureCache, size: Size) -> ConditioningFrame:
    if track.conditioning[frame].memory is None:
        track.set_memory(frame, pipeline.memorise(*cache.with_picture(frame), own_pixels(track.masks[frame], size)))
    return track.conditioning[frame]


def own_pixels(mask: StoredMask | None, size: Size) -> Crop:
    """As if there were no other object."""
    return Crop.of(draw_labels({1: mask}, size) > 0)
