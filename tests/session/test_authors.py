"""Several authors in one session, locked objects, and work on a range of frames."""

from itertools import count, islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gis_engine import Absent, Brush, Click, Mask, Scribble
from gis_engine.errors import InputError
from gis_engine.io.formats import FORMATS
from gis_engine.models.base import Annotation
from tests.toy_model import SIDE, all_labels, row, toy_resume, toy_session

# Each author has an object, and half of the picture.
OWN = {"ann": (1, 0), "bob": (2, 6)}
moves = st.tuples(st.sampled_from([*OWN]), st.sampled_from(["click", "brush", "negative", "undo", "redo"]))


@settings(max_examples=40)
@given(st.lists(st.tuples(moves, st.integers(0, 2), st.integers(1, 4)), max_size=14))
def test_undoing_among_others_equals_never_having_made_the_edit(script):
    (session, _), done, undone = toy_session(3), {x: [] for x in OWN}, {x: [] for x in OWN}
    for (author, action), frame, y in script:
        object_id, top = OWN[author]
        if action in ("undo", "redo"):
            source, target = (done, undone) if action == "undo" else (undone, done)
            assert bool(getattr(session, f"next_{action}")(author)) == bool(source[author])
            if source[author]:
                getattr(session, action)(author)
                target[author].append(source[author].pop())
        elif action != "negative" or done[author]:
            point = y, top + y
            prompt = Brush(object_id, [point], 1) if action == "brush" else Click(object_id, point, action != "click")
            session.annotate(frame, prompt, author=author)
            done[author], undone[author] = [*done[author], (frame, prompt)], []
    expected, _ = toy_session(3)
    for frame, prompt in (*done["ann"], *done["bob"]):
        expected.annotate(frame, prompt)
    # A further edit imposes the prompts that stand, so it shows any that an undo has left behind.
    for each in session, expected:
        for frame in range(3):
            each.annotate(frame, Click(3, (11, 0)))
    assert session.annotated == expected.annotated and np.array_equal(all_labels(session), all_labels(expected))


def test_undo_leaves_another_author_s_object_round_and_class(tmp_path):
    session, _ = toy_session(5)
    session.annotate(0, row(1, 1), author="ann")
    session.annotate(0, Scribble(2, [(0, 5), (11, 5)]), author="bob")
    session.set_class(2, "dog")
    assert session.next_undo("ann") == ("mask", [0], [1], False, None) and not session.can_undo
    list(session.propagate())
    assert session.next_undo("ann").propagated
    session.undo("ann")
    assert session.classes == {2: "dog"} and (all_labels(session)[:, 5] == 2).all() and session.pending == 0
    session.save(tmp_path / "work.gis")
    assert np.array_equal(all_labels(toy_resume(tmp_path / "work.gis", session.video)), all_labels(session))
    assert session.next_redo("ann") == ("mask", [0], [1], True, None) and session.next_redo("bob") is None
    session.redo("ann")
    assert (all_labels(session)[:, 1] == 1).all()


def test_undo_and_redo_are_refused_while_they_would_harm_another_s_work():
    session, _ = toy_session(5)
    session.annotate(0, row(1, 1), author="ann")
    session.annotate(3, row(1, 2), author="bob")
    with pytest.raises(InputError, match="cannot undo: someone else has changed object 1"):
        session.undo("ann")
    session.undo("bob")
    session.undo("ann")
    with pytest.raises(InputError, match="cannot redo"):
        session.redo("bob")
    session.redo("ann")

    session.annotate(0, Brush(0, [(5, 1)], 1), author="ann")
    session.annotate(0, Brush(2, [(5, 1)], 0), author="bob")
    assert session.next_undo("ann")[::4] == ("erase", "someone else has changed object 2 since")


def test_joined_edits_are_one_step():
    session, _ = toy_session(50)
    session.annotate(0, Click(1, (3, 3)))
    before = all_labels(session)
    for frame in range(40):
        session.annotate(frame, [row(1, 1), row(2 + frame % 2, 5)], joined=frame > 0)
    after = all_labels(session)
    assert session.next_undo()[:3] == ("series", [*range(40)], [1, 2, 3])
    session.undo()
    assert session.annotated == {1: [0]} and np.array_equal(all_labels(session), before)
    session.redo()
    assert np.array_equal(all_labels(session), after)


@pytest.mark.parametrize("frame", [0, 2])
@pytest.mark.parametrize(
    "prompt",
    [Brush(0, [(5, 5)], 3), Brush(2, [(5, 5)], 3), Scribble(2, [(5, 0), (5, 11)]), Mask(2, np.eye(SIDE)), "spread"],
)
def test_a_locked_object_keeps_its_pixels_and_its_round(prompt, frame):
    session, model = toy_session(4)
    session.annotate(0, [row(1, 5), row(3, 6)])
    list(session.propagate())
    if prompt == "spread":
        prompt, model.annotate = Click(2, (0, 0)), lambda _: Annotation(np.full((SIDE, SIDE), 2), {1: (), 2: (), 3: ()})
    labels = session.annotate(frame, prompt, locked=[1])
    assert np.array_equal(labels == 1, row(1, 5).mask) and (labels[6] != 3).any()
    assert session.annotated[1] == [0] and not session.lanes[1].outdated.any()


def test_prompts_that_a_lock_leaves_nothing_of_are_refused():
    session, _ = toy_session(2)
    session.annotate(0, row(1, 5))
    for prompt, cause in (Absent(1), "object 1 is locked"), (Click(2, (4, 5)), "only on objects that are locked"):
        with pytest.raises(InputError, match=cause):
            session.annotate(0, prompt, locked=[1])


def test_endless_prompts_are_refused_at_the_limit():
    with pytest.raises(InputError, match="too many objects"):
        toy_session(2)[0].annotate(0, (Click(i, (1, 1)) for i in count(1)))


def test_masks_that_a_stopped_round_has_yet_to_replace_are_marked_and_not_suggested():
    session, _ = toy_session(60)
    session.annotate(0, row(1, 1))
    assert session.suggestions(4, pending=False) == [(0, 1, "doubt")]
    list(session.propagate())
    assert all(20 <= each.frame < 30 for each in session.suggestions(4, range(20, 30)))
    session.annotate(0, row(1, 2))
    list(islice(session.propagate(), 20))
    assert np.flatnonzero(session.lanes[1].outdated).tolist() == [*range(21, 60)] and max(session.suggest(9)) <= 20
    assert session.pending_among(range(15, 30)) == len(list(session.propagate(range(15, 30)))) == 9


@pytest.mark.parametrize("format", FORMATS)
def test_an_export_of_a_range_counts_up_to_1_and_can_be_cancelled(tmp_path, format):
    (session, _), shares = toy_session(9), []
    session.annotate(2, row(1, 1))
    list(session.propagate(range(5)))
    session.export(f"{tmp_path}/whole/", format, frames=range(1, 5), on_progress=shares.append)
    assert shares == sorted(shares) and shares[0] <= 0.25 and shares[-1] == 1

    def cancel(share):
        raise InputError("cancelled")

    with pytest.raises(InputError, match="cancelled"):
        session.export(f"{tmp_path}/cut/", format, frames=range(1, 5), on_progress=cancel)
    assert not [*(tmp_path / "cut").iterdir()]
