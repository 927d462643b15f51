"""For hosts that send all of an object's clicks again with each new one."""

from collections.abc import Sequence

import numpy as np

from gis_engine import Box, Click, Session

OBJECT = 1  # They ask about one object at a time.


class Clicks:
    """Keeps one object in a session. Each request is answered as a correction of the last, where it extends it."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._steps: list[set[Box | Click]] = []  # all the prompts, after each request that still stands
        self.frame: int | None = None

    def forget(self) -> None:
        """The next request starts another object, whatever its points."""
        self._steps.clear()

    def answer(self, frame: int, prompts: Sequence[Box | Click]) -> np.ndarray:
        """The frame's label map. Prompts on another frame than the last start another object."""
        session, steps = self._session, self._steps
        if frame != self.frame:
            steps.clear()
        # Points that the user has taken back are undone, and another object starts afresh.
        while steps and not steps[-1] <= set(prompts) and session.can_undo:
            session.undo()
            steps.pop()
        new = [prompt for prompt in prompts if not steps or prompt not in steps[-1]]
        # A box replaces the mask, and with it the points before.
        if steps and (not steps[-1] <= set(prompts) or any(isinstance(prompt, Box) for prompt in new)):
            steps.clear()
            new = list(prompts)
        if new:
            if not steps and session.objects:
                session.remove(OBJECT)
            session.annotate(frame, new)
            steps.append(set(prompts))
            self.frame = frame
        return session.labels(frame)
