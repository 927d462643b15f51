"""The page in headless Chromium, used as a person would."""

import io
import os
import shutil
from contextlib import contextmanager

import numpy as np
from PIL import Image
from playwright.sync_api import expect, sync_playwright

CHROMIUM = os.environ.get("GIS_CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
LAPTOP = {"width": 1366, "height": 657}
expect.set_options(timeout=30_000)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=CHROMIUM,
            # The TLS proxy's certificate is its own, and a context's leave to ignore that does not reach downloads.
            args=["--disable-gpu", "--disable-quic", "--ignore-certificate-errors"],
            ignore_default_args=["--hide-scrollbars"],
        )
        yield browser
        browser.close()


def on_screen(page, size, point):
    """Where a point of a picture of `size` lies, as the stage fits it within a margin of 12."""
    box, (height, width) = page.locator("#stage").bounding_box(), size
    scale = min((box["width"] - 24) / width, (box["height"] - 24) / height)
    return (
        box["x"] + box["width"] / 2 + (point[0] + 0.5 - width / 2) * scale,
        box["y"] + box["height"] / 2 + (point[1] + 0.5 - height / 2) * scale,
    )


def draw(page, size, points, button="left", release=True):
    first, *rest = (on_screen(page, size, point) for point in points)
    page.mouse.move(*first)
    page.mouse.down(button=button)
    for point in rest:
        page.mouse.move(*point)
    if release:
        page.mouse.up(button=button)


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def shows(page, frame):
    page.wait_for_selector(f"#editor:not([hidden]) #stage[data-frame='{frame}']")


def visit(page, client, video, frame=0):
    page.goto(f"{client.base_url}#video={video.split('/')[-1]}&frame={frame}")
    shows(page, frame)


def painted(page):
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


def settled(page):
    """Waits until the server has answered every edit."""
    painted(page)
    page.wait_for_selector("#editor[aria-busy=false]")


def seen(page, size):
    """The screen's colour at the middle of each of the picture's pixels, `[height, width, 3]`."""
    painted(page)
    xs, ys = on_screen(page, size, (np.arange(size[1]), np.arange(size[0])))
    return np.array(Image.open(io.BytesIO(page.screenshot())))[ys.astype(int)][:, xs.astype(int), :3].astype(int)


def on_timeline(page, share):
    box = page.locator("#scores").bounding_box()
    return box["x"] + box["width"] * share, box["y"] + box["height"] / 2
