"""Ids for new objects, so that two people who each start one never get the same."""

import threading
from collections.abc import Iterable
from itertools import count

from gis_engine.server.store import Record


class ObjectIds:
    """None is given twice, nor one that a program chose itself: undo may yet bring its object back."""

    def __init__(self, record: Record) -> None:
        self._record, self._seen, self._lock = record, frozenset[int](), threading.Lock()

    def note(self, ids: Iterable[int]) -> None:
        with self._lock:
            self._seen |= {*ids}

    def next(self) -> int:
        return next(i for i in count(self._record.last_object + 1) if i not in self._seen)

    def give(self) -> int:
        with self._lock:
            self._record.last_object = self.next()
            return self._record.last_object

    def taken(self) -> set[int]:
        return {*self._seen, *range(1, self._record.last_object + 1)}
