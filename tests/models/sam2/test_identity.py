"""Objects that stay themselves, with the default model."""

import numpy as np

from gis_engine import Absent, Click
from gis_engine.evaluation.metrics import region_similarity as iou
from tests.scenes import ORANGE, backdrop, clip, scene


def test_a_disc_that_divides_stays_whole_before_the_split(engine):
    frames, truth = clip(
        scene((2, (240 + gap, 130), 32, ORANGE), (1, (240 - gap, 130), 32, ORANGE)) for gap in (0, 0, 0, 22, 44)
    )
    session = engine.open(frames)
    session.annotate(0, Click(1, (240, 130)))
    list(session.propagate())
    before = [session.logits(t, 1) for t in range(5)]
    session.annotate(4, Click(2, (284 if session.labels(4)[130, 196] else 196, 130)))
    list(session.propagate())
    assert iou(session.logits(1, 2) > 0, truth[1] == 1) > 0.8
    assert min(iou(session.labels(t) == 1, truth[t] == 1) for t in range(3)) > 0.9
    session.annotate(2, Absent(2))
    list(session.propagate())
    np.testing.assert_array_equal([session.logits(t, 1) for t in range(5)], before)


def test_a_hard_cut_is_suggested_first(engine):
    after = backdrop(1, (70, 90, 170), cells=60)
    after[95:165, 125:195] = 210, 130, 50
    session = engine.open([scene((1, (150 + 3 * t, 130), 36, ORANGE))[0] for t in range(3)] + [after] * 3)
    session.annotate(0, Click(1, (150, 130)))
    list(session.propagate())
    assert session.suggestions(1)[0] == (3, 1, "cut")
