"""What the tests of exports share."""

import os

import numpy as np
import torch

from gis_engine.evaluation import robot
from gis_engine.evaluation.made_clips import aquarium
from gis_engine.evaluation.metrics import region_similarity
from gis_engine.models.paper.checkpoint import save_network
from gis_engine.models.paper.config import Config
from gis_engine.models.paper.network import Network
from gis_engine.prompts import Size

SMALL = Size(100, 150)
# The same stages on a grid turned on its side, which take as long again to export and to build.
PORTRAIT = os.environ.get("GIS_TEST_PORTRAIT") == "1"


def small_clip(fish=2):
    return aquarium(4, SMALL, fish)


def small_paper_weights(folder, neighbor, shrink="bilinear"):
    """Initialised to keep the activations' scale, since torch's default lets the biases drown every input."""
    torch.manual_seed(0)
    network = Network(Config(neighbor, shrink=shrink, width=4))
    for name, module in network.named_modules():
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight, nonlinearity="relu" if "classify" in name else "linear")
    save_network(network, path := folder / f"{neighbor}.safetensors")
    return path


def two_rounds_each(engines, frames, truth):
    """Each engine's labels `[2, T, height, width]`. All get the same strokes, which correct the first engine."""
    sessions, rounds = [engine.open(frames) for engine in engines], []
    for frame in (0, len(frames) - 1):
        strokes = robot.scribbles(sessions[0].labels(frame), truth[frame])
        for session in sessions:
            session.annotate(frame, strokes)
            list(session.propagate())
        rounds.append([[session.labels(t) for t in range(len(frames))] for session in sessions])
    return np.array(rounds).swapaxes(0, 1)


def least_overlap(labels, expected):
    """The lowest IoU of any object on any frame of any round."""
    planes = zip(*(x.reshape(-1, *x.shape[-2:]) for x in (labels, expected)), strict=True)
    objects = np.unique(expected[expected > 0])
    return min(region_similarity(found == k, wanted == k) for found, wanted in planes for k in objects)
