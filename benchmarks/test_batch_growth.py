"""Whether `batch` gives back the memory and the threads of each video file."""

import json
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from benchmarks.footage import SMALL
from gis_engine.io.encoding import write_video
from gis_engine.prompts import Size

SETTLED, CLIPS = (2, 4) if SMALL else (20, 500)
SIZE, FRAMES = Size(1080, 1920), 3
MOST_MIB, MOST_THREADS = 100, 4

# The command itself, in a process of its own. The tests' toy model stands in, so that the files are what is measured.
COMMAND = """
import json, sys
from pathlib import Path
import gis_engine.engine
from gis_engine.cli import run
from tests.toy_model import toy_session

class ToyEngine:
    def __init__(self, **options):
        pass

    def open(self, video):
        status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
        print(json.dumps([int(status["VmRSS"].split()[0]) / 1024, int(status["Threads"])]), file=sys.stderr)
        return toy_session(video)[0]

gis_engine.engine.Engine = ToyEngine
run()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's figures for the process")
def test_many_short_clips(benchmark, tmp_path):
    frames = (np.full((*SIZE, 3), 40 * t, np.uint8) for t in range(FRAMES))
    write_video(tmp_path / "clip.mp4", frames, SIZE, [Fraction(t, 24) for t in range(FRAMES)])
    rows = [f'clip.mp4,{n},"1:1:900,500"' for n in range(CLIPS)]
    (tmp_path / "list.csv").write_text("\n".join(["video,name,click", *rows]))
    command = [sys.executable, "-c", COMMAND, "batch", tmp_path / "list.csv", "-o", tmp_path / "out"]
    options = {"cwd": Path(__file__).parents[1], "capture_output": True, "text": True, "check": True}
    done = benchmark.pedantic(subprocess.run, ([*command, "--format", "boxes"],), options)
    figures = [json.loads(line) for line in done.stderr.splitlines()]
    assert len(figures) == CLIPS
    (early_mib, early_threads), (late_mib, late_threads) = figures[SETTLED - 1], figures[-1]
    benchmark.extra_info.update(
        clips=[SETTLED, CLIPS], mib=[early_mib, late_mib], threads=[early_threads, late_threads]
    )
    assert late_mib - early_mib <= MOST_MIB and late_threads - early_threads <= MOST_THREADS
