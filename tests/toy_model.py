"""A model simple enough to reason about, for testing the rounds above it.

An annotation is its strokes and masks. A sweep repeats the mask that it set out from, and logs each step.
"""

from types import SimpleNamespace

import numpy as np
import torch

from gis_engine import Engine, Mask
from gis_engine.masks.views import Plane
from gis_engine.models.base import Annotation, Prediction, Reliability
from gis_engine.models.blending import Blend
from gis_engine.models.spec import ModelSpec

SIDE = 12
FEATURE_BYTES = 8


class ToySegmenter:
    least_weight = 0.5

    def __init__(self, size):
        self.plane = Plane(size)
        self.encoded, self.steps, self.fail_on, self.failure = [], [], None, KeyboardInterrupt

    def score(self, frame):
        return 0.1 + (frame * 7 % 11) / 20

    def prepare(self, frame):
        return frame

    def encode(self, image):
        self.encoded.append(int(image[0, 0, 0]))
        return torch.tensor(self.encoded[-1])

    def annotate(self, frame):
        labels = frame.impose(frame.labels)
        return Annotation(labels, dict.fromkeys(frame.changed_objects(labels), ()))

    def consults(self, annotated, origin, direction):
        return annotated

    def begin(self, origin):
        return torch.tensor(np.stack([mask.full() for mask in origin.masks]))

    def step(self, state, features):
        if int(features) == self.fail_on:
            raise self.failure
        self.steps.append((int(features), len(state)))
        return Prediction(4.0 * state - 2, None)

    def blend(self, logits, previous, weight):
        return Blend()(logits, previous, weight)

    def remember(self, state, features, logits, outputs):
        score = torch.full((len(state),), self.score(int(features)))
        return state, Reliability(score, score[:, None, None].expand(-1, 2, 2))

    def narrow(self, state, rows):
        return state[rows]


def toy_spec(name="toy", on_segmenter=lambda segmenter: None):
    def segmenter(settings, stages, runtime, size):
        on_segmenter(made := ToySegmenter(size))
        return made

    return ModelSpec(
        name=name,
        qualities={"balanced": None},
        load=lambda *_: SimpleNamespace(settings=None, digest=name),
        picture_size=lambda settings, size: size,
        segmenter=segmenter,
        stages={},
        named_tuples=(),
        state_version=1,
        int8_by_default=False,
        export=None,
    )


def toy_engine(name="toy", on_segmenter=lambda segmenter: None, cache_bytes=1 << 20):
    return Engine(toy_spec(name, on_segmenter), device="cpu", precision="fp32", cache_bytes=cache_bytes)


def toy_frames(length):
    """Frame t is filled with the value t."""
    return [np.full((SIDE, SIDE, 3), t, np.uint8) for t in range(length)]


def toy_session(video, cache_bytes=1 << 20, lookahead=0):
    """The session and its segmenter. `video` is a length, or anything that can be opened."""
    segmenters = []
    engine = toy_engine(on_segmenter=segmenters.append, cache_bytes=cache_bytes)
    engine._model.runtime.lookahead = lookahead
    return engine.open(toy_frames(video) if isinstance(video, int) else video), segmenters[0]


def toy_resume(path, video=None, name="toy"):
    return toy_engine(name).resume(path, video)


def row(object_id, y):
    mask = np.zeros((SIDE, SIDE), bool)
    mask[y] = True
    return Mask(object_id, mask)


def all_labels(session):
    return np.stack([session.labels(t) for t in range(len(session))])
