"""Every GPU kernel compiles for its cards, on tensor cores, with no spill and within their shared memory."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CUDA_TARGETS = {"75", "80", "87", "89", "90"}
TRITON_TARGETS = [80, 87, 89, 90, 120]


@pytest.fixture(scope="module")
def triton_kernels():
    """For all cards from one process, since each process spends seconds on imports and on hashing Triton."""
    pytest.importorskip("triton")
    command = [sys.executable, "-m", "tests.ops.compile_triton", *map(str, TRITON_TARGETS)]
    return [json.loads(line) for line in subprocess.check_output(command, cwd=ROOT, text=True).splitlines()]


@pytest.mark.parametrize("capability", TRITON_TARGETS)
def test_triton_kernels_fit(triton_kernels, capability):
    from tests.ops.compile_triton import SHARED_KIB, cases_for

    kernels = [kernel for kernel in triton_kernels if kernel["capability"] == capability and kernel["case"] != "fused"]
    assert {kernel["case"] for kernel in kernels} == set(cases_for(capability))
    assert {kernel["kernel"] for kernel in kernels} == {"_attend", "_merge", "_least_distance", "_transfer"}
    assert [kernel for kernel in kernels if kernel["spilled"]] == []
    assert [kernel for kernel in kernels if kernel["shared"] > SHARED_KIB[capability] * 1024] == []
    assert all(kernel["tensor_cores"] for kernel in kernels if kernel["kernel"] != "_merge")


@pytest.mark.parametrize("capability", [89, 90])
def test_fused_kernels_fit(triton_kernels, capability):
    from tests.ops.compile_triton import SHARED_KIB

    kernels = [kernel for kernel in triton_kernels if kernel["capability"] == capability and kernel["case"] == "fused"]
    sources = "".join(path.read_text() for path in ROOT.glob("gis_engine/**/*.py"))
    assert {kernel["kernel"] for kernel in kernels} == set(re.findall(r"\blaunch\(\s*(_\w+)", sources))
    assert [kernel for kernel in kernels if kernel["shared"] > SHARED_KIB[capability] * 1024] == []
    # The sine's slow path for huge angles has a stack of 32 bytes.
    assert [kernel for kernel in kernels if kernel["spilled"] > 32 * (kernel["kernel"] == "_place")] == []


@pytest.fixture
def build_wheel(tmp_path):
    """Builds from a copy of the sources, and gives the process and the wheel."""
    pytest.importorskip("pybind11")
    pytest.importorskip("setuptools", minversion="77")
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE", "MANIFEST.in"):
        shutil.copy(ROOT / name, tmp_path)
    for name in ("csrc", "gis_engine"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("GIS_ENGINE_")}

    def build(**environment):
        command = [sys.executable, "-c", "from setuptools.build_meta import build_wheel; build_wheel('dist')"]
        run = subprocess.run(command, cwd=tmp_path, env=inherited | environment, capture_output=True, text=True)
        return run, next((tmp_path / "dist").glob("*.whl"), None)

    return build


@pytest.fixture
def broken_nvcc(tmp_path):
    """A PATH on which nvcc fails."""
    nvcc = tmp_path / "tools/nvcc"
    nvcc.parent.mkdir()
    nvcc.write_text("#!/bin/sh\nexit 1\n")
    nvcc.chmod(0o755)
    return str(nvcc.parent)


def modules_in(wheel):
    return [name for name in zipfile.ZipFile(wheel).namelist() if name.endswith(".so")]


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_cuda_kernels_fit_and_import(build_wheel, tmp_path):
    """Their shared memory is held to a T4's 64 KiB by static assertions."""
    run, wheel = build_wheel(GIS_ENGINE_CPU="0", GIS_ENGINE_CUDA="1", NVCC_APPEND_FLAGS="--ptxas-options=-v")
    assert run.returncode == 0, run.stderr
    report = run.stdout + run.stderr
    entries = re.findall(r"Compiling entry function '\w*?\d(attend|merge|least_distance)I\w+' for 'sm_(\d+)'", report)
    assert sorted(entries) == sorted(
        (kernel, target) for kernel in ("attend", "merge", "least_distance") * 3 for target in CUDA_TARGETS
    )
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill stores|spill loads)", report)) == {"0"}
    (module,) = modules_in(wheel)
    folder = Path(zipfile.ZipFile(wheel).extract(module, tmp_path / "installed")).parent
    program = "import _cuda; print(_cuda.device_type)"
    assert subprocess.check_output([sys.executable, "-c", program], cwd=folder, text=True).strip() == "cuda"


def test_builds_with_no_compiler_at_all(build_wheel):
    run, wheel = build_wheel(PATH="")
    assert run.returncode == 0 and wheel.name.endswith("py3-none-any.whl"), run.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in for nvcc is a shell script")
def test_a_failed_cuda_build_stops_the_install_only_on_request(build_wheel, broken_nvcc):
    run, wheel = build_wheel(PATH=broken_nvcc, GIS_ENGINE_CUDA="1")
    assert run.returncode != 0 and "the CUDA kernels did not build" in run.stderr
    run, wheel = build_wheel(PATH=broken_nvcc)
    assert run.returncode == 0 and modules_in(wheel) == [], run.stderr
    assert "the CUDA kernels did not build" in run.stdout + run.stderr
