"""Following objects whose given masks may overlap. A session's may not, so overlapping ones get sessions apart."""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterator
from itertools import count

import numpy as np

from gis_engine import Mask, Session
from gis_engine.hosting import Crop, shared_area

# Below this share of the smaller mask, an overlap is a rough edge, and not worth encoding the video again.
_OVERLAP = 0.1


class Layers:
    """Objects have any hashable ids. Sessions learn of changes only when tracking starts."""

    def __init__(self, open_session: Callable[[], Session]) -> None:
        self._open, self.sessions = open_session, [open_session()]
        self.given: dict[Hashable, dict[int, Crop]] = {}  # by object, then by frame
        self._told: dict[Hashable, dict[int, Crop]] = {}
        self._homes: dict[Hashable, tuple[Session, int]] = {}  # each object's session, and its id there
        self._ids = count(1)

    def logits(self, frame: int, object_id: Hashable) -> np.ndarray:
        """fp32 `[height, width]`, at 10 and -10 for a given mask and for a frame that has not been reached."""
        if frame not in (masks := self.given[object_id]) and object_id in self._homes:
            session, own_id = self._homes[object_id]
            return session.logits(frame, own_id)
        logits = np.full(self.sessions[0].size, -10, np.float32)
        if frame in masks:
            masks[frame].paint(logits, 10)
        return logits

    def remove(self, object_id: Hashable) -> None:
        self._evict(object_id)
        del self.given[object_id]

    def track(self, frames: range) -> Iterator[int]:
        """Yields each frame in turn, once every object has reached it."""
        self._tell()
        rounds = [(session, session.propagate(frames)) for session in self.sessions if session.objects]
        for frame in frames:
            for session, results in rounds:
                while not _is_finished(session, frame) and next(results, None):
                    pass
            yield frame

    def _tell(self) -> None:
        for object_id, masks in self.given.items():
            if (told := self._told.get(object_id)) is not None:
                if all(told.get(frame) is masks.get(frame) for frame in told.keys() | masks.keys()):
                    continue
                if not told.keys() <= masks.keys() or self._clashes(object_id, self._homes[object_id][0]):
                    self._evict(object_id)
            if object_id not in self._homes:
                if (session := next((x for x in self.sessions if not self._clashes(object_id, x)), None)) is None:
                    self.sessions.append(session := self._open())
                self._homes[object_id], self._told[object_id] = (session, next(self._ids)), {}
            (session, own_id), told = self._homes[object_id], self._told[object_id]
            for frame, mask in masks.items():
                if told.get(frame) is not mask:
                    session.annotate(frame, Mask(own_id, mask))
                    told[frame] = mask

    def _clashes(self, object_id: Hashable, session: Session) -> bool:
        return any(
            shared_area(mask, theirs) > _OVERLAP * min(mask.pixels.sum(), theirs.pixels.sum())
            for other, (home, _) in self._homes.items()
            if home is session and other != object_id
            for frame, mask in self.given[object_id].items()
            if (theirs := self._told[other].get(frame))
        )

    def _evict(self, object_id: Hashable) -> None:
        if object_id in self._homes:
            session, own_id = self._homes.pop(object_id)
            if self._told.pop(object_id):
                session.remove(own_id)


def _is_finished(session: Session, frame: int) -> bool:
    finished = session.finished
    return frame in finished[(place := bisect_left(finished, frame)) : place + 1]
