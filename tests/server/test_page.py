"""The annotation page, driven in headless Chromium."""

import io
import re
import zipfile

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from gis_engine.server.access import Access
from tests.server.browser import CHROMIUM, chromium, draw, on_screen
from tests.server.serving import HEIGHT, WIDTH, ToyEngine, eventually, line, movie, serving

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH, or GIS_CHROMIUM")
expect.set_options(timeout=30_000)
SIZE = HEIGHT, WIDTH


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 1100, "height": 640}) as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
        yield page
        assert not errors


def shows(page, frame):
    expect(page.locator("#stage")).to_have_attribute("data-frame", str(frame))


def visit(page, client, video):
    page.goto(f"{client.base_url}#video={video.split('/')[-1]}")
    shows(page, 0)


def colour_at(page, point):
    x, y = on_screen(page, SIZE, point)
    shot = page.screenshot(clip={"x": x, "y": y, "width": 1, "height": 1})
    return Image.open(io.BytesIO(shot)).getpixel((0, 0))[:3]


def test_unfinished_work_is_offered_as_a_partial_download(page, client):
    client.annotate(video := client.add(), 3, {"type": "click", "id": 1, "point": [5, 5]})
    visit(page, client, video)
    page.once("dialog", lambda dialog: dialog.accept("<b>dog"))
    page.keyboard.press("c")
    expect(page.locator("#objects")).to_contain_text("<b>dog 1")
    page.get_by_role("button", name="Download").click()
    expect(page.locator("#partial")).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("button", name="PNG masks").click()
    assert download.value.suggested_filename == "clip-davis-partial.zip"
    assert zipfile.ZipFile(download.value.path()).namelist() == ["00003.png"]
    client.delete(video).raise_for_status()


def test_upload_draw_propagate_correct_and_download(page, client):
    name = "<img src=x onerror=alert(1)>&amp;.mkv"
    page.goto(str(client.base_url))
    page.set_input_files("#file", {"name": name, "mimeType": "video/x-matroska", "buffer": movie(40)})
    shows(page, 0)
    expect(page.locator("#name")).to_have_text(name)

    draw(page, SIZE, [(4, 5), (40, 5)])
    page.keyboard.press("n")
    draw(page, SIZE, [(4, 30), (40, 30)])
    page.keyboard.press("Enter")
    expect(page.locator("#rounds")).to_have_text("1 round")
    expect(page.locator("#suggestions button")).to_have_count(4)

    expect(page.locator("#suggestions small").first).to_have_text("Object 1 meets a cut")

    # The toy model's lowest scores are on the multiples of 11.
    page.locator("#suggestions button").first.click()
    shows(page, 11)
    (red, green, _), (other_red, other_green, _) = colour_at(page, (30, 5)), colour_at(page, (30, 30))
    assert red > green + 40 and other_green > other_red + 40 and colour_at(page, (30, 18)) == (11, 11, 11)
    draw(page, SIZE, [(20, 5), (40, 5)], button="right")
    eventually(lambda: colour_at(page, (30, 5)) == (11, 11, 11))
    page.click("#propagate")
    expect(page.locator("#rounds")).to_have_text("2 rounds")

    page.get_by_role("button", name="Download").click()
    with page.expect_download() as download:
        page.get_by_role("button", name="PNG masks").click()
    archive = zipfile.ZipFile(download.value.path())
    expected = np.zeros(SIZE, np.uint8)
    expected[5, 4:41], expected[30, 4:41] = 1, 2
    np.testing.assert_array_equal(Image.open(archive.open("00000.png")), expected)
    expected[5, 20:] = 0
    np.testing.assert_array_equal(Image.open(archive.open("00039.png")), expected)

    page.get_by_role("link", name="All videos").click()
    expect(page.locator("#videos strong")).to_have_text(name)
    assert page.locator("img[src=x]").count() == 0
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete").click()
    expect(page.locator("#videos li")).to_have_count(0)


def test_keys_scrubbing_undo_and_a_colleague_s_edit(page, client):
    visit(page, client, video := client.add(movie(40)))
    for key, frame in (("ArrowRight", 1), ("Shift+ArrowRight", 11), ("End", 39), ("ArrowLeft", 38), ("Home", 0)):
        page.keyboard.press(key)
        shows(page, frame)
    box = page.locator("#timeline").bounding_box()
    page.mouse.click(box["x"] + box["width"] * 20.5 / 40, box["y"] + 30)
    shows(page, 20)

    # It leaves the picture and comes back: the gap is not joined.
    draw(page, SIZE, [(50, 10), (63, 10), (66, 10), (66, 20), (63, 20), (50, 20)])
    expect(page.locator("#objects")).to_contain_text("on 1 frame")
    assert np.unique(client.labels(video, 20).nonzero()[0]).tolist() == [10, 20]
    page.keyboard.press("Control+z")
    expect(page.locator("#objects")).to_contain_text("draw to add it")
    page.keyboard.press("Control+Shift+z")
    expect(page.locator("#objects")).to_contain_text("on 1 frame")
    page.get_by_role("button", name="Undo").click()
    expect(page.locator("#objects")).to_contain_text("draw to add it")

    client.annotate(video, 7, line(5, 9))
    expect(page.locator("#objects")).to_contain_text("Object 5")
    page.keyboard.press("[")
    shows(page, 7)
    page.keyboard.press("Space")
    expect(page.locator("#stage")).to_have_attribute("data-frame", re.compile(r"^[23]\d"))
    page.get_by_role("button", name="Remove object 5").click()
    eventually(lambda: not client.state(video)["objects"])


def test_a_zoomed_stroke_lands_under_the_pointer(page, client):
    visit(page, client, video := client.add())
    page.mouse.move(*on_screen(page, SIZE, (30, 20)))
    page.mouse.wheel(0, -450 * np.log(4))
    draw(page, SIZE, [(30, 20), (38, 20)])
    expect(page.locator("#objects")).to_contain_text("on 1 frame")
    assert np.argwhere(client.labels(video, 0)).tolist() == [[20, 30], [20, 31], [20, 32]]


def test_masks_show_as_they_stream_and_escape_stops_them(page, tmp_path):
    with serving(tmp_path, ToyEngine(pause=0.1)) as client:
        visit(page, client, video := client.add(movie(600)))
        draw(page, SIZE, [(4, 5), (40, 5)])
        page.keyboard.press("Enter")
        expect(page.locator("#stage")).not_to_have_attribute("data-frame", "0")
        red, green, _ = colour_at(page, (30, 5))
        assert red > green + 40 and client.state(video)["propagating"]
        page.keyboard.press("Escape")
        expect(page.locator("#propagate")).to_contain_text("Propagate to")
        assert not client.state(video)["propagating"]


def test_the_page_asks_for_the_token_and_shows_refusals(page, tmp_path):
    with serving(tmp_path, access=Access(token := "a-secret-for-this-test")) as client:
        page.goto(str(client.base_url))
        page.fill("#token", token)
        page.click("#use-token")
        page.set_input_files("#file", {"name": "<b>notes.mp4", "mimeType": "video/mp4", "buffer": b"some text"})
        expect(page.locator("#toasts")).to_contain_text("<b>notes.mp4 is damaged")
        page.set_input_files("#file", {"name": "a.mkv", "mimeType": "video/x-matroska", "buffer": movie()})
        shows(page, 0)


def test_the_box_tool_and_the_absent_key(page, client):
    visit(page, client, video := client.add())
    draw(page, SIZE, [(4, 5), (40, 5)])
    expect(page.locator("#objects")).to_contain_text("on 1 frame")
    page.keyboard.press("a")
    eventually(lambda: not client.labels(video, 0).any())
    page.keyboard.press("x")
    with page.expect_response(lambda response: "box" in (response.request.post_data or "")) as answer:
        draw(page, SIZE, [(10, 12), (30, 20), (66, 40)])
    (prompt,) = answer.value.request.post_data_json["prompts"]
    assert answer.value.ok and prompt["box"] == pytest.approx([10.5, 12.5, WIDTH, 40.5], abs=0.2)


def test_a_cut_off_file_has_a_notice(page, client):
    visit(page, client, client.add(movie(60)[:-900]))
    expect(page.get_by_text("This file is cut off")).to_be_visible()
    visit(page, client, client.add(name="whole.mkv"))
    expect(page.locator("#name")).to_have_text("whole.mkv")
    expect(page.get_by_text("This file is cut off")).to_be_hidden()
