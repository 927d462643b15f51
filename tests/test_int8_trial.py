from dataclasses import replace

import numpy as np
import pytest
import torch

from gis_engine import Engine
from gis_engine.runtimes.devices import prefer_int8
from tests.toy_model import ToySegmenter, toy_frames, toy_spec

pytestmark = pytest.mark.skipif(prefer_int8("auto", torch.device("cpu")) != "int8", reason="needs the CPU's kernels")


def engine_whose_int8_is_off_by(error, precision="auto"):
    class Rounding(ToySegmenter):
        def __init__(self, settings, stages, runtime, size):
            super().__init__(size)
            self.error = error if runtime.precision == "int8" else 0

        def step(self, state, features):
            logits, outputs = super().step(state, features)
            return logits + self.error, outputs

    return Engine(replace(toy_spec(), segmenter=Rounding, int8_by_default=None), device="cpu", precision=precision)


@pytest.mark.parametrize(("error", "taken"), [(0.01, True), (0.5, False), (np.nan, False)])
@pytest.mark.parametrize("meet", [lambda x, frames: x.open(frames), lambda x, frames: x.track(frames[0])])
def test_auto_takes_int8_only_if_it_agrees_on_the_first_frame(error, taken, meet):
    engine = engine_whose_int8_is_off_by(error)
    assert engine.precision != "int8"
    meet(engine, toy_frames(2))
    assert (engine.precision == "int8") == taken


def test_a_precision_that_was_asked_for_stays():
    (engine := engine_whose_int8_is_off_by(0, "fp32")).open(toy_frames(2))
    assert engine.precision == "fp32"
