"""Label Studio's requests, sent to a real server with the toy model. tests/integrations/real runs the program."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from gis_engine.errors import InputError
from gis_engine.hosting import Size
from gis_engine.integrations.label_studio import routes
from gis_engine.integrations.label_studio.address import LabelStudio
from gis_engine.integrations.label_studio.messages import KeyFrame, video_tag
from gis_engine.server.access import Access
from tests.server.serving import movie, serving
from tests.toy_model import toy_engine

TOKEN, KEY, VIDEO = "a-token-of-sixteen-or-more", "a.personal.token", "/data/upload/1/clip.mkv"
CONFIG = '<View><Video name="video" value="$clip" frameRate="$rate"/></View>'


class Files(BaseHTTPRequestHandler):
    """A Label Studio with one video: 12 frames of 64x48, at 25 a second."""

    def do_GET(self):
        self.server.asked.append(self.path)
        if self.headers["Authorization"] not in ("Bearer short-lived", "Token legacy"):
            return self.reply(401)
        if self.path == "/data/moved":
            return self.reply(302, Location=self.server.elsewhere + VIDEO)
        return self.reply(200, {VIDEO: movie(), "/data/large": bytes(2 << 20)}.get(self.path, b"no video"))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        is_known = (self.path, body) == ("/api/token/refresh/", {"refresh": KEY})
        self.reply(200 if is_known else 401, b'{"access": "short-lived"}')

    def reply(self, status, content=b"", **headers):
        self.send_response(status)
        for header in {**headers, "Content-Length": len(content)}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


@contextmanager
def file_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Files) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def box_engine(models):
    """The toy model, in which an object fills its box. Its segmenters are added to `models`."""

    def adapt(segmenter):
        def annotate(frame, plain=segmenter.annotate):
            labels = frame.labels.copy()
            for object_id, box in frame.prompts.boxes.items():
                left, top, right, bottom = map(round, box)
                labels[labels == object_id] = 0
                labels[top:bottom, left:right] = object_id
            return plain(frame)._replace(labels=labels)

        segmenter.annotate = annotate
        models.append(segmenter)

    return toy_engine(on_segmenter=adapt)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with file_server() as studio, file_server() as other:
        options = {"label_studio": LabelStudio(studio.url, KEY), "upload_bytes": 1 << 20}
        with serving(tmp_path_factory.mktemp("data"), box_engine(models := []), Access(TOKEN), **options) as client:
            studio.elsewhere, client.auth = other.url, ("any", TOKEN)
            client.studio, client.other, client.models, client.tasks = studio, other, models, iter(range(1000))
            yield client


def key(frame, x=25, **more):
    return {"frame": frame, "x": x, "y": 50, "width": 12.5, "height": 25, "rotation": 0, "enabled": True} | more


def region(name, *sequence):
    value = {"framesCount": 12, "labels": ["fish"], "sequence": list(sequence)}
    return {"id": name, "type": "videorectangle", "from_name": "box", "to_name": "video", "value": value}


def post(client, *regions, task=None, link=VIDEO, rate=25):
    tasks = [{"id": next(client.tasks) if task is None else task, "data": {"clip": link, "rate": rate}}]
    body = {"tasks": tasks, "label_config": CONFIG, "params": {"context": {"result": regions}}}
    return client.post("/label-studio/predict", json=body)


def track(client, *regions, **options):
    return post(client, *regions, **options).raise_for_status().json()["results"][0]["result"]


def places(found):
    return {each["frame"]: each["x"] for each in found["value"]["sequence"]}


def test_it_is_behind_the_token(client):
    assert client.get("/label-studio/health").json() == {"status": "UP"}
    assert "gis-engine" in client.post("/label-studio/setup", json={"project": "1.1"}).json()["model_version"]
    assert client.get("/label-studio/health", auth=("any", "wrong")).status_code == 401


def test_each_region_is_filled_through_its_lifespan(client):
    first, second = region("a", key(3)), region("b", key(1, 75), key(4, 75, enabled=False), key(11, 75))
    found = track(client, first, second)
    assert places(found[0]) == dict.fromkeys(range(3, 13), 25)
    assert places(found[1]) == dict.fromkeys([1, 2, 3, 4, 11, 12], 75)
    tracked = found[0]["value"]["sequence"]
    assert tracked[1].items() >= key(4, time=4 / 25).items() and not tracked[-1]["enabled"]
    for each in found:
        each["value"]["sequence"] = [x for x in each["value"]["sequence"] if "tracked" not in x]
    assert found == [first, second]


@pytest.mark.parametrize(
    ("rate", "steps", "shown"), [(25, 12, [*range(12)]), (10, 5, [0, 2, 5, 7, 10]), (50, 24, [*range(12)])]
)
def test_frames_are_mapped_by_time(client, rate, steps, shown):
    (found,) = track(client, region("a", key(1)), rate=rate)
    assert [*places(found)] == [*range(1, steps + 1)]
    assert [frame for frame, _ in client.models[-1].steps] == shown[1:]


def test_an_edited_key_frame_is_a_correction_and_nothing_is_done_twice(client):
    (found,) = track(client, region("a", key(1)), task=2000)
    fetched, steps = len(client.studio.asked), len(client.models[-1].steps)
    assert track(client, found, task=2000) == [found] and len(client.models[-1].steps) == steps
    found["value"]["sequence"][8]["x"] = 50
    (found,) = track(client, found, task=2000)
    assert [places(found)[step] for step in (1, 9, 10, 12)] == [25, 50, 50, 50]
    del found["value"]["sequence"][8]
    assert places(track(client, found, task=2000)[0]) == dict.fromkeys(range(1, 13), 25)
    assert len(client.studio.asked) == fetched


def test_out_of_time_it_answers_with_what_it_has_and_goes_on_later(client, monkeypatch):
    with monkeypatch.context() as patch:
        clock = iter(range(1000))
        patch.setattr(routes, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
        patch.setattr(routes, "ANSWER_SECONDS", 5)
        (found,) = track(client, region("a", key(1)), task=2001)
    assert [each["enabled"] for each in found["value"]["sequence"]] == [True, True, True, False]
    # Moving the box where we ended the region does not make that end the person's.
    found["value"]["sequence"][-1]["x"] = 50
    assert places(track(client, found, task=2001)[0])[12] == 50


def test_predictions_come_from_the_latest_annotation(client):
    def task(*annotations, link=VIDEO):
        return {"id": next(client.tasks), "data": {"clip": link, "rate": 25}, "annotations": annotations}

    old, new = ({"id": i, "result": [region("a", key(1, x)), {"type": "choices"}]} for i, x in [(1, 25), (2, 50)])
    done = {"id": 3, "result": track(client, region("a", key(1)))}
    tasks = [task(), task(new, old), task(new, link="/data/other"), task(done)]
    body = {"tasks": tasks, "label_config": CONFIG, "params": {"context": None}}
    nothing, found, failed, tracked = client.post("/label-studio/predict", json=body).json()["results"]
    assert nothing == failed == tracked == [] and places(found["result"][0]) == dict.fromkeys(range(1, 13), 50)


def test_videos_come_only_from_the_address_that_it_was_started_with(client):
    own, other = client.studio.url, client.other.url
    client.post("/label-studio/setup", json={"hostname": other, "access_token": "legacy"})
    assert track(client, region("a", key(1)), link=own + VIDEO) and track(client, region("a", key(1)))
    for link, cause in [
        (other + VIDEO, "only from"),
        (other.removeprefix("http:") + VIDEO, "only from"),
        (f"{own}@{other.removeprefix('http://')}{VIDEO}", "only from"),
        ("file:///clip.mkv", "only from"),
        ("/data/moved", "302, a redirect"),
        ("/data/large", "over the limit of 1 MiB"),
        ("/data/text.mp4", "video.mp4"),
    ]:
        reply = post(client, region("a", key(1)), link=link)
        assert reply.status_code == 422 and cause in reply.json()["detail"]
    assert not client.other.asked


def test_keys_and_addresses(client, tmp_path):
    assert LabelStudio(client.studio.url, "legacy").fetch(VIDEO, 1 << 20, tmp_path).stat().st_size == len(movie())
    with pytest.raises(InputError, match="401: check LABEL_STUDIO_API_KEY"):
        LabelStudio(client.studio.url, "an.expired.token").fetch(VIDEO, 1 << 20, tmp_path)
    with pytest.raises(InputError, match="such as http"):
        LabelStudio("localhost:8080", KEY)
    with pytest.raises(InputError, match="LABEL_STUDIO_API_KEY"):
        LabelStudio(client.studio.url, "")


def test_turned_boxes_and_frame_rates():
    turned = KeyFrame(frame=1, x=50, y=10, width=10, height=40, rotation=90)
    assert np.allclose(turned.box(Size(100, 200)), (60, 10, 100, 30))
    assert KeyFrame(frame=1, x=100, y=0, width=5, height=5).box(Size(100, 200)) is None
    rates = [video_tag(CONFIG, "video", {"clip": "a", "rate": rate}).frame_rate for rate in ("30", None, "x", 0.04)]
    assert rates == [30, 24, 24, 25]
    with pytest.raises(InputError, match="frame rate"):
        video_tag(CONFIG, "video", {"clip": "a", "rate": 1e9})
