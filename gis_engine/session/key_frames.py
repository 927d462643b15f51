"""Choosing the key frames, on which the model runs, and settling the frames between them without it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gis_engine.errors import UnreadableFrameError
from gis_engine.masks.identity import differs
from gis_engine.masks.stored import PredictedMask
from gis_engine.masks.views import View
from gis_engine.session.filling import Bridge, Key
from gis_engine.session.following import Masks
from gis_engine.session.pipeline import Pipeline
from gis_engine.session.tracks import UP_TO_DATE, Track

# Key frames move twice as far apart after a span that has used less than this share of the disagreement allowed.
_AT_EASE = 0.65
# They move apart at all once a frame that the model ran on could have been filled in with this share.
_CALMED = 0.9
# A later round allows this many times as much where the last one filled in, since nothing is encoded there.
_LENIENCE = 1.5
# An earlier round's mask is kept only if its score is at least this share of the key frame's.
_AS_SURE = 0.9


class Pace(NamedTuple):
    key: int  # the frame that the model ran on last
    spacing: int = 4  # how far on to try the next
    unchanged: int = 0  # on how many key frames in a row this round has found what the last one did
    tried: tuple[tuple[int, View], ...] = ()  # frames ahead that proved too far, and the views encoded of them
    lenient: bool = False  # whether the last round filled in all of the span under way
    settled: "Pace | None" = None  # the pace past that span, once it is known


class Settled(NamedTuple):
    between: list[Masks]  # of a span's frames before its last
    during: Pace  # from which saved work can settle the rest of the span again, to the same result
    after: Pace


class KeyFrames:
    """A span is the frames after one key frame, up to and with the next."""

    def __init__(self, pipeline: Pipeline, tracks: Mapping[int, Track], picture: Callable[[int], np.ndarray]) -> None:
        self._pipeline, self._tracks, self._picture = pipeline, tracks, picture
        # Flow on the host would only hold up a device that works ahead.
        self.longest_span = 1 if pipeline.runtime.lookahead else pipeline.shortcuts.key_spacing

    def span(self, pace: Pace, frames: Sequence[int], objects: Collection[int]) -> tuple[Sequence[int], Pace]:
        """The next span to try, out of the frames that it may take."""
        if pace.settled and pace.settled.key in frames:
            return frames[: frames.index(pace.settled.key) + 1], pace
        pace = pace._replace(settled=None, lenient=False)
        if abs(frames[0] - pace.key) > 1 or len(frames) == 1:
            return frames[:1], pace
        # A later round steps on the last one's key frames, and on fewer of them while it changes nothing.
        former = [n for n, t in enumerate(frames, 1) if any(self._was_key(i, t) for i in objects)]
        if former and all(self._tracks[i].masks[frames[0]] for i in objects):
            length = max(n for n in former if n <= max(former[0], 2**pace.unchanged))
            return frames[:length], pace._replace(lenient=length == former[0])
        return frames[: min([pace.spacing, *(frames.index(t) + 1 for t, _ in pace.tried if t in frames)])], pace

    def settle(
        self, pace: Pace, span: Sequence[int], wait: Callable[[], Masks], views: Sequence[View]
    ) -> Settled | Pace:
        """The model has run on the span's last frame, in those views. If that was too far, gives the pace to retry."""
        *between, key = span
        if self.longest_span == 1:
            return Settled([], pace, Pace(key))
        masks, ahead = wait(), tuple(each for each in pace.tried if (each[0] - key) * (key - pace.key) > 0)
        same = not any(differs(self._tracks[i].masks[key], mask) for i, mask in masks.items())
        spacing, unchanged = pace.spacing, min(pace.unchanged + 1, self.longest_span) * same
        found = self._kept(between, masks) if same and pace.unchanged else None
        if not between:
            spacing += spacing == 1 and not pace.lenient and self._has_calmed(pace.key, key, masks)
        elif found is None:
            found, used = self._filled(pace.key, span, masks, _LENIENCE if pace.lenient else 1)
            if used > 1:
                return Pace(pace.key, len(span) // 2, 0, (*ahead, *((key, view) for view in views)))
            spacing, pace = max(spacing, 2 * len(span) * (used < _AT_EASE)), pace._replace(unchanged=0)
        after = pace.settled or Pace(key, spacing, unchanged, ahead)
        return Settled(found or [], pace._replace(settled=after), after)

    def _kept(self, frames: Sequence[int], key: Masks) -> list[Masks] | None:
        """The last round's masks, unless any is in doubt: a short fault between two good frames needs the model."""
        kept: list[Masks] = [{} for _ in frames]
        for object_id, mask in key.items():
            for masks, t in zip(kept, frames, strict=True):
                old = self._tracks[object_id].masks[t]
                if not isinstance(old, PredictedMask) or old.score < _AS_SURE * mask.score or (old.arrivals or 0) >= 1:
                    return None
                masks[object_id] = old
        return kept

    def _filled(self, first: int, span: Sequence[int], last: Masks, lenience: float = 1) -> tuple[list[Masks], float]:
        """The masks between two key frames, and the most that any has used of the disagreement allowed."""
        *between, key = span
        try:
            pictures = {t: self._picture(t) for t in (first, *span)}
        except UnreadableFrameError:
            return [], np.inf  # It is reported in its own turn.
        filled: dict[int, Masks] = {t: {} for t in between}
        used, allowed = 0.0, (1 - self._pipeline.shortcuts.agreement) * lenience
        for object_id, mask in last.items():
            start = self._tracks[object_id].masks[first]
            assert start is not None
            bridge = Bridge(Key(first, pictures[first], start), Key(key, pictures[key], mask))
            # The middle is the likeliest to fail.
            for t in sorted(between, key=lambda t: abs(2 * t - first - key)):
                filled[t][object_id], agreement = bridge.fill(t, pictures[t])
                if (used := max(used, (1 - agreement) / allowed)) > 1:
                    return [], used
        return list(filled.values()), used

    def _has_calmed(self, middle: int, key: int, masks: Masks) -> bool:
        """Whether the frame just passed could have been filled in, which costs no run of the model to find out."""
        first, tracks = 2 * middle - key, [self._tracks[i] for i in masks]
        if abs(key - middle) > 1 or not all(
            0 <= first < len(x.awaits) and x.awaits[first] == UP_TO_DATE for x in tracks
        ):
            return False
        return self._filled(first, [middle, key], masks)[1] < _CALMED

    def _was_key(self, object_id: int, frame: int) -> bool:
        mask = self._tracks[object_id].masks[frame]
        return isinstance(mask, PredictedMask) and self._pipeline.view_of(mask) is not None
