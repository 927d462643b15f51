"""When a kernel stands in for its definition, and when it gives way."""

import math

import pytest
import torch

from gis_engine.ops import self_check
from gis_engine.ops.fusion import Fuser, fused, fusing


def crash(x):
    raise RuntimeError("out of resources")


def run(monkeypatch, launcher, inputs):
    """The results of a function that doubles, and how often its definition ran."""
    monkeypatch.setattr(math, "launcher", launcher, raising=False)
    calls = []
    doubled = fused("math:launcher")(lambda x: calls.append(x) or 2 * x)
    with fusing(Fuser(torch.float16)):
        return [doubled(x).tolist() for x in inputs], len(calls)


def test_each_shape_is_checked_once(monkeypatch):
    inputs = [torch.ones(1), 2 * torch.ones(1), torch.ones(2), torch.ones(2)]
    assert run(monkeypatch, lambda x: x + x, inputs) == ([[2], [4], [2, 2], [2, 2]], 2)


def test_a_launcher_may_decline(monkeypatch):
    assert run(monkeypatch, lambda x: NotImplemented, [torch.ones(1)] * 2) == ([[2], [2]], 2)


@pytest.mark.parametrize(
    ("launcher", "cause"),
    [
        (crash, "out of resources"),
        (lambda x: 2.05 * x, "differs"),
        (lambda x: x * math.nan, "nan"),
        (torch.sum, r"not"),
    ],
)
def test_a_faulty_kernel_gives_way_with_one_warning(monkeypatch, launcher, cause):
    with pytest.warns(RuntimeWarning, match=f"will not be fused.*{cause}") as caught:
        results, _ = run(monkeypatch, launcher, [torch.ones(1), torch.ones(2)])
    assert results == [[2], [2, 2]] and len(caught) == 1


def test_whole_numbers_and_infinities_must_match_exactly():
    indices, bias = torch.arange(1000), torch.tensor([-math.inf, 1.0])
    assert self_check.disagreement([indices, bias], [indices, bias * 1.001], 0.01) is None
    assert self_check.disagreement(indices, indices.clamp(max=998), 0.01)
    assert self_check.disagreement(bias.flip(0), bias, 0.01)
