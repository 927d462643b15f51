"""The answer to an interactor's request, by whichever route it came."""

import threading

import numpy as np

from gis_engine import Box, Click, Engine
from gis_engine.integrations.cvat.conversions import OBJECT, interaction_prompts, mask_points
from gis_engine.io.shapes import shapes_in


class Interaction:
    """One picture, encoded. Each request carries all the points so far, and is answered as a correction of the last."""

    def __init__(self, engine: Engine, picture: np.ndarray) -> None:
        self._session, self._lock = engine.open([picture]), threading.Lock()
        list(self._session.encode_ahead())
        self._steps: list[set[Box | Click]] = []  # all the prompts, after each request that still stands

    def answer(self, positive: object, negative: object, corners: object) -> list[list[int]]:
        """One mask in CVAT's encoding, or none."""
        if not (prompts := interaction_prompts(positive, negative, corners, self._session.size)):
            return []
        session, steps = self._session, self._steps
        with self._lock:
            # Points that the user has taken back are undone, and another object starts afresh.
            while steps and not steps[-1] <= set(prompts) and session.can_undo:
                session.undo()
                steps.pop()
            new = [prompt for prompt in prompts if not steps or prompt not in steps[-1]]
            # A box replaces the mask, and with it the points before.
            if steps and (not steps[-1] <= set(prompts) or any(isinstance(prompt, Box) for prompt in new)):
                steps.clear()
                new = prompts
            if new:
                if not steps and session.objects:
                    session.remove(OBJECT)
                session.annotate(0, new)
                steps.append(set(prompts))
            return [mask_points(shape) for shape in shapes_in(session.labels(0))]
