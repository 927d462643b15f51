"""What is known of one object, and which of its frames still await a round."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gis_engine.masks.stored import AnnotatedMask, StoredMask
from gis_engine.models.base import ConditioningFrame, FrameMemory

UP_TO_DATE = -1


class Stretch(NamedTuple):
    """Frames that await the round begun at `origin`, in the order that it takes them."""

    origin: int
    frames: range
    stop: int | None  # the next annotated frame beyond them


@dataclass
class Track:
    """One object through a video of T frames."""

    masks: list[StoredMask | None]  # [T]
    awaits: np.ndarray  # [T] the annotated frame whose round has yet to reach each frame
    conditioning: dict[int, ConditioningFrame] = field(default_factory=dict)  # by frame, as first annotated

    @classmethod
    def new(cls, length: int) -> "Track":
        return cls([None] * length, np.full(length, UP_TO_DATE, np.int32))

    def copy(self) -> "Track":
        """Masks and conditioning frames never change, so copies share them."""
        return Track(list(self.masks), self.awaits.copy(), dict(self.conditioning))

    def store(self, frame: int, mask: StoredMask | None) -> None:
        self.masks[frame], self.awaits[frame] = mask, UP_TO_DATE

    def annotate(self, frame: int, mask: AnnotatedMask, memory: FrameMemory) -> None:
        """Fix a frame and begin a round from it. Where it meets an unfinished round, the nearer one wins."""
        self.store(frame, mask)
        turn = 1 + max((old.turn for old in self.conditioning.values()), default=0)
        self.conditioning[frame] = ConditioningFrame(memory, turn)
        for direction in (-1, 1):
            for other in self._up_to_stop(frame, direction):
                rival = self.awaits[other]
                if rival != UP_TO_DATE and abs(other - rival) < abs(other - frame):
                    break
                self.awaits[other] = frame

    def stretches(self) -> Iterator[Stretch]:
        edges = np.flatnonzero(np.diff(self.awaits, prepend=UP_TO_DATE, append=UP_TO_DATE)).tolist()
        for start, end in pairwise(edges):
            if (origin := int(self.awaits[start])) != UP_TO_DATE:
                frames = range(start, end) if start > origin else range(end - 1, start - 1, -1)
                stop = self._up_to_stop(origin, frames.step).stop
                yield Stretch(origin, frames, stop if 0 <= stop < len(self.masks) else None)

    def _up_to_stop(self, frame: int, direction: int) -> range:
        end = frame + direction
        while 0 <= end < len(self.masks) and not isinstance(self.masks[end], AnnotatedMask):
            end += direction
        return range(frame + direction, end, direction)
