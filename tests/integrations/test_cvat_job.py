"""`gis-engine cvat` against a stand-in for the server. The toy model repeats the mask that was drawn."""

import copy
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

masks = pytest.importorskip("cvat_sdk.masks")

import gis_engine  # noqa: E402
from gis_engine.cli import main  # noqa: E402
from gis_engine.evaluation.metrics import region_similarity  # noqa: E402
from gis_engine.integrations.cvat.ownership import is_ours, signed  # noqa: E402
from tests.integrations.cvat_stand_in import JOB, TOKEN, RefusalError, StandIn  # noqa: E402
from tests.integrations.mock_cvat import png  # noqa: E402
from tests.toy_model import SIDE, row, toy_engine, toy_frames  # noqa: E402

COLOUR = {"id": 9, "name": "colour", "mutable": False, "input_type": "text", "default_value": "brown", "values": []}
CAT, SIGN, POSE, KITE, DOG = range(1, 6)
LABELS = [
    {"id": CAT, "name": "cat", "type": "any"},
    {"id": SIGN, "name": "sign", "type": "polygon"},
    {"id": POSE, "name": "pose", "type": "points"},
    {"id": KITE, "name": "kite", "type": "rectangle"},
    {"id": DOG, "name": "dog <b>", "type": "any", "attributes": [COLOUR]},  # on the third page
]
FRAMES = [10, 11, 12, 14, 15]


@pytest.fixture
def cvat(monkeypatch):
    """Frames 10 to 15, of which 13 is deleted."""
    monkeypatch.setattr(gis_engine, "Engine", lambda *_, **__: toy_engine(), raising=False)
    monkeypatch.setenv("CVAT_ACCESS_TOKEN", TOKEN)
    with StandIn(dict(enumerate(map(png, toy_frames(6)), 10)), copy.deepcopy(LABELS), deleted=[13]) as server:
        yield server


def run(cvat, *options, job=JOB):
    with pytest.raises(SystemExit) as stop:
        main(["cvat", str(job), "--server", cvat.url, *options])
    return stop.value.code


def line(y):
    return masks.encode_mask(row(1, y).mask)


def pixels(shape, size=(SIDE, SIDE)):
    return masks.decode_mask(shape["points"], image_height=size[0], image_width=size[1])


def written(cvat, label=None):
    """Each automatic mask's frame and rows."""
    own = [x for x in cvat.shapes if x["source"] == "auto" and label in (None, x["label_id"])]
    return sorted((x["frame"], *np.flatnonzero(pixels(x).any(1)).tolist()) for x in own)


def test_masks_go_under_their_labels_with_their_attributes(cvat, capsys):
    cvat.draw("mask", 11, DOG, line(2), attributes=[{"spec_id": 9, "value": "black"}])
    cvat.draw("mask", 11, DOG, line(4))
    cvat.draw("polygon", 14, CAT, [0, 6, SIDE, 6, SIDE, 8, 0, 8])
    cvat.draw("points", 10, POSE, [1, 1])
    theirs = copy.deepcopy(cvat.shapes)
    with pytest.warns(match=r"points \(1\)"):
        assert run(cvat) == 0
    assert cvat.shapes[:4] == theirs and cvat.calls.count("list_labels") == 3
    assert written(cvat, DOG) == [(t, y) for t in FRAMES if t != 11 for y in (2, 4)]
    assert written(cvat, CAT) == [(t, 6, 7) for t in FRAMES if t != 14]
    dogs = {(x["points"][-1], x["attributes"][0]["value"], x["group"]) for x in cvat.shapes[4:] if x["label_id"] == DOG}
    assert sorted(each[:2] for each in dogs) == [(2, "black"), (4, "brown")] and len({x[2] for x in dogs}) == 2
    report = capsys.readouterr().out
    assert "Wrote 12 shapes" in report and f"{cvat.url}/tasks/2/jobs/{JOB}?frame=1" in report


def test_a_label_of_one_type_gets_that_type(cvat):
    cvat.draw("polygon", 10, SIGN, [2, 2, 8, 2, 8, 6, 2, 6])
    cvat.draw("ellipse", 10, KITE, [6, 9, 10, 7])
    assert run(cvat) == 0
    sign, kite = (next(x for x in cvat.shapes if (x["frame"], x["label_id"]) == (15, i)) for i in (SIGN, KITE))
    assert sign["type"] == "polygon" and {*zip(sign["points"][::2], sign["points"][1::2], strict=True)} == {
        (2, 2),
        (8, 2),
        (8, 6),
        (2, 6),
    }
    assert (kite["type"], kite["points"]) == ("rectangle", [2, 7, 10, 11])


def test_a_second_run_replaces_only_its_own(cvat):
    cvat.draw("mask", 10, DOG, line(2))
    cvat.draw("mask", 15, CAT, line(9), source="auto", score=0.87)  # another model's
    assert run(cvat) == 0
    first = copy.deepcopy(cvat.shapes)
    assert run(cvat) == 0 and cvat.shapes == first
    # The editor marks a changed outline, but not a changed attribute.
    dogs = {x["frame"]: x for x in cvat.shapes if x["label_id"] == DOG}
    dogs[14].update(points=[*map(float, line(5))], source="semi-auto")
    dogs[11]["attributes"] = [{"spec_id": 9, "value": "white"}]
    theirs = copy.deepcopy([*first[:2], dogs[11], dogs[14]])
    cvat.labels[-1]["attributes"].append({**COLOUR, "id": 10, "name": "added later"})
    assert run(cvat) == 0 and all(shape in cvat.shapes for shape in theirs)
    assert sorted(x["frame"] for x in cvat.shapes if x["label_id"] == DOG) == FRAMES
    assert written(cvat, DOG)[-1] == (15, 5)


def test_a_track_is_one_object_and_stays_outside(cvat):
    square = [0, 0, SIDE, 0, SIDE, 1, 0, 1]
    cvat.draw_track("polygon", CAT, (10, square, False), (12, square, True))
    theirs = copy.deepcopy(cvat.tracks)
    assert run(cvat) == 0 and written(cvat) == [(11, 0)] and cvat.tracks == theirs
    cvat.tracks[0]["shapes"].pop()
    cvat.shapes[0].update(points=[*map(float, line(3))], source="semi-auto")
    assert run(cvat) == 0 and written(cvat) == [(12, 3), (14, 3), (15, 3)]


def test_frames_and_labels_limit_what_is_replaced(cvat):
    dog, _ = cvat.draw("mask", 11, DOG, line(2)), cvat.draw("mask", 11, CAT, line(8))
    assert run(cvat) == 0
    dog["points"] = [*map(float, line(3))]
    cvat.shapes[1]["points"] = [*map(float, line(9))]
    assert run(cvat, "--frames", "11:15", "--label", "dog <b>") == 0
    assert written(cvat, DOG) == [(10, 2), (12, 3), (14, 3), (15, 2)]
    assert written(cvat, CAT) == [(t, 8) for t in FRAMES if t != 11]


def test_a_mask_that_is_edited_during_the_run_is_kept(cvat):
    cvat.draw("mask", 10, DOG, line(2))
    assert run(cvat) == 0
    edited = cvat.shapes[2]
    change = {"points": [*map(float, line(7))], "source": "semi-auto"}
    cvat.before = lambda operation, _: operation == "retrieve_data" and edited.update(change)
    assert run(cvat) == 0
    assert [x for x in cvat.shapes if x["frame"] == edited["frame"]] == [edited | change]


@pytest.fixture
def shrinking(cvat):
    """A job whose next run changes some masks, and deletes others."""
    dog, cat = cvat.draw("mask", 10, DOG, line(2)), cvat.draw("mask", 10, CAT, line(8))
    assert run(cvat) == 0
    cvat.shapes.remove(cat)
    dog["points"] = [*map(float, line(3))]
    cvat.calls.clear()
    return cvat


@pytest.mark.parametrize(
    ("operation", "call", "status", "cause"),
    [
        ("list_labels", 2, 500, "reading the job failed for job 5: CVAT answered 500"),
        ("retrieve_data", 3, 401, "wrong or has expired"),
        ("retrieve_annotations", 2, 401, "wrong or has expired"),
        ("partial_update_annotations", 1, 403, "read-only"),
        ("partial_update_annotations", 1, None, "writing the masks failed"),
        ("partial_update_annotations", 2, 504, "CVAT answered 504"),
    ],
)
def test_a_failure_leaves_the_job_as_it_was(shrinking, capsys, operation, call, status, cause):
    def fail(current, query):
        if current == operation and shrinking.calls.count(operation) >= call and not failed:
            failed.append(current)
            if status == 401:
                shrinking.token = "a newer one"
            raise RefusalError(status, "no")

    before, failed, shrinking.before = copy.deepcopy(shrinking.shapes), [], fail
    assert run(shrinking) == 1 and shrinking.shapes == before
    assert cause in capsys.readouterr().err


def test_a_token_that_expires_between_the_two_writes_is_reported_and_the_next_run_tidies(shrinking, capsys):
    shrinking.before = lambda _, query: query.get("action") == "delete" and setattr(shrinking, "token", "newer")
    assert run(shrinking) == 1 and "4 old ones may remain" in capsys.readouterr().err
    shrinking.before, shrinking.token = lambda *_: None, TOKEN
    assert run(shrinking) == 0 and written(shrinking) == [(t, 3) for t in FRAMES[1:]]


def test_a_shape_that_cannot_be_read_is_named_by_its_frame(cvat, capsys):
    cvat.draw("polygon", 14, CAT, [0, 0, 900, 0, 900, 900])
    assert run(cvat) == 1 and "error: the job's shapes, frame 14: a polygon" in capsys.readouterr().err


def test_what_cannot_be_done_is_refused_before_any_frame_is_fetched(cvat, capsys, monkeypatch):
    def refusal(*options, **job):
        assert run(cvat, *options, **job) == 1
        return capsys.readouterr().err

    assert "nothing to spread" in refusal()
    cvat.draw("mask", 10, DOG, line(2))
    assert "nothing to spread" in refusal("--frames", "11:")
    assert "no label 'cow'" in refusal("--label", "cow")
    assert "no such job" in refusal(job=6)
    assert "schema" in refusal("--server", "ftp://127.0.0.1")
    cvat.type = "ground_truth"
    assert "ground truth" in refusal()
    monkeypatch.delenv("CVAT_ACCESS_TOKEN")
    assert "CVAT_ACCESS_TOKEN" in refusal() and "retrieve_data" not in cvat.calls


@given(st.lists(st.integers(0, 10**6), min_size=5, max_size=20), st.floats(0, 1), st.integers(0, 4))
def test_the_signature_survives_json_and_no_edit(points, score, place):
    shape = signed({"frame": 3, "points": points, "attributes": []}, {}, score)
    assert is_ours(json.loads(json.dumps(shape)), {}) and abs(shape["score"] - score) < 0.0101 and shape["score"] <= 1
    points[place] += 1
    assert not is_ours(shape, {})


def test_a_box_with_the_real_model(weights, clip, monkeypatch):
    monkeypatch.setenv("CVAT_ACCESS_TOKEN", TOKEN)
    with StandIn(dict(enumerate(map(png, clip.frames[:3]))), LABELS) as cvat:
        ys, xs = np.nonzero(clip.labels[1] == 1)
        cvat.draw("rectangle", 1, CAT, [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1])
        assert run(cvat, "--quality", "fast", "--weights", str(weights)) == 0
    found = {x["frame"]: pixels(x, clip.labels.shape[1:]) for x in cvat.shapes[1:]}
    assert min(region_similarity(found[t], clip.labels[t] == 1) for t in range(3)) > 0.8
