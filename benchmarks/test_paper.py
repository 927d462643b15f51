"""The paper model beside the authors' schedule, built from our modules, at 480p. Times are per frame.

The weights are made up: neither side's time depends on them.
"""

import time

import pytest
import torch

from benchmarks.footage import SMALL, footage
from gis_engine import Click, Engine
from gis_engine.io.images import read_frame
from gis_engine.io.video import list_images
from gis_engine.models.paper.aggregation import aggregate, probabilities
from gis_engine.models.paper.checkpoint import load_network, save_network
from gis_engine.models.paper.config import Config
from gis_engine.models.paper.inputs import Canvas
from gis_engine.models.paper.network import Network
from gis_engine.models.paper.transfer import Memory
from gis_engine.ops.cpu.library import library_for
from gis_engine.prompts import Size

FRAMES = 3 if SMALL else 7
HAS_INT8 = library_for(torch.float32) and not torch.cuda.is_available()


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("paper") / "made-up.safetensors"
    save_network(Network(Config(width=8 if SMALL else 64)), path)
    return path


class StoredMaps:
    """The move through a cells-by-cells map, which the first object computes and the others reuse."""

    def __init__(self):
        self.maps = {}

    def __call__(self, source, target, value):
        kind = "self" if source is target else "annotated"
        if kind not in self.maps:
            self.maps[kind] = (source.flatten(1, 2) @ target.flatten(1, 2).mT).softmax(-1)
        return (self.maps[kind].mT @ value.flatten(1, 2)).view(value.shape)


@torch.inference_mode()
def authors_seconds(weights, clip, objects, annotated, device):
    """One frame in fp32, with batch norms unfolded and everything but the maps redone for each object."""
    network = load_network(weights).to(device, memory_format=torch.channels_last)
    picture = read_frame(list_images(clip.folder)[1])
    image = torch.from_numpy(Canvas(Size(*picture.shape[:2])).pad(picture))[None].to(device)
    before = network.encode(image)
    one = network.transfer.memorise(before.key, before.query)
    memory = Memory(*(torch.cat([part] * annotated) for part in one))
    probability = torch.rand_like(before.key[..., 0])
    for _ in range(3 if device.type == "cuda" else 1):
        start = time.perf_counter()
        network.transfer.move = StoredMaps()
        logits = [network.step(memory, before.local, probability, network.encode(image))[0] for _ in range(objects)]
        probabilities(aggregate(torch.cat(logits))).argmax(0).cpu()
    return time.perf_counter() - start


@pytest.fixture(scope="module")
def authors():
    """Their seconds by kind and objects, timed once for both precisions."""
    return {}


@pytest.mark.parametrize("precision", ["auto", "int8"] if HAS_INT8 else ["auto"])
@pytest.mark.parametrize("objects", [1, 3])
@pytest.mark.parametrize("kind", ["first_pass", "later_round"])
def test_round(benchmark, weights, authors, tmp_path, kind, objects, precision):
    """A later round consults two annotated frames. Reading the strokes is left out on both sides."""
    engine, clip = Engine("paper", weights, precision=precision), footage(tmp_path, FRAMES, objects)
    clicks = [Click(k + 1, (20 + 30 * k, 40)) for k in range(objects)]
    session = engine.open(clip.folder)
    session.annotate(0, clicks)
    if kind == "later_round":
        list(session.propagate())
        session.annotate(FRAMES - 1, clicks)
    results = session.propagate()
    frames = session.pending
    # The first frame also compiles kernels.
    labels = benchmark.pedantic(lambda: next(results).labels, rounds=max(frames - 1, 1), warmup_rounds=frames > 1)
    assert labels.shape == session.size
    ours = benchmark.stats.stats.median
    if (kind, objects) not in authors:
        authors[kind, objects] = authors_seconds(
            weights, clip, objects, 1 if kind == "first_pass" else 2, engine.device
        )
    theirs = authors[kind, objects]
    benchmark.extra_info.update(precision=engine.precision, ms_per_frame=1e3 * ours)
    benchmark.extra_info.update(authors_ms_per_frame=1e3 * theirs, ratio=theirs / ours)
