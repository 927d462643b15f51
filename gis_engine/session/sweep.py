"""Half a round: objects carried as one batch in one direction, each as far as it has to go."""

from collections.abc import Callable, Container, Mapping, Sequence
from itertools import islice, takewhile
from typing import NamedTuple

from gis_engine.errors import UnreadableFrameError
from gis_engine.masks.drawing import own_pixels
from gis_engine.masks.stored import PredictedMask
from gis_engine.masks.views import Plane, View
from gis_engine.session.cache import CachedFrame, FeatureCache
from gis_engine.session.following import Follower, Masks
from gis_engine.session.groups import NOTHING_FOLLOWED, Followed
from gis_engine.session.key_frames import KeyFrames, Pace, Settled
from gis_engine.session.last_round import LastRound, last_round
from gis_engine.session.planning import Stretches, SweepPosition
from gis_engine.session.tracks import UP_TO_DATE, Track

# Enough that the decoder's thread keeps up through a keyframe's longer decode.
_FRAMES_READ_AHEAD = 4


class _Queued(NamedTuple):
    frame: int
    wait: Callable[[], Masks]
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
        self, position: SweepPosition, tracks: Mapping[int, Track], follower: Follower, cache: FeatureCache
    ) -> None:
        self.position = position
        self._tracks, self._follower, self._cache, self._pipeline = tracks, follower, cache, follower.pipeline
        self._key_frames = KeyFrames(self._pipeline, tracks, cache.picture)
        self._queued: list[_Queued] = []

    @classmethod
    def begin(
        cls, stretches: Stretches, tracks: Mapping[int, Track], follower: Follower, cache: FeatureCache
    ) -> "Sweep":
        longest = max(stretches.values(), key=lambda stretch: len(stretch.frames))
        direction = longest.frames.step
        # It sets out from the last frame that is done, which is the one before unless that would not decode.
        passed = range(longest.frames.start - direction, longest.origin, -direction)
        start = next((t for t in passed if all(tracks[i].awaits[t] == UP_TO_DATE for i in stretches)), longest.origin)
        sweep = cls(SweepPosition(NOTHING_FOLLOWED, Pace(start), stretches, longest.frames), tracks, follower, cache)
        try:
            sweep._set_out(start, direction)
        except UnreadableFrameError as error:
            raise _pass_over(longest.frames, stretches, tracks, error) from error
        return sweep

    def advance(self, wanted: Container[int]) -> int:
        """Finish the next wanted frame and return its number."""
        if self._queued and self._queued[0].frame != self.position.leap(wanted).frames[0]:
            self._queued = []
        while len(self._queued) <= self._lookahead(self.position):
            position = (self._queued[-1].after if self._queued else self.position).leap(wanted)
            if not position.frames:
                break
            try:
                self._queued += self._queue(position, wanted)
            except UnreadableFrameError as error:
                if self._queued:
                    break
                passed = _pass_over(position.frames[:1], position.stretches, self._tracks, error)
                self.position = position._replace(frames=position.frames[1:])
                raise passed from error
        frame, wait, after = self._queued[0]
        for object_id, mask in wait().items():
            self._tracks[object_id].store(frame, mask)
        self.position, self._queued = after, self._queued[1:]
        return frame

    def _set_out(self, start: int, direction: int) -> None:
        tracks, size = {i: self._tracks[i] for i in self.position.stretches}, self._pipeline.size
        consults = self._pipeline.segmenter.consults
        consulted = {i: consults(list(track.conditioning), start, direction) for i, track in tracks.items()}
        for t in sorted({t for frames in consulted.values() for t in frames}):
            unmade = [i for i in tracks if t in consulted[i] and not tracks[i].conditioning[t].view]
            masks = {i: own_pixels(tracks[i].masks[t], size) for i in unmade}
            for i, view in self._follower.first_views(masks).items():
                made = self._follower.memorised(tracks[i].conditioning[t], CachedFrame(self._cache, t), masks[i], view)
                tracks[i].condition(t, made)
        masks = {i: own_pixels(track.masks[start], size) for i, track in tracks.items()}
        conditioning = {i: {t: track.conditioning[t] for t in consulted[i]} for i, track in tracks.items()}
        coming = self._frame(self.position.frames[0]).encoded
        followed = self._follower.begin(start, direction, self._frame(start), masks, conditioning, coming)
        self.position = self.position._replace(followed=followed)

    def _lookahead(self, position: SweepPosition) -> int:
        """Views that follow objects depend on the last masks, so no frame can be queued before those are there."""
        return 0 if position.followed.bearings else self._pipeline.runtime.lookahead

    def _queue(self, position: SweepPosition, wanted: Container[int]) -> list[_Queued]:
        """The next key frame, after any that are filled in before it."""
        followed, pace, stretches, frames = position
        if self._lookahead(position):
            batch = self._pipeline.runtime.encode_batch
            self._cache.read_ahead([t for t in frames[: 2 * batch + _FRAMES_READ_AHEAD] if t in wanted], batch)
        stretches = {i: stretch for i, stretch in stretches.items() if frames[0] in stretch.frames}
        free = takewhile(lambda t: t in wanted and all(t in x.frames for x in stretches.values()), frames)
        span: Sequence[int] = list(islice(free, self._key_frames.longest_span))
        # A cut is a span of its own.
        cuts = (t for t in span if followed.bearings and self._cache.cuts.before(t, frames.step))
        if (cut := next(cuts, None)) is not None:
            span = span[: max(span.index(cut), 1)]
        while True:
            span, pace = self._key_frames.span(pace, span, stretches)
            try:
                after, wait = self._step(followed, pace, stretches, span[-1], cut == span[-1])
            except UnreadableFrameError:
                if len(span) == 1:
                    raise
            else:
                settled = self._key_frames.settle(pace, span, wait, [group.view for group in after.groups])
                if isinstance(settled, Settled):
                    break
                pace = settled
            span = span[:-1]
        # The sweep's state stays on the last key frame until the next is stored.
        queued = [
            _Queued(t, masks.copy, SweepPosition(followed, settled.during, stretches, frames[done:]))
            for done, (t, masks) in enumerate(zip(span[:-1], settled.between, strict=True), 1)
        ]
        return [*queued, _Queued(span[-1], wait, SweepPosition(after, settled.after, stretches, frames[len(span) :]))]

    def _step(
        self, followed: Followed, pace: Pace, stretches: Stretches, frame: int, cut: bool
    ) -> tuple[Followed, Callable[[], Masks]]:
        def earlier(objects: Sequence[int], plane: Plane) -> LastRound | None:
            least = self._pipeline.segmenter.least_weight
            return last_round(frame, {i: stretches[i] for i in objects}, self._tracks, plane, least)

        gap, size = abs(frame - pace.key), self._pipeline.size
        if pace.unchanged:  # The last round has been right so far, so it tells where to look.
            known = {i: x.heading_for(self._tracks[i].masks[frame], gap, size) for i, x in followed.bearings.items()}
            followed = followed._replace(bearings=known)
        tried = [view for t, view in pace.tried if t == frame]
        cached = self._frame(frame, tried) if followed.bearings else CachedFrame(self._cache, frame)
        return self._follower.step(followed, stretches.keys(), cached, gap, earlier, cut)

    def _frame(self, frame: int, tried: Sequence[View] = ()) -> CachedFrame:
        """It offers the views of its stored masks, and not what the cache holds, so that its size changes no result."""
        masks = (track.masks[frame] for track in self._tracks.values())
        views = [*tried, *(self._pipeline.view_of(mask) for mask in masks if isinstance(mask, PredictedMask))]
        views += [self._pipeline.whole] if frame in self._cache.idly_encoded and frame in self._cache else []
        return CachedFrame(self._cache, frame, [view for view in dict.fromkeys(views) if view])
