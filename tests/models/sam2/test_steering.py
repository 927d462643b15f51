"""A person can steer the mask: prompts change the thing that they point at, and keep the rest."""

import cv2
import numpy as np
import pytest

from gis_engine import Box, Brush, Click, Mask, Scribble
from gis_engine.evaluation.metrics import region_similarity as iou
from gis_engine.integrations.cvat.interaction import Interaction
from gis_engine.models.sam2.points import PointPrompts, point_arrays
from gis_engine.prompts import Size

SIZE = 360, 640
GRASS, RED, BLUE, CREAM, SLATE = (80, 125, 85), (205, 60, 45), (45, 70, 190), (230, 215, 190), (85, 90, 115)


def paint(*layers, size=SIZE):
    """Each layer is a bool mask and its colour, and gets a grain of its own."""
    random, picture = np.random.default_rng(1), np.zeros((*size, 3))
    for mask, colour in [(np.ones(size, bool), GRASS), *layers]:
        grain = sum(cv2.resize(random.normal(size=np.floor_divide(size, k)), size[::-1]) for k in (3, 15))
        picture[mask] = colour + 10 * grain[mask][:, None]
    return picture.clip(0, 255).astype(np.uint8)


def block(x0, y0, x1, y1):
    mask = np.zeros(SIZE, bool)
    mask[y0:y1, x0:x1] = True
    return mask


def disc(x, y, radius, size=SIZE):
    rows, columns = np.indices(size)
    return np.hypot(columns - x, rows - y) <= radius


HEAD, SHIRT = disc(320, 58, 24), block(272, 80, 368, 180)
TROUSERS = block(276, 180, 364, 335) & ~block(312, 235, 328, 335)
FIGURE, PORTRAIT = HEAD | SHIRT | TROUSERS, paint((HEAD, CREAM), (SHIRT, RED), (TROUSERS, SLATE))
PARTS = (320, 130), (320, 205), (320, 56)


def test_clicks_gather_a_figure_of_parts_here_and_in_cvat(engine):
    session, interaction = engine.open([PORTRAIT]), Interaction(engine, PORTRAIT)
    masks = [session.annotate(0, Click(1, point)) == 1 for point in PARTS]
    assert iou(masks[-1], FIGURE) > 0.9
    # The fourth request takes a point back, and the fifth is of another object.
    for count in 1, 2, 3, 2:
        ((*runs, left, top, right, bottom),) = interaction.answer(PARTS[:count], [], None)
        expected = masks[count - 1][top : bottom + 1, left : right + 1]
        assert np.array_equal(np.repeat(np.arange(len(runs)) % 2, runs), expected.ravel())
        assert expected.sum() == masks[count - 1].sum()
    assert interaction.answer(PARTS[2:], PARTS[:1], None) == Interaction(engine, PORTRAIT).answer(
        PARTS[2:], PARTS[:1], None
    )


def test_a_negative_click_takes_a_part_from_a_given_mask(engine):
    session = engine.open([PORTRAIT])
    session.annotate(0, Mask(1, FIGURE))
    left = session.annotate(0, Click(0, PARTS[1])) == 1
    assert left[TROUSERS].mean() < 0.05 and left[HEAD | SHIRT].mean() > 0.97


@pytest.mark.parametrize("fault", ["half is missing", "half is a neighbour"])
def test_two_prompts_repair_a_propagated_mask_that_is_half_wrong(engine, fault):
    neighbour = disc(432, 150, 68) & ~FIGURE
    picture = paint((neighbour, BLUE), (HEAD, CREAM), (SHIRT, RED), (TROUSERS, SLATE))
    session = engine.open([picture, picture])
    session.annotate(0, Mask(1, HEAD | SHIRT if fault == "half is missing" else FIGURE | neighbour))
    assert iou(next(session.propagate()).labels == 1, FIGURE) < 0.7
    for point in [(320, 205), (294, 290)] if fault == "half is missing" else [(435, 150), (480, 150)]:
        labels = session.annotate(1, Click(1, point, negative=fault != "half is missing"))
    assert iou(labels == 1, FIGURE) > 0.9


def test_a_click_removes_a_stray_part_that_spans_two_things(engine):
    thing, stray = disc(180, 180, 70), disc(470, 150, 30)
    session = engine.open([paint((thing, RED), (block(420, 110, 475, 190), CREAM), (block(475, 110, 530, 190), SLATE))])
    session.annotate(0, Mask(1, thing | stray))
    assert np.array_equal(session.annotate(0, Click(0, (466, 153))) == 1, thing)


def test_a_stroke_through_specks_clears_them_and_no_others(engine):
    thing, far = disc(180, 180, 70), disc(420, 300, 3)
    specks = np.any([disc(380 + 14 * n, 100 + 6 * (-1) ** n, 2 + n % 2) for n in range(10)], 0)
    session = engine.open([paint((thing, RED))])
    session.annotate(0, Mask(1, thing | far | specks))
    assert np.array_equal(session.annotate(0, Scribble(0, [(370, 100), (520, 101)])) == 1, thing | far)


def test_a_box_on_another_object_takes_what_it_encloses(engine):
    session = engine.open([PORTRAIT])
    session.annotate(0, Mask(1, FIGURE))
    labels = session.annotate(0, Box(2, (272, 80, 368, 180)))
    assert iou(labels == 2, SHIRT) > 0.9 and iou(labels == 1, HEAD | TROUSERS) > 0.9


def test_strokes_along_straps_take_the_straps_and_not_the_wearer(engine):
    straps = block(284, 80, 294, 180) | block(346, 80, 356, 180)
    session = engine.open([paint((HEAD, CREAM), (SHIRT, RED), (TROUSERS, SLATE), (straps, BLUE))])
    session.annotate(0, Mask(1, FIGURE))
    labels = session.annotate(0, [Scribble(2, [(x, 85), (x, 175)]) for x in (289, 351)])
    assert iou(labels == 2, straps) > 0.7 and iou(labels == 1, FIGURE & ~straps) > 0.9


def test_a_stroke_down_a_mistaken_object_gives_all_of_it_the_new_id(engine):
    session = engine.open([PORTRAIT])
    session.annotate(0, Mask(1, FIGURE))
    labels = session.annotate(0, Scribble(2, [(320, 50), (320, 200), (294, 230), (294, 320)]))
    assert iou(labels == 2, FIGURE) > 0.9


def test_a_negative_prompt_speaks_of_one_object_only(engine):
    session = engine.open([PORTRAIT])
    before = session.annotate(0, [Mask(1, HEAD | SHIRT), Mask(2, TROUSERS)])
    assert np.array_equal(session.annotate(0, Scribble(1, [(290, 200), (350, 210)], negative=True)), before)


def test_a_brush_sets_exactly_its_pixels_and_they_outlast_later_corrections(engine):
    session = engine.open([PORTRAIT])
    session.annotate(0, Mask(1, SHIRT))
    labels = session.annotate(0, [Brush(1, [(370, 100)], 9), Brush(0, [(320, 182)], 12)])
    assert np.array_equal(labels == 1, (SHIRT | disc(370, 100, 9)) & ~disc(320, 182, 12))
    labels = session.annotate(0, Click(1, (300, 215)))
    assert labels[TROUSERS].mean() > 0.8 and labels[disc(370, 100, 9)].all() and not labels[disc(320, 182, 12)].any()


@pytest.mark.parametrize(("size", "radius"), [((1080, 1920), 4), ((2160, 3840), 25)])
def test_a_small_object_in_a_large_frame_is_outlined_on_a_crop(engine, size, radius):
    near, ball = disc(100, 100, radius, (200, 200)), np.zeros(size, bool)
    ball[400:600, 600:800] = near
    picture = cv2.resize(paint(), size[::-1])
    picture[ball] = CREAM
    assert iou(engine.open([picture]).annotate(0, Click(1, (700, 500))) == 1, ball) > 0.85


def test_every_click_reaches_the_decoder_however_near_to_another():
    stroke, clicks = np.array([(x, 5) for x in range(300)]), np.array([(100, 9), (102, 9), (104, 9)])
    points, kinds = point_arrays(PointPrompts(np.concatenate([stroke, clicks]), clicks[:0]), Size(*SIZE))
    given = np.rint(points[kinds == 1] * SIZE[::-1] - 0.5)
    assert given[-3:].tolist() == clicks.tolist() and 3 < len(given[:-3]) <= 12


@pytest.mark.parametrize("size", [(1, 1), (2, 300), (37, 23)])
def test_any_prompts_in_any_order_keep_their_word(engine, size):
    random, session = np.random.default_rng(size), engine.open([cv2.resize(PORTRAIT, size[::-1])])
    session.annotate(0, Click(1, (0, 0)))
    for turn in range(6):
        points = random.integers(size[::-1], size=(1 + turn % 3, 2))
        object_id, negative = [(2, False), (1, True), (0, False)][random.integers(3)]
        box = [Box(1, (0, 0, *points[0] + 1))] if turn == 3 else []
        labels = session.annotate(0, [*box, Scribble(object_id, points, negative)])
        assert ((labels[points[:, 1], points[:, 0]] == object_id) != negative).all()
