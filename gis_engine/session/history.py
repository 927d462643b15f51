"""The steps that `undo` can take back, and that `redo` can take again."""

import sys
from collections import deque
from collections.abc import Callable, Container, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gis_engine.errors import InputError
from gis_engine.masks.stored import OBJECT_BYTES
from gis_engine.session.series import NO_PREDICTIONS
from gis_engine.session.state import SessionState
from gis_engine.session.tracks import Track
from gis_engine.torch_private import tree_leaves

MOST_STEPS = 32
MOST_BYTES = 512 << 20

T = TypeVar("T")


class _Step(NamedTuple):
    """The other side of an edit. Objects that it left alone are not part of it, so their rounds outlast an undo."""

    state: SessionState  # with the tracks of the edited objects only
    order: list[int]  # of all the objects

    @classmethod
    def of(cls, state: SessionState, edited: Container[int]) -> "_Step":
        return cls(replace(state, tracks={i: x for i, x in state.tracks.items() if i in edited}), list(state.tracks))

    def taken(self, current: SessionState) -> tuple[SessionState, "_Step"]:
        """The state on this side, and the step back."""
        tracks = current.tracks | self.state.tracks
        edited = self.state.tracks.keys() | (current.tracks.keys() - {*self.order})
        return replace(self.state, tracks={i: tracks[i] for i in self.order}).copy(), _Step.of(current, edited)


class History:
    """Earlier states share whatever later ones left unchanged, so a step costs only what it replaced."""

    def __init__(self) -> None:
        self._steps: deque[_Step] = deque(maxlen=MOST_STEPS)
        self._costs: deque[int] = deque(maxlen=MOST_STEPS)
        self._undone: list[_Step] = []

    def __len__(self) -> int:
        return len(self._steps)

    @property
    def can_redo(self) -> bool:
        return bool(self._undone)

    def push(self, before: SessionState, after: SessionState) -> None:
        edited = {i for i, track in before.tracks.items() if i not in after.tracks or not track.is_as(after.tracks[i])}
        self._add(_Step.of(before, edited), before, after)
        self._undone = []

    def trim(self, current: SessionState) -> None:
        """The latest step grows as a round replaces its masks. Older ones make room, and it always stays."""
        if self._steps:
            self._costs[-1] = _state_bytes(self._steps[-1].state, current)
        while len(self._steps) > 1 and sum(self._costs) > MOST_BYTES:
            self._steps.popleft()
            self._costs.popleft()

    def forget_memories(self) -> None:
        self._steps = deque((x._replace(state=x.state.without_memories()) for x in self._steps), MOST_STEPS)
        self._undone = [x._replace(state=x.state.without_memories()) for x in self._undone]

    def undo(self, current: SessionState) -> SessionState:
        if not self._steps:
            raise InputError("there is nothing to undo")
        self._costs.pop()
        state, back = self._steps.pop().taken(current)
        self._undone.append(back)
        return state

    def redo(self, current: SessionState) -> SessionState:
        if not self._undone:
            raise InputError("there is nothing to redo")
        state, back = self._undone.pop().taken(current)
        self._add(back, current, state)
        return state

    def _add(self, step: _Step, before: SessionState, after: SessionState) -> None:
        self.trim(before)
        self._steps.append(step)
        self._costs.append(0)
        self.trim(after)


def _state_bytes(old: SessionState, new: SessionState) -> int:
    """What `old` holds and `new` does not."""
    total = _replaced_bytes(old.prompts, new.prompts, lambda prompts: _array_bytes(vars(prompts)))
    for object_id, track in old.tracks.items():
        total += OBJECT_BYTES + _track_bytes(track, new.tracks.get(object_id) or Track.new(len(track.masks)))
    return total


def _track_bytes(old: Track, new: Track) -> int:
    total = 0 if old.awaits is new.awaits else old.awaits.nbytes
    total += _replaced_bytes(old.conditioning, new.conditioning, _array_bytes)
    total += _replaced_bytes(old.masks.annotated, new.masks.annotated, lambda mask: mask.nbytes)
    if old.masks.chunks is not new.masks.chunks:
        pairs = zip(old.masks.chunks, new.masks.chunks, strict=True)
        total += sum(a.bytes_beyond(b) for a, b in pairs if a is not b and a is not NO_PREDICTIONS)
        total += sys.getsizeof(old.masks.chunks)
    return total


def _replaced_bytes(old: Mapping[int, T], new: Mapping[int, T], size: Callable[[T], int]) -> int:
    if old is new:
        return 0
    return sys.getsizeof(old) + sum(size(value) for key, value in old.items() if new.get(key) is not value)


def _array_bytes(tree: Any) -> int:
    """A tensor holds all the storage that it is a view of."""
    leaves = tree_leaves(tree)
    storages = {(s := x.untyped_storage()).data_ptr(): s.nbytes() for x in leaves if hasattr(x, "untyped_storage")}
    return OBJECT_BYTES + sum(storages.values()) + sum(x.nbytes for x in leaves if isinstance(x, np.ndarray))
