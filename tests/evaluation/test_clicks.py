import json

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import distance_transform_edt

from gis_engine import Click
from gis_engine.cli import main
from gis_engine.evaluation.click_robots import careful, sloppy
from gis_engine.evaluation.clicks import stills, summarise
from gis_engine.evaluation.davis import find_clips
from gis_engine.io.masks import read_labels, write_labels
from gis_engine.prompts import Size
from tests.made_davis import write_davis


def blobs(seed):
    return cv2.resize(np.random.default_rng(seed).normal(size=(4, 5)), (60, 40), interpolation=cv2.INTER_CUBIC) > 0


@given(st.integers(0, 999))
def test_both_robots_aim_at_the_deepest_error(seed):
    mask, truth, random = blobs(seed), blobs(seed + 1), np.random.default_rng(seed)
    depth = sum(distance_transform_edt(np.pad(error, 1))[1:-1, 1:-1] for error in (mask & ~truth, truth & ~mask))
    click = careful(mask, truth, random)
    assert depth[click.point[::-1]] == pytest.approx(depth.max())
    assert click.negative == mask[click.point[::-1]]

    prompt = sloppy(mask, truth, random)
    xs, ys = np.reshape(prompt.point if isinstance(prompt, Click) else prompt.points, (-1, 2)).astype(int).T
    assert depth[ys[0], xs[0]] >= 0.399 * depth.max() and prompt.negative == click.negative
    assert distance_transform_edt(truth == prompt.negative)[ys, xs].max() < 2


def test_the_figures():
    figures = summarise([[50, 86, 85, 91], [95, 95, 94.6, 96], [10, 20, 30, 40]])
    assert figures["IoU"][0] == pytest.approx(155 / 3)
    assert figures["clicks_to"] == pytest.approx({"85": (2 + 1 + 4) / 3, "90": (4 + 1 + 4) / 3})
    assert figures["harmful_clicks"] == pytest.approx(1 / 12)


def test_each_object_is_taken_from_the_first_labelled_frame_that_shows_it(tmp_path):
    (clip,) = find_clips(write_davis(tmp_path, [0], 4, Size(90, 160)))
    (clip.annotations / "00000.png").unlink()
    write_labels(path := clip.annotations / "00001.png", read_labels(path) % 2)
    found = list(stills(clip, 180))
    assert [list(still.truths) for still in found] == [[1], [2]]
    assert found[1].truths[2].shape == found[1].picture.shape[:2] == (180, 320)


def test_the_command_scores_clicks_beside_transformers(tmp_path, capsys, weights):
    pytest.importorskip("transformers")
    root = write_davis(tmp_path / "clips", [0], 1, Size(180, 320), fish=1)
    options = ["--click-robot", "sloppy", "--most-clicks", "2", "--quality", "fast", "-o", str(tmp_path / "out")]
    with pytest.raises(SystemExit, match="0"):
        main(["evaluate", str(root), *options])
    report, table = json.loads((tmp_path / "out/report.json").read_text()), capsys.readouterr().out
    assert list(report) == ["gis-engine", "transformers"]
    for figures in report.values():
        assert figures["IoU"][-1] > 85 and f"{figures['IoU'][-1]:.1f}" in table
