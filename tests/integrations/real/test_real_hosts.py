"""The real programs track a clip through the real model. docs/hosts.md says how to install them."""

import numpy as np
import pytest

from gis_engine.benchmarking.workload import write_clip
from gis_engine.evaluation.metrics import region_similarity
from gis_engine.hosting import Size
from tests.integrations.real import programs


def middle(labels, object_id):
    return np.argwhere(labels == object_id).mean(0).round().astype(int).tolist()[::-1]


def test_napari(tmp_path, clip):
    strokes = [(i, 3, [[x + step, y] for step in (-6, 0, 6)]) for i in (1, 2) for x, y in [middle(clip.labels[3], i)]]
    labels, facts = programs.napari(tmp_path, clip.frames, strokes)
    assert min(region_similarity(labels[t] == i, clip.labels[t] == i) for t in range(8) for i in (1, 2)) > 0.7
    assert facts["after deleting"] == ["clip", "clip objects"] and 1 < facts["stopped with"] < 8
    assert facts["progress"][0] == facts["progress"][1] > 0
    assert facts["suggested"].startswith(f"Frame {facts['went to']}:") and facts["erased"] and facts["undone"]


def test_xanylabeling(tmp_path, clip, weights):
    programs.environment_of("X-AnyLabeling")
    objects = [("one", 3, middle(clip.labels[3], 1)), ("two", 0, middle(clip.labels[0], 2))]
    with programs.engine_server(tmp_path, "--quality", "fast", "--weights", weights) as server:
        shapes, _ = programs.xanylabeling(
            tmp_path, clip.frames, server.url, objects, ("still", 5, middle(clip.labels[5], 1))
        )
    for t, found in enumerate(shapes):
        expected = {"one": 1, "two": 2} | ({"still": 1} if t == 5 else {})
        # When it saves by itself, it overwrites a run's first picture with what it was showing there.
        assert sorted(shape["label"] for shape in found) in (sorted(expected), t == 0 and ["two"])
        for shape in found:
            mask = programs.filled([shape], clip.labels.shape[1:])
            assert region_similarity(mask, clip.labels[t] == expected[shape["label"]]) > 0.7


def box_in_per_cent(mask):
    ys, xs = np.nonzero(mask)
    return np.array([xs.min(), ys.min(), np.ptp(xs) + 1, np.ptp(ys) + 1]) * 100 / np.tile(mask.shape[::-1], 2)


def check_follows(regions, clip):
    (region,) = regions
    sequence = region["value"]["sequence"]
    assert [key["frame"] for key in sequence] == [*range(1, 9)] and region["value"]["labels"] == ["fish"]
    for key, labels in zip(sequence, clip.labels, strict=True):
        assert [key[name] for name in ("x", "y", "width", "height")] == pytest.approx(
            box_in_per_cent(labels == 1), abs=4
        )


def draw_in_the_editor(studio, project, task, clip):
    """Draws a box and has it tracked, moves it on the last frame and has that tracked too, and submits."""
    from tests.server.browser import chromium

    base, size = str(studio.base_url), np.array(clip.labels.shape[:0:-1])
    with chromium() as browser:
        context = browser.new_context(viewport={"width": 1400, "height": 1000})
        context.add_cookies([{"name": name, "value": value, "url": base} for name, value in studio.cookies.items()])
        context.route(lambda url: not url.startswith(base), lambda route: route.abort())
        context.set_default_timeout(120_000)
        page = context.new_page()

        def drag(start, end):
            stage = page.locator(".konvajs-content").bounding_box()
            corner = (stage["x"], stage["y"]) + ((stage["width"], stage["height"]) - size) / 2
            page.mouse.move(*(corner + start).tolist())
            page.mouse.down()
            page.mouse.move(*(corner + end).tolist(), steps=4)
            page.mouse.up()
            page.wait_for_timeout(700)

        def click_label():
            with page.expect_response(lambda reply: "interactive" in reply.url):
                page.get_by_text("fish").first.click()
            page.wait_for_timeout(700)

        page.goto(f"{base}/projects/{project}/data?task={task}")
        page.get_by_text("of 8").wait_for()
        page.get_by_text("Auto-Annotation").click()
        corner, sides = box_in_per_cent(clip.labels[0] == 1).reshape(2, 2) * size / 100
        drag(corner, corner + sides)
        drag(middle := corner + sides / 2, middle)
        click_label()
        page.keyboard.press("Alt+ArrowRight")
        page.wait_for_timeout(700)
        drag(middle, middle + np.array([0, 5]))
        click_label()
        click_label()
        with page.expect_response(lambda reply: "/annotations" in reply.url and reply.request.method == "POST") as sent:
            page.get_by_role("button", name="Submit").click()
        return sent.value.json()["result"]


def test_label_studio(tmp_path, clip, weights):
    programs.environment_of("Label Studio")
    write_clip(video := tmp_path / "clip.mp4", clip.frames, Size(*clip.labels.shape[1:]), 8)
    with programs.label_studio(tmp_path) as studio:
        options = "--label-studio", studio.base_url, "--quality", "fast", "--weights", weights
        with programs.engine_server(tmp_path, *options, LABEL_STUDIO_API_KEY=studio.key) as server:
            project, _ = studio.add_project(server.url)
            regions = draw_in_the_editor(studio, project, studio.add_task(project, video), clip)
            check_follows(regions, clip)
            assert ["tracked" in key for key in regions[0]["value"]["sequence"]] == [False, *[True] * 6, False]
            # Retrieve Predictions, on a task whose annotation has one key frame.
            task = studio.add_task(project, video)
            del regions[0]["value"]["sequence"][1:]
            studio.call(f"/api/tasks/{task}/annotations/", {"result": regions})
            chosen = {"selectedItems": {"all": False, "included": [task]}}
            studio.call(f"/api/dm/actions?id=retrieve_tasks_predictions&project={project}", chosen)
            (prediction,) = studio.get("/api/predictions/", params={"task": task}).json()
            check_follows(prediction["result"], clip)
