"""`gis-engine batch`."""

import os
import sys
from collections import Counter
from contextlib import ExitStack
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gis_engine.cli import options
from gis_engine.errors import GisError, InputError
from gis_engine.io.paths import expand_home


def batch(
    listing: Annotated[
        Path,
        Argument(
            metavar="LIST", help="A CSV file with a column `video`, and others named as the prompts of segment are."
        ),
    ],
    output: Annotated[Path, Option("--output", "-o", help="A folder; each video gets one of its own inside.")],
    format: Annotated[
        str | None, Option(help=f"{options.FORMAT_NAMES}. Default: davis, or yolo for a data set.")
    ] = None,
    frames: options.Frames = None,
    dataset: Annotated[
        Path | None, Option(metavar="FOLDER", help="Also gather all the videos here, as one yolo or coco data set.")
    ] = None,
    validation: Annotated[
        float | None,
        Option(min=0, max=1, metavar="SHARE", help="Of the data set's videos, to validate on. Default: 0.2."),
    ] = None,
    min_area: options.MinArea = None,
    tolerance: options.Tolerance = None,
    category: options.Category = None,
    images: options.Images = None,
    polygons: options.Polygons = None,
    feather: options.Feather = None,
    separate: options.Separate = None,
    overwrite: Annotated[
        bool,
        Option("--overwrite", help="Replace output that was changed, or made from other input or by another release."),
    ] = False,
    ray: Annotated[bool, Option("--ray", help="Share the videos among Ray workers.")] = False,
    address: Annotated[
        str | None, Option(help="The Ray cluster to join. Default: RAY_ADDRESS, else a private one, started here.")
    ] = None,
    workers: Annotated[
        int | None, Option(min=1, max=4096, help="Engines on Ray. Default: one a GPU, or one for every four cores.")
    ] = None,
    model: options.Model = "sam2",
    weights: options.Weights = None,
    device: options.Device = "auto",
    runtime: options.Runtime = "torch",
    quality: options.Quality = "balanced",
    precision: options.Precision = "auto",
) -> None:
    """Segment a list of videos. Finished ones are skipped, and one that fails does not stop the rest."""
    from gis_engine.integrations.batch.dataset import Dataset
    from gis_engine.integrations.batch.listing import read_jobs
    from gis_engine.integrations.batch.ray_cluster import cluster
    from gis_engine.integrations.batch.worker import Plan, Worker
    from gis_engine.io.export import check_options
    from gis_engine.io.frame_slice import FrameSlice

    output = expand_home(output)
    if (workers or address) and not ray:
        raise InputError("--workers and --address go with --ray")
    if validation is not None and not dataset:
        raise InputError("--validation goes with --dataset")
    format = format or ("yolo" if dataset else "davis")
    wanted = options.given(
        min_area=min_area,
        tolerance=tolerance,
        categories=category,
        images=images,
        polygons=polygons,
        feather=feather,
        separate=separate,
    )
    check_options(format, wanted)
    if output.exists() and not output.is_dir():
        raise InputError(f"the output must be a folder: {output} is a file")
    jobs = read_jobs(listing, FrameSlice.parse(":" if frames is None else frames))
    engine = options.engine_arguments(model, weights, device, runtime, quality, precision)
    plan = Plan(output.absolute(), format, overwrite, engine, wanted)
    plan.check_apart(jobs)
    gathered = dataset and Dataset(expand_home(dataset), plan, jobs, 0.2 if validation is None else validation)

    if isinstance(sys.stdout, TextIOWrapper):  # A name that the terminal cannot show must not end the batch.
        sys.stdout.reconfigure(errors="backslashreplace")
    counts: Counter[str] = Counter()
    with ExitStack() as stack:
        if ray:
            address = address or os.environ.get("RAY_ADDRESS") or "local"
            stack.enter_context(cluster(address))
            from gis_engine.integrations.batch.ray_pool import run_on_ray

            outcomes = run_on_ray(
                plan, jobs, workers, address != "local", lambda text: print(text, file=sys.stderr, flush=True)
            )
        else:
            outcomes = map(Worker(plan).run, jobs)
        for number, (job, status, detail) in enumerate(outcomes, 1):
            counts[status] += 1
            print(f"[{number}/{len(jobs)}] {status} {job.name} (line {job.line}): {detail}", flush=True)
    print(f"{counts['done']} done, {counts['skipped']} skipped, {counts['failed']} failed. The output is in {output}")
    if counts["failed"]:
        waiting = ", and gathers the data set once none fails" if gathered else ""
        raise GisError(f"{counts['failed']} of {len(jobs)} videos failed; running again retries those alone{waiting}")
    if gathered:
        print(f"The data set in {dataset} has {gathered.write()}")
