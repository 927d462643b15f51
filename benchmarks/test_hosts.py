"""Each host's speed as a share of Python's, from opening a clip to having every frame's result. They take turns.

X-AnyLabeling, napari and Label Studio are the real programs, and are skipped unless installed as docs/hosts.md says.
CVAT is the tests' stand-in, in this process. Starting a program and loading the model are not timed.
"""

import os
import statistics
import time
from contextlib import closing
from pathlib import Path
from tempfile import mkdtemp

import cv2
import numpy as np
import pytest

from benchmarks.footage import SMALL, WEIGHTS, footage
from gis_engine import Box, Click, Engine, Mask
from gis_engine.benchmarking.workload import write_clip
from gis_engine.evaluation.metrics import region_similarity
from gis_engine.hosting import Size, shapes_in
from gis_engine.integrations.sam2 import SAM2VideoPredictor
from gis_engine.io.images import read_frame
from gis_engine.io.video import list_images
from tests.integrations.real import programs

QUALITY = os.environ.get("GIS_BENCH_QUALITY", "fast")
FRAMES, ROUNDS = (3, 1) if SMALL else (30, 3)
SERVE = ["--quality", QUALITY, *(["--weights", WEIGHTS] if WEIGHTS else [])]
LEAST_SHARE = 0.9


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return footage(tmp_path_factory.mktemp("clip"), FRAMES)


@pytest.fixture(scope="module")
def pictures(clip):
    return [read_frame(path) for path in list_images(clip.folder)]


@pytest.fixture(scope="module")
def box(clip):
    return next(shapes_in(clip.labels[0])).box


@pytest.fixture(scope="module")
def point(clip):
    depth = cv2.distanceTransform((clip.labels[0] == 1).view(np.uint8), cv2.DIST_L2, 3)
    return [int(x) for x in np.unravel_index(depth.argmax(), depth.shape)[::-1]]


@pytest.fixture(scope="module")
def engine(pictures, point):
    engine = Engine(weights=WEIGHTS, quality=QUALITY)
    in_python(engine, pictures[:2], Click(1, point))
    return engine


def in_python(engine, video, prompt):
    with engine.open(video) as session:
        session.annotate(0, prompt)
        return [result.labels for result in session.propagate()][-1] == 1


def processor_seconds(*pids):
    ticks = [int(x) for pid in pids for x in Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]]
    return sum(ticks) / os.sysconf("SC_CLK_TCK")


def timed(work, *pids):
    """What it gives; and its seconds by the clock, and on the processors of this process and of those."""
    clock, processor = time.perf_counter(), processor_seconds("self", *pids)
    return work(), (time.perf_counter() - clock, processor_seconds("self", *pids) - processor)


def compare(benchmark, clip, host, python, view=lambda mask: mask):
    """`host` gives the last frame's mask and its own times. On a busy machine, processor time is the steadier."""
    rounds = {"python": [], "host": []}

    def turn():
        for name, run in ("python", lambda: timed(python)), ("host", host):
            mask, seconds = run()
            assert region_similarity(view(mask), view(clip.labels[-1] == 1)) > 0.7
            rounds[name].append([round(each, 2) for each in seconds])

    benchmark.pedantic(turn, rounds=ROUNDS)
    shares = np.divide(rounds["python"], rounds["host"]).T
    clock, processor = (round(statistics.median(each), 3) for each in shares.tolist())
    facts = {"clip": clip.name, "frames": FRAMES, "quality": QUALITY, "load": round(os.getloadavg()[1], 1)}
    benchmark.extra_info.update(
        facts, share=clock, share_by_processor_time=processor, clock_and_processor_seconds=rounds
    )
    assert SMALL or clock >= LEAST_SHARE


def test_sam2_predictor(benchmark, engine, clip):
    def host():
        predictor = SAM2VideoPredictor(engine)
        state = predictor.init_state(clip.folder)
        predictor.add_new_mask(state, 0, 1, first)
        return [(logits[0, 0] > 0).cpu().numpy() for _, _, logits in predictor.propagate_in_video(state)][-1]

    first = clip.labels[0] == 1
    compare(benchmark, clip, lambda: timed(host), lambda: in_python(engine, clip.folder, Mask(1, first)))


def test_cvat(benchmark, engine, clip, box):
    masks = pytest.importorskip("cvat_sdk.masks")
    from gis_engine.integrations.cvat.job import Job
    from gis_engine.integrations.cvat.propagation import propagate_job
    from tests.integrations.cvat_stand_in import JOB, TOKEN, StandIn

    def host():
        del cvat.shapes[1:]
        with closing(Job(cvat.url, TOKEN, JOB)) as job:
            propagate_job(job, lambda: engine)
        return masks.decode_mask(cvat.shapes[-1]["points"], image_height=height, image_width=width)

    files, (height, width) = [path.read_bytes() for path in list_images(clip.folder)], clip.labels.shape[1:]
    with StandIn(dict(enumerate(files)), [{"id": 1, "name": "dog"}], checks=False) as cvat:
        cvat.draw("rectangle", 0, 1, box)
        compare(benchmark, clip, lambda: timed(host), lambda: in_python(engine, clip.folder, Box(1, box)))


def test_napari(benchmark, engine, clip, pictures, point, tmp_path):
    def host():
        labels, facts = programs.napari(Path(mkdtemp(dir=tmp_path)), pictures, [(1, 0, [point])], QUALITY, True)
        return labels[-1] == 1, facts["seconds"]

    programs.environment_of("napari")
    compare(benchmark, clip, host, lambda: in_python(engine, pictures, Click(1, point)))


def test_xanylabeling(benchmark, engine, clip, pictures, point, tmp_path):
    def host(frames=pictures):
        before = processor_seconds(server.pid)
        shapes, facts = programs.xanylabeling(Path(mkdtemp(dir=tmp_path)), frames, server.url, [("dog", 0, point)])
        clock, processor = facts["seconds"]
        return programs.filled(shapes[-1], clip.labels.shape[1:]), (
            clock,
            processor + processor_seconds(server.pid) - before,
        )

    programs.environment_of("X-AnyLabeling")
    with programs.engine_server(tmp_path, *SERVE) as server:
        host(pictures[:2])
        compare(benchmark, clip, host, lambda: in_python(engine, clip.folder, Click(1, point)))


def test_label_studio(benchmark, engine, clip, pictures, box, tmp_path):
    """The request is the one that its editor makes, sent to Label Studio."""
    size, names = Size(*clip.labels.shape[1:]), ("x", "y", "width", "height")
    scale = np.tile(size[::-1], 2) / 100

    def boxed(box):
        (mask := np.zeros(size, bool))[box[1] : box[3], box[0] : box[2]] = True
        return mask

    def ask(task):
        key = dict(zip(names, ((*box[:2], box[2] - box[0], box[3] - box[1]) / scale).tolist(), strict=True))
        region = {"id": "a", "type": "videorectangle", "to_name": "video", "value": {"sequence": [{"frame": 1, **key}]}}
        reply = studio.call(
            f"/api/ml/{backend}/interactive-annotating", {"task": task, "context": {"result": [region]}}
        )
        last = reply["data"]["result"][0]["value"]["sequence"][-1]
        assert last["frame"] == FRAMES
        x, y, width, height = np.rint([last[name] for name in names] * scale).astype(int)
        return boxed((x, y, x + width, y + height))

    def host():
        task = studio.add_task(project, video)
        return timed(lambda: ask(task), studio.pid, server.pid)

    programs.environment_of("Label Studio")
    write_clip(video := tmp_path / "clip.mp4", pictures, size, FRAMES)
    with programs.label_studio(tmp_path) as studio:
        options = "--label-studio", studio.base_url, *SERVE
        with programs.engine_server(tmp_path, *options, LABEL_STUDIO_API_KEY=studio.key) as server:
            project, backend = studio.add_project(server.url)
            python = lambda: in_python(engine, video, Box(1, box))  # noqa: E731
            compare(benchmark, clip, host, python, lambda mask: boxed(next(shapes_in(mask.view(np.uint8))).box))
