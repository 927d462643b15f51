"""How the default engine's time and memory grow with a video's length and size."""

import json
import subprocess
import sys
import time
from fractions import Fraction
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np
import pytest

from benchmarks.footage import SMALL, WEIGHTS, footage
from gis_engine import Engine
from gis_engine.io.encoding import write_video
from gis_engine.io.images import read_frame
from gis_engine.io.masks import write_labels
from gis_engine.io.video import list_images
from gis_engine.prompts import Size, masks_from_labels

SHORT, LONG = (2, 4) if SMALL else (300, 3000)

# In a process of its own, so that the peak is this run's alone.
LONG_RUN = """
import json, resource, sys, time
from pathlib import Path
from gis_engine import Engine
from gis_engine.io.masks import read_labels
from gis_engine.prompts import masks_from_labels

session = Engine(weights=sys.argv[3] or None).open(sys.argv[1])
session.annotate(0, masks_from_labels(read_labels(Path(sys.argv[2]))))
for result in session.propagate():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(json.dumps([time.perf_counter(), peak, bool(result.labels.any())]))
"""


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    made = footage(tmp_path_factory.mktemp("clip"), 2 if SMALL else 51)
    return [read_frame(path) for path in list_images(made.folder)], made.labels


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak in Linux's units")
def test_length(benchmark, clip, tmp_path):
    """A clip played to and fro as one MP4: peak memory in GiB and time a frame, early and late."""
    frames, labels = clip
    times = [Fraction(t, 24) for t in range(LONG + 1)]
    write_video(tmp_path / "long.mp4", islice(cycle(frames + frames[-2:0:-1]), LONG + 1), Size(*labels[0].shape), times)
    write_labels(tmp_path / "mask.png", labels[0])
    command = [sys.executable, "-c", LONG_RUN, tmp_path / "long.mp4", tmp_path / "mask.png", WEIGHTS or ""]
    output = benchmark.pedantic(subprocess.check_output, (command,), {"cwd": Path(__file__).parents[1]})
    clock, peaks, found = np.array([json.loads(line) for line in output.splitlines()]).T
    assert found.all()
    for name, end in (("short", SHORT), ("long", LONG)):
        seconds = np.median(np.diff(clock[end - SHORT : end]))
        benchmark.extra_info[name] = {"frames": end, "peak_gib": peaks[end - 1], "ms_per_frame": 1e3 * seconds}


def test_size(benchmark, clip):
    """A first pass over frames already in memory, with full-size labels, at 4K against 480p."""
    engine = Engine(weights=WEIGHTS)

    def seconds(size):
        frames = [cv2.resize(frame, size[::-1]) for frame in clip[0][:16]]
        start = time.perf_counter()
        session = engine.open(frames)
        session.annotate(0, masks_from_labels(cv2.resize(clip[1][0], size[::-1], interpolation=cv2.INTER_NEAREST)))
        assert all(result.labels.shape == size for result in session.propagate())
        return (time.perf_counter() - start) / len(frames)

    small = min(seconds(Size(480, 854)) for _ in range(2))
    large = benchmark.pedantic(seconds, (Size(2160, 3840),))
    benchmark.extra_info.update(ms_at_480p=1e3 * small, ms_at_4k=1e3 * large, ratio=large / small)
