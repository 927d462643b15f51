"""Rounds through a real server process against the Python interface, in turns in one run.

Both end with full-size label maps in the caller's hands. The server's time includes the upload, and saving the work.
`share` is the part of Python's speed that HTTP keeps. GIS_BENCH_FRAMES and GIS_BENCH_QUALITY change the work.
"""

import os
import statistics
import time
from fractions import Fraction

import cv2
import numpy as np
import pytest

from benchmarks.footage import SMALL, WEIGHTS, footage
from gis_engine import Engine, Mask
from gis_engine.io.encoding import write_video
from gis_engine.io.images import read_frame
from gis_engine.io.video import list_images
from gis_engine.prompts import Size
from gis_engine.server.runs import encode_runs
from tests.server.serving import server_process

FRAMES = 4 if SMALL else int(os.environ.get("GIS_BENCH_FRAMES", 100))
QUALITY = os.environ.get("GIS_BENCH_QUALITY", "fast" if SMALL else "balanced")
SIZES = {"small": Size(96, 160)} if SMALL else {"480p": Size(480, 854), "1080p": Size(1080, 1920)}


class Clip:
    """An H.264 file. Footage that is too short plays back and forth."""

    def __init__(self, folder, size):
        source = footage(folder, FRAMES)
        pictures = list_images(source.folder)
        order = np.pad(np.arange(len(pictures)), (0, FRAMES - len(pictures)), "reflect")
        self.name, self.path, self.size = source.name, folder / "clip.mp4", size
        frames = (cv2.resize(read_frame(pictures[t]), size[::-1]) for t in order)
        write_video(self.path, frames, size, [Fraction(t, 24) for t in range(FRAMES)])
        self.masks = {
            t: cv2.resize(source.labels[order[t]], size[::-1], interpolation=cv2.INTER_NEAREST) == 1
            for t in (0, FRAMES - 1)
        }


class InPython:
    def __init__(self, engine, clip):
        self.session, self.clip = engine.open(clip.path), clip

    def round(self, frame):
        first = self.session.annotate(frame, Mask(1, self.clip.masks[frame]))
        return [first, *(result.labels for result in self.session.propagate())]

    def close(self):
        self.session.close()


class OverHttp:
    def __init__(self, client, clip):
        self.client, self.video, self.clip = client, client.add(clip.path.read_bytes()), clip

    def round(self, frame):
        prompt = {"type": "mask", "id": 1, "mask": encode_runs(self.clip.masks[frame].view(np.uint8))}
        first = self.decode(self.client.annotate(self.video, frame, prompt))
        with self.client.round(self.video) as events:
            return [first, *(self.decode(event) for event in events if event["event"] == "frame")]

    def decode(self, message):
        return np.repeat(np.array(message["mask"]["ids"], np.uint8), message["mask"]["lengths"]).reshape(self.clip.size)

    def close(self):
        self.client.delete(self.video).raise_for_status()


@pytest.fixture(scope="module", params=SIZES)
def clip(request, tmp_path_factory):
    return Clip(tmp_path_factory.mktemp("clip"), SIZES[request.param])


@pytest.fixture(scope="module")
def engine():
    return Engine(weights=WEIGHTS, quality=QUALITY)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = ["--port", 0, "--data", tmp_path_factory.mktemp("data"), "--quality", QUALITY]
    with server_process("gis_engine", "serve", *options, *(["--weights", WEIGHTS] if WEIGHTS else [])) as started:
        yield started[1]


def race(benchmark, clip, in_python, over_http, repeats):
    """Each side runs once untimed. The two must give the same masks."""
    python_seconds, expected = [], []

    def run_python():
        expected.clear()
        start = time.perf_counter()
        expected.extend(in_python())
        python_seconds.append(time.perf_counter() - start)

    labels = benchmark.pedantic(over_http, setup=run_python, rounds=1 if SMALL else repeats, warmup_rounds=1)
    assert all(np.array_equal(ours, theirs) for ours, theirs in zip(labels, expected, strict=True))
    http, python = benchmark.stats.stats.median, statistics.median(python_seconds[1:])
    benchmark.extra_info.update(
        clip=clip.name,
        quality=QUALITY,
        frames=len(labels),
        ms_per_frame=1e3 * http / len(labels),
        python_ms_per_frame=1e3 * python / len(labels),
        share=python / http,
    )


def test_first_pass(benchmark, engine, client, clip):
    def first_pass(side, host):
        work = side(host, clip)
        labels = work.round(0)
        work.close()
        return labels

    race(benchmark, clip, lambda: first_pass(InPython, engine), lambda: first_pass(OverHttp, client), repeats=2)


def test_later_round(benchmark, engine, client, clip):
    """An annotation on the last frame, and its round over encoded frames."""
    python, http = sides = InPython(engine, clip), OverHttp(client, clip)
    for side in sides:
        side.round(0)
    race(benchmark, clip, lambda: python.round(FRAMES - 1), lambda: http.round(FRAMES - 1), repeats=7)
    for side in sides:
        side.close()
