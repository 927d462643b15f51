"""The edits that `undo` can take back, and that `redo` can make again. Each author reaches only their own."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gis_engine.errors import InputError
from gis_engine.masks.stored import OBJECT_BYTES
from gis_engine.session.series import NO_PREDICTIONS
from gis_engine.session.state import SessionState
from gis_engine.session.steps import Step
from gis_engine.session.tracks import Track
from gis_engine.torch_private import tree_leaves

MOST_STEPS = 32
MOST_BYTES = 512 << 20

T = TypeVar("T")
Author = str | None


class Edit(NamedTuple):
    """What an undo would take back, or a redo bring back."""

    action: str  # the kind of prompt, as in `click`; or `erase`, `negative`, `prompts`, `series` or `remove`
    frames: list[int]  # those that it annotated
    objects: list[int]  # those that it changed
    propagated: bool  # whether results of rounds go, or come back, with it
    obstacle: str | None  # why it cannot be done, if another author's work is in the way


@dataclass(eq=False)
class _Entry:
    step: Step
    author: Author
    action: str
    frames: list[int]
    cost: int = 0
    # Once it has been undone: the objects that other authors have changed since.
    disturbed: frozenset[int] = field(default_factory=frozenset)


class History:
    """Earlier states share whatever later ones left unchanged, so a step costs only what it replaced."""

    def __init__(self) -> None:
        # Each list is replaced and not changed, so that other threads can read it.
        self._done: list[_Entry] = []
        self._undone: list[_Entry] = []

    def __len__(self) -> int:
        return len(self._done)

    def next_undo(self, current: SessionState, author: Author) -> Edit | None:
        if entry := _latest(done := self._done, author):
            later = done[done.index(entry) + 1 :]
            return _edit(entry, current, frozenset[int]().union(*(each.step.objects for each in later)))
        return None

    def next_redo(self, current: SessionState, author: Author) -> Edit | None:
        entry = _latest(self._undone, author)
        return _edit(entry, current, entry.disturbed) if entry else None

    def push(
        self, before: SessionState, after: SessionState, author: Author, action: str, frames: list[int], joined: bool
    ) -> None:
        """If `joined`, it makes one step with the last edit, provided that is the same author's."""
        entry = _Entry(Step.back_to(before, after), author, action, frames)
        self._undone = [each for each in self._undone if each.author != author]
        self._disturb(entry)
        if joined and self._done and (last := self._done[-1]).author == author:
            self._done = self._done[:-1]
            entry = _Entry(last.step.then(entry.step), author, "series", last.frames + frames)
        self._add(entry, before, after)

    def trim(self, current: SessionState) -> None:
        """The latest step grows as a round replaces its masks. Older ones make room, and it always stays."""
        if self._done:
            self._done[-1].cost = _state_bytes(self._done[-1].step.state, current)
        while len(self._done) > MOST_STEPS or (len(self._done) > 1 and sum(x.cost for x in self._done) > MOST_BYTES):
            self._done = self._done[1:]

    def forget_memories(self) -> None:
        for entry in (*self._done, *self._undone):
            entry.step = entry.step._replace(state=entry.step.state.without_memories())

    def undo(self, current: SessionState, author: Author) -> SessionState:
        entry = _checked("undo", self.next_undo(current, author), _latest(self._done, author))
        state, back = entry.step.taken(current)
        self._done = [each for each in self._done if each is not entry]
        self._disturb(entry)
        self._undone = [*self._undone, replace(entry, step=back, disturbed=frozenset())][-MOST_STEPS:]
        return state

    def redo(self, current: SessionState, author: Author) -> SessionState:
        entry = _checked("redo", self.next_redo(current, author), _latest(self._undone, author))
        state, back = entry.step.taken(current)
        self._undone = [each for each in self._undone if each is not entry]
        self._disturb(entry)
        self._add(replace(entry, step=back), current, state)
        return state

    def _disturb(self, change: _Entry) -> None:
        for entry in self._undone:
            if entry.author != change.author:
                entry.disturbed |= change.step.objects

    def _add(self, entry: _Entry, before: SessionState, after: SessionState) -> None:
        self.trim(before)
        self._done = [*self._done, entry]
        self.trim(after)


def _latest(entries: list[_Entry], author: Author) -> _Entry | None:
    return next((entry for entry in reversed(entries) if entry.author == author), None)


def _edit(entry: _Entry, current: SessionState, disturbed: frozenset[int]) -> Edit:
    step = entry.step
    theirs = min(step.objects & disturbed, default=None) or step.covered(current, disturbed)
    obstacle = f"someone else has changed object {theirs} since" if theirs else None
    return Edit(entry.action, entry.frames, sorted(step.objects), step.changes_predictions(current), obstacle)


def _checked(verb: str, edit: Edit | None, entry: _Entry | None) -> _Entry:
    if edit is None or entry is None:
        raise InputError(f"there is nothing to {verb}")
    if edit.obstacle:
        raise InputError(f"cannot {verb}: {edit.obstacle}")
    return entry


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
