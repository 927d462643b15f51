"""Prompts as pixels, against plain pixel-by-pixel rules."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gis_engine import Box, Brush, Click, GisError, Scribble
from gis_engine.masks.views import crop_box, crops_by_id
from gis_engine.prompts import MAX_ID, Size
from gis_engine.raster_prompts import read_prompts
from tests.toy_model import SIDE, row, toy_frames, toy_resume, toy_session

SIZE = Size(SIDE, SIDE)
points = st.tuples(st.integers(0, SIDE - 1), st.integers(0, SIDE - 1))
paths, ids = st.lists(points, min_size=1, max_size=3), st.sampled_from([0, 1, MAX_ID])


def pixels_of(prompt):
    line = read_prompts(Scribble(1, prompt.points), SIZE).strokes[1]
    ys, xs = np.indices(SIZE)[..., None]
    return ((xs - line[:, 0]) ** 2 + (ys - line[:, 1]) ** 2).min(2) <= getattr(prompt, "radius", 0) ** 2


@given(st.integers(1, 9), st.integers(1, 9), st.integers(0, 99))
def test_crops_are_each_ids_pixels(height, width, seed):
    labels = np.random.default_rng(seed).choice([0, 0, 0, 3, 700, MAX_ID], (height, width))
    crops = crops_by_id(labels)
    assert list(crops) == np.unique(labels[labels > 0]).tolist()
    assert all(
        crop.region == crop_box(labels == i) and (crop.full() == (labels == i)).all() for i, crop in crops.items()
    )


brushes = st.builds(Brush, ids, paths, st.sampled_from([0, 1, 1.5, 2, 5]))
strokes = st.builds(Scribble, ids, paths) | st.builds(Scribble, st.just(1), paths, st.just(True))


@given(st.lists(brushes | strokes, max_size=6))
def test_each_prompt_sets_exactly_its_pixels_and_the_latest_wins(prompts):
    session, _ = toy_session(1)
    expected = session.annotate(0, row(1, 3)).astype(np.int32)
    for prompt in prompts:
        if getattr(prompt, "negative", False):
            expected[pixels_of(prompt) & (expected == prompt.id)] = 0
        else:
            expected[pixels_of(prompt)] = prompt.id
        np.testing.assert_array_equal(session.annotate(0, prompt), expected)


def test_a_brushed_patch_stands_until_a_stroke_on_it_says_otherwise():
    standing = read_prompts([Brush(1, [(2, 2)], 1), Brush(1, [(8, 8)], 1)], SIZE).over(None, np.zeros(SIZE))
    standing = read_prompts([Click(1, (2, 2)), Click(1, (8, 9), negative=True)], SIZE).over(standing, np.zeros(SIZE))
    assert (standing.brushed[1].full() == pixels_of(Brush(1, [(2, 2)], 1))).all()


def test_what_stands_on_a_frame_is_saved(tmp_path):
    session, _ = toy_session(2)
    session.annotate(1, [Box(1, (1, 1, 6, 7)), Click(1, (3, 3), True), Brush(0, [(5, 5)], 2), Click(2, (9, 9))])
    session.save(tmp_path / "a.gis")
    resumed = toy_resume(tmp_path / "a.gis", toy_frames(2))
    np.testing.assert_equal(vars(resumed._state.prompts[1]), vars(session._state.prompts[1]))
    assert all(vars(resumed._state.prompts[1])[kind] for kind in ("strokes", "negatives", "boxes", "brushed"))


def test_a_box_that_reaches_past_the_edge_is_clipped():
    assert read_prompts(Box(1, (-3, 4, 8.5, 15)), SIZE).boxes == {1: (0, 4, 8.5, 12)}


def test_brushes_that_would_take_minutes_are_refused_at_once():
    with pytest.raises(GisError, match="the limit for one call"):
        read_prompts([Brush(1, [(4000, 4000)], 4000)] * 99, Size(8000, 8000))
