"""`gis-engine bench`."""

import json
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from gis_engine.cli import options
from gis_engine.errors import InputError

if TYPE_CHECKING:
    from gis_engine.prompts import Size

_SMALLEST_SIDE = 32


def bench(
    video: Annotated[Path | None, Argument(help="A video file or a folder of images. Default: a drawn clip.")] = None,
    size: Annotated[
        str | None, Option(metavar="WIDTHxHEIGHT", help="Default: the video's own, or 854x480 for the drawn clip.")
    ] = None,
    objects: Annotated[int | None, Option(min=1, max=255, help="How many, without prompts. Default: 1.")] = None,
    frames: Annotated[int, Option(min=3, max=100_000, help="How many frames, from the first.")] = 32,
    repeats: Annotated[int, Option(min=1, max=100, help="Passes of each kind; the median counts.")] = 3,
    click: options.Click = None,
    box: options.Box = None,
    mask: options.Mask = None,
    scribbles: options.Scribbles = None,
    peer: Annotated[bool, Option(help="Also run SAM 2.1, if transformers is installed.")] = True,
    dense: Annotated[bool, Option("--dense", help="Also run our own layers dense at 1024x1024.")] = False,
    baseline_frames: Annotated[int, Option(min=3, max=1000, help="How many frames those two run.")] = 12,
    launches: Annotated[
        bool, Option("--launches", help="Time nothing, but count what a frame asks of a GPU. It needs none.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON in place of the table.")] = False,
    output: Annotated[Path | None, Option("--output", "-o", help="Also write the JSON to this file.")] = None,
    overwrite: options.Overwrite = False,
    model: options.Model = "sam2",
    weights: options.Weights = None,
    device: options.Device = "auto",
    runtime: options.Runtime = "torch",
    quality: options.Quality = "balanced",
    precision: options.Precision = "auto",
) -> None:
    """Measure latency, speed and memory on this machine. Prompts, if any, go on frame 0."""
    from gis_engine.benchmarking.run import benchmark
    from gis_engine.benchmarking.table import TITLES, table
    from gis_engine.benchmarking.workload import made_workload, own_workload
    from gis_engine.io.atomic import replacing
    from gis_engine.io.export import check_destination
    from gis_engine.io.written_prompts import WrittenPrompts

    written = WrittenPrompts(click or [], box or [], mask or [], scribbles or [])
    if (click or box or mask or scribbles) and (objects or not video):
        raise InputError("prompts go with a video of your own, and in place of --objects")
    if (picture := options.parse_size(size) if size else None) and min(picture) < _SMALLEST_SIDE:
        raise InputError(f"--size must be at least {_SMALLEST_SIDE} pixels a side, not {size}")
    if output:
        check_destination(output, [output], [video, weights, *written.files()], overwrite)

    def announce(name: str) -> None:
        print(f"Measuring {TITLES.get(name, name)}", file=sys.stderr, flush=True)

    if launches:
        if video or runtime != "torch":
            raise InputError("--launches counts the torch runtime's, and takes --size in place of a video")
        report, text = _launches(model, weights, quality, picture, objects or 1)
    else:
        with tempfile.TemporaryDirectory(prefix="gis-bench-") as folder:
            workload = (
                own_workload(Path(folder), video, frames, picture, objects or 1, written)
                if video
                else made_workload(Path(folder), frames, picture, objects or 1)
            )
            engine = options.engine_arguments(model, weights, device, runtime, quality, precision)
            report = benchmark(
                workload, engine, repeats, ["peer"] * peer + ["dense"] * dense, baseline_frames, announce
            )
        report["workload"]["video"] = video.absolute().name if video else None
        text = table(report)
    print(json.dumps(report, indent=2) if as_json else text, flush=True)
    if output:
        with replacing([output]) as (draft,):
            draft.write_text(json.dumps(report, indent=2) + "\n")


def _launches(
    model: str, weights: Path | None, quality: str, size: "Size | None", objects: int
) -> tuple[dict[str, Any], str]:
    from gis_engine.benchmarking.launches import count_launches
    from gis_engine.benchmarking.table import launches_table
    from gis_engine.benchmarking.workload import MADE_SIZE
    from gis_engine.models.table import find_model

    spec = find_model(model)
    counts = count_launches(spec, weights, spec.settings(quality), size or MADE_SIZE, objects)
    return {"model": model, "quality": quality, "objects": objects, **counts}, launches_table(counts)
