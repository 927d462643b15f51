"""Whether a checkpoint that is untried in int8 gives the same masks that way, judged on a frame of the user's."""

import numpy as np

from gis_engine.masks.canvas import resize
from gis_engine.prompts import Scribble, Size
from gis_engine.runtimes.loaded_model import LoadedModel
from gis_engine.session.pipeline import Pipeline
from gis_engine.session.tracker import Tracker

# The frame is shrunk to this long side, so that the trial takes a second or two.
_SIDE = 320
# int8 passes if its logits are off by at most this share of their norm, and its masks on at most that share of pixels.
_MOST_ERROR, _MOST_PIXELS = 0.03, 0.002


def agree(int8: LoadedModel, usual: LoadedModel, picture: np.ndarray) -> bool:
    """Each draws what lies under a stroke across the middle, and tracks it as the picture shifts."""
    size = Size(*(max(side * _SIDE // max(picture.shape[:2]), 32) for side in picture.shape[:2]))
    picture, stroke = resize(picture, size), [(x * size.width, size.height / 2) for x in (0.4, 0.6)]

    def trial(model: LoadedModel) -> tuple[np.ndarray, np.ndarray]:
        tracker = Tracker(Pipeline(model, size), picture, [Scribble(1, stroke)])
        result = tracker.step(np.roll(picture, 3, 1))
        return np.stack([tracker.first_labels, result.labels]), result.logits(1)

    (masks, logits), (true_masks, true_logits) = trial(int8), trial(usual)
    error = np.linalg.norm(logits - true_logits) / np.linalg.norm(true_logits)
    return bool(error <= _MOST_ERROR and (masks != true_masks).mean() <= _MOST_PIXELS)
