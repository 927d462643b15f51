"""`gis-engine segment`."""

import shlex
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from gis_engine.cli import options
from gis_engine.cli.progress import propagate_with_progress
from gis_engine.cli.stopping import Stopping
from gis_engine.errors import GisError, InputError
from gis_engine.io.paths import expand_home

if TYPE_CHECKING:
    import numpy as np

    from gis_engine.io.written_prompts import Prompts
    from gis_engine.session.session import Session


def segment(
    video: Annotated[Path, Argument(help="A video file, a stack of pictures, or a folder of images.")],
    # Not a Path, which would drop the slash that marks a folder.
    output: Annotated[
        str,
        Option(
            "--output",
            "-o",
            metavar="PATH",
            help="A folder or .zip for PNGs; or a .json (COCO), .xml (CVAT) or .mp4 (overlay).",
        ),
    ],
    click: options.Click = None,
    negative_click: options.NegativeClick = None,
    brush: options.Brush = None,
    box: options.Box = None,
    mask: options.Mask = None,
    scribbles: options.Scribbles = None,
    format: Annotated[
        str | None, Option(help="davis, coco, cvat, boxes, polygons or overlay. Default: by the output's suffix.")
    ] = None,
    resume: Annotated[Path | None, Option(metavar="GIS", help="Go on from saved work.")] = None,
    save: Annotated[Path | None, Option(metavar="GIS", help="Save the work, to correct it later.")] = None,
    overwrite: options.Overwrite = False,
    model: options.Model = "sam2",
    weights: options.Weights = None,
    device: options.Device = "auto",
    runtime: options.Runtime = "torch",
    quality: options.Quality = "balanced",
    precision: options.Precision = "auto",
) -> None:
    """Segment a video. Prompts can repeat; frames count from 0, and id 0 marks the background."""
    from gis_engine.io.export import Export, check_destination
    from gis_engine.io.remaining_prompts import read_remaining, write_remaining
    from gis_engine.io.video import open_video
    from gis_engine.io.written_prompts import WrittenPrompts, objects_in
    from gis_engine.unattended import CACHE_BYTES, plan_rounds, run_rounds, shortfall

    # Whatever can be refused is refused before the model loads.
    resume, save = (path and expand_home(path) for path in (resume, save))
    opened = open_video(video, warn=False)
    written = WrittenPrompts(
        click or [], box or [], mask or [], scribbles or [], Path(), negative_click or [], brush or []
    )
    prompts, inputs = written.read(opened), written.files()
    if not (prompts or resume):
        raise InputError("say what to segment with --click, --box, --mask or --scribbles")
    remaining = read_remaining(resume) if resume else []
    rounds = [*remaining, *plan_rounds(prompts)]
    classes = objects_in(*rounds)
    export = Export(output, format, opened, classes, overwrite, inputs)
    if save:
        if save.resolve() in (export.path.resolve(), expand_home(output).resolve()):
            raise InputError("--save and --output must differ")
        overwrite_save = overwrite or save.resolve() == (resume and resume.resolve())
        check_destination(save, [save], [opened.path, *inputs], overwrite_save)

    from gis_engine.engine import Engine

    engine = Engine(model, weights, device, runtime, quality, precision=precision, cache_bytes=CACHE_BYTES)
    with engine.resume(resume, opened) if resume else engine.open(opened) as session, Stopping() as stopping:
        if session.video is not opened:  # Work of format 1 may lie on frames of another size or number.
            rounds = [*remaining, *plan_rounds(written.read(session.video))]
        export = Export(output, format, session.video, classes | session.classes, overwrite, inputs)

        def labels(frame: int) -> "np.ndarray":
            stopping.check()
            return session.labels(frame)

        try:
            unreadable = run_rounds(
                session, rounds, lambda results, total: propagate_with_progress(stopping.between(results), total)
            )
            export.write(labels)
            stopping.hold()
        except BaseException:
            stopping.hold()
            _rescue(session, rounds, save or _free_name(expand_home(output).absolute()))
            raise
        if save:
            session.save(save, overwrite_save)
            write_remaining(save, [])
        print(f"Wrote {len(session)} frames to {export.path}")
        print(f"Frames to check first: {', '.join(map(str, session.suggest(4)))}")
        if cause := shortfall(session, unreadable):
            raise InputError(cause)


def _free_name(output: Path) -> Path:
    names = (output.parent / f"{output.name}-{n}.gis" for n in count(1))
    return next(name for name in names if not name.exists())


def _rescue(session: "Session", rounds: "list[Prompts]", path: Path) -> None:
    """Keep what a stopped run has done, and what it had still to do."""
    from gis_engine.io.remaining_prompts import remaining_path, write_remaining

    if not session.objects:
        return
    try:
        session.save(path, overwrite=True)
        note = f"The work so far is saved: to go on, pass --resume {shlex.quote(str(path))} in place of the prompts"
        if write_remaining(path, rounds):
            note += f"\nThe prompts that remain are in {remaining_path(path).name}: keep it beside that file"
    except GisError as error:
        note = f"The work so far could not be saved: {error}"
    with suppress(OSError):  # After a hang-up there is no terminal.
        print(note, file=sys.stderr)
