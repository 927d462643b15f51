"""Builds, checks and times everything on a GPU, with no network, in under 8 minutes.

    python -m benchmarks.gpu_check FOLDER [--kit KIT] [--only STEP ...]

KIT is what `python -m benchmarks.kit` packed. FOLDER gets summary.json, log.txt and a pytest-benchmark file for each
suite. A step that overruns is stopped and counts as failed, and the later ones still run.
"""

import argparse
import json
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

import torch

from benchmarks.kit import unpack

ROOT = Path(__file__).parents[1]
PYTEST = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
SECONDS_TO_WIND_UP = 5


@dataclass
class Step:
    name: str
    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)
    needs: str | None = None  # a program, without which the step is skipped


def build() -> Step:
    major, minor = torch.cuda.get_device_capability() if torch.cuda.is_available() else (9, 0)
    command = [sys.executable, "setup.py", "-q", "build_ext", "--inplace", "--force"]
    return Step(
        "build",
        command,
        {"GIS_ENGINE_CPU": "0", "GIS_ENGINE_CUDA": "1", "GIS_ENGINE_CUDA_ARCHS": f"{major}{minor}"},
        "nvcc",
    )


def checks() -> list[Step]:
    # Other files may import packages that a GPU machine lacks.
    files = [str(path) for path in sorted(ROOT.glob("tests/**/test_*.py")) if has_gpu_tests(path)]
    workers = ["-n", "8"] if find_spec("xdist") and torch.cuda.is_available() else []
    return [
        Step("doctor", [sys.executable, "-c", "from gis_engine.cli.doctor import doctor; doctor()"]),
        Step("tests", [*PYTEST, "-m", "gpu", *workers, *files], {"OMP_NUM_THREADS": "1"}),
        sanitized("memcheck", "cuda"),
        sanitized("racecheck", "cuda"),
        sanitized("memcheck", "triton"),
        sanitized("memcheck", "fused"),
        sanitized("racecheck", "fused"),
    ]


def has_gpu_tests(path: Path) -> bool:
    return path.name == "test_kernels.py" or "mark.gpu" in path.read_text()


def sanitized(tool: str, backend: str) -> Step:
    sanitizer = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=1", "--report-api-errors=no"]
    chosen = ["tests/ops/test_kernels.py", "-k", f"{backend}-gpu and (beyond_one_block or default_model or exactly)"]
    if backend == "fused":
        chosen = ["tests/ops/test_fused.py", "-k", "gpu and bfloat16"]
        sanitizer.append("--kernel-name=regex=^_[a-z_]+$")  # ours, and not torch's
    return Step(
        f"{tool} of {backend}",
        [*sanitizer, *PYTEST, *chosen],
        # Otherwise a stray access lands inside one of torch's large blocks, unseen.
        {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},
        "compute-sanitizer",
    )


def timing(suite: str, folder: Path) -> Step:
    command = [*PYTEST, "-s", f"benchmarks/test_{suite}.py", f"--benchmark-json={folder / suite}.json"]
    return Step(f"{suite} benchmarks", command)


def run(step: Step, deadline: float) -> tuple[dict[str, object], str]:
    """The step's line of the summary, and its output."""
    if step.needs and not shutil.which(step.needs):
        return {"step": step.name, "outcome": "skipped", "reason": f"{step.needs} is not on the PATH"}, ""
    start = time.monotonic()
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        process = subprocess.Popen(
            step.command,
            cwd=ROOT,
            env={**os.environ, "PYTHONUNBUFFERED": "1", **step.environment},
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            outcome = "failed" if process.wait(deadline - start) else "passed"
        except subprocess.TimeoutExpired:
            outcome = "out of time"
        finally:
            stop(process)
        output.seek(0)
        seconds = round(time.monotonic() - start, 1)
        return {"step": step.name, "outcome": outcome, "seconds": seconds}, output.read()


def stop(process: subprocess.Popen[bytes]) -> None:
    """An interrupt comes first, on which pytest still writes what it has."""
    for request in (signal.SIGINT, signal.SIGKILL):
        if process.poll() is None:
            os.killpg(process.pid, request)
            with suppress(subprocess.TimeoutExpired):
                process.wait(SECONDS_TO_WIND_UP)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--small", action="store_true", help="tiny sizes, to try this command without a GPU")
    parser.add_argument("--kit", type=Path, help="the weights and the clip, for a machine with no network")
    parser.add_argument("--only", nargs="+", metavar="STEP", default=[""], help="run the steps whose names begin so")
    options = parser.parse_args()
    if not options.small and not torch.cuda.is_available():
        parser.error("torch finds no GPU; --small tries this command on the CPU")
    if options.small:
        os.environ["GIS_BENCH_SMALL"] = "1"
    folder = options.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    # The steps of a phase run together, and must end by its second. What one phase saves, the next may use.
    phases = [
        (170, [timing("headline", folder)]),
        (215, [build()]),
        (360, checks()),
        (450, [timing("ops", folder)]),
        (475, [timing("paper", folder)]),
    ]
    phases = [(end, [step for step in steps if step.name.startswith(tuple(options.only))]) for end, steps in phases]
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "cpu"
    lines: list[dict[str, object]] = []
    summary = {
        "device": device,
        "python": platform.python_version(),
        "torch": torch.__version__,
        "steps": lines,
    }
    start = time.monotonic()
    with (folder / "log.txt").open("w") as log, ThreadPoolExecutor(8) as pool, tempfile.TemporaryDirectory() as scratch:
        if options.kit:
            os.environ.update(unpack(options.kit, Path(scratch)))
        for seconds, steps in phases:
            for line, output in pool.map(run, steps, [start + seconds] * len(steps)):
                lines.append(line)
                print(*line.values(), sep="  ", flush=True)
                print(f"==== {line['step']}: {line['outcome']}\n{output}", file=log, flush=True)
                (folder / "summary.json").write_text(json.dumps(summary, indent=1) + "\n")
    return int(any(line["outcome"] not in ("passed", "skipped") for line in lines))


if __name__ == "__main__":
    sys.exit(main())
