"""A build of the CPU kernels is checked before its first use, and gives way if any kernel is wrong."""

import copy
import ctypes
import re
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

from gis_engine.errors import BackendError
from gis_engine.models.layers import Dense, Norm
from gis_engine.ops import neighborhood_attention
from gis_engine.ops.cpu import library, trials
from gis_engine.runtimes.devices import choose_dtype, prefer_int8
from gis_engine.runtimes.torch_runtime import TorchRuntime
from tests.cpu_kinds import KINDS, only  # noqa: F401
from tests.ops import oracles
from tests.ops.inputs import Inputs

CPU = torch.device("cpu")
SOURCES = "".join(path.read_text() for path in (Path(__file__).parents[2] / "csrc/cpu").glob("*.cpp"))
# Each C function's result and parameters, as csrc/cpu declares them.
DECLARED = {
    name: (result, [parameter.strip() for parameter in parameters.split(",")])
    for result, name, parameters in re.findall(r"GIS_ENTRY (\w+) gis_(\w+)\(([^)]+)\)", SOURCES)
}
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture
def fresh(only, monkeypatch):  # noqa: F811
    """`only`, for a build that has not been checked yet."""
    monkeypatch.setattr(library, "_verdicts", {})
    return only


def miswire(monkeypatch, build, kernel, parameter, value):
    """Make a kernel behave as if one of its arguments were always `value`."""
    sound, place = getattr(build, kernel), [each.split()[-1] for each in DECLARED[kernel][1]].index(parameter)
    monkeypatch.setattr(build, kernel, lambda *given: sound(*given[:place], value, *given[place + 1 :]))


def test_the_bindings_have_the_types_of_the_source(fresh):
    build, scalars = fresh("avx2"), {"int64_t": ctypes.c_int64, "double": ctypes.c_double}
    assert set(DECLARED) == {"linear", "convolve", "normalise", "rotate", "attend", "attend_nearby"}
    for name, (result, parameters) in DECLARED.items():
        types = [ctypes.c_void_p if "*" in each else scalars[each.split()[0]] for each in parameters]
        assert (result, getattr(build, name).restype) == ("void", None)
        assert list(getattr(build, name).argtypes) == types, name


@pytest.mark.parametrize("kind", KINDS)
def test_a_sound_build_passes_under_any_settings_of_the_host_and_leaves_them_alone(fresh, kind):
    build, inputs = fresh(kind), Inputs(KINDS[kind])
    grids = [inputs.normal(1, 3, 4, 16) for _ in range(3)]
    state = torch.get_rng_state()
    torch.set_default_dtype(torch.float64)
    try:
        with torch.device("meta"), torch.autocast("cpu", torch.bfloat16), torch.inference_mode():
            assert library.library_for(KINDS[kind]) is build
            found = neighborhood_attention(*grids, backend="cpu")
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(found, neighborhood_attention(*grids, backend="cpu"))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("kernel", "parameter", "value", "named"),
    [
        ("linear", "residual", None, r"linear \(none\) with a residual"),
        ("linear", "gain", None, "linear with a norm"),
        ("linear", "second", None, "linear with a norm and a second layer"),
        ("linear", "eps", 0.0, "linear with a norm"),
        ("convolve", "dilation", 1, "convolve"),
        ("convolve", "stride", 1, "convolve"),
        ("normalise", "eps", 0.0, "normalise"),
        ("rotate", "turn_rows", 1, "rotate"),
        ("attend", "bias", None, "attend,"),
        ("attend", "shared_bias", None, "attend with shared keys"),
        ("attend", "threads", "many", "attend, ArgumentError"),
    ],
)
def test_a_build_with_one_wrong_kernel_is_reported_once_and_never_used(
    fresh, monkeypatch, kind, kernel, parameter, value, named
):
    miswire(monkeypatch, fresh(kind), kernel, parameter, value)
    with pytest.warns(RuntimeWarning, match=f"the {kind} build .* will not be used: .* self-check: in {named}"):
        assert library.library_for(KINDS[kind]) is None
    library.library_for.cache_clear()
    assert library.library_for(KINDS[kind]) is None
    assert "failed its self-check" in library.refusal(KINDS[kind])


def test_a_wrong_build_gives_way_to_the_next(fresh, monkeypatch):
    sound = fresh("avx2")
    wrong = copy.copy(sound)
    wrong.kind = "avx_vnni"  # whose inputs have a bit more than these kernels keep
    monkeypatch.setattr(library, "built", {"avx_vnni": wrong, "avx2": sound}.get)
    with pytest.warns(RuntimeWarning, match="the avx_vnni build"):
        assert library.library_for(torch.float32) is sound


def test_with_no_sound_build_torch_does_the_work(fresh, monkeypatch):
    miswire(monkeypatch, fresh("avx2"), "normalise", "eps", 1.0)
    x, weight = Inputs().normal(5, 16), Inputs(seed=1).normal(16, 16)
    with pytest.warns(RuntimeWarning, match="the avx2 build"):
        assert torch.equal(Norm(*weight[:2], 1e-6)(x), F.layer_norm(x, [16], *weight[:2], 1e-6))
    assert prefer_int8("auto", CPU) == "auto"
    assert torch.equal(TorchRuntime("cpu", "fp32").load(Dense(weight, x[0]))(x), F.linear(x, weight, x[0]))
    with pytest.raises(BackendError, match=r"int8 needs .* avx2 build .* failed its self-check"):
        choose_dtype("int8", CPU)


@pytest.mark.parametrize("kind", KINDS)
def test_wrong_neighborhood_attention_gives_way_to_the_portable_path(fresh, monkeypatch, kind):
    miswire(monkeypatch, fresh(kind), "attend_nearby", "radius", 1)
    grids = [Inputs(KINDS[kind], seed=seed).normal(1, 4, 5, 16) for seed in range(3)]
    with pytest.warns(RuntimeWarning, match="will not use the cpu back end on cpu: it failed its self-check"):
        found = neighborhood_attention(*grids, 5)
    torch.testing.assert_close(found.double(), oracles.attention(*grids, 5), atol=2e-2, rtol=2e-2)


def test_threads_that_arrive_together_wait_for_one_check(fresh, monkeypatch):
    miswire(monkeypatch, fresh("avx2"), "attend", "shared", 0)
    checks, fault, gate = [], trials.fault, threading.Barrier(4)
    monkeypatch.setattr(trials, "fault", lambda *given: checks.append(given) or fault(*given))

    def first_use(_):
        gate.wait()
        return library.library_for(torch.float32)

    with warnings.catch_warnings(record=True) as caught, ThreadPoolExecutor(4) as pool:
        warnings.simplefilter("always")
        assert list(pool.map(first_use, range(4))) == [None] * 4
    assert len(checks) == len(caught) == 1


def test_a_damaged_file_gives_way(monkeypatch, tmp_path):
    (tmp_path / "damaged.so").write_bytes(b"not a library")
    monkeypatch.setattr(library, "find_spec", lambda _: SimpleNamespace(origin=str(tmp_path / "damaged.so")))
    with pytest.warns(RuntimeWarning, match="the avx2 build .* does not load"):
        assert library.built.__wrapped__("avx2") is None
