"""A tracker that gains, corrects and drops objects between frames."""

import gc
import weakref

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gis_engine import Absent, Box, Click, Engine, Mask
from gis_engine.errors import InputError
from gis_engine.evaluation.made_clips import aquarium
from gis_engine.evaluation.metrics import region_similarity
from gis_engine.prompts import Size
from tests.runtimes.exports import small_paper_weights
from tests.toy_model import SIDE, row, toy_engine, toy_frames

IDS = st.integers(1, 3)
EDITS = st.just(("step",)) | st.tuples(st.just("remove"), IDS) | st.tuples(st.just("put"), IDS, st.integers(0, 3))


def toy_tracker(frame):
    return toy_engine(on_segmenter=lambda segmenter: setattr(segmenter, "join", torch.cat)).track(frame)


@settings(max_examples=60)
@given(st.lists(EDITS, max_size=14))
def test_each_object_follows_its_own_last_edit(edits):
    (frame,), rows = toy_frames(1), {}
    tracker = toy_tracker(frame)
    for kind, *arguments in [*edits, ("step",)]:
        if kind == "put":
            rows[arguments[0]] = 4 * (arguments[0] - 1) + arguments[1]
            labels = tracker.annotate(row(arguments[0], rows[arguments[0]]))
        elif kind == "step":
            labels = tracker.step(frame).labels
        elif rows.pop(arguments[0], None) is None:
            with pytest.raises(InputError, match="no object"):
                tracker.remove(arguments[0])
            continue
        else:
            tracker.remove(arguments[0])
            continue
        expected = np.zeros((SIDE, SIDE), int)
        expected[list(rows.values())] = np.array(list(rows))[:, None]
        assert np.array_equal(labels, expected) and tracker.objects == sorted(rows)


def test_it_lets_go_of_old_frames_and_old_corrections():
    tracker, pictures = toy_tracker(toy_frames(1)[0]), []
    for t, frame in enumerate(toy_frames(30)):
        tracker.annotate(row(1, t % SIDE))
        tracker.step(frame)
        pictures.append(weakref.ref(tracker._frame.picture()))
    gc.collect(0)
    assert sum(picture() is not None for picture in pictures) == 1 and list(tracker._conditioning[1]) == [0, 28, 29]
    assert tracker.first_labels[0].all() and not tracker.first_labels[1:].any()


def test_a_bad_prompt_changes_nothing():
    tracker = toy_tracker(frame := toy_frames(1)[0])
    tracker.annotate(row(1, 2))
    with pytest.raises(InputError, match="no object 2"):
        tracker.annotate([row(3, 2), Click(2, (1, 1), negative=True)])
    assert np.array_equal(tracker.step(frame).labels == 1, row(1, 2).mask)
    tracker.annotate(row(1, 5))
    tracker.release_frame()
    with pytest.raises(InputError, match="let go"):
        tracker.annotate(row(1, 7))
    assert np.array_equal(tracker.step(frame).labels == 1, row(1, 5).mask)


def test_a_new_object_leaves_the_others_memory_alone(engine, clip):
    frames = [engine.encode(frame) for frame in clip.frames[:4]]
    alone, tracker = engine.track(frames[0], [Mask(1, clip.labels[0] == 1)]), engine.track(frames[0])
    tracker.annotate(Mask(1, clip.labels[0] == 1))
    alone.step(frames[1]), tracker.step(frames[1])
    tracker.annotate(Click(2, np.argwhere(clip.labels[1] == 2).mean(0)[::-1]))
    expected, result = alone.step(frames[2]), tracker.step(frames[2])
    assert np.abs(result.logits(1) - expected.logits(1)).mean() < 0.02
    assert region_similarity(result.labels == 2, clip.labels[2] == 2) > 0.8
    assert not (tracker.annotate(Absent(2)) == 2).any()
    tracker.remove(2)
    assert np.unique(tracker.step(frames[3]).labels).tolist() == [0, 1]


def test_the_paper_model_gains_an_object(tmp_path):
    clip = aquarium(3, Size(48, 64))
    tracker = Engine("paper", small_paper_weights(tmp_path, "ldm")).track(
        clip.frames[0], [Mask(1, clip.labels[0] == 1)]
    )
    tracker.step(clip.frames[1])
    tracker.annotate(Mask(2, clip.labels[1] == 2))
    assert tracker.step(clip.frames[2]).logits(2).shape == (48, 64) and tracker.objects == [1, 2]


@pytest.mark.parametrize("encoded", [False, True])
def test_an_idle_tracker_holds_no_picture(engine, clip, encoded):
    picture = clip.frames[0].repeat(3, 0).repeat(3, 1)
    tracker = engine.track(engine.encode(picture) if encoded else picture, [Box(1, (100, 100, 400, 300))])
    held = weakref.ref(tracker._frame.picture())
    tracker.release_frame()
    assert held() is None
