"""The answer to an interactor's request, by whichever route it came."""

import threading

import numpy as np

from gis_engine import Engine
from gis_engine.hosting import shapes_in
from gis_engine.integrations.clicks import Clicks
from gis_engine.integrations.cvat.conversions import interaction_prompts, mask_points


class Interaction:
    """One picture, encoded. Each request carries all the points so far, and is answered as a correction of the last."""

    def __init__(self, engine: Engine, picture: np.ndarray) -> None:
        self._session, self._lock = engine.open([picture]), threading.Lock()
        list(self._session.encode_ahead())
        self._clicks = Clicks(self._session)

    def answer(self, positive: object, negative: object, corners: object) -> list[list[int]]:
        """One mask in CVAT's encoding, or none."""
        if not (prompts := interaction_prompts(positive, negative, corners, self._session.size)):
            return []
        with self._lock:
            return [mask_points(shape) for shape in shapes_in(self._clicks.answer(0, prompts))]
