"""The command for GPU machines, run whole on the CPU so that no GPU's time goes on a typo."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from benchmarks.gpu_check import Step, run
from benchmarks.kit import quantised, unpack

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the command is for Linux")


def test_every_step_runs_at_small_sizes_without_av(tmp_path):
    pytest.importorskip("pytest_benchmark")
    # A copy, since the command builds in place.
    ignored = shutil.ignore_patterns(".*", "*.so", "__pycache__", "build", "dist", "*.egg-info")
    copy, stand_ins = shutil.copytree(ROOT, tmp_path / "copy", ignore=ignored), tmp_path / "stand-ins"
    stand_ins.mkdir()
    (stand_ins / "av.py").write_text("raise ModuleNotFoundError('a GPU machine may have no PyAV', name='av')")
    sanitizer = stand_ins / "compute-sanitizer"
    sanitizer.write_text('#!/bin/sh\nwhile [ "${1#--}" != "$1" ]; do shift; done\nexec "$@"\n')
    sanitizer.chmod(0o755)
    changes = {
        "PATH": f"{stand_ins}:{os.environ['PATH']}",
        "PYTHONPATH": f"{copy}:{stand_ins}",
        "CUDA_VISIBLE_DEVICES": "",
        # Seven runs of pytest would each load, and rewrite the assertions of, every plugin that is installed.
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_ADDOPTS": "-p pytest_benchmark.plugin --assert=plain",
        # This build never runs; test_compilation.py checks the optimised one.
        "NVCC_APPEND_FLAGS": "-Xptxas=-O0 -Xcompiler=-O0",
    }
    command = [sys.executable, "-m", "benchmarks.gpu_check", "--small", tmp_path / "out"]
    # pytest-benchmark times nothing if it takes itself for one of xdist's workers.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_XDIST")}
    status = subprocess.call(command, cwd=copy, env=inherited | changes)
    log = (tmp_path / "out/log.txt").read_text()
    assert status == 0, log
    steps = json.loads((tmp_path / "out/summary.json").read_text())["steps"]
    assert [step["outcome"] for step in steps] == ["passed", "passed" if shutil.which("nvcc") else "skipped"] + [
        "passed"
    ] * 9
    assert bool(list(copy.glob("gis_engine/ops/_cuda*.so"))) == bool(shutil.which("nvcc"))
    assert "portable  works" in log
    for suite in ("headline", "ops", "paper"):
        assert json.loads((tmp_path / f"out/{suite}.json").read_text())["benchmarks"]


def test_packed_weights_come_back_within_half_a_step(tmp_path):
    tensors = {"large": torch.randn(200, 150) * torch.arange(200)[:, None], "small": torch.randn(7, 3)}
    (tmp_path / "kit/weights").mkdir(parents=True)
    save_file(packed := quantised(tensors), tmp_path / "kit/int8.safetensors")
    found = load_file(Path(unpack(tmp_path / "kit", tmp_path)["GIS_BENCH_WEIGHTS"], "model.safetensors"))
    assert (
        packed["large"].dtype == torch.int8
        and found.keys() == tensors.keys()
        and found["small"].equal(tensors["small"])
    )
    assert ((found["large"] - tensors["large"]).abs() <= tensors["large"].abs().amax(1, keepdim=True) / 253).all()


@pytest.mark.parametrize(
    ("program", "seconds", "outcome"),
    [("exit(3)", 60, "failed"), ("import time; time.sleep(600)", 2, "out of time")],
)
def test_a_bad_step_is_recorded_with_its_output(program, seconds, outcome):
    step = Step("trial", [sys.executable, "-c", f"print('so far'); {program}"])
    line, output = run(step, time.monotonic() + seconds)
    assert line["outcome"] == outcome and output.startswith("so far")
