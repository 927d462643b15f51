"""Results to and from supervision's detections."""

import numpy as np
import pytest

from gis_engine import Box
from gis_engine.errors import InputError
from gis_engine.integrations.supervision import from_detections, to_detections
from tests.toy_model import row, toy_session

sv = pytest.importorskip("supervision")


def test_a_result_goes_there_and_back():
    session, _ = toy_session(2)
    session.annotate(0, [row(700, 1), row(3, 5)])
    session.set_class(700, "ant")
    (result,) = session.propagate()
    detections = to_detections(result, session.classes)
    assert (detections.tracker_id.tolist(), detections.class_id.tolist()) == ([3, 700], [1, 0])
    assert detections.xyxy.tolist() == [[0, 5, 12, 6], [0, 1, 12, 2]]
    assert detections.confidence.tolist() == pytest.approx([result.score] * 2)
    assert sv.MaskAnnotator().annotate(np.zeros((12, 12, 3), np.uint8), detections).any((1, 2)).sum() == 2
    other, _ = toy_session(1)
    prompts, classes = from_detections(detections)
    assert np.array_equal(other.annotate(0, prompts), result.labels) and classes == session.classes
    assert from_detections(to_detections(np.zeros((4, 4), np.uint8))) == ([], {})


def test_a_detector_s_boxes_become_prompts():
    detections = sv.Detections(np.array([[1.0, 2, 3, 4], [5, 6, 7, 8]]), class_id=np.array([16, 0]))
    assert from_detections(detections) == ([Box(1, [1, 2, 3, 4]), Box(2, [5, 6, 7, 8])], {1: "16", 2: "0"})
    detections.tracker_id = np.array([0, 1])
    with pytest.raises(InputError, match=r"different ids from 1, not \[0, 1\]"):
        from_detections(detections)
    assert [prompt.id for prompt in from_detections(detections, detections.tracker_id + 1)[0]] == [1, 2]
