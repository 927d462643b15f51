"""The steps that `undo` can take back."""

from collections import deque

from gis_engine.errors import InputError
from gis_engine.masks.stored import PredictedMask
from gis_engine.session.state import SessionState

MOST_STEPS = 32
MOST_BYTES = 512 << 20


class History:
    """Earlier states share whatever later ones left unchanged, so a step costs only what it replaced."""

    def __init__(self) -> None:
        self._steps: deque[SessionState] = deque(maxlen=MOST_STEPS)
        self._costs: deque[int] = deque(maxlen=MOST_STEPS)

    def __len__(self) -> int:
        return len(self._steps)

    def push(self, state: SessionState) -> None:
        if self._steps:
            self._costs[-1] = _replaced_bytes(self._steps[-1], state)
        self._steps.append(state)
        self._costs.append(0)
        while sum(self._costs) > MOST_BYTES:
            self._steps.popleft()
            self._costs.popleft()

    def pop(self) -> SessionState:
        if not self._steps:
            raise InputError("there is nothing to undo")
        self._costs.pop()
        return self._steps.pop()


def _replaced_bytes(old: SessionState, new: SessionState) -> int:
    return sum(
        len(mask.levels.data) + (0 if mask.reliability is None else mask.reliability.nbytes)
        for object_id, track in old.tracks.items()
        for frame, mask in enumerate(track.masks)
        if isinstance(mask, PredictedMask)
        and not (object_id in new.tracks and new.tracks[object_id].masks[frame] is mask)
    )
