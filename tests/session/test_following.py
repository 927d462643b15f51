"""Crops that follow the objects."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gis_engine import Absent, Mask
from gis_engine.evaluation.metrics import region_similarity as iou
from gis_engine.masks.views import Crop
from gis_engine.models.sam2.settings import QUALITIES
from gis_engine.prompts import Size, masks_from_labels
from gis_engine.session.framing import Bearing, Framing
from tests.colour_model import CROPS, WHOLE, colour_engine, discs
from tests.toy_model import all_labels


def finish(engine, frames, truth, start=0):
    session = engine.open(frames)
    session.annotate(start, masks_from_labels(truth[start]))
    list(session.propagate())
    return session


def worst(labels, truth):
    return min(iou(a == i, b == i) for a, b in zip(labels, truth, strict=True) for i in np.unique(truth)[1:])


@pytest.mark.parametrize("lookahead", [0, 2])
def test_a_small_object_is_drawn_finely_for_less_work(lookahead):
    frames, truth = discs(*([(1, 100 + 4 * t, 80 + 2 * t, 6)] for t in range(10)))
    engine, encoded = colour_engine(lookahead=lookahead)
    assert worst(all_labels(finish(engine, frames, truth, 4)), truth) > 0.95
    assert encoded == [WHOLE, *[CROPS[0]] * 10]
    assert worst(all_labels(finish(colour_engine(crops=())[0], frames, truth, 4)), truth) < 0.9


def test_a_device_that_works_ahead_keeps_whole_frames_for_a_large_object():
    frames, truth = discs(*([(1, 200 + 5 * t, 180, 110)] for t in range(5)))
    engine, encoded = colour_engine(key_spacing=4, lookahead=2)
    assert worst(all_labels(finish(engine, frames, truth)), truth) > 0.95 and encoded == [WHOLE] * 5


@pytest.mark.parametrize(
    "then",
    [[(1, 132, 100, 14)], [(1, 150, 100, 14)], [(1, 560, 300, 14)], [(1, 100, 100, 90)]],
    ids=["across the crop's edge", "just beyond it", "far away", "suddenly large"],
)
def test_an_object_that_leaves_its_crop_is_found_whole_on_that_frame(then):
    frames, truth = discs(*[[(1, 100, 100, 14)]] * 3, then, then)
    assert worst(all_labels(finish(colour_engine()[0], frames, truth)), truth) > 0.85


def test_an_object_is_found_wherever_it_returns():
    frames, truth = discs(*[[(1, 100, 100, 14)]] * 2, [], [], *[[(1, 500, 250, 14)]] * 2)
    assert worst(all_labels(finish(colour_engine()[0], frames, truth)), truth) > 0.85


def test_an_object_that_was_marked_absent_is_sought_everywhere():
    frames, truth = discs([(1, 100, 100, 14)], [], [], [(1, 500, 250, 14)])
    session = finish(colour_engine()[0], frames, truth)
    session.annotate(1, Absent(1))
    list(session.propagate())
    assert worst(all_labels(session), truth) > 0.85


def test_objects_share_a_view_while_they_are_near():
    apart = [*range(12, 200, 24), *range(204, 0, -24)]
    frames, truth = discs(*([(1, 320 - d, 180, 8), (2, 320 + d, 180, 8)] for d in apart))
    session = finish(colour_engine()[0], frames, truth)
    assert worst(all_labels(session), truth) > 0.9
    views = [len({mask.plane for mask in session._state.masks(t).values()}) for t in range(1, len(apart))]
    assert (views[0], views[8], views[-1]) == (1, 2, 1)


@pytest.mark.parametrize("cache_bytes", [0, 60_000, 1 << 24])
def test_a_later_round_uses_the_same_views_whatever_the_cache_holds(cache_bytes):
    frames, truth = discs(*([(1, 100 + 3 * t, 80, 10)] for t in range(10)))
    engine, encoded = colour_engine(cache_bytes=cache_bytes)
    session = finish(engine, frames, truth)
    before = [session._state.masks(t)[1].plane for t in range(1, 9)]
    session.annotate(9, Mask(1, truth[9] == 1))
    encoded.clear()
    list(session.propagate())
    assert [session._state.masks(t)[1].plane for t in range(1, 9)] == before
    assert len(encoded) == (1 if cache_bytes else 10)  # The new annotated frame's crop.


def test_frames_that_were_encoded_in_idle_time_are_not_encoded_again():
    frames, truth = discs(*([(1, 200 + 5 * t, 180, 70)] for t in range(5)))
    engine, encoded = colour_engine()
    session = engine.open(frames)
    list(session.encode_ahead())
    session.annotate(0, masks_from_labels(truth[0]))
    list(session.propagate())
    # The one crop is the annotated frame's, for a memory that later crops would need.
    assert worst(all_labels(session), truth) > 0.95 and encoded[:5] == [WHOLE] * 5 and len(encoded) == 6


def test_a_tracker_follows_objects_that_join_and_go():
    frames, truth = discs(*([(1, 100 + 9 * t, 80, 6), (2, 500 - 9 * t, 280, 6)] for t in range(7)))
    engine, encoded = colour_engine(key_spacing=4)
    tracker = engine.track(frames[0], [Mask(1, truth[0] == 1)])
    assert worst([tracker.step(frames[t]).labels for t in (1, 2)], truth[1:3] * (truth[1:3] == 1)) > 0.95
    tracker.annotate(Mask(2, truth[2] == 2))
    assert worst([tracker.step(frames[t]).labels for t in (3, 4)], truth[3:5]) > 0.95
    tracker.remove(1)
    assert worst([tracker.step(frames[t]).labels for t in (5, 6)], truth[5:] * (truth[5:] == 2)) > 0.95
    assert encoded.count(WHOLE) == 2


def test_a_bars_thickness_is_its_width():
    bar = np.zeros((300, 400), bool)
    bar[np.abs(np.subtract.outer(np.arange(300), np.arange(400) * 0.4 + 50)) < 5 * math.hypot(1, 0.4)] = True
    assert Bearing.of(Crop.of(bar), Size(300, 400)).thickness == pytest.approx(10, rel=0.1)


@given(
    st.sampled_from(list(QUALITIES)),
    st.builds(Size, st.integers(1, 4000), st.integers(1, 4000)),
    st.lists(st.tuples(*[st.floats(0, 1)] * 4), min_size=1, max_size=20),
)
def test_a_plan_shows_each_object_once_within_the_frame_and_the_budget(quality, size, boxes):
    settings = QUALITIES[quality]
    framing, wanted = Framing(size, settings.picture_size(size), settings.shortcuts(size, False)), {}
    for i, (y, x, height, width) in enumerate(boxes):
        extent = np.maximum(np.multiply((height, width), size) * height**2, 1)
        centre = extent / 2 + np.multiply((y, x), size - extent)
        wanted[i] = Bearing(tuple(centre), tuple(extent), extent.min() / 2, tuple(1.5 * extent))
    shots = framing.plan(wanted)
    assert sorted(i for shot in shots for i in shot.objects) == list(wanted)
    assert sum(math.prod(shot.view.picture) for shot in shots) <= 2 * math.prod(framing.whole.picture)
    for view, objects, _ in shots:
        low, high = np.array(view[:2]), np.add(view[:2], view[2:4])
        assert (low >= 0).all() and (high <= size).all()
        for centre, extent, *_ in map(wanted.get, objects):
            half = np.divide(extent, 2) - 1
            assert (low <= centre - half).all() and (centre + half <= high).all()
