"""What users report of other tools, tried on the default model."""

from dataclasses import replace
from itertools import islice

import cv2
import numpy as np
import pytest

from gis_engine import Absent, Box, Click, GisError, Mask, Scribble
from gis_engine.evaluation.metrics import region_similarity as iou
from tests.scenes import HEIGHT, ORANGE, PINK, WIDTH, YELLOW, backdrop, clip, scene


def finish(session):
    list(session.propagate())
    return np.stack([session.labels(t) for t in range(len(session))])


def test_objects_join_in_any_round_under_their_own_ids(engine):
    frames, truth = clip(
        scene(
            (3, (80 + 6 * t, 80), 36, ORANGE), (17, (380 - 6 * t, 90), 30, YELLOW), (700, (230, 200 - 3 * t), 34, PINK)
        )
        for t in range(5)
    )
    session = engine.open(frames)
    session.annotate(0, [Scribble(3, [(60, 80), (100, 80)]), Box(17, (350, 60, 410, 120))])
    before = finish(session)
    session.annotate(3, Click(700, (230, 190)))
    after = finish(session)
    assert np.unique(after).tolist() == [0, 3, 17, 700]
    assert (after[before > 0] == before[before > 0]).all()
    assert min(iou(after == k, truth == k) for k in (3, 17, 700)) > 0.88


def test_a_part_added_later_spreads_against_an_older_annotation(engine):
    frames, truth = clip(
        scene((1, (150 + 5 * t, 130), 50, ORANGE), (2, (222 + 5 * t, 130), 32, YELLOW)) for t in range(9)
    )
    session = engine.open(frames)
    session.annotate(0, Mask(1, truth[0] == 1))
    session.annotate(7, Mask(1, truth[7] == 1))
    before = finish(session)
    assert (before[truth == 2] == 1).mean() < 0.1

    corrected = session.annotate(4, Scribble(1, [(232, 130), (262, 130)]))
    after = finish(session)
    assert all((after[t][truth[t] == 2] == 1).mean() > 0.85 for t in (2, 3, 4, 5))
    assert (after[4] == corrected).all()
    assert (after[[0, 7, 8]] == before[[0, 7, 8]]).all()


def test_a_part_removed_later_stays_removed(engine):
    frames, truth = clip(
        scene((1, (150 + 5 * t, 130), 50, ORANGE), (2, (222 + 5 * t, 130), 32, YELLOW)) for t in range(7)
    )
    session = engine.open(frames)
    session.annotate(0, Mask(1, truth[0] > 0))
    finish(session)
    session.annotate(3, Scribble(0, [(215, 135), (260, 125)]))
    after = finish(session)
    assert all(iou(after[t] == 1, truth[t] == 1) > 0.88 for t in (2, 3, 4, 5, 6))


@pytest.mark.parametrize("scale", [0.5, 1, 4])
@pytest.mark.parametrize("kind", ["click", "thin stroke", "removal"])
def test_a_correction_changes_what_it_points_at_and_nothing_else(engine, kind, scale):
    picture, truth = scene((1, (240, 135), 90, ORANGE))
    wrong = truth.astype(np.uint8)
    cv2.circle(wrong, (160, 135), 14, 0, -1)
    if kind == "click":
        cv2.circle(wrong, (322, 135), 10, 0, -1)
        points, label = [(322, 135)], 1
    elif kind == "thin stroke":
        wrong[:, 322:] = 0
        points, label = [(324, 112), (326, 135), (324, 158)], 1
    else:
        wrong[120:150, 320:344] = 1
        points, label = [(337, 124), (337, 146)], 0
    picture = cv2.resize(picture, None, fx=scale, fy=scale)
    truth, wrong = (cv2.resize(x.astype(np.float32), None, fx=scale, fy=scale) > 0.5 for x in (truth, wrong))
    session = engine.open([picture])
    session.annotate(0, Mask(1, wrong))
    after = session.annotate(0, Scribble(label, np.multiply(points, scale))) == 1
    near = np.s_[:, int(270 * scale) :]
    assert (after != truth)[near].sum() < 0.5 * (wrong != truth)[near].sum()
    assert (after == wrong)[:, : int(270 * scale)].all()


def test_stroke_pixels_keep_their_labels_through_later_corrections(engine):
    session = engine.open([scene((1, (240, 135), 80, ORANGE))[0]])
    session.annotate(0, [Scribble(1, [(200, 135), (280, 135)]), Scribble(0, [(230, 100), (250, 100)])])
    session.annotate(0, Scribble(1, [(20, 20), (60, 20)]))
    labels = session.annotate(0, Scribble(0, [(20, 24), (60, 24)]))
    assert labels[135, 200:281].all()
    assert labels[20, 20:61].all()
    assert not labels[100, 230:251].any()
    assert not labels[24, 20:61].any()


def test_an_object_that_leaves_is_found_again_elsewhere(engine):
    frames, truth = clip(
        [scene((5, (90 + 4 * t, 80), 36, ORANGE)) for t in range(3)]
        + [scene()] * 20
        + [scene((5, (390 - 4 * t, 190), 36, ORANGE)) for t in range(3)]
    )
    session = engine.open(frames)
    session.annotate(0, Mask(5, truth[0] == 5))
    labels = finish(session)
    assert not labels[3:23].any()
    assert iou(labels[23:] == 5, truth[23:] == 5) > 0.88
    assert session.scores[3:23].max() < session.scores[[1, 2, 24, 25]].min()

    session.annotate(12, Absent(5))
    labels = finish(session)
    assert session.scores[5:21].min() > 0.8
    assert iou(labels[23:] == 5, truth[23:] == 5) > 0.88


def test_a_jump_is_followed_cleanly_and_ranks_low(engine):
    frames, truth = clip(scene((1, (80 + 4 * t + 260 * (t >= 3), 130), 44, ORANGE)) for t in range(6))
    session = engine.open(frames)
    session.annotate(0, Mask(1, truth[0] == 1))
    assert iou(finish(session)[3] == 1, truth[3] == 1) > 0.88
    assert session.suggest(1) == [3]


def test_twins_keep_their_ids(engine):
    frames, truth = clip(
        scene((1, (90 + 25 * t, 90), 34, ORANGE), (2, (390 - 25 * t, 175), 34, ORANGE)) for t in range(12)
    )
    session = engine.open(frames)
    session.annotate(0, [Mask(k, truth[0] == k) for k in (1, 2)])
    labels = finish(session)
    assert min(iou(labels[t] == k, truth[t] == k) for k in (1, 2) for t in range(12)) > 0.85


def test_a_cut_is_suggested_even_when_a_lookalike_stands_in_the_same_place(engine):
    other = backdrop(1, (150, 140, 120), cells=60)
    cv2.rectangle(other, (300, 0), (WIDTH, HEIGHT // 2), (40, 30, 30), -1)
    frames, truth = clip(
        scene((1, (150 + 3 * t, 130), 40, ORANGE), background=other if t >= 6 else None) for t in range(12)
    )
    session = engine.open(frames)
    session.annotate(0, Mask(1, truth[0] == 1))
    finish(session)
    assert 6 in session.suggest(2)
    assert session.reliability(7).mean() < session.reliability(3).mean() < session.reliability(0).mean() == 1


def test_the_tracker_a_session_and_an_abandoned_round_agree(engine, clip, monkeypatch):
    # A tracker cannot fill frames in.
    monkeypatch.setattr(engine._model, "settings", replace(engine._model.settings, key_spacing=1))
    frames = clip.frames[:5]
    tracker = engine.track(frames[0], clip.labels[0])
    tracked = [tracker.step(frame) for frame in frames[1:]]
    with pytest.raises(GisError, match="the frame is 9x180, but the video is 320x180"):
        tracker.step(frames[0, :, :9])
    session = engine.open(frames)
    session.annotate(0, [Mask(k, clip.labels[0] == k) for k in (1, 2)])
    results = [*islice(session.propagate(), 2), *session.propagate()]
    for ours, theirs in zip(results, tracked, strict=True):
        assert (ours.frame, ours.score) == (theirs.frame, theirs.score)
        assert (ours.labels == theirs.labels).all()
    assert iou(results[-1].labels == 2, clip.labels[4] == 2) > 0.85


@pytest.mark.parametrize("size", [(1, 1), (3, 500), (701, 333)])
def test_any_picture_size(engine, size):
    frames = [cv2.resize(scene((1, (240, 135), 60, ORANGE))[0], size[::-1])] * 2
    session = engine.open(frames)
    centre = size[1] // 2, size[0] // 2
    assert session.annotate(0, Click(1, centre))[centre[::-1]] == 1
    assert finish(session).shape == (2, *size)
    assert session.annotate(1, Click(0, centre))[centre[::-1]] == 0
