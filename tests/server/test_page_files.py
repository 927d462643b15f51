"""Videos and labels going in and out through the page, also cut off, turned, and behind a TLS proxy."""

import io
import json
import re
import shutil
import zipfile

import av
import numpy as np
import pytest
import tifffile
from PIL import Image
from playwright.sync_api import expect

from gis_engine.io.formats import FORMATS
from gis_engine.server.access import Access
from gis_engine.session.view import SessionView
from tests.server.browser import draw, painted, press, seen, shows, visit
from tests.server.serving import HEIGHT, WIDTH, Gate, ToyEngine, eventually, movie, serving, square
from tests.server.tls_proxy import tls_proxy

SIZE = HEIGHT, WIDTH


def upload(page, client, name, content):
    page.goto(str(client.base_url))
    page.set_input_files("#file", {"name": name, "mimeType": "application/octet-stream", "buffer": content})


def opened(page):
    shows(page, 0)
    return f"/api/videos/{re.search('video=([0-9a-f]+)', page.url)[1]}"


def downloaded(page, format):
    press(page, "d")
    page.check(f"#formats [value={format}]")
    with page.expect_download() as download:
        press(page, "Enter")
    return download.value


def test_a_folder_is_uploaded_in_order_and_its_labels_imported(page, client, tmp_path):
    (folder := tmp_path / "mes chèvres").mkdir()
    (labels := tmp_path / "labels").mkdir()
    held, names = [], ["é 2", "é 10", "é 11" + "x" * 150]
    for t, name in enumerate(names):
        Image.new("L", SIZE[::-1], 60 * t).save(folder / f"{name}.png")
    (folder / "notes.txt").write_text("not a picture")
    goat = {"label": "goat", "shape_type": "polygon", "points": [[10, 10], [30, 10], [30, 20], [10, 20]]}
    (labels / "é 10.json").write_text(json.dumps({"imagePath": "é 10.png", "shapes": [goat]}))

    page.goto(str(client.base_url))
    page.wait_for_selector("#drop")
    drag = {"x": 600, "y": 250, "data": {"items": [], "files": [str(folder)], "dragOperationsMask": 1}}
    devtools = page.context.new_cdp_session(page)
    for step in "dragEnter", "dragOver", "drop":
        devtools.send("Input.dispatchDragEvent", drag | {"type": step})
    assert client.state(opened(page))["frames"] == 3
    page.get_by_role("link", name="All videos").click()
    page.set_input_files("#folder", folder)
    video = opened(page)
    expect(page.locator("#name")).to_have_text("mes chèvres")
    # The class is typed before the server has answered the stroke.
    page.route("**/annotate", lambda route: held.append(route))
    draw(page, SIZE, [(50, 40)])
    press(page, *"cdog", "Enter")
    eventually(lambda: painted(page) or held)[0].continue_()
    expect(page.locator("#objects")).to_have_text("dog 1")
    page.get_by_role("button", name="Import").click()
    page.set_input_files("#label-folder", labels)
    expect(page.locator("#toasts")).to_contain_text("Imported 1 object on 1 frame")
    expect(page.locator("#objects")).to_contain_text("goat 2")
    press(page, "ArrowRight")
    shows(page, 1)
    expected, picture = np.zeros(SIZE, int), seen(page, SIZE)
    expected[10:21, 10:31] = 2
    np.testing.assert_array_equal(client.labels(video, 1), expected)
    assert np.array_equal(np.ptp(picture, axis=2) > 20, expected > 0) and picture[40, 5].tolist() == [60] * 3
    press(page, "Enter")
    expect(page.locator("#effort")).to_contain_text("1 round")
    assert zipfile.ZipFile(downloaded(page, "davis").path()).namelist() == [f"{name}.png" for name in names]


def test_a_tiff_stack_is_labelled_and_downloads_in_every_format(page, client):
    stack = np.random.default_rng(0).integers(100, 4000, (3, *SIZE), np.uint16)
    tifffile.imwrite(file := io.BytesIO(), stack, photometric="minisblack")
    upload(page, client, "cells.tif", file.getvalue())
    video = opened(page)
    press(page, "b")
    draw(page, SIZE, [(20, 20), (30, 25)])
    expect(page.locator("#propagate")).to_contain_text("2 frames")
    assert downloaded(page, "davis").suggested_filename == "cells-davis-partial.zip"
    press(page, "Enter")
    expect(page.locator("#effort")).to_contain_text("1 round")
    files = {format: downloaded(page, format) for format in FORMATS}
    assert all(file.suggested_filename.startswith(f"cells-{format}.") for format, file in files.items())
    mask = client.labels(video, 0)
    assert mask.sum() > 200
    np.testing.assert_array_equal(tifffile.imread(files["tiff"].path()), [mask] * 3)
    assert [each["area"] for each in json.loads(files["coco"].path().read_text())["annotations"]] == [mask.sum()] * 3


def test_an_export_shows_its_progress_and_can_be_cancelled(page, tmp_path, monkeypatch):
    with serving(tmp_path) as client:
        client.annotate(video := client.add(movie(40)), 0, square(1, 5, 5, 9), square(2, 25, 5, 9))
        client.propagate(video)
        visit(page, client, video)
        gate, drawn, labels = Gate(), [], SessionView.labels
        monkeypatch.setattr(SessionView, "labels", lambda self, t: drawn.append(gate.reach(t)) or labels(self, t))
        with gate.closed_at(9):
            press(page, "d")
            page.click("#start-export")
            expect(page.locator("#tasks progress")).to_have_js_property("value", 0.25)
            page.locator("#tasks").get_by_role("button", name="Cancel").click()
            eventually(lambda: not client.server.server_state.tasks)
        eventually(lambda: not [*(tmp_path / ".gis-scratch").iterdir()])
        assert len(drawn) == 10

        press(page, "2", "h", "Shift+ArrowRight", "i", "ArrowRight", "o", "d")
        page.check("#only-range")
        page.check("#only-shown")
        with page.expect_download() as download:
            page.click("#start-export")
        archive = zipfile.ZipFile(download.value.path())
        assert archive.namelist() == ["00010.png", "00011.png"]
        np.testing.assert_array_equal(Image.open(archive.open("00011.png")), client.labels(video, 11) == 1)


def test_damaged_cancelled_and_cut_off_uploads(page, client):
    upload(page, client, "<b>notes.mp4", b"some text")
    expect(page.locator("#toasts")).to_contain_text("<b>notes.mp4 is damaged")
    page.route("**/api/videos?*", lambda route: None)
    page.set_input_files("#file", {"name": "slow.mkv", "mimeType": "video/x-matroska", "buffer": movie()})
    page.click("#library h1")
    with page.expect_event("dialog") as asked:
        page.once("dialog", lambda dialog: dialog.dismiss())
        page.evaluate("setTimeout(() => location.reload())")
    page.locator("#tasks").get_by_role("button", name="Cancel").click()
    expect(page.locator("#tasks")).to_be_empty()
    assert asked.value.type == "beforeunload"
    page.unroute_all()

    upload(page, client, "cut.mkv", movie(60)[:-900])
    video = opened(page)
    expect(page.get_by_text("This file is cut off")).to_be_visible()
    draw(page, SIZE, [(7, 9)])
    press(page, "Enter")
    expect(page.locator("#effort")).to_contain_text("1 round")
    assert (frames := client.state(video)["frames"]) < 60 and client.labels(video, frames - 1)[9, 7] == 1
    visit(page, client, client.add(name="whole.mkv"))
    expect(page.locator("#name")).to_have_text("whole.mkv")
    expect(page.get_by_text("This file is cut off")).to_be_hidden()


def phone_clip(upright):
    """As a phone held upright records: 10-bit HEVC in HLG and BT.2020, lying on its side with a note to turn it."""
    with av.open(file := io.BytesIO(), "w", "mp4") as container:
        stream = container.add_stream("libx265", 30, {"x265-params": "log-level=none:pools=none", "crf": "10"})
        codec, stored = stream.codec_context, np.ascontiguousarray(np.rot90(upright))
        (codec.height, codec.width), codec.pix_fmt = stored.shape[:2], "yuv420p10le"
        codec.color_primaries, codec.color_trc, codec.colorspace = 9, 18, 9
        for _ in range(3):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(stored, format="rgb24")))
        container.mux(stream.encode())
    content, turn = bytearray(file.getvalue()), np.array([0, 1 << 16, 0, -1 << 16, 0, 0, 0, 0, 1 << 30], ">i4")
    matrix = content.index(b"tkhd") + 44
    content[matrix : matrix + 36] = turn.tobytes()
    return bytes(content)


def test_a_portrait_hdr_clip_is_shown_marked_and_exported_upright(page, client):
    upright = np.full((128, 72, 3), 40, np.uint8)
    upright[8:40, 8:24] = 190
    upload(page, client, "IMG_0001.MOV", phone_clip(upright))
    opened(page)
    assert np.abs(seen(page, (128, 72)) - upright).mean() < 3
    draw(page, (128, 72), [(16, 10), (16, 36)])
    press(page, "Enter")
    expect(page.locator("#effort")).to_contain_text("1 round")
    expected = np.zeros((128, 72), np.uint8)
    expected[10:37, 16] = 1
    np.testing.assert_array_equal(tifffile.imread(downloaded(page, "tiff").path()), [expected] * 3)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl on PATH, to make a certificate")
def test_the_whole_job_behind_a_tls_proxy(new_person, tmp_path):
    token, engine = "a-secret-for-this-test", ToyEngine()
    with (
        serving(tmp_path / "data", engine, Access(token)) as client,
        tls_proxy(client.base_url.port, "/tools/gis", tmp_path) as url,
    ):
        page = new_person(ignore_https_errors=True)
        assert page.request.get(f"{url}api/videos").status == 401
        page.goto(f"{url}#token={token}")
        page.set_input_files("#file", {"name": "a.mkv", "mimeType": "video/x-matroska", "buffer": movie(6)})
        opened(page)
        draw(page, SIZE, [(4, 5), (40, 5)])
        with engine.held_at(4):
            press(page, "Enter")
            shows(page, 3)
        expect(page.locator("#effort")).to_contain_text("1 round")
        download, expected = downloaded(page, "tiff"), np.zeros((6, *SIZE), np.uint8)
        expected[:, 5, 4:41] = 1
        np.testing.assert_array_equal(tifffile.imread(download.path()), expected)
        assert download.url.startswith(url) and page.request.get(download.url).status == 404
