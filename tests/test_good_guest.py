"""The engine neither reads nor changes the host's random state or default type."""

import random

import numpy as np
import pytest
import torch

from gis_engine import Click, Engine, Scribble
from tests.runtimes.exports import small_paper_weights


@pytest.fixture
def default_type():
    yield torch.set_default_dtype
    torch.set_default_dtype(torch.float32)


def random_states():
    return torch.get_rng_state().numpy(), np.random.get_state(), random.getstate()


@pytest.mark.parametrize("model", ["sam2", "paper"])
def test_results_are_the_same_under_any_default_type(model, weights, clip, tmp_path, default_type):
    options = (weights, "cpu", "torch", "fast") if model == "sam2" else (small_paper_weights(tmp_path, "iap"), "cpu")
    y, x = np.argwhere(clip.labels[2] == 1)[0]

    def run(dtype):
        default_type(dtype)
        session = Engine(model, *options).open(clip.frames[:3])
        session.annotate(0, clip.scribbles[0])
        list(session.propagate())
        session.annotate(2, Click(1, (x, y), negative=True))
        session.annotate(2, Scribble(0, [(x - 20, y + 1), (x + 20, y + 1)]))
        (result,) = session.propagate()
        assert torch.get_default_dtype() == dtype
        return result.logits(1), result.reliability, result.score

    before = random_states()
    np.testing.assert_equal(run(torch.float64), run(torch.float32))
    np.testing.assert_equal(random_states(), before)
