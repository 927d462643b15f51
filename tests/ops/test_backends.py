"""The rule that picks a back end, and the self-check, on a pretended GPU whose kernels the tests supply."""

import subprocess
import sys
import warnings
from types import SimpleNamespace

import pytest
import torch

from gis_engine.errors import BackendError, InputError
from gis_engine.ops import (
    backends,
    cuda_library,
    global_transfer,
    gpu,
    local_distance,
    neighborhood_attention,
)
from gis_engine.ops.attention import portable
from tests.ops import oracles
from tests.ops.inputs import Inputs

GRIDS = [Inputs(seed=seed).normal(1, 4, 5, 8) for seed in range(3)]
pytestmark = pytest.mark.usefixtures("no_verdicts")


@pytest.fixture
def machine(monkeypatch):
    """`kernels` are what each back end runs; `calls` has each run's back end and batch (2 in a check)."""
    state = SimpleNamespace(kernels=dict.fromkeys(backends.BACKENDS, portable.run), calls=[], capturing=False)

    def kernel(operation, backend):
        def run(result, *arguments):
            state.calls.append((backend, len(result)))
            state.kernels[backend](result, *arguments)

        return run

    monkeypatch.setattr(backends, "kernel", kernel)
    monkeypatch.setattr(backends, "_on_gpu", lambda device: True)
    monkeypatch.setattr(backends, "_static_refusal", lambda *_: None)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: state.capturing)
    return state


def shifted_window(result, query, key, *rest):
    portable.run(result, query, key.roll(1, 2), *rest)


def wrong_in_one_corner(result, *arguments):
    portable.run(result, *arguments)
    result[-1, -1, -1, -1] += 0.01


def never_writes(result, *arguments):
    pass


def does_not_compile(result, *arguments):
    raise RuntimeError("at line 3:\nout of resource: shared memory")


def test_a_kernel_is_checked_once_for_each_variant(machine):
    neighborhood_attention(*GRIDS)
    neighborhood_attention(*(grid[:, :2] for grid in GRIDS))
    assert machine.calls == [("triton", 2), ("triton", 1), ("triton", 1)]
    neighborhood_attention(*GRIDS, normalize="key")
    neighborhood_attention(*(grid.half() for grid in GRIDS))
    assert machine.calls[3:] == [("triton", 2), ("triton", 1)] * 2


@pytest.mark.parametrize("faulty", [shifted_window, wrong_in_one_corner, never_writes, does_not_compile])
def test_a_faulty_kernel_is_reported_once_and_never_used(machine, faulty):
    machine.kernels["triton"] = faulty
    with pytest.warns(RuntimeWarning, match="will not use the triton back end on cpu: it failed its self-check"):
        result = neighborhood_attention(*GRIDS)
    assert machine.calls == [("triton", 2), ("cuda", 2), ("cuda", 1)]
    torch.testing.assert_close(result, oracles.attention(*GRIDS).float())
    with warnings.catch_warnings(), pytest.raises(BackendError, match=r"^[^\n]*self-check[^\n]*$"):
        warnings.simplefilter("error")
        neighborhood_attention(*GRIDS, backend="triton")


def test_the_portable_path_is_the_last_resort(machine):
    machine.kernels.update(triton=never_writes, cuda=never_writes)
    with pytest.warns(RuntimeWarning):
        neighborhood_attention(*GRIDS)
    assert machine.calls[-1] == ("portable", 1)


def test_no_check_runs_during_a_capture(machine):
    machine.capturing = True
    with pytest.warns(RuntimeWarning, match="not run once before"):
        neighborhood_attention(*GRIDS)
    machine.capturing = False
    neighborhood_attention(*GRIDS)
    machine.capturing = True
    neighborhood_attention(*GRIDS)
    assert machine.calls == [("portable", 1), ("triton", 2), ("triton", 1), ("triton", 1)]


def test_running_out_of_memory_does_not_condemn_a_kernel(machine):
    def exhausted(*_):
        raise torch.OutOfMemoryError

    machine.kernels["triton"] = exhausted
    with pytest.raises(torch.OutOfMemoryError):
        neighborhood_attention(*GRIDS)
    machine.kernels["triton"] = portable.run
    neighborhood_attention(*GRIDS)
    assert machine.calls[-1] == ("triton", 1)


def test_the_check_leaves_the_random_state_alone(machine):
    before = torch.get_rng_state()
    neighborhood_attention(*GRIDS)
    assert torch.equal(torch.get_rng_state(), before)


def test_refusals_say_why(monkeypatch):
    with pytest.raises(InputError, match="backend must be one of triton, cuda, cpu, portable, not 'metal'"):
        neighborhood_attention(*GRIDS, backend="metal")
    with pytest.raises(BackendError, match="global_transfer cannot use the cuda back end: it has no kernel"):
        global_transfer(*GRIDS, backend="cuda")
    with pytest.raises(BackendError, match="float64"):
        neighborhood_attention(*(grid.double() for grid in GRIDS), backend="triton")
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(BackendError, match=r"pip install '\.\[triton\]'"):
        neighborhood_attention(*GRIDS, backend="triton")
    monkeypatch.setitem(sys.modules, cuda_library.MODULE, None)
    with pytest.raises(BackendError, match=r"not built.*nvcc"):
        neighborhood_attention(*GRIDS, backend="cuda")
    monkeypatch.setitem(sys.modules, cuda_library.MODULE, SimpleNamespace(device_type="cuda"))
    with pytest.raises(BackendError, match="needs an NVIDIA GPU, not cpu"):
        local_distance(*GRIDS[:2], torch.ones(1, 1, 4, 5, dtype=torch.bool), backend="cuda")


@pytest.mark.parametrize(
    ("capability", "triton", "cuda"), [((7, 0), False, False), ((7, 5), False, True), ((8, 7), True, True)]
)
def test_old_cards_are_refused(monkeypatch, capability, triton, cuda):
    pytest.importorskip("triton")
    monkeypatch.setattr(backends, "card_of", lambda device: gpu.Card(capability, 40, 65536))
    monkeypatch.setitem(sys.modules, cuda_library.MODULE, SimpleNamespace(device_type="cuda"))
    assert (backends.triton_refusal(torch.device("cuda"), torch.float16) is None) == triton
    assert (backends._cuda_refusal(torch.device("cuda")) is None) == cuda


def test_work_on_the_cpu_imports_no_compiler():
    program = """
import sys, torch
from gis_engine.ops import *
grid = torch.ones(1, 3, 3, 4)
neighborhood_attention(grid, grid, grid), global_transfer(grid, grid, grid)
local_distance(grid, grid, torch.ones(1, 1, 3, 3, dtype=torch.bool))
print(sorted({"triton", "torch._dynamo", "sympy"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
