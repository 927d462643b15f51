"""What is known of one object, and which of its frames still await a round."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gis_engine.masks.identity import followed, iou, pixels_on
from gis_engine.masks.stored import AnnotatedMask, PredictedMask, StoredMask
from gis_engine.masks.views import Crop, Plane
from gis_engine.models.base import ConditioningFrame, FrameMemory
from gis_engine.session.series import MaskSeries
from gis_engine.session.troubles import Troubles

UP_TO_DATE = -1
# A prediction with a lower IoU against its correction was of the wrong thing, and not just rough.
_FAULT_IOU = 0.5
MOST_SUSPECTS = 64


def mirrored(awaits: np.ndarray) -> np.ndarray:
    """A frame that could not be read has its origin mirrored round `UP_TO_DATE`, where no sweep looks for work."""
    return 2 * UP_TO_DATE - awaits


class Stretch(NamedTuple):
    """Frames that await the round begun at `origin`, in the order that it takes them."""

    origin: int
    frames: range
    stop: int | None  # the next annotated frame beyond them


@dataclass
class Track:
    """One object through a video of T frames. Its members are replaced and not changed, so copies share them."""

    masks: MaskSeries
    awaits: np.ndarray  # int32 [T] the annotated frame whose round has yet to reach each frame; see `mirrored`
    conditioning: Mapping[int, ConditioningFrame] = field(default_factory=dict)  # by frame, as first annotated
    # For each annotated frame that put a fault right: the `Troubles.breaks` at which that fault may begin or end.
    suspects: Mapping[int, tuple[int, ...]] = field(default_factory=dict)

    @classmethod
    def new(cls, length: int) -> "Track":
        return cls(MaskSeries.empty(length), np.full(length, UP_TO_DATE, np.int32))

    def copy(self) -> "Track":
        self.awaits.flags.writeable = False
        return replace(self)

    def is_as(self, other: "Track") -> bool:
        """Whether neither has changed since one was copied from the other."""
        return all(value is getattr(other, name) for name, value in vars(self).items())

    def store(self, frame: int, mask: StoredMask) -> None:
        if isinstance(mask, PredictedMask):
            mask = followed(self._passed_last(frame), mask)
        self.masks = self.masks.with_mask(frame, mask)
        if self.awaits[frame] != UP_TO_DATE:
            self._own_awaits()[frame] = UP_TO_DATE

    def annotate(self, frame: int, mask: Crop, memory: FrameMemory) -> None:
        """Fix a frame and begin a round from it. Where it meets an unfinished round, the nearer one wins."""
        old = self.masks.prediction(frame)
        # A model that settles its own masks has no arrivals, and blends as published.
        traced = old and old.arrivals is not None and frame not in self.suspects
        if old and traced and iou(pixels_on(old, Plane(mask.size)), mask) < _FAULT_IOU:
            self.suspects = {**self.suspects, frame: self._breaks_round(frame)}
        self.store(frame, AnnotatedMask.of(mask))
        turn = 1 + max((each.turn for each in self.conditioning.values()), default=0)
        self.conditioning = {**self.conditioning, frame: ConditioningFrame(memory, turn)}
        for direction in (-1, 1):
            others = np.arange(frame + direction, self._stop(frame, direction), direction)
            rivals = self.awaits[others]
            lost = (rivals > UP_TO_DATE) & (abs(others - rivals) < abs(others - frame))
            self._own_awaits()[others[~np.logical_or.accumulate(lost)]] = frame

    def cut(self, frame: int, drawn: np.ndarray) -> None:
        """An annotated mask gives up the pixels that another object was drawn on, bool `[height, width]`.

        A prediction needs no cut, since annotated masks come out on top.
        """
        if mask := self.masks.annotated.get(frame):
            whole = mask.crop(drawn.shape).full()
            self.store(frame, AnnotatedMask.of(Crop.of(whole & ~drawn)))
            if frame in self.conditioning:
                self.condition(frame, ConditioningFrame(None, 0))

    def condition(self, frame: int, memorised: ConditioningFrame) -> None:
        """Give a conditioning frame other memories. It keeps its turn."""
        self.conditioning = {**self.conditioning, frame: memorised._replace(turn=self.conditioning[frame].turn)}

    def set_aside(self, frames: range) -> None:
        """Frames that await a round but cannot be read keep their masks, and wait for `take_up_again`."""
        self._own_awaits()[frames] = mirrored(self.awaits[frames])

    def take_up_again(self) -> None:
        if self.awaits.min() < UP_TO_DATE:
            self.awaits = np.maximum(self.awaits, mirrored(self.awaits))

    def stretches(self) -> Iterator[Stretch]:
        edges = np.flatnonzero(np.diff(self.awaits, prepend=UP_TO_DATE, append=UP_TO_DATE)).tolist()
        for start, end in pairwise(edges):
            if (origin := int(self.awaits[start])) > UP_TO_DATE:
                frames = range(start, end) if start > origin else range(end - 1, start - 1, -1)
                stop = self._stop(origin, frames.step)
                yield Stretch(origin, frames, stop if 0 <= stop < len(self.masks) else None)

    def _passed_last(self, frame: int) -> StoredMask | None:
        """The mask that the sweep now on this frame has come from. It may have leapt over others."""
        if (origin := int(self.awaits[frame])) <= UP_TO_DATE:
            return None
        back = 1 if origin > frame else -1
        return self.masks[next((t for t in range(frame + back, origin, back) if self.awaits[t] == UP_TO_DATE), origin)]

    def _breaks_round(self, frame: int) -> tuple[int, ...]:
        """Between the annotated frames on either side."""
        start = self._stop(frame, -1) + 1
        frames = start + np.flatnonzero(Troubles.of(self.masks).breaks[start : self._stop(frame, 1) + 1])
        return tuple(frames[:: len(frames) // MOST_SUSPECTS + 1].tolist())

    def _stop(self, frame: int, direction: int) -> int:
        """The next annotated frame, or the first number beyond the video."""
        if direction > 0:
            return min((t for t in self.masks.annotated if t > frame), default=len(self.masks))
        return max((t for t in self.masks.annotated if t < frame), default=-1)

    def _own_awaits(self) -> np.ndarray:
        """A round writes to it at every frame, so it is copied only while it is shared."""
        if not self.awaits.flags.writeable:
            self.awaits = self.awaits.copy()
        return self.awaits
