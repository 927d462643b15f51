"""What each format costs to write, and each kind of label file to read, at 1080p. No model runs."""

import time
from fractions import Fraction

import cv2
import pytest

from benchmarks.footage import SMALL, footage
from gis_engine.io.encoding import write_video
from gis_engine.io.export import Export
from gis_engine.io.formats import FORMATS
from gis_engine.io.images import read_frame
from gis_engine.io.label_files.reading import read_label_files
from gis_engine.io.video import list_images, open_video
from gis_engine.prompts import Size

FRAMES, SIZE = (2, Size(96, 160)) if SMALL else (20, Size(1080, 1920))


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    made = footage(folder := tmp_path_factory.mktemp("clip"), FRAMES)
    frames = (cv2.resize(read_frame(path), SIZE[::-1]) for path in list_images(made.folder))
    write_video(folder / "clip.mp4", frames, SIZE, [Fraction(t, 24) for t in range(FRAMES)])
    return open_video(folder / "clip.mp4"), [cv2.resize(each, SIZE[::-1]) for each in made.labels]


def write(clip, path, format):
    return Export(path, format, clip[0], {1: "dog"}, False).write(clip[1].__getitem__)


def per_frame(benchmark, job):
    """The processor's time, which other work on the machine changes little."""
    start = time.process_time()
    result = benchmark.pedantic(job)
    benchmark.extra_info["cpu_ms_per_frame"] = 1e3 * (time.process_time() - start) / FRAMES
    return result


@pytest.mark.parametrize("name", [*FORMATS, "coco.json", "cutout.mov", "cutout.webm"])
def test_writing(benchmark, clip, tmp_path, name):
    files = per_frame(benchmark, lambda: write(clip, tmp_path / name, name.partition(".")[0]))
    benchmark.extra_info["kib_per_frame"] = sum(file.stat().st_size for file in files) / 1024 / FRAMES


@pytest.mark.parametrize("format", ["coco", "cvat", "cvat-video", "labelme", "yolo"])
def test_reading(benchmark, clip, tmp_path, format):
    write(clip, tmp_path, format)
    assert len(per_frame(benchmark, lambda: read_label_files([tmp_path], clip[0])).prompts) == FRAMES
