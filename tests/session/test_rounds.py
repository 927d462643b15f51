from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gis_engine import Absent, Box, Brush, Click, GisError, Mask, Scribble
from gis_engine.models.base import Prediction
from gis_engine.session.guidance import highest_apart
from tests.toy_model import FEATURE_BYTES, SIDE, all_labels, row, toy_session


def order(session):
    return [result.frame for result in session.propagate()]


@pytest.mark.parametrize("lookahead", [0, 1])
def test_rounds_go_backward_then_forward_and_stop_at_annotated_frames(lookahead):
    session, model = toy_session(9, lookahead=lookahead)
    for frame, expected in [(2, [1, 0, 3, 4, 5, 6, 7, 8]), (7, [6, 5, 4, 3, 8]), (4, [3, 5, 6]), (0, [1])]:
        session.annotate(frame, row(1, frame))
        assert session.pending == len(expected)
        assert order(session) == expected
    assert order(session) == []
    assert sorted(model.encoded) == list(range(9))


def test_a_round_blends_with_the_last_one_toward_its_stop():
    session, model = toy_session(12)
    model.score = lambda frame: 0.9
    session.annotate(0, row(1, 0))
    order(session)
    session.annotate(8, row(1, 5))
    order(session)
    sure = 1 / (1 + np.exp(-4))
    for frame in (1, 4, 7, 10):
        weight = 0.5 + 0.5 * frame / 8 if frame < 8 else 1
        probability = 1 / (1 + np.exp(-2 * session.logits(frame, 1)))
        assert probability[5, 0] == pytest.approx(weight * sure + (1 - weight) * (1 - sure), abs=1e-3)
        assert probability[0, 0] == pytest.approx(weight * (1 - sure) + (1 - weight) * sure, abs=1e-3)


def test_frames_annotated_together_share_the_frames_between_them():
    session, _ = toy_session(11)
    session.annotate(1, row(1, 1))
    session.annotate(8, row(1, 8))
    assert sorted(order(session)) == [0, 2, 3, 4, 5, 6, 7, 9, 10]
    assert all_labels(session)[:, :, 0].argmax(1).tolist() == [1] * 5 + [8] * 6


def test_objects_run_as_one_batch_and_each_stops_at_its_own_frames():
    session, model = toy_session(7)
    session.annotate(3, row(1, 1))
    order(session)
    model.steps.clear()
    session.annotate(0, [row(1, 2), row(2, 6)])
    assert order(session) == [1, 2, 3, 4, 5, 6]
    assert model.steps == [(1, 2), (2, 2), (3, 1), (4, 1), (5, 1), (6, 1)]
    assert session.labels(3)[:, 0].tolist() == [0, 1, 0, 0, 0, 0, 2, 0, 0, 0, 0, 0]


def test_annotating_one_object_does_not_stop_anothers_round_there():
    session, _ = toy_session(8)
    session.annotate(0, [row(1, 1), row(2, 6)])
    order(session)
    scores = session.object_scores[2]
    session.annotate(5, row(1, 2))
    order(session)
    np.testing.assert_array_equal(session.object_scores[2], scores)
    assert scores[5] < session.scores[5] < 1
    session.annotate(2, row(2, 9))
    assert order(session) == [1, 3, 4, 5, 6, 7]
    assert session.labels(5)[[2, 6, 9], 0].tolist() == [1, 0, 2]


def test_ids_come_back_as_given_and_objects_come_and_go():
    session, _ = toy_session(5)
    session.annotate(0, [row(3, 1), row(17, 3)])
    order(session)
    session.annotate(3, row(700, 5))
    order(session)
    assert all(np.unique(labels).tolist() == [0, 3, 17, 700] for labels in all_labels(session))
    session.remove(17)
    assert session.objects == [3, 700]
    assert np.unique(all_labels(session)).tolist() == [0, 3, 700]
    session.undo()
    assert np.unique(all_labels(session)).tolist() == [0, 3, 17, 700]


def test_absent_clears_an_object_and_its_strokes():
    session, _ = toy_session(3)
    session.annotate(1, [Scribble(1, [(0, 0), (5, 0)]), row(2, 4)])
    assert np.unique(session.annotate(1, Absent(1))).tolist() == [0, 2]
    assert np.unique(session.annotate(1, Click(2, (3, 9)))).tolist() == [0, 2]


def test_an_interrupted_step_loses_nothing():
    session, model = toy_session(6)
    session.annotate(0, row(1, 1))
    model.fail_on = 3
    with pytest.raises(KeyboardInterrupt):
        order(session)
    model.fail_on = None
    assert order(session) == [3, 4, 5]


def test_a_result_keeps_its_labels_after_later_edits():
    session, _ = toy_session(3)
    session.annotate(0, row(1, 1))
    result = next(session.propagate())
    session.remove(1)
    assert result.labels[1].all()
    assert result.reliability == pytest.approx(result.score, abs=1e-3)


@pytest.mark.parametrize(("frames_kept", "encoded_again"), [(0, 9), (1, 4), (2, 0), (20, 0)])
def test_the_cache_keeps_to_its_budget_and_still_helps(frames_kept, encoded_again):
    session, model = toy_session(10, cache_bytes=frames_kept * FEATURE_BYTES)
    for y in (1, 2):
        model.encoded.clear()
        session.annotate(0, row(1, y))
        for _ in session.propagate():
            assert session._cache.nbytes <= frames_kept * FEATURE_BYTES
    assert all_labels(session)[:, 2].all()
    # Frame 0 is the one annotated, and six budgets more fit on disk.
    assert len(model.encoded) == encoded_again
    assert [round(20 * (score - 0.1)) for score in session.scores[1:]] == [7 * t % 11 for t in range(1, 10)]


def test_frames_not_reached_are_suggested_first():
    session, _ = toy_session(8)
    session.annotate(0, row(1, 1))
    list(islice(session.propagate(), 5))
    assert session.scores[0] == 1
    assert session.suggest(2) == [6, 7]
    order(session)
    assert session.suggest(1) == [int(session.scores.argmin())]


@given(st.lists(st.floats(0, 1), min_size=1, max_size=90), st.integers(1, 6))
def test_suggestions_are_the_lowest_scores_more_than_a_twentieth_apart(scores, count):
    expected = []
    for frame in sorted(range(len(scores)), key=scores.__getitem__):
        if all(abs(frame - taken) > len(scores) / 20 for taken in expected):
            expected.append(frame)
    assert highest_apart(-np.array(scores), count) == expected[:count]


@given(
    st.lists(st.tuples(st.integers(0, 13), st.integers(1, 3), st.integers(0, 15)), min_size=1, max_size=7),
    st.integers(0, 1),
)
def test_any_edits_and_abandoned_rounds_end_with_every_frame_reached(edits, lookahead):
    session, _ = toy_session(14, lookahead=lookahead)
    given_masks = {}
    for turn, (frame, object_id, steps) in enumerate(edits):
        before = all_labels(session) == object_id
        session.annotate(frame, row(object_id, 4 * object_id - 1 - turn % 4))
        list(islice(session.propagate(), steps))
        session.undo()
        assert ((all_labels(session) == object_id) == before).all()
        prompt = given_masks[frame, object_id] = row(object_id, 4 * object_id - 1 - turn % 4)
        session.annotate(frame, prompt)
        list(islice(session.propagate(), steps))
    assert session.pending == len(order(session))
    assert session.scores.min() > 0
    for (frame, object_id), prompt in given_masks.items():
        assert ((session.labels(frame) == object_id) == prompt.mask).all()


@pytest.mark.parametrize(
    ("frame", "prompts", "cause"),
    [
        (4, Click(1, (1, 1)), "frame 4 is out of range: the video has frames 0 to 3"),
        (-1, Click(1, (1, 1)), "out of range"),
        (1.5, Click(1, (1, 1)), "must be an integer"),
        (1, [], "no prompts"),
        (1, [(3, 4)], "not tuple"),
        (1, [Click(2, (1, 1)), Click(1, (SIDE, 1))], r"\(12, 1\), outside the 12x12 picture"),
        (1, Click(1, (float("nan"), 1)), "outside"),
        (1, Click(-1, (1, 1)), "object id"),
        (1, Click("cat", (1, 1)), "object id"),
        (1, Scribble(1, []), "at least one point"),
        (1, Scribble(1, [(1, 2), (3,)]), "at least one point"),
        (1, Scribble(1, np.ones((100_001, 2))), "the limit"),
        (1, Box(1, (1, 1, 1, 5)), "no area"),
        (1, Box(1, (1, 1, 5, 50)), "outside"),
        (1, Box(1, (1, 1, 5, float("nan"))), "outside"),
        (1, Click(0, (1, 1), negative=True), "goes with an object's id"),
        (1, Click(1, (1, 1), negative="no"), "True or False"),
        (1, Click(2, (1, 1), negative=True), "no object 2"),
        (1, Brush(1, [(1, 1)], -1), "radius from 0 to 12"),
        (1, Brush(1, [(1, 1)], float("nan")), "radius from 0 to 12"),
        (1, Box(0, (1, 1, 5, 5)), "background takes no box"),
        (1, [Box(1, (1, 1, 5, 5)), Absent(1)], "give one"),
        (1, Mask(1, np.ones((5, 7), bool)), "is 7x5, but the video is 12x12"),
        (1, Mask(1, np.arange(144).reshape(12, 12)), "boolean"),
        (1, Absent(0), "cannot be absent"),
        (1, [Absent(i) for i in range(1, 300)], "the limit is 255"),
    ],
)
def test_bad_prompts_are_named_and_change_nothing(frame, prompts, cause):
    session, _ = toy_session(4)
    session.annotate(0, row(1, 1))
    order(session)
    before = all_labels(session)
    with pytest.raises(GisError, match=cause) as error:
        session.annotate(frame, prompts)
    assert "\n" not in str(error.value)
    assert (all_labels(session) == before).all()
    assert (session.objects, session.pending) == ([1], 0)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda session: session.propagate(), "annotate a frame first"),
        (lambda session: session.undo(), "nothing to undo"),
        (lambda session: session.redo(), "nothing to redo"),
        (lambda session: session.remove(4), "no object 4"),
        (lambda session: session.suggest(0), "positive"),
        (lambda session: session.labels(9), "out of range"),
        (lambda session: session.annotate(0, Click(0, (1, 1))), "must mark an object"),
    ],
)
def test_calls_that_make_no_sense_yet(call, cause):
    with pytest.raises(GisError, match=cause):
        call(toy_session(2)[0])


@pytest.mark.parametrize("edit", ["remove", "erase", "absent"])
def test_pixels_that_an_object_gives_up_do_not_pass_to_another(edit, monkeypatch):
    session, model = toy_session(4)
    # Surer of where an object is than of where it is not, as real models often are.
    monkeypatch.setattr(model, "step", lambda state, features: Prediction(20.0 * state - 8, None))
    session.annotate(0, [row(1, 2), row(2, 7)])
    order(session)
    before = all_labels(session)
    if edit == "remove":
        session.remove(1)
    else:
        session.annotate(0, row(0, 2) if edit == "erase" else Absent(1))
        order(session)
    np.testing.assert_array_equal(all_labels(session), np.where(before == 1, 0, before))
    session.undo()
    np.testing.assert_array_equal(all_labels(session), before)


def test_logits_are_each_objects_own_and_may_overlap(monkeypatch):
    session, model = toy_session(3)
    monkeypatch.setattr(model, "step", lambda state, features: Prediction(2.0 * state + state.any(0) - 0.5, None))
    session.annotate(0, [row(1, 2), row(2, 7)])
    assert (session.logits(1, 1) < 0).all()
    assert ((session.logits(0, 2) > 0) == row(2, 7).mask).all()
    result = next(session.propagate())
    for logits in result.logits(1), session.logits(1, 1):
        assert (logits.dtype, logits.shape) == (np.float32, (SIDE, SIDE))
        assert logits[[0, 2, 7], 0].tolist() == [-0.5, 2.5, 0.5]
    assert result.labels[[0, 2, 7], 0].tolist() == [0, 1, 2]
    with pytest.raises(GisError, match=r"no object 3; the objects are \[1, 2\]"):
        session.logits(1, 3)


def test_a_new_object_does_not_take_one_that_is_being_tracked(monkeypatch):
    session, model = toy_session(4)
    session.annotate(0, [row(1, 2), row(2, 7)])
    order(session)
    before = all_labels(session)
    monkeypatch.setattr(model, "step", lambda state, features: Prediction(20.0 * state.roll(1, 1) - 8, None))
    session.annotate(0, row(3, 1))
    order(session)
    assert (session.logits(2, 3)[2] > session.logits(2, 1)[2]).all()
    np.testing.assert_array_equal(all_labels(session)[1:], before[1:])
    session.remove(3)
    np.testing.assert_array_equal(all_labels(session), before)
