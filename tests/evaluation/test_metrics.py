import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr

from gis_engine.evaluation import robot
from gis_engine.evaluation.interactive import Round
from gis_engine.evaluation.metrics import object_scores
from gis_engine.evaluation.report import area_under, rank_correlation, report
from gis_engine.prompts import Size
from gis_engine.raster_prompts import at, read_prompts


def blobs(seed, size, level):
    noise = np.random.default_rng(seed).standard_normal((2, 7, 7))
    truth, error = (cv2.resize(plane, size[::-1], interpolation=cv2.INTER_CUBIC) for plane in noise)
    return (truth + 0.4 * error > level).astype(np.uint8), (truth > level).astype(np.uint8)


@given(st.integers(0, 999), st.integers(2, 300), st.integers(2, 300), st.sampled_from([-9, -1, 0, 1.5, 2.2]))
def test_j_and_f_match_vos_benchmark(seed, height, width, level):
    evaluator = pytest.importorskip("vos_benchmark.evaluator").Evaluator()
    labels, truth = blobs(seed, (height, width), level)
    truth[height // 2, width // 2] = 1
    evaluator.feed_frame(labels, truth)
    j, f = evaluator.conclude()
    assert object_scores(labels, truth, [1])[0] == pytest.approx([j[1], f[1]])


def test_an_object_rightly_absent_scores_in_full():
    assert object_scores(np.zeros((4, 4)), np.zeros((4, 4)), [1]).tolist() == [[100, 100]]


@given(st.integers(0, 999))
def test_the_robot_draws_only_on_errors_with_their_true_label(seed):
    labels, truth = blobs(seed, (90, 120), 0.3)
    strokes = read_prompts(robot.scribbles(labels, truth), Size(90, 120)).strokes
    for object_id, pixels in strokes.items():
        assert (truth[at(pixels)] == object_id).all()
        assert (labels[at(pixels)] != object_id).all()
    assert robot.scribbles(truth, truth) == []


def test_the_robot_follows_the_middle_of_a_bar():
    truth = np.zeros((40, 100), np.uint8)
    truth[15:24, 10:90] = 1
    (stroke,) = robot.scribbles(np.zeros_like(truth), truth)
    assert np.median(stroke.points[:, 1]) == 19
    assert np.ptp(stroke.points[:, 0]) > 65


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 50)), min_size=3))
def test_rank_correlation_matches_scipy(pairs):
    a, b = np.array([*pairs, (6, 1), (7, 0)]).T
    assert rank_correlation(a, b) == pytest.approx(spearmanr(a, b).statistic)


def test_area_under_the_curve():
    assert area_under(np.array([10, 20]), np.array([80, 90]), 100) == pytest.approx((400 + 850 + 7200) / 100)
    assert area_under(np.array([200]), np.array([80]), 100) == pytest.approx(20)


def test_report():
    def made(frame, seconds, by_frame, objects):
        accuracy = np.broadcast_to(np.array(by_frame, float)[:, None, None], (4, objects, 2))
        return Round(frame, seconds, np.arange(4), accuracy, np.array([1, 0.1, 0.2, 0.3]))

    one = [made(0, 40, [80, 70, 80, 90], 1), made(1, 40, [90, 95, 90, 93], 1)]
    two = [made(0, 40, [50, 70, 50, 30], 2), made(1, 40, [50, 60, 50, 40], 2)]
    figures = report({"one": one, "two": two}, target=90)
    assert figures["J&F"] == pytest.approx([60, 64])
    assert figures["J&F@60s"] == pytest.approx(62)
    assert figures["to_target"] == {"J&F": 90, "clips_reached": 1, "rounds": 2, "seconds": 80}
    assert figures["harmful_corrections"] == 0.5
    assert figures["clips"]["two"]["rank_correlation"][0] == pytest.approx(-1)
