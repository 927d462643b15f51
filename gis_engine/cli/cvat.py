"""`gis-engine cvat`."""

import os
from contextlib import closing
from typing import Annotated

from typer import Argument, Option

from gis_engine.cli import options
from gis_engine.cli.progress import with_progress
from gis_engine.errors import BackendError, InputError


def cvat(
    job: Annotated[int, Argument(min=1, help="The job's number, as in its address.")],
    server: Annotated[str, Option(envvar="CVAT_URL", metavar="URL", help="CVAT's address.")] = "http://localhost:8080",
    frames: options.Frames = None,
    label: Annotated[list[str] | None, Option(metavar="NAME", help="Only this label's shapes. Default: all.")] = None,
    model: options.Model = "sam2",
    weights: options.Weights = None,
    device: options.Device = "auto",
    runtime: options.Runtime = "torch",
    quality: options.Quality = "balanced",
    precision: options.Precision = "auto",
) -> None:
    """Spread a CVAT job's shapes through its frames as masks. The token comes from CVAT_ACCESS_TOKEN."""
    token = os.environ.get("CVAT_ACCESS_TOKEN", "").strip()
    if not token or not (token.isascii() and token.isprintable()):
        raise InputError("set CVAT_ACCESS_TOKEN to a personal access token from your CVAT profile")
    try:
        from gis_engine.integrations.cvat.job import Job
    except ModuleNotFoundError as error:
        raise BackendError(f"this command needs {error.name}: in a clone, pip install '.[cvat]'") from error
    from gis_engine.io.frame_slice import FrameSlice

    chosen = slice(*FrameSlice.parse(frames or ":"))
    with closing(Job(server, token, job)) as opened:
        from gis_engine import Engine
        from gis_engine.integrations.cvat.propagation import propagate_job

        written, replaced, to_check = propagate_job(
            opened,
            lambda: Engine(model, weights, device, runtime, quality, precision=precision),
            chosen,
            label or (),
            lambda title, work, total: with_progress(title, work, total, lambda _, rate: f"{rate:.1f} fps"),
        )
    print(f"Wrote {written} shapes to job {job}" + (f", in place of {replaced} earlier ones." if replaced else "."))
    for frame, name, reason in to_check:
        print(f"Check {name!r} on frame {frame} ({reason}): {opened.link(frame)}")
