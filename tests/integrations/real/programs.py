"""Running the real X-AnyLabeling, napari and Label Studio, each from an environment of its own.

Each gets an empty home folder, talks only on loopback, and has its telemetry and update checks off.
"""

import json
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import pytest
from huggingface_hub.constants import HF_HOME
from PIL import Image, ImageDraw

TOKEN = secrets.token_hex(16)
CONFIG = """<View>
  <Labels name="kind" toName="video" allowEmpty="true"><Label value="fish"/></Labels>
  <Video name="video" value="$video" frameRate="24"/>
  <VideoRectangle name="box" toName="video" smart="true"/>
</View>"""
_HERE = Path(__file__).parent


def environment_of(program):
    """The folder of a program's commands, or the test is skipped."""
    variable = f"GIS_{program.upper().replace('-', '_').replace(' ', '_')}_VENV"
    if not os.environ.get(variable):
        pytest.skip(f"needs {program}: set {variable} to a virtual environment that holds it")
    if program != "Label Studio" and not shutil.which("xvfb-run"):
        pytest.skip("needs xvfb-run")
    return Path(os.environ[variable]) / "bin"


@contextmanager
def _process(command, variables, **options):
    """It is stopped with its children."""
    with subprocess.Popen(
        [*map(str, command)], env=os.environ | variables, start_new_session=True, **options
    ) as running:
        try:
            yield running
        finally:
            if running.poll() is None:
                os.killpg(running.pid, signal.SIGTERM)


def _home(folder):
    inside = {f"XDG_{name}_HOME": str(folder / name.lower()) for name in ("CONFIG", "CACHE", "DATA")}
    return {"HOME": str(folder), "HF_HOME": HF_HOME, **inside}


def _drive(program, driver, folder, script):
    python = environment_of(program) / "python"
    command = ["xvfb-run", "-a", "-s", "-screen 0 1400x900x24", python, _HERE / driver, folder, json.dumps(script)]
    with _process(command, _home(folder)) as running:
        assert running.wait(600) == 0
    return json.loads((folder / "facts.json").read_text())


@contextmanager
def engine_server(folder, *options, **variables):
    """Gives the process of a `gis-engine serve`, with its address as `url`."""
    command = [sys.executable, "-m", "gis_engine", "serve", "--port", 0, "--data", folder / "engine", *options]
    with _process(command, {"GIS_TOKEN": TOKEN, **variables}, stdout=subprocess.PIPE, text=True) as server:
        server.url = next(filter(None, (re.search(r"http://[\d.:]+", line) for line in server.stdout)))[0]
        yield server


def napari(folder, frames, strokes, quality="fast", only_track=False):
    """Each stroke is a label, a frame and (x, y) points. Gives the Labels layer's data, and what the driver saw."""
    np.save(folder / "frames.npy", np.stack(frames))
    facts = _drive(
        "napari", "drive_napari.py", folder, {"strokes": strokes, "quality": quality, "only_track": only_track}
    )
    return np.load(folder / "labels.npy"), facts


def xanylabeling(folder, frames, url, objects, picture=None):
    """Each object is a name, a frame and an (x, y) point. `picture` is one more, for the model of single pictures.

    Gives the shapes in each frame's label file, and what the driver saw.
    """
    (folder / "frames").mkdir()
    paths = [folder / f"frames/{t:05d}.jpg" for t in range(len(frames))]
    for path, frame in zip(paths, frames, strict=True):
        Image.fromarray(frame).save(path, quality=95)
    script = {"url": url, "token": TOKEN, "objects": objects, "picture": picture}
    facts = _drive("X-AnyLabeling", "drive_xanylabeling.py", folder, script)
    return [json.loads(path.with_suffix(".json").read_text())["shapes"] for path in paths], facts


def filled(shapes, size):
    canvas = Image.new("1", size[::-1])
    for shape in shapes:
        ImageDraw.Draw(canvas).polygon([*map(tuple, shape["points"])], 1)
    return np.asarray(canvas)


class Studio(httpx.Client):
    """Signed in to a Label Studio, with a personal access token as `key`."""

    def sign_in(self, email, password):
        self.get("/user/login/")
        form = {"email": email, "password": password, "csrfmiddlewaretoken": self.cookies["csrftoken"]}
        assert self.post("/user/login/", data=form).is_redirect
        self.key = self.call("/api/token/")["token"]

    def call(self, path, body=None, **options):
        reply = self.post(path, json=body, headers={"X-CSRFToken": self.cookies["csrftoken"]}, **options)
        assert reply.is_success, reply.text
        return reply.json()

    def add_project(self, engine_url):
        """Gives its id, and its backend's."""
        project = self.call("/api/projects/", {"title": "Clips", "label_config": CONFIG})["id"]
        login = {"auth_method": "BASIC_AUTH", "basic_auth_user": "any", "basic_auth_pass": TOKEN}
        backend = {
            "project": project,
            "url": f"{engine_url}/label-studio",
            "title": "gis-engine",
            "is_interactive": True,
        }
        return project, self.call("/api/ml/", backend | login)["id"]

    def add_task(self, project, video):
        files = {"file": (video.name, video.read_bytes())}
        return self.call(f"/api/projects/{project}/import?return_task_ids=true", files=files)["task_ids"][0]


@contextmanager
def label_studio(folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    email, password = "tester@example.com", secrets.token_hex(8)
    quiet = {"COLLECT_ANALYTICS": "0", "LATEST_VERSION_CHECK": "0", "SENTRY_DSN": "", "FRONTEND_SENTRY_DSN": ""}
    # By default it refuses every local backend. With this list it may reach loopback, but no private network.
    banned = "0.0.0.0/8,10.0.0.0/8,100.64.0.0/10,169.254.0.0/16,172.16.0.0/12,192.168.0.0/16,fc00::/7,fe80::/10"
    variables = _home(folder) | quiet | {"USE_DEFAULT_BANNED_SUBNETS": "0", "USER_ADDITIONAL_BANNED_SUBNETS": banned}
    command = [
        environment_of("Label Studio") / "label-studio",
        "start",
        "--no-browser",
        "--data-dir",
        folder / "studio",
    ]
    command += ["--internal-host", "127.0.0.1", "--port", port, "--username", email, "--password", password]
    with (
        _process(command, variables) as running,
        Studio(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as studio,
    ):
        deadline = time.monotonic() + 600
        while True:
            try:
                studio.sign_in(email, password)
                break
            except httpx.ConnectError:
                assert running.poll() is None and time.monotonic() < deadline
                time.sleep(0.5)
        studio.pid = running.pid
        yield studio
