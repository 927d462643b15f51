"""Calm frames, filled in between key frames."""

from itertools import islice

import numpy as np
import pytest
from PIL import Image

from gis_engine import Mask
from gis_engine.errors import UnreadableFrameError
from gis_engine.masks.stored import PredictedMask
from gis_engine.prompts import masks_from_labels
from tests.colour_model import colour_engine, discs
from tests.session.test_following import finish, worst
from tests.toy_model import all_labels

CALM = [[(1, 150 + 3 * t, 150 + t * t // 20, 40)] for t in range(21)]


@pytest.mark.parametrize("start", [0, 9, 20])
def test_a_calm_video_needs_the_model_on_few_frames(start):
    frames, truth = discs(*CALM)
    engine, encoded = colour_engine(key_spacing=8)
    session = engine.open(frames)
    session.annotate(start, masks_from_labels(truth[start]))
    order = [*range(start - 1, -1, -1), *range(start + 1, 21)]
    assert [(result.frame, session.pending) for result in session.propagate()] == [
        (t, 19 - k) for k, t in enumerate(order)
    ]
    assert worst(all_labels(session), truth) > 0.95 and len(encoded) <= 7
    # A filled frame is never trusted more than its key frames.
    assert all(0.8 < session.scores[t] <= np.float32(0.9) for t in order)


@pytest.mark.parametrize("frame", [5, 6, 10])
@pytest.mark.parametrize(
    "odd",
    [
        lambda disc: [],
        lambda disc: [disc, (9, disc[1] + 20, disc[2], 18)],
        lambda disc: [disc, (1, disc[1] + 42, disc[2], 16)],
        lambda disc: [(1, 500, 250, 40)],
    ],
    ids=["a blink", "something in front", "a new part", "a jump"],
)
def test_what_shows_for_one_frame_is_not_missed(frame, odd):
    frames, truth = discs(*CALM[:frame], odd(*CALM[frame]), *CALM[frame + 1 : 14])
    truth[truth == 9] = 0

    assert worst(all_labels(finish(colour_engine(key_spacing=8)[0], frames, truth)), truth) > 0.94


def test_an_object_that_is_away_is_caught_on_the_one_frame_that_shows_it():
    frames, truth = discs([(1, 100, 100, 9)], *[[]] * 17, [(1, 500, 300, 9)], *[[]] * 6)
    engine, encoded = colour_engine(key_spacing=8, crops=())
    assert worst(all_labels(finish(engine, frames, truth)), truth) > 0.8 and len(encoded) < 18


def test_a_fast_small_object_gets_the_model_on_every_frame():
    frames, truth = discs(*([(1, 50 + 20 * t, 100 + 25 * (t % 3), 5)] for t in range(12)))
    session = finish(colour_engine(key_spacing=8)[0], frames, truth)
    assert all(session._pipeline.view_of(session._state.masks(t)[1]) for t in range(1, 12))
    assert worst(all_labels(session), truth) > 0.8


def test_key_frames_move_apart_again_when_the_video_calms():
    wild = [[(1, 150, 150, 25 + 15 * (t % 2) + 8 * (t % 3))] for t in range(6)]
    frames, truth = discs(*wild, *CALM)
    engine, encoded = colour_engine(key_spacing=8)
    assert worst(all_labels(finish(engine, frames, truth)), truth) > 0.94 and len(encoded) < 17


def test_a_later_round_keeps_the_key_frames():
    frames, truth = discs(*CALM)
    engine, encoded = colour_engine(key_spacing=8)
    session = finish(engine, frames, truth)
    session.annotate(20, Mask(1, truth[20] == 1))
    encoded.clear()
    list(session.propagate())
    # The new annotated frame's crop, and the frame before the old one, where the round ends.
    assert worst(all_labels(session), truth) > 0.95 and len(encoded) == 2


@pytest.mark.parametrize("done", [1, 3, 4, 6, 7, 9])
def test_work_that_is_saved_between_key_frames_goes_on_exactly(tmp_path, done):
    frames, truth = discs(*CALM[:7], [(1, 180, 150, 50)], *CALM[8:16])
    engine, _ = colour_engine(key_spacing=8)
    session = engine.open(frames)
    session.annotate(0, masks_from_labels(truth[0]))
    list(islice(session.propagate(), done))
    session.save(tmp_path / "work.gis")
    resumed = engine.resume(tmp_path / "work.gis", frames)
    for theirs, ours in zip(session.propagate(), resumed.propagate(), strict=True):
        assert (theirs.frame, theirs.score) == (ours.frame, ours.score) and (theirs.logits(1) == ours.logits(1)).all()


def test_only_the_frames_asked_for_are_filled():
    frames, truth = discs(*CALM)
    session = colour_engine(key_spacing=8)[0].open(frames)
    session.annotate(0, masks_from_labels(truth[0]))
    next(session.propagate())
    asked = [2, 3, 7, 8, 9, 10, 15]
    assert [result.frame for result in session.propagate(asked)] == asked and session.pending == 12
    list(session.propagate())
    assert worst(all_labels(session), truth) > 0.95


def test_a_frame_that_will_not_decode_is_reported_and_not_filled(tmp_path):
    frames, truth = discs(*CALM[:10])
    for t, picture in enumerate(frames):
        Image.fromarray(picture).save(tmp_path / f"{t:02d}.png", compress_level=0)
    (tmp_path / "03.png").write_bytes((tmp_path / "03.png").read_bytes()[:200])
    session = colour_engine(key_spacing=8)[0].open(tmp_path)
    session.annotate(0, masks_from_labels(truth[0]))
    errors = []
    assert [result.frame for result in session.propagate(on_unreadable=errors.append)] == [1, 2, *range(4, 10)]
    assert [type(error).__mro__[1] for error in errors] == [UnreadableFrameError] and session.unreadable == [3]
    assert worst(np.delete(all_labels(session), 3, 0), np.delete(truth, 3, 0)) > 0.95


@pytest.mark.parametrize("start", [0, 11])
def test_a_cut_gets_a_look_at_the_whole_frame_and_is_suggested(start):
    # On one side of it, a second part of the object lies far beyond its crop.
    frames, truth = discs(
        *([*shown, *[(1, 550, 80, 30)] * (t >= 6 if start == 0 else t < 6)] for t, shown in enumerate(CALM[:12]))
    )
    frames[6:][truth[6:] == 0] += 70
    engine, _ = colour_engine(key_spacing=8)
    session, cut = finish(engine, frames, truth, start), 5 if start else 6
    assert worst(all_labels(session), truth) > 0.9 and session.suggestions(1)[0] == (cut, 1, "cut")
    order = range(start, 11 - start, -1 if start else 1)
    tracker = engine.track(frames[start], truth[start])
    assert [t for t in order[1:] if tracker.step(frames[t]).score < 0.5] == [cut]


def test_a_later_round_leaps_while_it_changes_nothing_but_carries_a_change_to_every_frame():
    frames, truth = discs(*([(1, 100 + 6 * t, 100 + 4 * (t % 3), 20 + 4 * (t % 2) + 2 * (t % 3))] for t in range(21)))
    engine, _ = colour_engine(key_spacing=8)
    session = finish(engine, frames, truth)

    def redone(frame):
        """On how many frames the model ran."""
        before = [session._state.masks(t)[1] for t in range(21)]
        session.annotate(frame, Mask(1, truth[frame] == 1))
        masks = {result.frame: session._state.masks(result.frame)[1] for result in session.propagate()}
        return sum(x.levels is not before[t].levels for t, x in masks.items() if session._pipeline.view_of(x))

    assert redone(20) <= 6 and worst(all_labels(session), truth) > 0.85
    # As if the last round had lost the object, on all the frames and then on one.
    for lost in range(1, 20), [11]:
        track = session._state.tracks[1]
        for t in lost:
            track.store(
                t,
                PredictedMask.of(np.full(track.masks[t].plane.shape, -9.0), track.masks[t].plane, 0.2, np.ones((4, 4))),
            )
        redone(20)
        assert worst(all_labels(session), truth) > 0.85
