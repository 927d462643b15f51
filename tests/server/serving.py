"""A real server on a free loopback port, with the toy model; and a client written from docs/server.md."""

import io
import json
import re
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import parse_qsl

import av
import httpx
import numpy as np

import gis_engine.engine
from gis_engine.cli import main
from gis_engine.models.base import Prediction
from gis_engine.server.access import Access
from gis_engine.server.app import create_app
from gis_engine.server.limits import Limits
from gis_engine.server.listening import address, http_server, listen
from gis_engine.server.runs import encode_runs
from gis_engine.server.store import Store
from tests.toy_model import toy_engine

HEIGHT, WIDTH = 48, 64


class Gate:
    """Holds up work on another thread at a chosen frame, so that a test can look at it half done."""

    def __init__(self):
        self._frame, self._open = None, threading.Event()

    def reach(self, frame):
        assert frame != self._frame or self._open.wait(60)

    @contextmanager
    def closed_at(self, frame):
        self._frame = frame
        self._open.clear()
        try:
            yield
        finally:
            self._open.set()


class ToyEngine:
    """With a `pause` in each step, a round on a long video lasts until a test stops it.

    Given frames on which every object is `away`, it is also as sure of each pixel as a real model.
    """

    def __init__(self, pause=0, name="toy", away=None):
        self.pause, self.away, self.models = pause, away, []
        engine, self._gate = toy_engine(name, self._adapt), Gate()
        self.held_at = self._gate.closed_at
        self.open, self.resume = engine.open, engine.resume

    def _adapt(self, segmenter):
        def step(state, features, toy_step=segmenter.step):
            time.sleep(self.pause)
            self._gate.reach(int(features))
            if self.away is None:
                return toy_step(state, features)
            return Prediction(20.0 * (state & (int(features) not in self.away)) - 10, None)

        segmenter.step = step
        self.models.append(segmenter)


def movie(frames=12, side=None):
    """A lossless file's bytes. Frame t is filled with t % 256."""
    size = (side, side) if side else (HEIGHT, WIDTH)
    with av.open(file := io.BytesIO(), "w", "matroska") as container:
        stream = container.add_stream("ffv1", 25)
        stream.codec_context.height, stream.codec_context.width, stream.codec_context.pix_fmt = *size, "bgr0"
        for t in range(frames):
            picture = np.full((*size, 3), t % 256, np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="rgb24")))
        container.mux(stream.encode())
    return file.getvalue()


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


def decode(runs, size=(HEIGHT, WIDTH)):
    return np.repeat(runs["ids"], runs["lengths"]).reshape(size)


def line(object_id, y):
    return {"type": "scribble", "id": object_id, "points": [[4, y], [40, y]]}


def square(object_id, left, top, side):
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    mask[top : top + side, left : left + side] = 1
    return {"type": "mask", "id": object_id, "mask": encode_runs(mask)}


class Client(httpx.Client):
    def __init__(self, url, **options):
        super().__init__(base_url=url, timeout=60, trust_env=False, verify=False, **options)

    def add(self, content=None, name="clip.mkv"):
        response = self.post("/api/videos", params={"name": name}, content=content or movie()).raise_for_status()
        return f"/api/videos/{response.json()['id']}"

    def state(self, video):
        return self.get(video).raise_for_status().json()

    def annotate(self, video, frame, *prompts):
        return self.post(f"{video}/annotate", json={"frame": frame, "prompts": prompts}).raise_for_status().json()

    @contextmanager
    def round(self, video):
        with self.stream("POST", f"{video}/propagate") as response:
            yield map(json.loads, response.raise_for_status().iter_lines())

    def propagate(self, video):
        with self.round(video) as events:
            return list(events)

    def labels(self, video, frame, size=(HEIGHT, WIDTH)):
        return decode(self.get(f"{video}/frames/{frame}/mask").raise_for_status().json(), size)


@contextmanager
def serving(folder, engine=None, access=None, local=None, label_studio=None, **limits):
    access, store = access or Access(), Store(folder)
    if local:
        store.add_local(local)
    server = http_server(create_app(store, lambda: engine or ToyEngine(), access, Limits(**limits), label_studio))
    with listen("127.0.0.1", 0, access) as listener, Client(address(listener)) as client:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            eventually(lambda: server.started)
            client.server, client.library = server, server.config.app.state.library
            yield client
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def server_process(*arguments, **options):
    """Runs a module; gives the process, a client with its link's token, and the video that the link names."""
    command = [sys.executable, "-m", *map(str, arguments)]
    folder = Path(__file__).parents[2]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=folder, **options) as server:
        try:
            link = next(filter(None, (re.search(r"(http://[^#\s]+)#?(\S*)", text) for text in server.stdout)))
            server.link, named = link[0], dict(parse_qsl(link[2]))
            headers = {"Authorization": f"Bearer {named['token']}"} if "token" in named else {}
            with Client(link[1], headers=headers) as client:
                yield server, client, f"/api/videos/{named.get('video')}"
        finally:
            server.kill()


if __name__ == "__main__":
    # The command itself, with the toy model.
    gis_engine.engine.Engine = lambda *_, **__: ToyEngine(pause=0.005)
    main(["serve", "--port", "0", "--data", *sys.argv[1:]])
