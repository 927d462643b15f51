import pytest
import torch

from gis_engine.cli.doctor import doctor
from gis_engine.ops import backends
from gis_engine.ops.distance import DISTANCE


def section(capsys, device):
    doctor()
    (found,) = (part for part in capsys.readouterr().out.split("\n\n") if part.startswith(device))
    return found


def test_says_what_works_on_the_cpu_and_why_the_rest_does_not(capsys):
    lines = section(capsys, "cpu").splitlines()
    assert "threads" in lines[0]
    assert any(line.startswith("  portable  works") for line in lines)
    assert any(line.startswith("  layers in float32 use ") for line in lines)
    assert any(line.startswith("  triton    no: ") for line in lines)
    assert "  cuda      no: it has no kernel for this operation [global_transfer]" in lines


def test_says_why_there_is_no_gpu(capsys, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    assert section(capsys, "cuda").strip() == "cuda: this torch has no CUDA support"


def test_names_the_operation_that_gives_wrong_results(capsys, monkeypatch):
    sound = backends.kernel

    def kernel(operation, backend):
        return (lambda result, *_: result.zero_()) if operation is DISTANCE else sound(operation, backend)

    monkeypatch.setattr(backends, "kernel", kernel)
    monkeypatch.setattr(backends, "_verdicts", {})
    (line,) = (line for line in section(capsys, "cpu").splitlines() if "portable  no" in line)
    assert "differs from the definition" in line and line.endswith("[local_distance]")


@pytest.mark.gpu
def test_no_back_end_fails_its_check_on_the_gpu(capsys):
    found = section(capsys, "cuda:0")
    assert "compute capability" in found and "portable  works" in found
    assert "self-check" not in found and "differs" not in found
