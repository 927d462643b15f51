"""Uploads of folders and stacks, imports of labels, and exports that no one waits for."""

import io
import json
import socket
import tarfile
import zipfile
from contextlib import ExitStack

import numpy as np
import pytest
import tifffile
from PIL import Image

from gis_engine.session.view import SessionView
from tests.server.serving import HEIGHT, WIDTH, Gate, eventually, line, movie, serving, square


def png(value=0, size=(WIDTH, HEIGHT)):
    Image.new("L", size, value).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def tarred(files):
    """A text in place of content makes a link."""
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            if isinstance(content, str):
                entry.type, entry.linkname, content = tarfile.SYMTYPE, content, b""
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return file.getvalue()


def stack(pages):
    tifffile.imwrite(file := io.BytesIO(), np.zeros((pages, HEIGHT, WIDTH), np.uint8), photometric="minisblack")
    return file.getvalue()


def lines_of(response):
    return [*map(json.loads, response.raise_for_status().text.splitlines())]


def all_labels(client, video):
    return np.stack([client.labels(video, t) for t in range(client.state(video)["frames"])])


def test_folders_and_stacks_are_videos_that_outlast_a_restart(tmp_path):
    (secret := tmp_path / "secret.png").write_bytes(png(200))
    pictures = {"a/10.png": png(100), "a/9.png": png(50), "a/._9.png": b"", "a/../../../out.png": png(), "a/b.txt": b""}
    uploads = zipped(pictures), tarred(pictures | {"a/11.png": str(secret)}), stack(2)
    with serving(tmp_path / "data") as client:
        videos = [client.add(content, "../goats") for content in uploads]
        for video in videos:
            client.annotate(video, 1, line(1, 5))
    with serving(tmp_path / "data") as client:
        for video, value in zip(videos, (100, 100, 0), strict=True):
            assert client.state(video)["frames"] == 2 and client.labels(video, 1)[5, 9] == 1
            assert Image.open(io.BytesIO(client.get(f"{video}/frames/1").content)).getpixel((0, 0))[0] == value
    assert not [*tmp_path.rglob("out.png")]


TWO = {"0.png": png(), "1.png": png()}
BAD_UPLOADS = [
    (zipped(TWO)[:-30], "clip is damaged or cut off"),
    (tarred(TWO)[:540], "clip is damaged or cut off"),
    (tarred(TWO)[:1024], "its end is missing"),
    (zipped({"notes.txt": ""}), "holds no pictures"),
    (zipped({"a/0.png": png(), "b/0.png": png()}), "both a/ and b/"),
    (zipped(TWO | {"2.png": png(size=(9, 7))}), "0.png is 64x48 and 2.png is 9x7"),
    (zipped(TWO | {"2.png": "%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n"}), "2.png is not a JPEG"),
    (zipped(TWO | {"0.jpg": png()}), "clip holds both 0.jpg and 0.png"),
    (zipped({"x" * 300 + ".png": png()}), "name cannot be used"),
    (zipped({"0.png": bytes(2 << 20)}), "limit of 1 MiB"),
    (zipped({f"{t}.png": png() for t in range(5)}), "limit of 4 frames"),
    (stack(5), "limit of 4 frames"),
    (stack(2)[:100], "clip"),
]


def test_bad_and_interrupted_uploads_name_their_cause_and_leave_nothing(tmp_path):
    with serving(tmp_path, upload_bytes=1 << 20, upload_frames=4) as client:
        for content, cause in BAD_UPLOADS:
            response = client.post("/api/videos?name=clip", content=content)
            assert response.status_code == 422 and cause in response.json()["detail"]
        # Matroska opens however it is cut, so only the connection tells that more was to come.
        content, scratch = movie(4), tmp_path / ".gis-scratch"
        with socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
            head = f"POST /api/videos HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(content)}\r\n\r\n"
            connection.sendall(head.encode() + content[:-50])
            eventually(lambda: [*scratch.iterdir()])
        eventually(lambda: not [*scratch.iterdir()])
        assert client.get("/api/videos").json() == [] and not [*tmp_path.glob("*/video*")]


@pytest.fixture(scope="module")
def labelled(client):
    """Object 7 leaves after the second of three frames."""
    client.annotate(video := client.add(movie(3)), 0, square(7, 5, 5, 20), square(300, 30, 20, 20))
    client.patch(f"{video}/objects/7", json={"class_name": "dog"})
    client.propagate(video)
    client.annotate(video, 1, square(7, 6, 5, 20))
    client.annotate(video, 2, {"type": "absent", "id": 7})
    return video


@pytest.mark.parametrize("format", ["davis", "tiff", "coco", "cvat", "labelme", "yolo"])
def test_what_was_exported_is_imported_as_one_step(client, labelled, format):
    *_, written = lines_of(client.post(f"{labelled}/export?format={format}"))
    content, video = client.get(written["url"]).content, client.add(movie(3))
    *progress, end = lines_of(client.post(f"{video}/labels", params={"name": written["name"]}, content=content))
    assert [each["share"] for each in progress] == pytest.approx([1 / 3, 2 / 3, 1]) and end["error"] is None
    by_class = {each["class_name"]: each["id"] for each in end["video"]["objects"]}
    imported, expected = all_labels(client, video), all_labels(client, labelled)
    for name, object_id in ("dog", 7), ("object", 300):
        np.testing.assert_array_equal(imported == by_class[name], expected == object_id)
    assert client.post(f"{video}/undo").json()["objects"] == []


def test_labels_can_come_in_as_new_objects_and_bad_ones_change_nothing(client, labelled):
    client.annotate(video := client.add(movie(3), "dogs.mkv"), 0, line(7, 45))
    before = client.state(video)["revision"]
    for name, content, cause in [
        ("a.json", "{", "a.json"),
        ("a.doc", "words", "a.doc holds no labels"),
        ("00000.png", png(1, (9, 7)), "00000.png is 9x7, but the video is 64x48"),
        ("00000.png", png(0), "only background"),
        ("00009.png", png(1), "9"),
        ("a.tif", stack(2), "a.tif has 2 pages, but the video has 3 frames"),
        ("a.zip", zipped({"a.json": "{}"})[:-9], "a.zip is damaged or cut off"),
    ]:
        response = client.post(f"{video}/labels", params={"name": name}, content=content)
        assert response.status_code == 422 and cause in response.json()["detail"] and "/" not in response.text
    assert client.state(video)["revision"] == before

    coco = client.get(f"{labelled}/export?format=coco").content
    *_, end = lines_of(client.post(f"{video}/labels?name=a.json&as_new=true", content=coco))
    assert end["objects"] == [1, 2] and client.labels(video, 0)[[45, 9, 25], [9, 9, 35]].tolist() == [7, 1, 2]

    # Of a data set of several videos, each takes the labels under its own name.
    shape = {"label": "x", "shape_type": "polygon", "points": [[0, 0], [3, 0], [3, 3], [0, 3]]}
    shapes = json.dumps({"shapes": [shape, {"label": "x", "shape_type": "point", "points": [[1, 1]]}]})
    both = zipped({"dogs_frame_000002.json": shapes, "cats_frame_000001.json": shapes})
    *_, end = lines_of(client.post(f"{video}/labels?name=set.zip", content=both))
    assert [client.labels(video, t)[1, 1] for t in (1, 2)] == [0, 3] and "set.zip has shapes" in end["notes"][0]


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_abandoned_exports_stop_and_block_no_one(tmp_path, monkeypatch, method):
    with serving(tmp_path) as client:
        client.annotate(video := client.add(movie(50)), 0, line(1, 5))
        client.propagate(video)
        gate, drawn, labels = Gate(), [], SessionView.labels
        monkeypatch.setattr(SessionView, "labels", lambda self, t: drawn.append(t) or gate.reach(t) or labels(self, t))
        with gate.closed_at(1):
            with ExitStack() as connections:
                for _ in range(6):
                    each = connections.enter_context(socket.create_connection(("127.0.0.1", client.base_url.port)))
                    each.sendall(f"{method} {video}/export?format=overlay HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
                eventually(lambda: drawn.count(1) == 2 and len(client.server.server_state.tasks) == 6)
            eventually(lambda: not client.server.server_state.tasks)
        assert len(client.get(f"{video}/export?format=coco").json()["images"]) == 50 and len(drawn) == 2 * 2 + 50
        eventually(lambda: not [*(tmp_path / ".gis-scratch").iterdir()])
