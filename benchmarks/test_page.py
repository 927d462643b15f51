"""The page in headless Chromium with no GPU, on an H.264 video of 10,000 frames in which 30 objects are tracked.

The server is a process of its own on the same cores. Its masks are made up, at the default model's resolution, and no
model runs. `refreshes_per_s` is how often the page repaints, at most 60. `frames_per_s` is how many different frames,
each with its masks, it shows. GIS_BENCH_SMALL=1 shrinks everything, to check the benchmark itself.
"""

import sys
import time
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from benchmarks.footage import SMALL
from gis_engine import Mask
from gis_engine.evaluation.made_clips import aquarium
from gis_engine.io.encoding import write_video
from gis_engine.masks.stored import PredictedMask
from gis_engine.masks.views import Plane
from gis_engine.prompts import Size
from gis_engine.server.store import WORK
from gis_engine.session.series import MaskSeries
from gis_engine.session.tracks import UP_TO_DATE
from tests.server.browser import CHROMIUM, LAPTOP, chromium, draw, on_screen, on_timeline, press, settled, visit
from tests.server.serving import ToyEngine, eventually, server_process, serving

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH, or GIS_CHROMIUM")

FRAMES, OBJECTS, SECONDS = (200, 3, 0.5) if SMALL else (10_000, 30, 5)
FPS, KEYFRAME_EVERY = 30, 50
SIZES = {"small": Size(96, 160)} if SMALL else {"480p": Size(480, 854), "1080p": Size(1080, 1920)}
PLANE, GRID = Plane((120, 216)), (15, 27)

RECORDER = """() => {
  const log = (window.log = { refreshes: [], frames: [] });
  requestAnimationFrame(function tick(time) {
    log.refreshes.push(time);
    if (stage.dataset.frame !== log.frames.at(-1)) log.frames.push(stage.dataset.frame);
    if (window.log === log) requestAnimationFrame(tick);
  });
}"""


def write_long_video(path, size):
    """One group of pictures, over and over."""
    pictures = aquarium(KEYFRAME_EVERY, size, OBJECTS).frames
    write_video(part := path.with_name("part.mp4"), pictures, size, [Fraction(t, FPS) for t in range(len(pictures))])
    with av.open(str(part)) as source, av.open(str(path), "w") as target:
        stream = target.add_stream_from_template(template := source.streams.video[0])
        packets = [(bytes(x), x.pts, x.dts, x.is_keyframe) for x in source.demux(template) if x.size]
        for start in range(0, FRAMES, KEYFRAME_EVERY):
            shift = round(Fraction(start, FPS) / template.time_base)
            for content, pts, dts, is_keyframe in packets:
                packet = av.Packet(content)
                packet.pts, packet.dts, packet.is_keyframe = pts + shift, dts + shift, is_keyframe
                packet.stream, packet.time_base = stream, template.time_base
                target.mux(packet)


class TrackedEngine(ToyEngine):
    """A video opens as if its first round were done."""

    def __init__(self):
        super().__init__()
        open_fresh = self.open
        self.open = lambda video: self._tracked(open_fresh(video))

    def _tracked(self, session):
        labels, random = aquarium(KEYFRAME_EVERY, Size(480, 854), OBJECTS).labels, np.random.default_rng(0)
        first = cv2.resize(labels[0], session.size[::-1], interpolation=cv2.INTER_NEAREST)
        session.annotate(0, [Mask(i + 1, first == i + 1) for i in range(OBJECTS)])
        for object_id, track in session._state.tracks.items():
            masks = []
            for each in labels:
                share = cv2.resize(np.float32(each == object_id), PLANE.shape[::-1], interpolation=cv2.INTER_AREA)
                mask = PredictedMask.of(20 * share - 10, PLANE, random.uniform(0.7, 1), np.ones(GRID))
                masks.append(replace(mask, arrivals=0.0))
            track.masks = MaskSeries.of([track.masks[0], *(masks[t % len(masks)] for t in range(1, len(session)))])
            track.awaits = np.full(len(session), UP_TO_DATE, np.int32)
        session.encode_ahead = lambda frame: iter(())
        return session


@pytest.fixture(scope="module", params=SIZES)
def served(request, tmp_path_factory):
    folder, size = tmp_path_factory.mktemp("page"), SIZES[request.param]
    write_long_video(folder / "long.mp4", size)
    with server_process("benchmarks.test_page", folder) as (_, client, _):
        video = f"/api/videos/{client.get('/api/videos').json()[0]['id']}"
        # The made-up work is written out once, so that a stroke saves only what it changes, as it would in use.
        client.patch(f"{video}/objects/1", json={"class_name": "fish"}).raise_for_status()
        eventually(lambda: [*folder.glob(f"data/*/{WORK}")])
        yield client, video, size


@pytest.fixture
def page(served):
    with chromium() as browser:
        visit(page := browser.new_page(viewport=LAPTOP), *served[:2], FRAMES // 2)
        page.wait_for_selector("#suggestions button")
        page.wait_for_timeout(1000)
        yield page


def record(benchmark, page, move):
    """`move(step)` is called over and over. A move of the mouse waits for the page to have taken it."""

    def run():
        end, step = time.perf_counter() + SECONDS, 0
        while time.perf_counter() < end:
            move(step := step + 1)

    page.evaluate(RECORDER)
    benchmark.pedantic(run)
    log = page.evaluate("log")
    gaps, seconds = np.diff(log["refreshes"]), np.ptp(log["refreshes"]) / 1000
    benchmark.extra_info.update(
        frames=FRAMES,
        objects=OBJECTS,
        refreshes_per_s=len(gaps) / seconds,
        gap_ms_95th_percentile=float(np.percentile(gaps, 95)),
    )
    return [*map(int, log["frames"])], seconds


@pytest.mark.parametrize("way", ["forward", "backward", "whole video"])
def test_scrubbing(benchmark, page, way):
    """Zoomed in, each move is to the next frame. Over the whole video it leaps 30 frames or so."""
    page.mouse.move(*on_timeline(page, 0.5))
    if way != "whole video":
        page.mouse.wheel(0, -250 * np.log(max(FRAMES / 330, 1)))
    (left, y), (right, _) = on_timeline(page, 0), on_timeline(page, 1)
    start, stride = (right - 1, (left - right) / 330) if way == "backward" else (left + 1, (right - left) / 330)
    page.mouse.move(start, y)
    page.mouse.down()
    page.wait_for_timeout(300)
    frames, seconds = record(benchmark, page, lambda step: page.mouse.move(start + stride * step, y))
    benchmark.extra_info.update(frames_per_s=(len(frames) - 1) / seconds)
    assert len(frames) > 1


def test_drawing(benchmark, page, served):
    """One long brush stroke, and then short ones, each timed until its mask is on the screen."""
    client, video, size = served
    centre, reach = np.array(size[::-1]) / 2, size.height * 0.4
    press(page, "b", "]", "]")
    draw(page, size, [centre], release=False)
    (x, y), (_, top) = on_screen(page, size, centre), on_screen(page, size, centre - reach)
    record(
        benchmark,
        page,
        lambda step: page.mouse.move(x + (y - top) * np.sin(step / 17), y + (y - top) * np.sin(step / 11)),
    )
    page.mouse.up()
    settled(page)
    assert client.labels(video, FRAMES // 2, size)[size.height // 2, size.width // 2] == 1
    waits = []
    for stroke in range(7):
        page.wait_for_timeout(300)
        draw(page, size, [centre + stroke, centre + 20], release=False)
        start = time.perf_counter()
        with page.expect_response("**/annotate") as answer:
            page.mouse.up()
        answer.value.finished()
        page.evaluate("new Promise(requestAnimationFrame)")
        waits.append(time.perf_counter() - start)
    benchmark.extra_info.update(ms_from_stroke_to_mask=1000 * float(np.median(waits)))


def test_playing(benchmark, page):
    press(page, "Space")
    page.wait_for_timeout(300)
    frames, seconds = record(benchmark, page, lambda step: page.wait_for_timeout(500))
    played = frames[-1] - frames[0]
    benchmark.extra_info.update(video_fps=FPS, played_per_s=played / seconds, frames_per_s=(len(frames) - 1) / seconds)
    assert played > 0


if __name__ == "__main__":
    with serving(Path(sys.argv[1], "data"), TrackedEngine(), local=Path(sys.argv[1], "long.mp4")) as own:
        print(own.base_url, flush=True)
        time.sleep(3600)
