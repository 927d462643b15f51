"""Whether saving, undo, resuming and prompts cost what they hold, on long videos and with many objects.

Long work is made without a model: every frame is given the same made-up prediction.
"""

import json
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from benchmarks.footage import SMALL, WEIGHTS
from gis_engine import Click, Engine
from gis_engine.masks.stored import Packed, PredictedMask
from gis_engine.masks.views import Plane
from gis_engine.server.store import WORK
from gis_engine.session.history import MOST_BYTES, MOST_STEPS
from gis_engine.session.series import MaskSeries
from gis_engine.session.tracks import UP_TO_DATE
from tests.server.serving import ToyEngine, eventually, line, movie, serving

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's figures for the process")

LONG, SHORT = (300, 30) if SMALL else (30_000, 3_000)
MIB = 1 << 20
PICTURE = np.zeros((48, 64, 3), np.uint8)
PLANE, GRID = Plane((120, 216)), (15, 27)


def finished_work(video, objects, side):
    """A session after its first round, whose predictions are squares of `side` samples."""
    session = ToyEngine().open(video)
    session.annotate(0, [Click(i + 1, divmod(i, 48)) for i in range(objects)])
    levels = np.random.default_rng(0).integers(-4000, 4000, (side, side), np.int16)
    mask = PredictedMask(PLANE, (slice(0, side),) * 2, Packed.of(levels), 0.5, np.ones(GRID, np.float16))
    for track in session._state.tracks.values():
        track.masks = MaskSeries.of([track.masks[0], *[mask] * (len(session) - 1)])
        track.awaits = np.full(len(session), UP_TO_DATE, np.int32)
    return session


def bytes_written():
    """By all of this process's threads, to files and sockets."""
    return int(dict(row.split(": ") for row in Path("/proc/self/io").read_text().splitlines())["wchar"])


def test_saving_a_stroke_in_the_server(benchmark, tmp_path):
    """The first stroke after the video is opened again. The reply to the client is counted too.

    The default model reads the stroke, so its memory is saved. It has no cache, whose spill would be counted.
    """
    with serving(tmp_path, Engine(weights=WEIGHTS, cache_bytes=0)) as client:
        video = client.add(movie(LONG))
        folder = tmp_path / Path(video).name
        finished_work(folder / "video", 3, 56).save(work := folder / WORK, compress=False)
        client.state(video)
        saved = work.stat().st_mtime_ns

        def stroke():
            client.annotate(video, LONG // 2, line(1, 40))
            eventually(lambda: work.stat().st_mtime_ns != saved)
            client.post(f"{video}/close").raise_for_status()

        before = bytes_written()
        benchmark.pedantic(stroke)
        written = bytes_written() - before
        assert client.state(video)["objects"][0]["annotated"] == [0, LONG // 2]
    benchmark.extra_info.update(frames=LONG, file_mib=work.stat().st_size / MIB, written_mib=written / MIB)
    assert written < 5 * MIB


@pytest.mark.parametrize("changed", [1, 100])
def test_undo(benchmark, changed):
    """Edits of some of 100 objects, each of which begins a round over the whole video."""
    session = finished_work([PICTURE] * LONG, 100, 12)

    def edit():
        for step in range(MOST_STEPS):
            session.annotate(0, [Click(i + 1, (20 + step, i % 48)) for i in range(changed)])

    tracemalloc.start()
    benchmark.pedantic(edit)
    steps, held = len(session._history), tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    benchmark.extra_info.update(frames=LONG, steps=steps, held_mib=held / MIB)
    assert steps == MOST_STEPS and held <= MOST_BYTES


def test_resuming_many_objects(benchmark, tmp_path):
    frames, path = [PICTURE] * SHORT, tmp_path / WORK
    session, start = finished_work(frames, 255, 8), time.perf_counter()
    session.save(path, compress=False)
    benchmark.extra_info.update(frames=SHORT, save_s=time.perf_counter() - start, file_mib=path.stat().st_size / MIB)
    resumed = benchmark.pedantic(ToyEngine().resume, (path, frames))
    assert np.array_equal(resumed.labels(SHORT - 1), session.labels(SHORT - 1))


# In a process of its own. `ru_maxrss` would include the peak of the process that started it.
LABEL_MAP = """
import json, sys, time
from pathlib import Path
import numpy as np
from gis_engine import Engine
from gis_engine.prompts import masks_from_labels

labels = np.zeros((2160, 3840), np.uint8)
for i in range(int(sys.argv[1])):
    top, left = 60 + 130 * (i // 16), 100 + 230 * (i % 16)
    labels[top : top + 40, left : left + 40] = i + 1
session = Engine(weights=sys.argv[2] or None, quality="fast").open([np.dstack([labels] * 3)] * 2)
start = time.perf_counter()
assert (session.annotate(0, masks_from_labels(labels)) == labels).all()
status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
print(json.dumps({"annotate_s": time.perf_counter() - start, "peak_gib": int(status["VmHWM"].split()[0]) / 2**20}))
"""


def test_a_4k_label_map_of_many_objects(benchmark):
    """With the default model. The peak is the whole process's, torch and the weights included."""
    command = [sys.executable, "-c", LABEL_MAP, str(2 if SMALL else 255), WEIGHTS or ""]
    figures = json.loads(benchmark.pedantic(subprocess.check_output, (command,), {"cwd": Path(__file__).parents[1]}))
    benchmark.extra_info.update(figures)
    assert figures["peak_gib"] < 2
