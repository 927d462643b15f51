"""Work outlives kills, restarts, full disks and the limit on open videos."""

import gc
import json
import signal
import weakref

import numpy as np
import pytest

from gis_engine.errors import InputError
from gis_engine.io import atomic
from gis_engine.server import workspace
from gis_engine.server.store import Store
from tests.server.serving import ToyEngine, decode, eventually, line, movie, server_process, serving
from tests.session.test_saving import write_folder


def test_a_server_killed_in_a_round_restarts_with_every_finished_round(tmp_path):
    with server_process("tests.server.serving", tmp_path) as (server, client, _):
        video = client.add(movie(200))
        client.annotate(video, 0, line(1, 5))
        *events, _ = client.propagate(video)
        client.annotate(video, 199, line(2, 20))
        with client.round(video) as unfinished:
            next(unfinished)
            server.kill()
            server.wait()
    with serving(tmp_path) as client:
        assert client.state(video)["rounds"] == 1 and len(events) == 199
        for event in events[:-1]:
            assert np.array_equal(client.labels(video, event["frame"]) == 1, decode(event["mask"]) == 1)
        client.annotate(video, 199, line(2, 20))
        assert client.propagate(video)[-1]["finished"] and client.labels(video, 50)[20, 10] == 2


def test_the_command_segments_a_local_video_and_saves_on_ctrl_c(tmp_path, weights, engine, clip):
    folder, size = write_folder(tmp_path / "fish", clip.frames[:3]), clip.labels.shape[1:]
    options = ["--port", 0, "--data", tmp_path / "data", "--quality", "fast", "--weights", weights]
    with server_process("gis_engine", "serve", folder, *options) as (server, client, video):
        strokes = [{"type": "scribble", "id": each.id, "points": each.points.tolist()} for each in clip.scribbles]
        client.annotate(video, 0, *strokes)
        last = decode(client.propagate(video)[-2]["mask"], size)
        assert (last == clip.labels[2])[(last > 0) | (clip.labels[2] > 0)].mean() > 0.7
        client.delete(f"{video}/objects/2").raise_for_status()
        server.send_signal(signal.SIGINT)
        server.wait(60)
    with serving(tmp_path / "data", engine, local=folder) as client:
        assert len(client.get("/api/videos").json()) == 1 and str(tmp_path) not in client.get("/api/videos").text
        assert [entry["id"] for entry in client.state(video)["objects"]] == [1]
        assert client.labels(video, 2, size)[last == 1].all()
        client.delete(video).raise_for_status()
    assert len(list(folder.iterdir())) == 3 and not list((tmp_path / "data").glob("*/work.gis"))


def test_a_stroke_is_saved_without_a_round(tmp_path):
    with serving(tmp_path) as client:
        client.annotate(client.add(), 3, line(1, 5))
        (saved,) = eventually(lambda: list(tmp_path.glob("*/work.gis")))
        assert ToyEngine().resume(saved).annotated == {1: [3]}


def test_a_closed_video_is_freed_without_the_collector(tmp_path):
    engine, sessions = ToyEngine(), []
    open_session = engine.open
    engine.open = lambda video: sessions.append(weakref.ref(session := open_session(video))) or session
    with serving(tmp_path, engine) as client:
        gc.disable()
        try:
            client.annotate(video := client.add(), 0, line(1, 5))
            client.propagate(video)
            client.post(f"{video}/close").raise_for_status()
            eventually(lambda: sessions[0]() is None)
        finally:
            gc.enable()


def test_an_idle_video_gives_way_and_one_in_use_does_not(tmp_path):
    with serving(tmp_path, engine := ToyEngine(pause=0.05), open_videos=1, idle_seconds=0.2) as client:
        first, second = client.add(movie(300)), client.add()
        client.annotate(second, 0, line(2, 9))
        client.annotate(first, 0, line(1, 5))
        with client.round(first) as events:
            next(events)
            refused = client.get(second)
            assert refused.status_code == 429 and "limit of 1 open videos" in refused.json()["detail"]
            client.post(f"{first}/cancel")
        assert client.labels(second, 0)[9, 10] == 2 and client.labels(first, 1)[5, 10] == 1
        assert len(engine.models) == 4


def test_a_full_disk_is_reported_and_the_work_stays_in_memory(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    with serving(tmp_path) as client:
        video = client.add()
        with monkeypatch.context() as patch:
            patch.setattr(atomic.os, "fsync", full)
            client.annotate(video, 0, line(1, 5))
            assert client.propagate(video)[-1]["error"] == "cannot write work.gis: No space left on device"
            assert client.post(f"{video}/close").status_code == 507
            assert client.post("/api/videos", content=movie()).status_code == 507
        client.post(f"{video}/close").raise_for_status()
        assert client.labels(video, 11)[5, 10] == 1 and client.state(video)["save_error"] is None


def test_work_of_another_model_opens_and_can_be_worked_on(tmp_path):
    with serving(tmp_path) as client:
        client.annotate(video := client.add(), 0, line(1, 5))
        with pytest.raises(InputError, match="another server"):
            Store(tmp_path)
    with serving(tmp_path, ToyEngine(name="other")) as client:
        assert client.propagate(video)[-1]["finished"]
    with serving(tmp_path) as client:
        assert client.labels(video, 0)[5, 10] == client.labels(video, 11)[5, 10] == 1


def test_version_1_opens_and_other_records_are_left_alone(tmp_path):
    with serving(tmp_path) as client:
        client.add()
    (path,) = tmp_path.glob("*/record.json")
    first = {"version": 1, "id": path.parent.name, "name": "a", "frames": 12, "width": 64, "height": 48, "fps": 25}
    first |= {"added": 1, "rounds": 3, "seconds": 7.5, "source": None, "digest": json.loads(path.read_text())["digest"]}
    path.write_text(json.dumps(first))
    for name, text in {"newer": json.dumps(first | {"version": 2}), "broken": "{"}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "record.json").write_text(text)
    with serving(tmp_path) as client:
        (listed,) = client.get("/api/videos").json()
        assert client.state(f"/api/videos/{listed['id']}")["rounds"] == 3
    assert len(list(tmp_path.glob("*/record.json"))) == 3


def test_the_clock_leaves_out_long_pauses(client, monkeypatch):
    class Clock:
        now, time_ns = 0.0, workspace.time.time_ns

        def monotonic(self):
            return self.now

    monkeypatch.setattr(workspace, "time", clock := Clock())
    client.state(video := client.add())
    for clock.now, seconds in ((4, 4), (10, 10), (500, 10), (503, 13)):
        assert client.post(f"{video}/focus", json={}).json()["seconds"] == seconds
