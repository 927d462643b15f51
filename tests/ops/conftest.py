"""`backend` is each back end on each device in turn, or the one that test_emulation.py asks for."""

import importlib.util
import os
import sys
from dataclasses import dataclass

import pytest
import torch

from gis_engine.ops import backends, cuda_library, self_check

EMULATED = os.environ.get("GIS_TEST_EMULATED")  # "triton", or the path of a build of csrc/ for the CPU
TOLERANCES = {torch.float32: 3e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}


@dataclass(frozen=True)
class Backend:
    name: str
    device: str
    examples: int  # of each property; a new shape costs an emulator or a compiler far more than it does torch

    @property
    def dtypes(self):
        return [dtype for dtype in TOLERANCES if EMULATED != "triton" or dtype != torch.bfloat16]

    def agrees(self, operation, oracle, *arguments, tolerance=0.0):
        moved = [self.move(argument) for argument in arguments]
        result = operation(*moved, backend=self.name)
        assert (result.dtype, result.device.type) == (arguments[0].dtype, self.device)
        tolerance = max(tolerance, TOLERANCES[result.dtype])
        torch.testing.assert_close(result.cpu().double(), oracle(*arguments), atol=tolerance, rtol=tolerance)

    def move(self, argument):
        """Keeps the strides, the offset and whatever surrounds the elements."""
        if not isinstance(argument, torch.Tensor):
            return argument
        whole = argument.new_empty(0).set_(argument.untyped_storage()).to(self.device)
        return whole.as_strided(argument.shape, argument.stride(), argument.storage_offset())


def _patch_triton_once_a_launch():
    """The interpreter patches all of triton.language again at every call of a helper: a third of its time."""
    from triton.runtime import interpreter

    patch, launch, scopes = interpreter._patch_lang, interpreter.GridExecutor.__call__, {}

    def patch_once(function):
        if function.__module__ not in scopes:
            scopes[function.__module__] = patch(function)
        return scopes[function.__module__]

    def launch_afresh(*arguments, **options):
        scopes.clear()  # the last launch undid its patches
        return launch(*arguments, **options)

    interpreter._patch_lang, interpreter.GridExecutor.__call__ = patch_once, launch_afresh


def _backends():
    if EMULATED == "triton":
        _patch_triton_once_a_launch()
        return [pytest.param(Backend("triton", "cpu", 40), id="interpreted")]
    if EMULATED:
        spec = importlib.util.spec_from_file_location(cuda_library.MODULE, EMULATED)
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])
        return [pytest.param(Backend("cuda", "cpu", 100), id="emulated")]
    return [
        pytest.param(Backend("portable", "cpu", 300), id="portable-cpu"),
        *(
            pytest.param(Backend(name, "cuda", examples), id=f"{name}-gpu", marks=pytest.mark.gpu)
            for name, examples in (("triton", 10), ("cuda", 100), ("portable", 20))
        ),
    ]


@pytest.fixture(params=_backends())
def checked_backend(request):
    chosen = request.param
    if chosen.name == "triton":
        pytest.importorskip("triton")
        if chosen.device == "cuda" and torch.cuda.get_device_capability() < (8, 0):
            pytest.skip("Triton is not used before compute capability 8.0")
    if chosen.name == "cuda" and not EMULATED:
        pytest.importorskip(cuda_library.MODULE, reason="the CUDA kernels are not built")
    return chosen


@pytest.fixture
def backend(checked_backend, no_verdicts, monkeypatch):
    """Without the self-check, which would double the work and hide a wrong result behind a refusal."""
    monkeypatch.setattr(self_check, "fault", lambda *_: None)
    return checked_backend


@pytest.fixture
def no_verdicts(monkeypatch):
    monkeypatch.setattr(backends, "_verdicts", {})
