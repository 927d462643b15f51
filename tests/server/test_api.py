"""The API against the Python interface, which it must only pass on."""

import base64
import io
import itertools
import json
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from hypothesis.strategies import sampled_from
from PIL import Image

from gis_engine import Absent, Click, Mask, Scribble
from gis_engine.errors import DeviceMemoryError
from gis_engine.io.formats import FORMATS
from gis_engine.server.runs import encode_runs
from tests.server.serving import HEIGHT, WIDTH, ToyEngine, decode, eventually, line, movie, serving, square
from tests.session.test_saving import write_folder
from tests.toy_model import toy_frames


@given(arrays(np.int32, array_shapes(min_dims=2, max_dims=2, max_side=9), elements=sampled_from([0, 1, 70000])))
def test_runs_are_the_groups_of_equal_pixels(labels):
    groups = [(value, len(list(group))) for value, group in itertools.groupby(labels.ravel().tolist())]
    assert list(zip(*encode_runs(labels).values(), strict=True)) == groups


@pytest.mark.parametrize("seed", range(3))
def test_random_work_gives_what_the_python_interface_gives(client, tmp_path, seed):
    (path := tmp_path / "clip.mkv").write_bytes(movie())
    random, video, session = np.random.default_rng(seed), client.add(), ToyEngine().open(path)
    for _ in range(25):
        frame, y, i = int(random.integers(12)), int(random.integers(HEIGHT)), int(random.choice([1, 2, 700]))
        action = (
            random.choice(["annotate", "annotate", "propagate", "undo", "remove"]) if session.objects else "annotate"
        )
        if action == "annotate":
            mask = random.random((HEIGHT, WIDTH)) < 0.1
            sent, prompt = [
                (line(i, y), Scribble(i, [(4, y), (40, y)])),
                ({"type": "click", "id": i, "point": [7.5, y]}, Click(i, (7.5, y))),
                ({"type": "mask", "id": i, "mask": encode_runs(mask * 9)}, Mask(i, mask)),
                ({"type": "absent", "id": i}, Absent(i)),
            ][random.integers(4)]
            assert np.array_equal(decode(client.annotate(video, frame, sent)["mask"]), session.annotate(frame, prompt))
        elif action == "propagate":
            *events, end = client.propagate(video)
            for event, result in zip(events, session.propagate(), strict=True):
                assert (event["frame"], event["score"], event["pending"]) == (
                    result.frame,
                    result.score,
                    session.pending,
                )
                assert np.array_equal(decode(event["mask"]), result.labels)
            assert end["finished"] and end["error"] is None
        elif action == "undo":
            client.post(f"{video}/undo").raise_for_status()
            session.undo()
            if random.random() < 0.5:
                client.post(f"{video}/redo").raise_for_status()
                session.redo()
        else:
            client.delete(f"{video}/objects/{session.objects[0]}").raise_for_status()
            session.remove(session.objects[0])
        state = client.state(video)
        assert {entry["id"]: entry["annotated"] for entry in state["objects"]} == session.annotated
        assert (state["pending"], state["can_undo"]) == (session.pending, session.can_undo)
        assert np.allclose(state["scores"], session.scores, atol=1e-4)
        assert state["can_redo"] == session.can_redo
        assert state["advice"] == [each._asdict() for each in session.suggestions(4) if session.objects]
        assert client.get(f"{video}/scores").json() == {
            str(i): pytest.approx(scores, abs=1e-4) for i, scores in session.object_scores.items()
        }
        assert client.get(f"{video}/suggestions?count=2").json() == session.suggest(2)
        assert np.array_equal(client.labels(video, frame), session.labels(frame))


def test_pictures(client):
    video = client.add(movie(100))
    client.annotate(video, 0, line(1, 5))
    scores = client.propagate(video)[-1]["video"]["scores"]

    def picture(path):
        return np.array(Image.open(io.BytesIO(client.get(f"{video}/{path}").content)))

    assert picture("frames/90").shape == picture("poster").shape == (HEIGHT, WIDTH, 3)
    assert picture("frames/90?side=32").shape == (24, 32, 3) and (picture("frames/90") == 90).all()
    assert np.allclose(picture("frames/3/reliability") / 255, scores[3], atol=0.01)


def test_every_format_downloads_and_leaves_nothing_behind(tmp_path):
    with serving(tmp_path) as client:
        video = client.add(name='../a "b"\r\nX: <i>.mkv')
        client.annotate(video, 2, line(3, 5))
        client.propagate(video)
        files = {format: client.get(f"{video}/export?format={format}").raise_for_status() for format in FORMATS}
        assert files["davis"].headers["content-disposition"] == 'attachment; filename="a_b_X_i-davis.zip"'
        archive = zipfile.ZipFile(io.BytesIO(files["davis"].content))
        assert archive.namelist() == [f"{t:05d}.png" for t in range(12)]
        assert np.array_equal(Image.open(archive.open("00007.png")), client.labels(video, 7))
        assert [entry["track_id"] for entry in files["coco"].json()["annotations"]] == [3] * 12
        assert files["overlay"].content[4:8] == b"ftyp"
        eventually(lambda: not list((tmp_path / ".gis-scratch").iterdir()))


def test_class_names_are_kept_and_exported_and_stop_no_round(tmp_path):
    with serving(tmp_path, ToyEngine(pause=0.01)) as client:
        client.annotate(video := client.add(), 2, line(3, 5), line(4, 9))
        with client.round(video) as events:
            client.patch(f"{video}/objects/3", json={"class_name": "<犬>"}).raise_for_status()
            assert [*events][-1]["finished"]
        for object_id, name, cause in (3, "a\nb", "one line"), (9, "dog", "no object 9"):
            assert cause in client.patch(f"{video}/objects/{object_id}", json={"class_name": name}).json()["detail"]
        client.post(f"{video}/close").raise_for_status()
        assert [each["class_name"] for each in client.state(video)["objects"]] == ["<犬>", "object"]
        archive = zipfile.ZipFile(io.BytesIO(client.get(f"{video}/export?format=coco&images=true&objects=3").content))
        assert json.loads(archive.read("coco.json"))["categories"] == [{"id": 1, "name": "<犬>"}]
        assert len(archive.namelist()) == 13
        assert "no option feather" in client.get(f"{video}/export?format=csv&feather=2").json()["detail"]


def test_frames_encode_in_the_background_and_only_once(tmp_path):
    with serving(tmp_path, engine := ToyEngine()) as client:
        video = client.add()
        eventually(lambda: client.post(f"{video}/focus", json={"frame": 5}).json()["encoded"] == 12)
        client.annotate(video, 5, line(1, 5))
        client.propagate(video)
        assert sorted(engine.models[0].encoded) == list(range(12))


def test_a_stroke_and_a_second_round_are_served_during_another_video_s_round(tmp_path):
    with serving(tmp_path, ToyEngine(pause=0.05)) as client:
        long, short = client.add(movie(1000)), client.add(movie(3))
        client.annotate(long, 0, line(1, 5))
        with client.round(long) as events:
            next(events)
            assert decode(client.annotate(short, 0, line(2, 9))["mask"])[9, 10] == 2
            assert client.propagate(short)[-1]["finished"]
            assert client.post(f"{long}/annotate", json={"frame": 0, "prompts": [line(1, 999)]}).status_code == 422
            assert client.state(long)["propagating"]


@pytest.mark.parametrize("stop", ["cancel", "leave", "stroke", "close", "another round"])
def test_a_stopped_round_keeps_its_frames_and_goes_on(tmp_path, stop):
    with serving(tmp_path, engine := ToyEngine(pause=0.05)) as client:
        video = client.add(movie(300))
        client.annotate(video, 0, line(1, 5))
        with client.round(video) as events:
            assert next(events)["frame"] == 1
            if stop == "stroke":
                client.annotate(video, 299, line(1, 5))
            elif stop == "another round":
                with client.round(video) as others:
                    assert next(others)["frame"] > 1
            elif stop != "leave":
                client.post(f"{video}/{stop}").raise_for_status()
            assert stop == "leave" or not list(events)[-1]["finished"]
        eventually(lambda: not client.state(video)["propagating"])
        state, engine.pause = client.state(video), 0
        assert state["pending"] > 0 and state["rounds"] == 0 and client.labels(video, 1)[5, 10] == 1
        *events, end = client.propagate(video)
        assert 1 not in [event["frame"] for event in events]
        assert end["finished"] and end["video"]["rounds"] == 1 and min(end["video"]["scores"]) > 0


def test_a_round_reports_a_bad_frame_and_a_failure_and_loses_nothing(tmp_path):
    folder = write_folder(tmp_path / "frames", toy_frames(8))
    (folder / "2.png").write_bytes(b"broken")
    with serving(tmp_path / "data", engine := ToyEngine(), local=folder) as client:
        video = f"/api/videos/{client.get('/api/videos').json()[0]['id']}"
        client.annotate(video, 0, {"type": "click", "id": 1, "point": [1, 1]})
        engine.models[0].fail_on, engine.models[0].failure = 5, DeviceMemoryError("no room")
        *events, end = client.propagate(video)
        assert [event.get("frame") for event in events] == [1, None, 3, 4]
        assert "frame 2" in events[1]["detail"] and str(tmp_path) not in events[1]["detail"]
        assert (end["finished"], end["error"]) == (False, "no room")
        engine.models[0].fail_on = None
        *events, end = client.propagate(video)
        assert [event.get("frame") for event in events] == [5, 6, 7, None] and "frame 2" in events[3]["detail"]
        assert (end["video"]["pending"], end["video"]["unreadable"]) == (0, [2])
        assert "1 of them could not be read" in client.get(f"{video}/export").json()["detail"]
        Image.fromarray(toy_frames(8)[2]).save(folder / "2.png")
        event, end = client.propagate(video)
        assert (event["frame"], event["pending"], end["finished"], end["video"]["unreadable"]) == (2, 0, True, [])


def test_unfinished_work_downloads_only_as_partial(client):
    client.annotate(video := client.add(), 2, line(3, 5))
    refused = client.get(f"{video}/export?format=coco")
    assert refused.status_code == 422 and "partial" in refused.json()["detail"]
    partial = client.get(f"{video}/export?format=coco&partial=true").raise_for_status()
    assert [image["frame_id"] for image in partial.json()["images"]] == [2]
    assert "clip-coco-partial.json" in partial.headers["content-disposition"]


def test_a_brush_sets_its_pixels_and_negative_prompts_spare_other_objects(client):
    brushes = [{"type": "brush", "id": i, "points": [[10, y], [30, y]], "radius": 2} for i, y in [(1, 10), (2, 30)]]
    expected = decode(client.annotate(video := client.add(), 0, *brushes)["mask"])
    assert np.flatnonzero(expected[:, 20] == 1).tolist() == [8, 9, 10, 11, 12]
    assert np.flatnonzero(expected[30] == 2).tolist() == list(range(8, 33))
    across = {"type": "scribble", "id": 1, "points": [[20, 0], [20, 40]], "negative": True}
    click = {"type": "click", "id": 2, "point": [12, 30], "negative": True}
    eraser = {"type": "brush", "id": 0, "points": [[28, 30]], "radius": 0}
    expected[8:13, 20] = expected[30, 12] = expected[30, 28] = 0
    assert np.array_equal(decode(client.annotate(video, 0, across, click, eraser)["mask"]), expected)


def test_ids_are_never_given_twice_even_after_a_restart(tmp_path):
    with serving(tmp_path) as client:
        client.annotate(video := client.add(), 0, line(2, 5), line(4, 9))
        client.delete(f"{video}/objects/2").raise_for_status()
        assert [client.post(f"{video}/objects").json()["id"] for _ in range(2)] == [1, 3]
    with serving(tmp_path) as client:
        assert client.state(video)["next_object"] == client.post(f"{video}/objects").json()["id"] == 5


def test_a_watcher_learns_of_changes_without_opening_the_video(client):
    video = client.add()
    assert client.get(f"{video}/revision").json()["revision"] is None
    revision = client.annotate(video, 0, line(1, 5))["video"]["revision"]
    client.post(f"{video}/close").raise_for_status()
    assert client.get(f"{video}/revision").json() == {"revision": revision, "propagating": False}


def test_a_round_in_a_range_and_the_lanes_that_it_leaves(client):
    client.annotate(video := client.add(), 5, square(1, 4, 8, 16), square(2, 32, 8, 16))
    *events, end = map(json.loads, client.post(f"{video}/propagate?start=4&stop=8").text.splitlines())
    assert [(each["frame"], each["pending"]) for each in events] == [(4, 2), (6, 1), (7, 0)]
    assert end["finished"] and end["video"]["pending"] == 8
    for frame in 5, 6:
        small = decode(client.get(f"{video}/frames/{frame}/mask?shrink=4").json(), (HEIGHT // 4, WIDTH // 4))
        assert np.array_equal(small, client.labels(video, frame)[::4, ::4])
    timeline = client.get(f"{video}/timeline").json()
    lane, scores = timeline["lanes"][0], client.get(f"{video}/scores").json()["1"]
    assert (lane["present"], lane["outdated"]) == ([[4, 8]], [[0, 4], [8, 12]])
    assert [*base64.b64decode(lane["scores"])] == [round(100 * score) for score in scores]
    assert {each["frame"] for each in timeline["advice"]} == {4, 5, 6, 7}
    client.annotate(video, 7, line(2, 40))
    again = client.get(f"{video}/timeline?known={lane['digest']}").json()["lanes"]
    assert [each["scores"] is None for each in again] == [True, False]
    assert client.post(f"{video}/propagate?start=4&stop=13").status_code == 404


def test_the_openapi_document_describes_prompts_and_events(client):
    document = client.get("/openapi.json").json()
    assert {"ScribblePrompt", "FrameEvent", "EndEvent", "State"} <= document["components"]["schemas"].keys()
    stream = document["paths"]["/api/videos/{video_id}/propagate"]["post"]["responses"]["200"]["content"]
    assert "FrameEvent" in str(stream["application/x-ndjson"])
