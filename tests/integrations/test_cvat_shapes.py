import pickle

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from skimage.draw import polygon2mask

from gis_engine import Box
from gis_engine.errors import InputError
from gis_engine.integrations.cvat.conversions import (
    interaction_prompts,
    mask_points,
    polygon_points,
    polygon_prompt,
    rgb,
)
from gis_engine.io.shapes import shapes_in
from gis_engine.prompts import Size
from gis_engine.raster_prompts import read_prompts
from gis_engine.torch_private import tree_leaves
from tests.toy_model import row, toy_engine, toy_frames

MASKS = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=12)).filter(np.any)
POINTS = st.tuples(st.floats(-50, 90), st.floats(-50, 90))


@given(MASKS)
def test_masks_are_encoded_as_the_sdk_does(mask):
    sdk = pytest.importorskip("cvat_sdk.masks")
    assert mask_points(next(shapes_in(mask.view(np.uint8)))) == sdk.encode_mask(mask)


@given(MASKS)
def test_any_mask_gives_a_polygon_inside_the_picture(mask):
    points = np.reshape(polygon_points(next(shapes_in(mask.view(np.uint8)))), (-1, 2))
    assert len(np.unique(points, axis=0)) >= 3
    assert (points >= 0).all() and (points <= mask.shape[::-1]).all()


def test_a_polygon_outlines_the_largest_part_without_its_hole():
    labels = np.zeros((40, 60), np.uint8)
    labels[0, 0] = labels[10:30, 20:50] = 1
    labels[15:20, 25:30] = 0
    points = np.reshape(polygon_points(next(shapes_in(labels))), (-1, 2))
    assert {*map(tuple, points.tolist())} == {(20, 10), (50, 10), (50, 30), (20, 30)}


def test_a_polygon_is_filled_where_it_lies_even_partly_outside():
    points = np.array([[-20.5, 30.2], [150.3, 10.0], [180.0, 120.7], [60.5, 70.5], [20, 190]])
    ours, exact = polygon_prompt(points.ravel(), Size(150, 200)).mask, polygon2mask((150, 200), points[:, ::-1] - 0.5)
    square = np.ones((3, 3), np.uint8)
    assert (cv2.erode(exact.view(np.uint8), square) <= ours).all()
    assert (ours <= cv2.dilate(exact.view(np.uint8), square)).all()


@given(st.lists(POINTS, max_size=3), st.lists(POINTS, max_size=3), st.none() | st.tuples(POINTS, POINTS))
def test_points_and_boxes_anywhere_become_valid_prompts(positive, negative, corners):
    prompts = interaction_prompts(positive, negative, corners, Size(30, 40))
    assert bool(prompts) == bool(positive or corners)
    if prompts:
        assert bool(read_prompts(prompts, Size(30, 40)).boxes) == bool(corners)


def test_sixteen_bit_pictures_keep_their_shades():
    assert rgb(Image.fromarray(np.array([[0, 0x8000, 0xFFFF]], np.uint16)))[0, :, 1].tolist() == [0, 128, 255]


def test_trackers_share_an_encoded_frame_of_their_own_engine():
    segmenters = []
    engine = toy_engine(on_segmenter=segmenters.append)
    first, second = map(engine.encode, toy_frames(2))
    trackers = [engine.track(first, [row(1, y)]) for y in (2, 7)]
    assert [np.unique(tracker.step(second).labels.nonzero()[0]).tolist() for tracker in trackers] == [[2], [7]]
    assert [frame for segmenter in segmenters for frame in segmenter.encoded] == [0, 1]
    with pytest.raises(InputError, match="another engine"):
        trackers[0].step(toy_engine().encode(toy_frames(1)[0]))


def test_a_tracking_state_is_small_at_any_picture_size(engine, clip):
    picture = clip.frames[0].repeat(8, 0).repeat(8, 1)
    tracker = engine.track(picture, [Box(1, (200, 200, 1200, 700))])
    tracker.release_frame()
    held = {name: value for name, value in vars(tracker).items() if name not in ("_pipeline", "_follower")}
    [for_the_whole_frame] = held["_followed"].parked.values()
    held["_followed"] = held["_followed"]._replace(parked={})
    assert all(len(pickle.dumps(tree_leaves(each))) < 3 << 20 for each in (held, for_the_whole_frame))
