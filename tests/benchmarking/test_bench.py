"""What the benchmark counts, and how. Times come from a made-up clock: no test depends on speed."""

import json
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from gis_engine import Click
from gis_engine.benchmarking import baselines, run
from gis_engine.benchmarking.baselines import DenseBaseline, Timing, TransformersBaseline
from gis_engine.benchmarking.clock import STAGES, ClockedModel, percentiles
from gis_engine.benchmarking.machine import peak_memory
from gis_engine.benchmarking.rounds import measure
from gis_engine.benchmarking.table import table
from gis_engine.benchmarking.workload import Workload, made_workload, own_workload, to_and_fro
from gis_engine.cli import main
from gis_engine.engine import Engine
from gis_engine.errors import InputError
from gis_engine.io.video import open_video
from gis_engine.io.written_prompts import WrittenPrompts
from gis_engine.models.table import MODELS
from gis_engine.prompts import Size
from gis_engine.raster_prompts import read_prompts
from tests.toy_model import ToySegmenter, row, toy_frames, toy_spec

COSTS = {"prepare": 0.002, "encode": 0.1, "annotate": 0.03, "begin": 0.001, "step": 0.02, "remember": 0.005}


@pytest.fixture
def frames(tmp_path):
    (tmp_path / "frames").mkdir()
    for t, frame in enumerate(toy_frames(9)):
        Image.fromarray(frame).save(tmp_path / f"frames/{t}.png")
    return tmp_path / "frames"


@pytest.fixture
def toy(monkeypatch):
    """Engines run the toy model, and time passes only in its stages, by their `COSTS`."""
    now = [0.0]

    def costing(stage, method):
        def run(*arguments):
            now[0] += COSTS[stage]
            return method(*arguments)

        return run

    for stage in COSTS:
        monkeypatch.setattr(ToySegmenter, stage, costing(stage, getattr(ToySegmenter, stage)))
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    monkeypatch.setitem(MODELS, "sam2", spec := toy_spec("sam2"))
    monkeypatch.setattr(baselines, "PUBLISHED", None)
    return spec


def test_each_figure_counts_the_work_that_it_names(toy, frames):
    model = ClockedModel(toy)
    figures, _ = measure(Engine(model.spec), model, Workload(frames, 6, [row(1, 3)]), 2)
    assert figures["first_mask_ms"] == pytest.approx({"cold": 132, "warm": 132})
    assert figures["stroke_to_mask"] == pytest.approx({"calls": 20, "p50_ms": 30, "p95_ms": 30, "p99_ms": 30})
    assert figures["first_pass"]["fps"] == pytest.approx(6 / (0.132 + 0.001 + 5 * 0.127))
    assert figures["later_round"]["fps"] == pytest.approx(4 / (0.001 + 4 * 0.025))
    calls = {"read": 6, "prepare": 6, "encode": 6, "annotate": 1, "begin": 1, "step": 5, "remember": 5, "labels": 5}
    assert {stage: times["calls"] for stage, times in figures["stages"].items()} == calls | {"frame": 5}
    assert {stage: figures["stages"][stage]["p50_ms"] / 1e3 for stage in COSTS} == pytest.approx(COSTS)


def test_a_baseline_is_compared_and_one_that_cannot_run_is_explained(toy, frames, monkeypatch):
    monkeypatch.setattr(run, "_apart", lambda function, *arguments: function(*arguments))
    monkeypatch.setitem(sys.modules, "torchvision", None)
    engine = {"model": "sam2", "runtime": "torch", "quality": "balanced", "device": "cpu"}
    engine |= {"weights": None, "precision": "auto"}
    report = run.benchmark(Workload(frames, 9, [Click(5, (3, 3))]), engine, 1, ["peer", "dense"], 4, print)
    dense = report["baselines"]["dense"]
    assert dense["later_round"]["frame_seconds"] == pytest.approx([0.026, 0.025])
    assert dense["ratios"]["later_round"] == pytest.approx(7 / 0.176 * 0.0255)
    text = table(report)
    assert "pip install '.[peer]'" in text and "Too few frames" in text and f"{7 / 0.176:.2f} fps" in text


def test_a_baselines_speed_is_that_with_its_memory_full():
    growing = [min(frame, 7) for frame in range(1, 12)]
    figures = Timing("bf16", [], 1, growing, growing[:6]).figures()
    assert [figures["first_pass"][key] for key in ("fps", "frames", "memory_full")] == [1 / 8, 5, True]
    assert [figures["later_round"][key] for key in ("fps", "frames", "memory_full")] == [1 / 3.5, 6, False]


def test_the_baselines_logits_become_the_callers_ids(clip, monkeypatch):
    """Its network, which takes seconds a frame, is replaced by one that repeats the masks that it was given."""
    transformers = pytest.importorskip("transformers")

    def repeat(model, session, start_frame_idx, reverse):
        masks = torch.cat([inputs[0] for inputs in session.mask_inputs_per_obj.values()]).float()
        return [SimpleNamespace(pred_masks=torch.nn.functional.avg_pool2d(masks, 4) - 0.5)] * session.num_frames

    monkeypatch.setattr(transformers.Sam2VideoModel, "propagate_in_video_iterator", repeat)
    truth = np.array([0, 700, 3])[clip.labels[0]]
    found = list(
        TransformersBaseline(device="cpu").track(open_video(clip.frames[:2]), {700: truth == 700, 3: truth == 3})
    )
    assert len(found) == 2
    assert (found[1] != truth).sum() < 0.05 * np.count_nonzero(truth)


def test_the_dense_baseline_works_at_1024_pixels(weights):
    segmenter = DenseBaseline(weights=weights)._engine._pipeline(Size(48, 64)).segmenter
    assert segmenter.prepare(np.zeros((48, 64, 3), np.uint8)).shape == (1024, 1024, 3)


@given(st.lists(st.integers(0, 1000), min_size=1, max_size=300))
def test_a_percentile_is_the_least_time_that_enough_calls_keep_to(seconds):
    for rank in (50, 95, 99):
        least = min(x for x in seconds if 100 * sum(y <= x for y in seconds) >= rank * len(seconds))
        assert percentiles(seconds)[f"p{rank}_ms"] == 1e3 * least


@given(st.integers(2, 9), st.integers(2, 40))
def test_a_clip_played_to_and_fro_never_jumps(length, count):
    order = to_and_fro(length, count)
    assert (len(order), order[0], max(order)) == (count, 0, min(length, count) - 1)
    assert {*np.abs(np.diff(order))} == {1}


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's figure")
def test_peak_memory_covers_an_array_that_was_freed():
    size = int(peak_memory(torch.device("cpu"))["host"]) // 4 + 64
    np.ones(size << 20, np.uint8)
    assert size < peak_memory(torch.device("cpu"))["host"] < 6 * size


@pytest.mark.parametrize("objects", [1, 5, 40])
def test_workloads_have_the_size_length_and_objects_asked_for(tmp_path, frames, objects):
    size, none = Size(90, 120), WrittenPrompts([], [], [], [])
    for workload in (made_workload(tmp_path, 4, size, objects), own_workload(tmp_path, frames, 4, size, objects, none)):
        video = workload.open()
        assert (len(video), video.read(3).shape[:2]) == (4, size)
        assert len(read_prompts(workload.prompts, size).objects) == objects


@pytest.mark.parametrize(
    ("video", "click", "cause"),
    [("0.png", "0:1:2,2", "3 frames or more"), ("", "4:1:2,2", "prompt on frame 4"), ("", "0:0:2,2", "an object")],
)
def test_a_video_or_prompt_that_cannot_be_used_is_refused(tmp_path, frames, video, click, cause):
    with pytest.raises(InputError, match=cause):
        own_workload(tmp_path, frames / video, 9, None, 1, WrittenPrompts([click], [], [], []))


def command(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(["bench", *map(str, arguments)])
    return stop.value.code, *capsys.readouterr()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--size big", "WIDTHxHEIGHT"),
        ("--size 0x480", "at least 32"),
        ("--size 9999x9999", "the limit is"),
        ("--click 0:1:5,5", "a video of your own"),
        ("none.mp4", "no such video"),
        ("-o frames/0.png", "exists"),
        ("frames/0.png -o frames/0.png --overwrite", "would replace the input"),
    ],
)
def test_mistakes_get_one_line(capsys, frames, monkeypatch, arguments, cause):
    monkeypatch.chdir(frames.parent)
    code, _, errors = command(capsys, *arguments.split())
    assert (code, errors.count("\n")) == (1, 1)
    assert cause in errors


def test_the_command_with_the_real_model(capsys, tmp_path, weights):
    options = "--frames 3 --repeats 1 --size 320x180 --objects 2 --quality fast --no-peer --weights"
    code, text, errors = command(capsys, *options.split(), weights, "-o", tmp_path / "report.json")
    assert code == 0, errors
    report = json.loads((tmp_path / "report.json").read_text())
    assert text == table(report) + "\n"
    assert [*report["engine"]["stages"]] == [stage for stage in STAGES if stage != "encode_many"]
    assert report["versions"]["torch"].split("+")[0] == torch.__version__.split("+")[0]
    assert report["workload"]["objects"] == 2 and 0.02 < report["workload"]["covered"] < 0.3
