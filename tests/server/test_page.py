"""Labelling on the page, in headless Chromium. The toy model's mask is exactly the pixels that were marked."""

import io
import itertools
import re
import zipfile
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from gis_engine.server.worker import Urgency
from tests.server.browser import draw, on_screen, on_timeline, painted, press, seen, settled, shows, visit
from tests.server.serving import HEIGHT, WIDTH, ToyEngine, eventually, movie, serving, square

SIZE = HEIGHT, WIDTH
LAYOUT_FAULTS = Path(__file__).with_name("layout_faults.js").read_text()


def tinted(page):
    """The test's videos are grey, so any colour is a mask's."""
    return np.ptp(seen(page, SIZE), axis=2) > 20


def disc(x, y, width):
    ys, xs = np.indices(SIZE)
    return np.hypot(xs - x, ys - y) <= width / 2


def lane(page, place, frames):
    """What the lane shows in the middle of each frame, as a letter: Bar, Striped, a line for Gone, or Diamond."""
    painted(page)
    pixels = np.array(Image.open(io.BytesIO(page.locator("#lanes canvas").nth(place).screenshot())))[..., :3]
    letters = ""
    for frame in range(frames):
        column = pixels[1:11, int((frame + 0.5) * pixels.shape[1] / frames) - 5 :][:, :10].astype(int)
        is_white, is_lit = (column > 250).all(2), column.max(2) > 130
        letters += "D" if is_white.sum() > 8 else "B" if is_lit.all() else "S" if is_lit.any() else "G"
    return letters


def test_upload_draw_propagate_correct_and_download(page, client):
    name = "<img src=x onerror=alert(1)>&amp;किताब.mkv"
    page.goto(str(client.base_url))
    page.set_input_files("#file", {"name": name, "mimeType": "video/x-matroska", "buffer": movie(40)})
    shows(page, 0)
    expect(page.locator("#name")).to_have_text(name)
    video = f"/api/videos/{re.search('video=([0-9a-f]+)', page.url)[1]}"

    draw(page, SIZE, [(4, 5), (40, 5)])
    expect(page.locator("#hint")).to_contain_text("press New")
    press(page, "n")
    draw(page, SIZE, [(4, 20)])
    press(page, "Control+z")
    expect(page.locator("#toasts")).to_contain_text("Undid click: Object 2")
    draw(page, SIZE, [(4, 30), (40, 30)])
    press(page, "Enter")
    expect(page.locator("#suggestions button")).to_have_count(4)
    expect(page.locator("#suggestions button").first).to_have_attribute("title", "Frame 11: Object 1 meets a cut")
    expect(page.locator("[data-action=undo]")).to_have_text("Undo scribble and its roundObject 2, frame 0")
    press(page, "Control+z")
    settled(page)
    assert np.unique(client.labels(video, 39)).tolist() == [0, 1]
    expect(page.locator("[data-action=redo]")).to_have_text("Redo scribble and its roundObject 2, frame 0")
    press(page, "Control+Shift+z")
    settled(page)

    # Going to a suggestion selects its object, so the right button takes from object 1.
    page.get_by_title("Frame 11").click()
    shows(page, 11)
    expected = np.zeros(SIZE, np.uint8)
    expected[5, 4:41], expected[30, 4:41] = 1, 2
    np.testing.assert_array_equal(tinted(page), expected > 0)
    draw(page, SIZE, [(20, 5), (40, 5), (40, 30)], button="right")
    settled(page)
    page.dblclick("#propagate")
    expect(page.locator("#effort")).to_contain_text("2 rounds")

    press(page, "d")
    with page.expect_download() as download:
        page.click("#start-export")
    assert download.value.suggested_filename.endswith("_amp_किताब-davis.zip")
    archive = zipfile.ZipFile(download.value.path())
    np.testing.assert_array_equal(Image.open(archive.open("00000.png")), expected)
    expected[5, 20:] = 0
    np.testing.assert_array_equal(Image.open(archive.open("00039.png")), expected)

    page.get_by_role("link", name="All videos").click()
    expect(page.locator("#videos strong")).to_have_text(name)
    assert page.locator("img[src=x]").count() == 0
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete").click()
    expect(page.locator("#videos li")).to_have_count(0)


def test_every_stroke_marks_exactly_the_pixels_that_it_showed(page, client):
    visit(page, client, video := client.add())
    random, expected = np.random.default_rng(0), np.zeros(SIZE, bool)
    # The last leaves the picture and comes back.
    paths = [*random.integers((0, 0), SIZE[::-1], (2, 3, 2)), [(55, 8), (80, 12), (80, 30), (50, 44)]]
    for keys, path in zip((["q"], ["b", "[", "["], ["b", "]"]), paths, strict=True):
        press(page, *keys)
        draw(page, SIZE, path, release=False)
        expected |= tinted(page)
        page.mouse.up()
        settled(page)
        np.testing.assert_array_equal(client.labels(video, 0), expected)
    assert 300 < expected.sum() < 1500 and not expected[22, -1]

    press(page, "e")
    draw(page, SIZE, [(52, 42)])
    settled(page)
    assert (expected & disc(52, 42, 9)).any()
    np.testing.assert_array_equal(client.labels(video, 0), expected & ~disc(52, 42, 9))

    # The cursor is the brush's own outline.
    page.mouse.move(*on_screen(page, SIZE, (20, 20)))
    painted(page)
    ink = page.evaluate("[...ink.getContext('2d').getImageData(0, ink.height * 20.5 / 48, ink.width, 1).data]")
    edges = np.flatnonzero(ink[3::4])[[0, -1]] + page.locator("#ink").bounding_box()["x"]
    assert edges == pytest.approx([on_screen(page, SIZE, (x, 0))[0] for x in (15.5, 24.5)], abs=3)


def test_clicks_boxes_absence_and_one_pixel_under_a_zoom(page, client):
    client.annotate(video := client.add(), 0, square(1, 10, 10, 12), square(2, 30, 10, 12))
    visit(page, client, video)
    expected = client.labels(video, 0)
    draw(page, SIZE, [(23, 12), (23.2, 12.1)])
    draw(page, SIZE, [(12, 12)], button="right")
    press(page, "w")
    draw(page, SIZE, [(20, 15), (35, 15)])
    press(page, "b", *"[[[[[")
    page.mouse.move(*on_screen(page, SIZE, (30, 30)))
    page.mouse.wheel(0, -450 * np.log(4))
    draw(page, SIZE, [(38, 30)])
    settled(page)
    expected[12, 23], expected[12, 12], expected[15, 20:22], expected[30, 32] = 1, 0, 0, 1
    np.testing.assert_array_equal(client.labels(video, 0), expected)

    press(page, "0", "q")
    draw(page, SIZE, [(55, 40)])
    page.get_by_role("button", name="Make it a new object").click()
    expect(page.locator("#object-count")).to_have_text("3")
    expected[40, 55] = 3
    np.testing.assert_array_equal(client.labels(video, 0), expected)

    page.keyboard.down("Control")
    draw(page, SIZE, [(21, 21)])
    page.keyboard.up("Control")
    press(page, "a", "x")
    with page.expect_response(lambda response: '"box"' in (response.request.post_data or "")) as answer:
        draw(page, SIZE, [(10, 12), (30, 20), (66, 40)])
    (prompt,) = answer.value.request.post_data_json["prompts"]
    assert answer.value.ok and prompt["box"] == pytest.approx([10.5, 12.5, WIDTH, 40.5], abs=0.2)
    np.testing.assert_array_equal(client.labels(video, 0), expected * (expected != 1))


def test_looks_hiding_and_locking(page, client):
    client.annotate(video := client.add(), 0, *(square(i, 15 * i - 10, 20, 8) for i in (1, 2, 3)))
    visit(page, client, video)
    before, red = client.labels(video, 0), np.array([255, 64, 64])
    assert seen(page, SIZE)[24, 9] == pytest.approx(0.35 * red, abs=2)
    page.locator("#opacity").fill("80")
    assert seen(page, SIZE)[24, 9] == pytest.approx(0.8 * red, abs=2)
    press(page, "f")
    x, y = on_screen(page, SIZE, (4.5, 24))
    assert not tinted(page).any()
    edge = Image.open(io.BytesIO(page.screenshot(clip={"x": x - 2, "y": y, "width": 5, "height": 1})))
    assert np.array(edge)[..., 0].max() == 255
    press(page, "f")

    page.get_by_role("button", name="Lock Object 1").click()
    page.get_by_role("button", name="Hide Object 2").click()
    page.reload()
    shows(page, 0)
    np.testing.assert_array_equal(tinted(page), np.isin(before, (1, 3)))
    press(page, "b")
    draw(page, SIZE, [(30, 40)])
    expect(page.locator("#toasts")).to_contain_text("Object 1 is locked")
    press(page, "Delete", "e")
    draw(page, SIZE, [(0, 24), (60, 24)])
    press(page, "n", "b")
    draw(page, SIZE, [(0, 24), (60, 24)])
    settled(page)
    expected = np.where(np.isin(before, (1, 2)), before, 4 * np.any([disc(x, 24, 13) for x in range(61)], 0))
    np.testing.assert_array_equal(client.labels(video, 0), expected)


def test_lanes_a_range_and_a_stopped_round(page, tmp_path):
    with serving(tmp_path, engine := ToyEngine(away=range(12, 15))) as client:
        client.annotate(video := client.add(movie(20)), 2, square(1, 5, 5, 8), square(2, 30, 5, 8))
        visit(page, client, video)
        page.keyboard.down("Shift")
        page.mouse.move(*on_timeline(page, 0.01))
        page.mouse.down()
        page.mouse.move(*on_timeline(page, 5.5 / 20))
        page.mouse.up()
        page.keyboard.up("Shift")
        expect(page.locator("#propagate")).to_contain_text("Propagate to 5 frames")
        press(page, "Enter")
        expect(page.locator("#hint")).to_contain_text("This range is done")
        assert [client.labels(video, t).any() for t in range(20)] == [True] * 6 + [False] * 14
        press(page, "u")
        assert lane(page, 0, 20)[1:] == "BDBBB" + "S" * 14
        press(page, "Enter")
        expect(page.locator("#hint")).to_contain_text("Check the suggested")
        assert lane(page, 0, 20)[1:] == "BD" + "B" * 9 + "GGG" + "B" * 5

        # A later round for object 2, which is held up at frame 7 and stopped there.
        press(page, "2", ".", "b")
        shows(page, 2)
        draw(page, SIZE, [(40, 30)])
        with engine.held_at(7):
            press(page, "Enter")
            shows(page, 6)
            assert tinted(page)[30, 40]
            with page.expect_request("**/cancel"):
                press(page, "Escape")
            eventually(lambda: any(job[0] == Urgency.NOW for job in client.library.worker._jobs))
        expect(page.locator("#propagate")).to_contain_text("Propagate to 12 frames")
        assert [client.labels(video, t)[30, 40] for t in (7, 8)] == [2, 0]
        press(page, "Home")
        assert lane(page, 1, 20)[1:] == "BDBBBBB" + "S" * 12 and "S" not in lane(page, 0, 20)
        expect(page.locator("#suggestions button")).to_have_count(4)
        for title in page.locator("#suggestions button").evaluate_all("all => all.map((each) => each.title)"):
            assert "Object 1" in title or int(re.search(r"\d+", title)[0]) <= 7
        press(page, "End")
        expect(page.locator("#score")).to_have_text("Object 2: out of date")


def test_moving_through_ten_thousand_frames(page, client):
    visit(page, client, video := client.add(movie(10_000, side=4)))
    for key, frame in (("ArrowRight", 1), ("Shift+ArrowRight", 11), ("End", 9999), ("ArrowLeft", 9998), ("Home", 0)):
        press(page, key)
        shows(page, frame)
    page.fill("#frame", "7000")
    press(page, "Enter")
    shows(page, 7000)
    page.fill("#frame", "12")
    press(page, "Escape", "ArrowRight")
    shows(page, 7001)

    # A drag may show keyframes on its way, but it comes to rest on the frame itself.
    page.mouse.move(*on_timeline(page, 0.1))
    page.mouse.down()
    page.mouse.move(*on_timeline(page, 0.70015), steps=8)
    page.mouse.up()
    painted(page)
    shows(page, page.locator("#frame").input_value())
    page.mouse.wheel(0, -250 * np.log(500))
    painted(page)
    page.mouse.click(*on_timeline(page, 0.70015 - 3 / 20))
    painted(page)
    frame = int(page.locator("#frame").input_value())
    assert 6990 < frame < 7010
    page.mouse.click(*on_timeline(page, 0.70015 - 2 / 20))
    shows(page, frame + 1)
    draw(page, (4, 4), [(1, 2)])
    settled(page)
    assert np.argwhere(client.labels(video, frame + 1, (4, 4))).tolist() == [[2, 1]]

    press(page, "i", "ArrowRight", "ArrowRight", "o", "Space")
    shows(page, frame + 1)
    shows(page, frame + 2)


def test_moving_frames_show_the_same_masks(page, client):
    client.annotate(video := client.add(movie(3)), 0, square(1, 5, 5, 20), square(2, 25, 10, 20))
    client.propagate(video)
    visit(page, client, video)
    press(page, "Space")
    shows(page, 2)
    np.testing.assert_array_equal(tinted(page)[8:22, 8:22], True)
    alphas = page.evaluate(
        """async (path) => {
          const [, { runs }] = await (await import("./page/scenes.js")).fetchScenes(path, 0, 2, 1);
          const mask = { ...runs, width: 64, height: 48 };
          const { tinted } = await import("./page/tint.js");
          const canvas = tinted(mask, () => ({ colour: "#ff0000", fill: 0.4, edge: 1 }));
          return [...canvas.getContext("2d").getImageData(0, 0, 64, 48).data].filter((_, i) => i % 4 === 3);
        }""",
        video.removeprefix("/api"),
    )
    labels = client.labels(video, 1).astype(np.uint8)
    edges = cv2.morphologyEx(labels, cv2.MORPH_GRADIENT, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))) > 0
    np.testing.assert_array_equal(np.reshape(alphas, SIZE), (labels > 0) * np.where(edges, 255, 102))


def test_thirty_named_objects_are_distinct_and_nothing_overlaps_on_a_small_laptop(page, client):
    # Gaps in the ids must not make two colours meet.
    ids, places = [*range(1, 28), 37, 38, 700], list(itertools.product(range(2, 60, 10), range(2, 46, 9)))
    video = client.add(movie(40), name="a long name " * 20)
    client.annotate(video, 0, *(square(i, *place, 6) for i, place in zip(ids, places, strict=True)))
    client.propagate(video)
    visit(page, client, video)
    page.locator("#opacity").fill("100")
    picture = seen(page, SIZE)
    lab = cv2.cvtColor(np.float32([[picture[y + 3, x + 3] for x, y in places]]) / 255, cv2.COLOR_RGB2Lab)[0]
    assert min(np.linalg.norm(a - b) for a, b in itertools.combinations(lab, 2)) > 20

    page.locator("#objects li:last-child button").first.focus()
    press(page, "Enter", "c")
    page.keyboard.type(name := "<b>a class with a rather long name")
    press(page, "Enter")
    expect(page.locator("#objects .selected button").first).to_be_focused()
    expect(page.locator("#objects .selected")).to_have_text(f"{name} 700")
    press(page, "1", "c")
    page.locator("#used-classes button").click()
    settled(page)
    assert [each["id"] for each in client.state(video)["objects"] if each["class_name"] == name] == [1, 700]
    press(page, "n")
    expect(page.locator("#objects .selected")).to_be_in_viewport(ratio=0.95)

    press(page, "1", "ArrowRight", "i", "a", "ArrowRight", "a")
    settled(page)
    press(page, "Control+z")
    expect(page.locator("[data-action=redo]")).to_be_enabled()
    expect(page.locator("#suggestions button")).to_have_count(4)
    assert page.locator("#editor").evaluate(LAYOUT_FAULTS) == []
    for action in "help", "download", "import", "nameClass":
        page.click(f"[data-action={action}]")
        assert page.locator("dialog[open]").evaluate(LAYOUT_FAULTS) == []
        press(page, "Escape")
    page.set_viewport_size({"width": 1366, "height": 400})
    assert page.locator("#editor").evaluate(LAYOUT_FAULTS)
