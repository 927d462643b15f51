"""Objects that stay themselves: independence, theft, suggestions, corrections that carry, undo and redo."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gis_engine import Absent, Brush, Click, Mask, Scribble
from gis_engine.masks.drawing import draw_labels
from gis_engine.masks.stored import PredictedMask
from gis_engine.masks.views import Plane
from gis_engine.models.base import Prediction, Reliability
from gis_engine.prompts import Size
from tests.toy_model import SIDE, all_labels, row, toy_engine, toy_frames, toy_resume, toy_session


def finish(session):
    return [result.frame for result in session.propagate()]


def logits_of(session, object_id):
    return np.stack([session.logits(t, object_id) for t in range(len(session))])


def rows_of(session, object_id):
    """The row that an object shows on in each frame, or -1."""
    return [int(np.argmax([0, *(labels[:, 0] == object_id)])) - 1 for labels in all_labels(session)]


def script(model, move):
    """`move(frame, y)` is where an object goes from row y. -1 is out of view."""
    begin = model.begin

    def step(state, features):
        ys = [move(int(features), y) for y in state]
        logits = torch.full((len(ys), SIDE, SIDE), -9.0)
        for plane, y in zip(logits, ys, strict=True):
            plane[y] = 9 if y >= 0 else -9
        return Prediction(logits, None)

    def remember(state, features, logits, outputs):
        ys = [int(plane[:, 0].argmax()) if plane.max() > 0 else -1 for plane in logits]
        scores = torch.tensor([0.9 if y >= 0 else 0.25 for y in ys])
        return ys, Reliability(scores, scores[:, None, None].expand(-1, 2, 2))

    model.begin = lambda origin: [int(x[:, 0].byte().argmax()) if x.any() else -1 for x in begin(origin)]
    model.step, model.remember, model.narrow = step, remember, lambda state, rows: [state[k] for k in rows]


lines = st.integers(0, SIDE - 1)
prompts = st.one_of(
    lines.map(lambda y: row(2, y)),
    lines.map(lambda y: Scribble(2, [(0, y), (5, 3)])),
    lines.map(lambda y: Brush(2, [(4, y)], 2)),
    lines.map(lambda y: [Click(2, (9, 9)), Click(2, (3, y), negative=True)]),
    st.just(Absent(2)),
)
edits = st.one_of(st.tuples(st.integers(0, 7), prompts), st.sampled_from(["remove", "undo", "redo"]))


@settings(max_examples=60)
@given(st.lists(st.tuples(edits, st.integers(0, 9)), max_size=7))
def test_no_edits_to_one_object_change_anothers_logits(steps):
    session, _ = toy_session(8)
    session.annotate(0, row(1, 2))
    session.annotate(5, row(1, 3))
    finish(session)
    before, scores, depth = logits_of(session, 1), session.object_scores[1], 0
    drawn = np.zeros(before.shape, bool)
    for edit, results in steps:
        if edit == "undo" and depth:
            depth, _ = depth - 1, session.undo()
        elif edit == "redo" and session.can_redo:
            depth, _ = depth + 1, session.redo()
        elif edit == "remove" and 2 in session.objects:
            depth, _ = depth + 1, session.remove(2)
        elif isinstance(edit, tuple):
            depth, labels = depth + 1, session.annotate(*edit)
            drawn[edit[0]] |= (labels == 2) & (edit[0] in (0, 5))
        list(islice(session.propagate(), results))
        np.testing.assert_array_equal(logits_of(session, 1)[~drawn], before[~drawn])
        np.testing.assert_array_equal(session.object_scores[1], scores)
        assert session.annotated[1] == [0, 5]


def thieving(frame, y):
    """The object on row 2 leaves at frame 10. From frame 20 its id settles on row 7."""
    return y if y == 7 or frame < 10 else -1 if frame < 20 else 7


@pytest.mark.parametrize(("thief", "owner"), [(1, 2), (2, 1)])
def test_an_object_that_was_away_does_not_take_another(thief, owner, tmp_path):
    session, model = toy_session(40)
    script(model, thieving)
    session.annotate(0, [row(thief, 2), row(owner, 7)])
    results = list(session.propagate())
    assert (session.logits(30, thief)[7] > 0).all()
    assert (rows_of(session, thief), rows_of(session, owner)) == ([2] * 10 + [-1] * 30, [7] * 40)
    assert session.suggestions(2) == [(30, thief, "overlap"), (20, thief, "return")]
    np.testing.assert_array_equal([result.labels for result in results], all_labels(session)[1:])
    session.save(tmp_path / "work.gis")
    resumed = toy_resume(tmp_path / "work.gis", toy_frames(40))
    np.testing.assert_array_equal(all_labels(resumed), all_labels(session))
    assert resumed.suggestions() == session.suggestions()


def test_an_object_that_is_drawn_over_another_takes_it():
    session, _ = toy_session(5)
    session.annotate(0, row(1, 2))
    finish(session)
    session.annotate(3, row(2, 2))
    finish(session)
    assert rows_of(session, 2) == [-1, 2, 2, 2, 2]
    session.undo()
    assert rows_of(session, 1) == [2] * 5


def test_a_small_object_shows_on_a_large_one():
    session, _ = toy_session(4)
    session.annotate(0, Mask(1, np.ones((SIDE, SIDE), bool)))
    finish(session)
    session.annotate(2, row(2, 4))
    finish(session)
    assert session.labels(3)[3:6, 0].tolist() == [1, 2, 1]


def test_erasing_an_object_does_not_uncover_one_that_it_hid():
    session, model = toy_session(40)
    script(model, thieving)
    session.annotate(0, [row(1, 2), row(2, 7)])
    finish(session)
    assert not session.annotate(30, Scribble(0, [(0, 7), (SIDE - 1, 7)])).any()


def test_an_earlier_erasure_does_not_make_one_objects_edit_fix_another():
    session, _ = toy_session(6)
    session.annotate(3, [row(2, 7), Click(0, (5, 2))])
    session.annotate(0, row(1, 2))
    finish(session)
    session.annotate(3, row(2, 8))
    assert session.annotated == {1: [0], 2: [3]}


@pytest.mark.parametrize(("rows", "share"), [(slice(2, 7), 0), (slice(2, 3), 1)])
def test_a_newcomer_within_another_shows_only_if_it_is_small(rows, share):
    whole, part = np.full((2, SIDE, SIDE), -9.0)
    whole[:], part[rows] = 3, 9
    masks = {
        i: replace(PredictedMask.of(logits, Plane((SIDE, SIDE)), 0.9), arrivals=arrivals)
        for i, logits, arrivals in [(1, whole, 0), (2, part, 0.5)]
    }
    assert (draw_labels(masks, Size(SIDE, SIDE))[rows] == 2).mean() == share


def test_a_loss_and_a_return_rank_first_and_name_their_object():
    session, model = toy_session(100)
    script(model, lambda frame, y: y if y > 2 else -1 if 30 <= frame < 70 else 2)
    session.annotate(0, [row(i, y) for i, y in enumerate([4, 5, 2, 6, 7, 8], 1)])
    finish(session)
    first, second, *others = session.suggestions(4)
    assert (first, second) == ((70, 3, "return"), (30, 3, "loss"))
    assert not any(each.object_id == 3 and 30 <= each.frame < 70 for each in others)
    assert (session.object_scores[3][50], session.scores[50], session.scores[10]) == pytest.approx((0.25, 0.375, 0.9))


def test_frames_beside_an_annotation_do_not_crowd_out_a_doubtful_stretch():
    session, model = toy_session(100)
    model.score = lambda frame: 0.8 if abs(frame - 20) < 3 else 0.85 if 60 <= frame < 80 else 0.95
    session.annotate(20, row(1, 1))
    finish(session)
    assert all(60 <= frame < 80 for frame in session.suggest(2))


@pytest.mark.parametrize("crossing", [4, 26])
def test_one_fix_repairs_a_swap_back_to_where_it_began_and_no_further(crossing, tmp_path):
    def swapping(model):
        model.least_weight = 0.2
        script(model, lambda frame, y: 9 - y if frame == crossing else y)

    engine = toy_engine(on_segmenter=swapping)
    session = engine.open(toy_frames(40))
    session.annotate(0, [row(1, 2), row(2, 7)])
    finish(session)
    assert session.suggestions(1)[0][::2] == (crossing, "jump")
    session.annotate(30, [row(1, 2), row(2, 7)])
    session.save(tmp_path / "work.gis")
    session = engine.resume(tmp_path / "work.gis", toy_frames(40))
    finish(session)
    # On the crossing itself, the model swaps them whichever way it runs.
    assert np.delete(rows_of(session, 1), crossing).tolist() == [2] * 39
    assert np.delete(rows_of(session, 2), crossing).tolist() == [7] * 39


def test_undo_keeps_other_objects_rounds_and_redo_brings_its_own_back():
    session, _ = toy_session(6)
    session.annotate(0, row(1, 1))
    session.annotate(4, row(2, 5))
    finish(session)
    both = all_labels(session)
    session.undo()
    assert (session.objects, session.pending, rows_of(session, 1)) == ([1], 0, [1] * 6)
    session.undo()
    session.redo()
    session.redo()
    np.testing.assert_array_equal(all_labels(session), both)
    assert (session.pending, session.can_redo) == (0, False)
    session.undo()
    session.annotate(2, row(1, 3))
    assert not session.can_redo
