"""The cache as a GPU uses it."""

import numpy as np
import pytest
import torch

from gis_engine.errors import UnreadableFrameError
from gis_engine.io.video import open_video
from gis_engine.prompts import Size
from gis_engine.session.cache import FeatureCache
from gis_engine.session.overflow import HostOverflow
from tests.toy_model import FEATURE_BYTES, SIDE, ToySegmenter, toy_engine, toy_frames


class Batching(ToySegmenter):
    def __init__(self):
        super().__init__((SIDE, SIDE))
        self.batches = []

    def prepare(self, frame):
        if frame[0, 0, 0] == self.fail_on:
            raise UnreadableFrameError("damaged")
        return frame

    def encode_many(self, images):
        self.batches.append([int(image[0, 0, 0]) for image in images])
        return [self.encode(image) for image in images]


def gpu_cache(frames, segmenter, budget):
    pipeline = toy_engine()._pipeline(Size(SIDE, SIDE))
    pipeline.segmenter = segmenter
    return FeatureCache(open_video(toy_frames(frames)), pipeline, budget, HostOverflow(budget, torch.device("cpu")))


def sweep(cache, frames):
    for index, frame in enumerate(frames):
        cache.read_ahead(frames[index : index + 8], 3)
        yield int(cache[frame])


@pytest.mark.parametrize("kept", [0, 4, 99])
def test_a_pass_encodes_each_frame_once_whatever_the_budget(kept):
    cache = gpu_cache(8, model := Batching(), kept * FEATURE_BYTES)
    assert list(sweep(cache, range(7, -1, -1))) == [7, 6, 5, 4, 3, 2, 1, 0]
    assert model.batches == [[7, 6, 5], [4, 3, 2], [1, 0]]
    # Half of them overflow to the host, and come back from there.
    assert list(sweep(cache, range(8))) == list(range(8)) and len(model.encoded) == (8 if kept else 16)
    assert isinstance(cache[0], torch.Tensor)


def test_a_frame_that_will_not_decode_fails_in_its_own_turn():
    cache = gpu_cache(4, model := Batching(), 1 << 20)
    model.fail_on, done = 1, []
    with pytest.raises(UnreadableFrameError):
        done.extend(sweep(cache, range(4)))
    assert done == [0] and list(sweep(cache, range(2, 4))) == [2, 3] and np.unique(model.encoded).size == 3
