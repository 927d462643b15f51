"""X-AnyLabeling's requests, sent to a real server with the toy model. tests/integrations/real runs the program."""

import base64
import json
import tempfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays

from gis_engine.integrations.served import MOST_OPEN
from gis_engine.integrations.xanylabeling.messages import polygons
from gis_engine.server.access import Access
from tests.integrations.mock_cvat import png
from tests.integrations.real.programs import filled
from tests.server.serving import ToyEngine, eventually, serving
from tests.toy_model import SIDE, toy_frames

TOKEN = "a-token-of-sixteen-or-more"
FRAMES = [f"data:image/png;base64,{base64.b64encode(png(frame)).decode()}" for frame in toy_frames(6)]


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("data"), access=Access(TOKEN)) as client:
        client.headers["Token"] = TOKEN
        yield client


def ask(client, route, **body):
    return client.post(f"/v1/{route}", json=body).raise_for_status().json()["data"]


def pixels(shapes):
    return sorted(tuple(shape["points"][0]) for shape in shapes)


def click(client, session, frame, *points):
    """Each point is x, y and its label."""
    places, labels = (np.float32(points)[:, :2] / np.float32(SIDE)).tolist(), [point[2] for point in points]
    return pixels(
        ask(client, "video/prompt", **session, frame_index=frame, points=places, point_labels=labels)["masks"]
    )


def run(client, session, **frames):
    reply = client.post("/v1/video/propagate/stream", json=session | frames).raise_for_status()
    return [json.loads(line.removeprefix("data: ")) for line in reply.iter_lines() if line]


def results(events):
    return {int(frame): pixels(found["masks"]) for frame, found in events[-1]["results"].items()}


def test_every_route_is_behind_the_token(client):
    assert client.get("/v1/models").json()["data"]["gis-engine-video"]["batch_processing_mode"] == "video"
    assert client.get("/v1/models", headers={"Token": "wrong"}).status_code == 401
    assert client.post("/v1/video/init", json={"frames": FRAMES}, headers={"Token": ""}).status_code == 401


def test_a_run_gives_the_object_last_clicked_on_every_other_frame(client):
    session = ask(client, "video/init", frames=FRAMES)
    assert click(client, session, 2, (1, 7, 1)) == [(1, 7)]
    assert click(client, session, 2, (1, 7, 1), (5, 7, 1), (9, 9, 0)) == [(1, 7), (5, 7)]
    assert click(client, session, 2, (1, 7, 1)) == [(1, 7)]
    click(client, session, 1, (1, 7, 1))  # A run from frame 1 sends this first.
    events = run(client, session, start_frame=1, end_frame=4)
    assert [event["type"] for event in events] == ["started", "progress", "progress", "progress", "completed"]
    assert [event["current_frame"] for event in events[1:-1]] == [1, 2, 3]
    assert results(events) == {frame: [(1, 7)] for frame in (1, 3, 4)}
    assert results(run(client, session)) == {frame: [(1, 7)] for frame in (0, 1, 3, 4, 5)}
    assert click(client, session, 4, (8, 3, 1)) == [(8, 3)]
    assert results(run(client, session, start_frame=4)) == {5: [(8, 3)]}


def test_one_picture(client):
    marks = [{"type": "point", "data": [3, 99], "label": 1}]
    reply = ask(client, "predict", image=FRAMES[0], params={"marks": marks, "conf_threshold": 0})
    assert pixels(reply["shapes"]) == [(3, SIDE - 1)] and reply["replace"] is False
    assert ask(client, "predict", image=FRAMES[0])["shapes"] == []


def test_bad_requests_get_their_cause_and_lose_nothing(client):
    session = ask(client, "video/init", frames=FRAMES)
    assert "click on an object first" in run(client, session)[0]["message"]
    click(client, session, 0, (1, 7, 1))
    point = session | {"frame_index": 0, "points": [[0.5, 0.5]], "point_labels": [1]}
    for route, body, status, cause in [
        ("video/init", {"frames": []}, 422, "frames"),
        ("video/init", {"frames": [FRAMES[0], "é"]}, 422, "frame 1 is not a picture"),
        ("video/init", {"frames": ["AAAA"]}, 422, "cannot read 000000.png"),
        ("video/prompt", point | {"frame_index": 6}, 404, "out of range"),
        ("video/prompt", point | {"point_labels": []}, 422, "one label"),
        ("video/prompt", point | {"session_id": "other"}, 404, "start again"),
        ("predict", {"image": FRAMES[0], "params": {"marks": [{"type": "point", "data": [1]}]}}, 422, "two numbers"),
    ]:
        reply = client.post(f"/v1/{route}", json=body)
        assert (
            reply.status_code == status and cause in reply.json()["detail"] and tempfile.gettempdir() not in reply.text
        )
    assert "out of range" in run(client, session, end_frame=6)[0]["message"]
    assert results(run(client, session))[5] == [(1, 7)]


def test_a_cancelled_run_stops_and_no_files_are_left(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(scratch := tmp_path / "scratch"))
    scratch.mkdir()
    with serving(tmp_path / "data", engine := ToyEngine(pause=0.02)) as client:
        sessions = [
            ask(client, "video/init", frames=FRAMES * 200 if i == MOST_OPEN else FRAMES) for i in range(MOST_OPEN + 1)
        ]
        assert len([*scratch.iterdir()]) == MOST_OPEN and "start again" in run(client, sessions[0])[0]["message"]
        click(client, sessions[-1], 0, (1, 7, 1))
        with client.stream("POST", "/v1/video/propagate/stream", json=sessions[-1]) as reply:
            next(line for line in reply.iter_lines() if "progress" in line)
        ask(client, f"video/cleanup/{sessions[-1]['session_id']}")
        eventually(lambda: len([*scratch.iterdir()]) == MOST_OPEN - 1)
        assert len(engine.models[-1].steps) < 1000
    assert not [*scratch.iterdir()]


@given(arrays(bool, (4, 4)))
def test_polygons_cover_their_mask(blocks):
    mask = np.kron(blocks, np.ones((20, 20), np.uint8))
    assert (filled(polygons(mask), mask.shape) != mask).sum() <= 0.03 * mask.sum()
