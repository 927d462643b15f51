import json
import os
import signal
import subprocess
import sys
from fractions import Fraction
from functools import cache
from importlib import import_module

import numpy as np
import pytest

from gis_engine import Engine
from gis_engine.cli import main
from gis_engine.evaluation.metrics import region_similarity
from gis_engine.io.encoding import write_video
from gis_engine.io.masks import read_labels, write_labels
from gis_engine.io.video import open_video
from gis_engine.prompts import Size
from tests.made_davis import write_davis

FRAMES = 4


@pytest.fixture(scope="module")
def engines():
    """Commands with the same options share an engine, which is then loaded and warmed once."""
    return cache(Engine)


@pytest.fixture(scope="module")
def movie(tmp_path_factory, clip):
    path, times = tmp_path_factory.mktemp("movie") / "clip.mp4", [Fraction(t, 25) for t in range(FRAMES)]
    write_video(path, clip.frames[:FRAMES], Size(*clip.labels.shape[1:]), times)
    return path.read_bytes()


@pytest.fixture
def run(capsys, tmp_path, monkeypatch, engines, movie):
    monkeypatch.setattr("gis_engine.engine.Engine", engines)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "clip.mp4").write_bytes(movie)

    def run(line):
        with pytest.raises(SystemExit) as stop:
            main([*line.split(), "--quality", "fast"])
        return stop.value.code, *capsys.readouterr()

    return run


def davis_scribbles(clip):
    height, width = clip.labels.shape[1:]
    return {"scribbles": [[{"object_id": s.id, "path": (s.points / (width, height)).tolist()} for s in clip.scribbles]]}


@pytest.mark.parametrize("kind", ["mask", "scribbles", "click and box"])
def test_segment(run, clip, tmp_path, kind):
    write_labels(tmp_path / "mask.png", clip.labels[2])
    (tmp_path / "strokes.json").write_text(json.dumps(davis_scribbles(clip)))
    (y, x), pixels = np.argwhere(clip.labels[1] == 1).mean(0), np.argwhere(clip.labels[3] == 2)[:, ::-1]
    box = ",".join(map(str, [*pixels.min(0), *pixels.max(0)]))
    prompts = {
        "mask": "--mask 2:mask.png",
        "scribbles": "--scribbles strokes.json",
        "click and box": f"--click 1:1:{x},{y} --box 3:2:{box}",
    }
    code, _, errors = run(f"segment clip.mp4 {prompts[kind]} -o out")
    assert code == 0, errors
    assert "fps" in errors
    labels = np.stack([read_labels(tmp_path / f"out/{t:05d}.png") for t in range(FRAMES)])
    assert min(region_similarity(labels == k, clip.labels[:FRAMES] == k) for k in (1, 2)) > 0.75


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("none.mp4 --click 0:1:5,5 -o out", "no such video file or folder: none.mp4"),
        ("clip.mp4 -o out", "say what to segment"),
        ("clip.mp4 --click 9:1:5,5 -o out", "frame 9 is out of range"),
        ("clip.mp4 --click 0:1:5,500 -o out", "outside the 320x180 picture"),
        ("clip.mp4 --click 5,5 -o out", "--click takes FRAME:ID:X,Y"),
        ("clip.mp4 --mask 0:none.png -o out", "no such image file"),
        ("clip.mp4 --mask 0:small.png -o out", "small.png is 4x3, but the video is 320x180"),
        ("clip.mp4 --mask 0:00000.png -o . --overwrite", "would replace the input"),
        ("clip.mp4 --click 0:1:5,5 -o clip.mp4 --overwrite", "would replace the input"),
        ("clip.mp4 --click 0:1:5,5 -o small.png/masks", "not a writable folder"),
        ("clip.mp4 --click 0:1:5,5 -o out --save small.png/a.gis --weights nowhere", "not a writable folder"),
        ("clip.mp4 --click 0:1:5,5 -o out.png", "can hold one frame"),
        ("clip.mp4 --click 0:1:5,5 -o out --format gif", "format must be"),
        ("clip.mp4 --click 0:70000:5,5 -o out", "ids up to 65535"),
        ("clip.mp4 --click 0:1:5,5 -o out --weights nowhere", "no weights at nowhere"),
        ("clip.mp4 --click 0:1:5,5 -o out --weights small.png", "not a safetensors file"),
    ],
)
def test_mistakes_get_one_line_and_write_nothing(run, clip, tmp_path, arguments, cause):
    write_labels(tmp_path / "small.png", np.ones((3, 4), np.uint8))
    write_labels(tmp_path / "00000.png", clip.labels[0])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    code, _, errors = run(f"segment {arguments}")
    assert (code, errors.count("\n")) == (1, 1)
    assert cause in errors
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_an_interrupted_run_is_saved_and_resumes_to_the_same_masks(run, clip, tmp_path, monkeypatch):
    def interrupt(results, total):
        next(results)
        signal.raise_signal(signal.SIGTERM)
        list(results)

    write_labels(tmp_path / "mask.png", clip.labels[0])
    y, x = np.argwhere(clip.labels[3] == 1).mean(0)
    prompts = f"--mask 0:mask.png --click 3:0:{x},{y}"
    assert run(f"segment clip.mp4 {prompts} -o whole.json")[0] == 0
    with monkeypatch.context() as patch:
        patch.setattr(import_module("gis_engine.cli.segment"), "propagate_with_progress", interrupt)
        code, _, errors = run(f"segment clip.mp4 {prompts} -o broken.json")
    assert code != 0
    assert "--resume" in errors
    assert run("segment clip.mp4 --resume broken.json-1.gis -o broken.json")[0] == 0
    assert (tmp_path / "broken.json").read_text() == (tmp_path / "whole.json").read_text()


def test_a_damaged_frame_fails_the_command_but_not_the_other_frames(run, tmp_path):
    write_davis(tmp_path, [0], 3, Size(180, 320))
    (tmp_path / "JPEGImages/480p/fish0/00001.jpg").write_text("damaged")
    code, _, errors = run("segment JPEGImages/480p/fish0 --mask 0:Annotations/480p/fish0/00000.png -o out")
    assert code == 1
    assert "00001.jpg" in errors
    assert [read_labels(path).any() for path in sorted((tmp_path / "out").iterdir())] == [True, False, True]


def test_demo_needs_no_input_and_keeps_earlier_output(run, tmp_path):
    (tmp_path / "gis-demo.mp4").write_text("mine")
    code, output, _ = run("demo --frames 3")
    assert code == 0
    assert float(output.split("true masks: ")[1].split("%")[0]) > 85
    assert len(open_video(tmp_path / "gis-demo-2.mp4")) == 3
    assert (tmp_path / "gis-demo.mp4").read_text() == "mine"


def test_evaluate_agrees_with_vos_benchmark_on_the_masks_that_segment_writes(run, tmp_path):
    benchmark = pytest.importorskip("vos_benchmark.benchmark")
    write_davis(tmp_path, [0], 5, Size(180, 320))
    ours = json.loads(run("evaluate . --json")[1])["mean"]
    run("segment JPEGImages/480p/fish0 --mask 0:Annotations/480p/fish0/00000.png -o masks/fish0")
    _, j, f = benchmark.VideoEvaluator("Annotations/480p", "masks")("fish0")
    assert (ours["J"], ours["F"]) == pytest.approx((np.mean([*j.values()]), np.mean([*f.values()])))
    assert ours["J&F"] > 85


@pytest.mark.parametrize(
    ("guidance", "first"), [("rs4", "robot"), ("rs1", "clicks"), ("none", "scribbles"), ("random", "robot")]
)
def test_interactive_evaluation(run, tmp_path, clip, guidance, first):
    pytest.importorskip("matplotlib")
    write_davis(tmp_path, [0], FRAMES, Size(180, 320))
    (tmp_path / "Scribbles/fish0").mkdir(parents=True)
    (tmp_path / "Scribbles/fish0/001.json").write_text(json.dumps(davis_scribbles(clip)))
    code, table, errors = run(f"evaluate . --guidance {guidance} --first {first} --rounds 2 --target 70 -o report")
    assert code == 0, errors
    figures = json.loads((tmp_path / "report/report.json").read_text())
    assert 75 < figures["J&F"][0] < figures["J&F"][1]
    assert f"{figures['J&F'][1]:.1f}" in table
    assert figures["to_target"]["rounds"] == 1
    assert {path.name for path in (tmp_path / "report").glob("*.png")} == {"rounds.png", "r-score-fish0.png"}


def test_help_loads_no_heavy_library():
    script = "import sys, gis_engine.cli; print({'torch', 'numpy', 'cv2', 'av'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_offline_without_weights_the_error_says_what_to_do(tmp_path):
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    command = [sys.executable, "-m", "gis_engine", "demo", "--frames", "1", "-o", str(tmp_path / "a.mp4")]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "--weights" in done.stderr
