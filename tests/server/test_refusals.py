"""Bad requests, strangers and limits."""

import io
import json

import av
import numpy as np
import pytest
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from gis_engine.cli import main
from gis_engine.errors import InputError
from gis_engine.integrations.label_studio.address import LabelStudio
from gis_engine.io.video_file import check_untrusted
from gis_engine.server.access import Access
from gis_engine.server.app import create_app
from gis_engine.server.store import Store
from tests.server.serving import ToyEngine, line, movie, serving

JSON = {"Content-Type": "application/json"}
TOKEN = "a-secret-for-this-test"


@pytest.fixture(scope="module")
def video(client):
    client.annotate(video := client.add(), 0, line(1, 5))
    return video


def body(*prompts, frame=0):
    return json.dumps({"frame": frame, "prompts": prompts})


def mask(ids, lengths):
    return body({"type": "mask", "id": 1, "mask": {"ids": ids, "lengths": lengths}})


BAD_BODIES = [
    ("{", 422, "JSON"),
    ("", 422, "body"),
    ("[" * 100_000, 400, "body"),
    (" " * (9 << 20), 413, "limit of 8 MiB"),
    (body(), 422, "at least 1"),
    (body(*[line(1, 5)] * 1001), 422, "at most 1000"),
    (body(line(1, 5), frame=12), 404, "frames 0 to 11"),
    (body(line(1, 5), frame=True), 422, "frame"),
    (body(line(1, 48)), 422, "outside the 64x48 picture"),
    (body(line(1, float("nan"))), 422, "finite"),
    (body(line(-1, 5)), 422, "object id"),
    (body(line(1, 5) | {"file": "a.png"}), 422, "file"),
    (body({"type": "lasso", "id": 1}), 422, "lasso"),
    (body({"type": "\ud800", "id": 1}), 422, "prompts"),
    (body({"type": "box", "id": 1, "box": [1, 1, 1, 9]}), 422, "no area"),
    (mask([1], [10**30]), 422, "add up"),
    (mask([1, 0], [3073, -1]), 422, "lengths"),
    (mask([1, 0], [3072]), 422, "2 ids but 1 lengths"),
]


@pytest.mark.parametrize(("content", "status", "cause"), BAD_BODIES, ids=range(len(BAD_BODIES)))
def test_a_malformed_annotation_names_its_cause_and_changes_nothing(client, video, content, status, cause):
    before = client.state(video)
    response = client.post(f"{video}/annotate", content=content, headers=JSON)
    assert response.status_code == status and cause in response.json()["detail"]
    assert client.state(video)["revision"] == before["revision"]


@pytest.mark.parametrize(
    ("method", "path", "status", "cause"),
    [
        ("GET", "0", 404, "no video"),
        ("GET", "/frames/-1", 404, "out of range"),
        ("GET", "/frames/x/mask", 422, "integer"),
        ("GET", "/frames/0?side=0", 422, "side"),
        ("GET", "/suggestions?count=0", 422, "positive"),
        ("GET", "/export?format=../x", 422, "davis"),
        ("DELETE", "/objects/9", 422, "no object 9"),
        ("PUT", "/undo", 405, "Method"),
    ],
)
def test_other_mistakes(client, video, method, path, status, cause):
    response = client.request(method, video + path)
    assert response.status_code == status and cause in response.json()["detail"]


def test_requests_at_the_wrong_time_or_of_the_wrong_type(client):
    video = client.add()
    assert "annotate a frame first" in client.post(f"{video}/propagate").json()["detail"]
    assert "nothing to undo" in client.post(f"{video}/undo").json()["detail"]
    assert client.post(f"{video}/annotate", data={"frame": 0}).status_code == 415
    assert client.post("/api/videos", files={"file": movie()}).status_code == 415


ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-3, 70) | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["ids", "lengths"]), inner),
    max_leaves=6,
)


@settings(max_examples=150)
@given(
    st.sampled_from([("scribble", "points"), ("click", "point"), ("box", "box"), ("mask", "mask")]), ANY_JSON, ANY_JSON
)
def test_no_prompt_makes_the_server_fail(client, video, kind, object_id, value):
    for i in (object_id, 1):
        response = client.post(
            f"{video}/annotate", content=body({"type": kind[0], "id": i, kind[1]: value}), headers=JSON
        )
        assert response.status_code in (200, 422)


def test_an_upload_cannot_point_at_other_files(tmp_path):
    with av.open(str(other := tmp_path / "other.ts"), "w") as container:
        stream = container.add_stream("mpeg2video", 25)
        stream.codec_context.width = stream.codec_context.height = 32
        for _ in range(30):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8), format="rgb24")))
        container.mux(stream.encode())
    uploads = {
        "a.m3u8": f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:1,\n{other}\n#EXT-X-ENDLIST\n",
        "a.mp4": "ffconcat version 1.0\nfile other.ts\n",
        "a.png": "%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n",
        "path": str(other),
    }
    with serving(tmp_path / "data") as client:
        for name, content in uploads.items():
            response = client.post("/api/videos", params={"name": name}, content=content)
            assert response.status_code == 422 and response.json()["detail"].startswith(f"{name} is damaged, or is not")
        assert client.get("/api/videos").json() == [] and not list((tmp_path / "data/.gis-scratch").iterdir())
        assert client.state(client.add(other.read_bytes()))["frames"] == 30


def test_a_playlist_that_the_decoder_would_follow_is_refused(tmp_path):
    (tmp_path / "other.mkv").write_bytes(movie())
    (playlist := tmp_path / "video").write_text("ffconcat version 1.0\nfile other.mkv\n")
    with av.open(str(playlist)) as followed:
        assert len(list(followed.decode(video=0))) == 12
    with pytest.raises(InputError, match="not a video"):
        check_untrusted(playlist, 100)


@pytest.mark.parametrize("format", ["PNG", "JPEG", "GIF"])
def test_a_picture_is_a_video_of_one_frame(client, format):
    Image.new("RGB", (30, 20), "red").save(file := io.BytesIO(), format)
    state = client.state(client.add(file.getvalue()))
    assert (state["frames"], state["width"], state["height"]) == (1, 30, 20)


def test_upload_limits(tmp_path):
    with serving(tmp_path, upload_bytes=1 << 16, upload_frames=12, stored_videos=1) as client:
        assert "empty" in client.post("/api/videos").json()["detail"]
        assert client.post("/api/videos", content=bytes(1 << 17)).status_code == 413
        assert client.post("/api/videos", content=iter([bytes(1 << 15)] * 3)).status_code == 413
        assert "limit of 12 frames" in client.post("/api/videos", content=movie(13)).json()["detail"]
        video = client.add()
        assert "limit of 1 videos" in client.post("/api/videos", content=movie()).json()["detail"]
        client.delete(video).raise_for_status()
        assert client.add() != video


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9", "Origin": "http://localhost:9"}, 200),
        ({"Host": "[::1]:9"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "localhost.other.example:9", "Origin": "http://localhost.other.example:9"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
    ],
)
def test_other_sites_are_refused(client, headers, status):
    assert client.get("/api/videos", headers=headers).status_code == status


def test_a_token_guards_everything_but_the_page(tmp_path):
    with serving(tmp_path, access=Access(TOKEN, ("https://tool.example",))) as client:
        assert "frame-ancestors 'none'" in client.get("/").raise_for_status().headers["content-security-policy"]
        assert client.get("/page/%2e%2e/api.py").status_code == 404
        for given_token in ("", "Bearer wrong", f"Basic {TOKEN}", b"Bearer \xff"):
            assert (
                client.post("/api/videos", content=movie(), headers={"Authorization": given_token}).status_code == 401
            )
        client.headers.update({"Authorization": f"Bearer {TOKEN}", "Host": "gis.example"})
        assert client.get("/api/videos").json() == []
        assert client.get("/api/videos", headers={"Origin": "https://other.example"}).status_code == 403
        allowed = client.get("/api/videos", headers={"Origin": "https://tool.example"}).raise_for_status()
        assert allowed.headers["access-control-allow-origin"] == "https://tool.example"


def test_other_tools_send_the_token_in_their_own_ways_on_their_own_paths(tmp_path):
    studio = LabelStudio("http://127.0.0.1:1", "its-key")
    with serving(tmp_path, access=Access(TOKEN), label_studio=studio) as client:
        for path, expected in (
            ("/v1/models", [200, 401]),
            ("/label-studio/health", [401, 200]),
            ("/api/videos", [401] * 2),
        ):
            for secret, statuses in (TOKEN, expected), ("wrong", [401, 401]):
                replies = client.get(path, headers={"Token": secret}), client.get(path, auth=("anyone", secret))
                assert [reply.status_code for reply in replies] == statuses
        assert client.get("/label-studio/health", headers={"Authorization": b"Basic \xff="}).status_code == 401


def test_an_embedded_app_with_no_token_refuses_other_machines(tmp_path):
    app = create_app(Store(tmp_path), ToyEngine)
    with TestClient(app, "http://localhost", client=("192.0.2.1", 9)) as stranger:
        assert stranger.get("/api/videos").status_code == 403


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--host", "0.0.0.0", "--no-token"], "needs a token"),
        (["--token", TOKEN, "--no-token"], "contradicts"),
        (["--print-token"], "no server with a token"),
        (["--token", "short"], "16 or more"),
        (["--allow-origin", "*"], "an origin is"),
        (["missing.mp4"], "no such video"),
    ],
)
def test_the_command_refuses_in_one_line(tmp_path, capsys, monkeypatch, arguments, cause):
    monkeypatch.delenv("GIS_TOKEN", raising=False)
    with pytest.raises(SystemExit):
        main(["serve", "--port", "0", "--data", str(tmp_path), *arguments])
    assert cause in (error := capsys.readouterr().err) and error.count("\n") == 1
