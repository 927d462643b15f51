"""Clips that are labelled on some frames only, with objects that come and go."""

import numpy as np
import pytest
from PIL import Image

from gis_engine.evaluation.davis import find_clips
from gis_engine.evaluation.interactive import Protocol, interact
from gis_engine.evaluation.long_scenes import write_scenes
from gis_engine.evaluation.report import report
from gis_engine.evaluation.tracking import track_clip
from gis_engine.io.masks import write_labels
from gis_engine.prompts import Size
from tests.made_davis import write_davis
from tests.toy_model import SIDE, toy_engine, toy_frames


@pytest.fixture
def sparse(tmp_path):
    """Object 1 stands still. Object 7 enters on frame 5, and has half its pixels on frame 8."""
    pictures, annotations = (tmp_path / kind / "clip" for kind in ("JPEGImages", "Annotations"))
    pictures.mkdir(parents=True)
    annotations.mkdir(parents=True)
    for t, frame in enumerate(toy_frames(12)):
        Image.fromarray(frame).save(pictures / f"{t:05d}.png")
    for t, width in {2: 0, 5: SIDE, 8: SIDE // 2}.items():
        labels = np.zeros((SIDE, SIDE), np.uint8)
        labels[:3], labels[7:10, :width] = 1, 7
        write_labels(annotations / f"{t:05d}.png", labels)
    return find_clips(tmp_path)[0]


def test_each_object_is_prompted_where_it_enters_and_scored_after_that(sparse):
    scores = track_clip(toy_engine(), sparse).by_object()
    assert {i: each["J"] for i, each in scores.items()} == {1: 100, 7: 50}


@pytest.mark.parametrize("guidance", ["rs4", "random", "none"])
def test_the_robot_draws_on_labelled_frames_only(sparse, guidance):
    rounds = interact(toy_engine(), sparse, Protocol(guidance, rounds=3))
    assert {each.frame for each in rounds} <= {2, 5, 8}
    assert rounds[-1].accuracy.shape == (3, 2, 2)
    assert report({"clip": rounds}, 90)["J&F"] == pytest.approx([each.accuracy.mean() for each in rounds])


def test_long_scenes_have_an_exit_and_a_return(tmp_path):
    source = write_davis(tmp_path / "source", [0, 1], 3, Size(90, 160), fish=1)
    write_scenes(source, tmp_path / "long", ("fish0", "fish1"), "fish0", 9)
    (clip,) = find_clips(tmp_path / "long", ["twin-leaves"])
    shown = [np.unique(x).tolist() for _, x in clip.truths([f"{t:05d}" for t in range(9)], Size(360, 640))]
    assert (shown[0], shown[4], shown[8]) == ([0, 1, 2], [0, 2], [0, 1, 2])
