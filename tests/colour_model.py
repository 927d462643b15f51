"""A model that finds each object by its colour, in whatever view it is shown, for testing crops and filled frames.

It is never wrong about what it sees, so any fault in a result is one of the rounds above it.
"""

from dataclasses import replace

import cv2
import numpy as np
import torch

from gis_engine import Engine
from gis_engine.masks.canvas import resize
from gis_engine.masks.views import Plane
from gis_engine.models.base import Annotation, Prediction, Reliability, Shortcuts
from gis_engine.prompts import Size
from tests.toy_model import ToySegmenter, toy_spec

WHOLE = Size(192, 320)
CROPS = [Size(96, 96), Size(160, 160)]
SIZE = Size(360, 640)
# An object is told by the one channel that is bright.
COLOURS = {1: (240, 20, 20), 2: (20, 240, 20), 3: (20, 20, 240)}


class ColourSegmenter(ToySegmenter):
    least_weight = 1

    def __init__(self, picture, encoded):
        self.picture, self.plane, self.encoded = picture, Plane(tuple(side // 2 for side in picture)), encoded

    def at(self, picture):
        return ColourSegmenter(picture, self.encoded)

    def prepare(self, frame):
        return resize(np.ascontiguousarray(frame), self.picture)

    def encode(self, image):
        self.encoded.append(self.picture)
        return torch.tensor(resize(image, self.plane.shape))

    def annotate(self, frame):
        labels = frame.impose(frame.labels)
        channels = {i: frame.picture[labels == i].sum(0).argmax() for i in frame.changed_objects(labels)}
        return Annotation(labels, {i: torch.tensor([channel]) for i, channel in channels.items()})

    def begin(self, origin):
        return torch.cat([next(iter(frames.values())).memory for frames in origin.conditioning])

    def step(self, state, features):
        planes = features.permute(2, 0, 1).float()
        return Prediction(((3 * planes[state] - planes.sum(0)) / 2 - 110) / 11, None)

    def remember(self, state, features, logits, outputs):
        return state, Reliability(torch.full((len(state),), 0.9), torch.ones(len(state), 4, 4))

    def recall(self, conditioning, origin, direction):
        return next(iter(conditioning.values())).memory

    def reframe(self, state, source, target, lent):
        return state

    def join(self, states):
        return torch.cat(states)


def colour_engine(key_spacing=1, crops=CROPS, lookahead=0, cache_bytes=1 << 24):
    """The engine, and the working size of each picture that it encodes."""
    encoded = []
    spec = replace(
        toy_spec("colours"),
        picture_size=lambda settings, size: WHOLE,
        segmenter=lambda *_: ColourSegmenter(WHOLE, encoded),
        shortcuts=lambda *_: Shortcuts(crops, 2e5, key_spacing, 0.9),
    )
    engine = Engine(spec, device="cpu", precision="fp32", cache_bytes=cache_bytes)
    engine._model.runtime.lookahead = lookahead
    return engine, encoded


def discs(*frames, size=SIZE):
    """Each frame lists (id, x, y, radius). Gives the pictures and their true labels."""
    noise = np.random.default_rng(0).integers(40, 140, (size.height // 8, size.width // 8), np.uint8)
    ground = np.dstack([cv2.resize(noise, size[::-1], interpolation=cv2.INTER_CUBIC)] * 3)
    pictures, labels = np.stack([ground] * len(frames)), np.zeros((len(frames), *size), np.uint8)
    for picture, truth, shown in zip(pictures, labels, frames, strict=True):
        for object_id, x, y, radius in shown:
            cv2.circle(picture, (x, y), radius, COLOURS.get(object_id, (250, 250, 250)), -1)
            cv2.circle(truth, (x, y), radius, object_id, -1)
    return pictures, labels
