"""Work that release f303012 saved. The files beside this one were written by it, and so were the label maps."""

import json
import shutil
import tarfile
import zipfile
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from gis_engine import Click
from gis_engine.evaluation.metrics import region_similarity
from gis_engine.masks.drawing import draw_labels
from gis_engine.masks.stored import PredictedMask
from gis_engine.masks.views import Plane
from gis_engine.models.paper.aggregation import aggregate
from gis_engine.prompts import Size
from gis_engine.session.format_1 import separate_objects
from tests.server.serving import serving
from tests.session.test_saving import worked_on
from tests.toy_model import all_labels, toy_frames, toy_resume, toy_session

FILES = Path(__file__).with_name("format-1")
LABELS = dict(np.load(FILES / "labels.npz"))
# OpenCV 4 interpolates in steps of 1/32, so with it that release drew 15 pixels of the edges differently.
if cv2.__version__.startswith("4."):
    LABELS["sam2"] = LABELS["sam2-opencv-4"]


@pytest.fixture
def video_folder(tmp_path):
    """Of a server that ran the default model at `fast`: one round on two discs that touch."""
    with tarfile.open(FILES / "server-data.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    (folder,) = tmp_path.iterdir()
    with zipfile.ZipFile(folder / "work.gis") as work:
        assert json.loads(work.read("work.json"))["version"] == 1
    return folder


def test_a_round_that_was_under_way_goes_on():
    resumed, expected = toy_resume(FILES / "toy.gis", toy_frames(6)), worked_on(6)
    for _ in range(2):
        np.testing.assert_array_equal(all_labels(resumed), all_labels(expected))
        # That release fixed every object on an annotated frame, and those masks stay fixed.
        np.testing.assert_array_equal(resumed.scores, np.where(np.arange(6) == 4, 1, expected.scores))
        assert [r.frame for r in resumed.propagate()] == [r.frame for r in expected.propagate()]
    assert resumed._state.prompts[1].strokes[700].tolist() == [[x, 7] for x in range(1, 10)]


@pytest.mark.filterwarnings("ignore::gis_engine.errors.CutOffWarning")
@pytest.mark.parametrize("name", ["mirrored.mp4", "zero-matrix.mp4", "stack.tif", "cut-off.mkv"])
def test_work_stays_on_the_frames_that_it_was_made_on(tmp_path, name):
    """These files read differently now. That release read them with PyAV 17.0."""
    folder = shutil.copytree(FILES / "videos", tmp_path / "videos")
    expected = np.load(folder / "expected.npz")
    for _ in range(3):
        with toy_resume(folder / f"{name}.gis") as session:
            np.testing.assert_array_equal(all_labels(session), expected[name])
            np.testing.assert_allclose(session.frame(0).astype(int), expected[f"{name}-frame"], atol=4)
            session.save(folder / f"{name}.gis", incremental=True)
    (fresh := toy_session(folder / name)[0]).save(folder / "fresh.gis")
    resumed = toy_resume(folder / "fresh.gis")
    assert len(resumed) == len(fresh) and np.array_equal(resumed.frame(0), fresh.frame(0))
    assert len(fresh) != len(session) or not np.array_equal(fresh.frame(0), session.frame(0))


def test_a_frame_that_would_not_decode_no_longer_passes_for_done():
    session = toy_resume(FILES / "videos/damaged.gis")
    assert (session.pending, session.finished) == (1, [0, 2])


def test_the_default_models_work_opens_and_objects_can_be_removed(engine, video_folder):
    session = engine.resume(video_folder / "work.gis")
    np.testing.assert_array_equal(all_labels(session), LABELS["sam2"])
    session.save(video_folder / "again.gis")
    np.testing.assert_array_equal(all_labels(engine.resume(video_folder / "again.gis")), LABELS["sam2"])
    session.remove(700)
    assert region_similarity(all_labels(session) == 3, LABELS["sam2"] == 3) > 0.98


def test_the_paper_models_padded_work_opens_in_the_default_model(engine):
    session = engine.resume(FILES / "paper.gis", FILES / "discs.mp4")
    np.testing.assert_array_equal(all_labels(session), LABELS["paper"])
    assert [result.frame for result in session.propagate()] == [3, 4, 5]
    session.annotate(3, Click(1, (90, 65)))
    assert [result.frame for result in session.propagate()] == [2, 1, 4, 5]


def test_a_servers_data_folder_opens_and_can_be_worked_on(engine, video_folder):
    def masks():
        return np.stack([client.labels(video, t, (134, 240)) for t in range(6)])

    with serving(video_folder.parent, engine) as client:
        video = f"/api/videos/{video_folder.name}"
        np.testing.assert_array_equal(masks(), LABELS["sam2"])
        client.annotate(video, 5, {"type": "absent", "id": 700})
        client.annotate(video, 3, {"type": "click", "id": 3, "point": [90, 65]})
        end = client.propagate(video)[-1]
        assert (end["finished"], end["error"], end["video"]["rounds"]) == (True, None, 2)
        assert 700 not in masks()[5]
        assert region_similarity(masks() == 3, LABELS["sam2"] == 3) > 0.95


@settings(max_examples=40)
@given(st.integers(2, 4), st.integers(0, 999))
def test_separating_moves_no_edge_and_leaves_no_ghost(objects, seed):
    noise = torch.randn(1, objects, 4, 5, generator=torch.Generator().manual_seed(seed))
    own = (14 * F.interpolate(noise, (24, 30), mode="bicubic")[0] - 8).clamp(-12, 15)
    merged = {i: PredictedMask.of(plane, Plane((24, 30))) for i, plane in enumerate(aggregate(own).numpy() / 2, 1)}
    separated = dict(zip(merged, separate_objects([*merged.values()]), strict=True))
    np.testing.assert_array_equal(draw_labels(separated, Size(97, 131)), draw_labels(merged, Size(97, 131)))
    far_outside = -F.max_pool2d(own, 3, 1, 1) > 6
    alone = (own > -6).sum(0) <= 1
    for i in merged:
        assert (separated[i].logits_on(Plane((24, 30)))[(far_outside[i - 1] & alone).numpy()] < 0).all()
