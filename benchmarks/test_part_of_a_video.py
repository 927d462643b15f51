"""100 frames from the middle of a one-hour video, against a file of only those frames."""

import time
from fractions import Fraction

import av
import numpy as np
import pytest

from benchmarks.footage import SMALL, WEIGHTS, footage
from gis_engine import Engine
from gis_engine.io.encoding import write_video
from gis_engine.io.frame_slice import FrameSlice
from gis_engine.io.images import read_frame
from gis_engine.io.video import list_images, open_video
from gis_engine.prompts import Size, masks_from_labels

FRAMES, RATE = 4 if SMALL else 100, 30
REPEATS = 400 if SMALL else 3600 * RATE // FRAMES
# Midway between two keyframes.
START = REPEATS // 2 * FRAMES + FRAMES // 2


@pytest.fixture(scope="module", params=[".mp4", ".mkv"])
def videos(request, tmp_path_factory):
    """Each file with its first frame to open, and that frame's labels. The hour repeats one clip's packets."""
    made = footage(tmp_path_factory.mktemp("frames"), FRAMES)
    frames, folder = [*map(read_frame, list_images(made.folder))], tmp_path_factory.mktemp("videos")
    short, once, hour = folder / f"short{request.param}", folder / "once.mp4", folder / f"hour{request.param}"
    times, size = [Fraction(t, RATE) for t in range(FRAMES)], Size(*made.labels[0].shape)
    write_video(short, frames, size, times)
    write_video(once, frames[FRAMES // 2 :] + frames[: FRAMES // 2], size, times)
    with av.open(str(once)) as source, av.open(str(hour), "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        packets = [packet for packet in source.demux(video=0) if packet.size]
        for repeat in range(REPEATS):
            for packet in packets:
                shift, copy = round(Fraction(repeat * FRAMES, RATE) / packet.time_base), av.Packet(bytes(packet))
                copy.pts, copy.dts, copy.time_base = packet.pts + shift, packet.dts + shift, packet.time_base
                copy.duration, copy.is_keyframe, copy.stream = packet.duration, packet.is_keyframe, stream
                target.mux(copy)
    yield [(short, 0), (hour, START)], made.labels[0]
    hour.unlink()


def compare(benchmark, files, job, repeats):
    def seconds(path, start):
        """On the clock, and of the processor: other work on the machine changes the second little."""
        clock, processor = time.perf_counter(), time.process_time()
        job(path, start)
        return time.perf_counter() - clock, time.process_time() - processor

    runs = benchmark.pedantic(lambda: [[seconds(*each) for each in files] for _ in range(repeats)])
    (short, short_cpu), (part, part_cpu) = np.median(runs, 0)
    size = files[1][0].stat().st_size / 2**20
    benchmark.extra_info.update(short_s=short, part_s=part, ratio=part / short, hour_mib=size, runs=runs)
    benchmark.extra_info.update(short_cpu_s=short_cpu, part_cpu_s=part_cpu, cpu_ratio=part_cpu / short_cpu)


def test_job(benchmark, videos, tmp_path):
    """Opening, a mask, a round, and a YOLO set."""
    (files, labels), engine = videos, Engine(weights=WEIGHTS, quality="fast")

    def job(path, start, frames=FRAMES):
        with engine.open(path, start, start + frames) as session:
            session.annotate(0, masks_from_labels(labels))
            assert len([*session.propagate()]) == frames - 1
            session.export(tmp_path / path.stem, "yolo", overwrite=True)

    job(*files[0], frames=3)
    compare(benchmark, files, job, 1)


def test_reading_alone(benchmark, videos):
    """With no model, so the difference is what the hour costs on any device."""

    def job(path, start):
        video = open_video(path, frames=FrameSlice(start, start + FRAMES))
        video.digest()
        assert len([video.read(t) for t in range(len(video))]) == FRAMES
        video.close()

    compare(benchmark, videos[0], job, 5)
