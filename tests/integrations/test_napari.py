"""The plugin's parts that need no Qt. tests/integrations/real drives the widget in napari."""

import numpy as np
import pytest

from gis_engine import Scribble
from gis_engine.errors import InputError
from gis_engine.integrations.napari.stack import LayerVideo
from gis_engine.integrations.napari.work import Work
from tests.toy_model import SIDE, toy_engine, toy_frames


class Lazy:
    """Like a dask array, it must not be read whole."""

    def __init__(self, array):
        self._array, self.shape, self.read = array, array.shape, []

    def __getitem__(self, frame):
        self.read.append(frame)
        return self._array[frame]


@pytest.fixture
def work():
    video = LayerVideo(np.stack(toy_frames(5)), True, (0, 255))
    return Work(toy_engine().open(video), np.zeros((5, SIDE, SIDE), np.uint8))


def rows(work, label):
    return [np.flatnonzero((plane == label).any(1)).tolist() for plane in work.labels]


def test_frames_look_as_the_layer_shows_them_and_are_read_when_needed():
    data = Lazy(np.tile(np.array([0, 1000, 1200, 2000, 60000], np.uint16), (100, 2, 1)))
    session = toy_engine().open(LayerVideo(data, False, (1000, 2000)))
    assert (len(session), session.size) == (100, (2, 5)) and set(data.read) == {0}
    assert session.frame(7)[0].tolist() == [[value] * 3 for value in (0, 0, 51, 255, 255)]
    rgba = np.array([[[[0.2, np.nan, 1, 0.5]]]])
    assert LayerVideo(rgba, True, (0, 1)).read(0).tolist() == [[[51, 0, 255]]]


@pytest.mark.parametrize(
    ("shape", "rgb"), [((4, 4), False), ((4, 4, 3), True), ((2, 2, 4, 4), False), ((0, 4, 4), False)]
)
def test_what_is_no_stack_is_refused(shape, rgb):
    with pytest.raises(InputError, match="must be a stack"):
        LayerVideo(np.zeros(shape), rgb, (0, 1))


def test_strokes_are_shown_tracked_and_undone(work):
    with pytest.raises(InputError, match="draw a stroke"):
        next(work.track())
    work.stroke(2, Scribble(3, [(0, 4), (9, 4)], negative=True))
    work.stroke(2, Scribble(3, [(0, 4), (9, 4)]))
    assert rows(work, 3) == [[], [], [4], [], []]
    assert [progress[1:] for progress in work.track()] == [(done, 4) for done in (1, 2, 3, 4)]
    assert rows(work, 3) == [[4]] * 5
    work.undo()
    assert not work.labels.any()


def test_painting_is_exact_and_is_never_overwritten(work):
    work.labels[0, 2] = 7
    progress = work.track()
    next(progress)
    work.labels[4, 9] = 8
    list(progress)
    assert rows(work, 7) == [[2], [2], [2], [2], []] and rows(work, 8) == [[], [], [], [], [9]]
    list(work.track())
    assert rows(work, 8) == [[9]] * 5 and rows(work, 7)[4] == []
