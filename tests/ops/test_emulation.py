"""The GPU kernels on the CPU: Triton's in its interpreter, CUDA's on the emulator under sanitizers.

Both must be set up before a process starts, so each runs the kernels' tests in a process of its own.
"""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from functools import cache
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
SUITE = [HERE / "test_kernels.py", HERE / "test_first_use.py"]
KERNELS = sorted(ROOT.glob("csrc/*.cu"))
SANITIZERS = {"address,undefined": "libasan.so", "thread": "libtsan.so"}


def run_suite(emulated, *options, suite=SUITE, **environment):
    # A sanitizer writes its report straight to the stream, where pytest's default capture would lose it.
    command = [sys.executable, "-m", "pytest", "-qx", "--capture=sys", "--assert=plain", "-m", "not gpu"]
    return subprocess.run(
        [*command, "-p", "no:cacheprovider", f"--confcutdir={HERE}", *suite, *options],
        env={
            **os.environ,
            "GIS_TEST_EMULATED": str(emulated),
            "OMP_NUM_THREADS": "1",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            **environment,
        },
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def assert_passed(run):
    assert run.returncode == 0 and re.search(r"\d+ passed", run.stdout), run.stdout[-6000:]


def compiler_file(name):
    path = Path(subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip())
    if not path.is_absolute():
        pytest.skip(f"g++ has no {name}")
    return str(path)


def compile_with(*arguments):
    subprocess.run(["g++", "-std=c++17", "-fPIC", f"-I{HERE / 'emulator'}", *arguments], check=True)


@pytest.fixture(scope="module")
def run_emulated(tmp_path_factory):
    """Builds the Python module for the CPU, compiling each of `sources` once a sanitizer, and runs the suite on it."""
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("needs g++ on Linux")
    pybind11 = pytest.importorskip("pybind11")
    plain = [tmp_path_factory.mktemp("emulator") / name for name in ("module.o", "fibers.o")]
    includes = [f"-I{pybind11.get_include()}", f"-I{sysconfig.get_path('include')}"]
    compile_with("-c", '-DGIS_DEVICE_TYPE="cpu"', *includes, ROOT / "csrc/module.cpp", "-o", plain[0])
    compile_with(
        "-c", "-O2", "-fno-semantic-interposition", "-fcf-protection=none", HERE / "emulator/fibers.cpp", "-o", plain[1]
    )

    def flags(sanitizer):
        return f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all"

    @cache
    def compiled(source, sanitizer):
        target = tmp_path_factory.mktemp("unit") / f"{source.stem}.o"
        options = "-O1", "-g1", "-fno-strict-aliasing", "-Wall", "-Werror", "-Wno-unknown-pragmas"
        compile_with("-c", *options, *flags(sanitizer), "-xc++", source, "-o", target)
        return target

    def run(sources, sanitizer, *options):
        preloaded = [compiler_file(SANITIZERS[sanitizer]), compiler_file("libstdc++.so")]
        module = tmp_path_factory.mktemp("emulated") / "_cuda.so"
        units = [compiled(source, sanitizer) for source in sources]
        compile_with("-shared", *flags(sanitizer), *units, *plain, "-o", module)
        return run_suite(
            module,
            *options,
            LD_PRELOAD=" ".join(preloaded),
            ASAN_OPTIONS="detect_leaks=0:detect_stack_use_after_return=0:malloc_context_size=0",
            TSAN_OPTIONS="halt_on_error=1",
        )

    return run


def test_triton_kernels_in_the_interpreter():
    pytest.importorskip("triton")
    assert_passed(run_suite("triton", TRITON_INTERPRET="1"))


def test_fused_kernels_in_the_interpreter():
    pytest.importorskip("triton")
    assert_passed(run_suite("triton", suite=[HERE / "test_fused.py"], TRITON_INTERPRET="1"))


def test_cuda_kernels_stay_in_bounds(run_emulated):
    assert_passed(run_emulated(KERNELS, "address,undefined"))


def test_cuda_kernels_have_no_races(run_emulated):
    assert_passed(run_emulated(KERNELS, "thread", "-k", "beyond_one_block or default_model or exactly"))


@pytest.mark.parametrize(
    ("sanitizer", "file", "sound", "faulty", "report"),
    [
        ("address,undefined", "tile.cuh", "y < height && x", "y <= height && x", "heap-buffer-overflow"),
        ("thread", "distance.cu", "__syncthreads();  // the neighbours are", "//", "data race"),
    ],
    ids=["stray access", "missing barrier"],
)
def test_the_sanitizers_catch_a_planted_fault(run_emulated, tmp_path, sanitizer, file, sound, faulty, report):
    sources = shutil.copytree(ROOT / "csrc", tmp_path / "csrc")
    (sources / file).write_text((sources / file).read_text().replace(sound, faulty))
    # Only the smaller kernel is compiled again. It comes first, since the linker keeps an inline function's first copy.
    units = [sources / "distance.cu", *(source for source in KERNELS if source.name != "distance.cu")]
    run = run_emulated(units, sanitizer, "-k", "smaller_than_the_window")
    assert run.returncode != 0 and report in run.stdout, run.stdout[-6000:]
