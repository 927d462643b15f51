"""The work that a round has left, as sweeps, and where a sweep stands."""

from collections.abc import Container, Mapping
from typing import NamedTuple

from gis_engine.session.groups import Followed
from gis_engine.session.key_frames import Pace
from gis_engine.session.state import SessionState
from gis_engine.session.tracks import Stretch, Track

Stretches = dict[int, Stretch]  # by object id


def _from_first(frames: range, wanted: Container[int]) -> range:
    return frames[next((i for i, frame in enumerate(frames) if frame in wanted), len(frames)) :]


def plan_sweeps(
    state: SessionState, under_way: "SweepPosition | None" = None, wanted: Container[int] | None = None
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
    """Where a sweep stands."""

    followed: Followed  # as the model left the objects, on the last key frame
    pace: Pace
    stretches: Stretches
    frames: range  # still to come

    def covers(self, object_id: int, stretch: Stretch) -> bool:
        ours = self.stretches.get(object_id)
        return ours is not None and stretch.frames.start in ours.frames

    def leap(self, wanted: Container[int]) -> "SweepPosition":
        """On to the next wanted frame. Those before it are no longer this sweep's."""
        if (frames := _from_first(self.frames, wanted)) == self.frames:
            return self
        ahead = {
            i: x._replace(frames=range(frames.start, x.frames.stop, frames.step)) for i, x in self.stretches.items()
        }
        return self._replace(stretches=ahead, frames=frames)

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
