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

    from gis_engine.io.frame_slice import FrameSlice
    from gis_engine.prompts import Prompts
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
            help="A folder or .zip; or a .json (COCO), .xml (CVAT), .csv, .tif, .mp4 (overlay) or .webm (cutout).",
        ),
    ],
    frames: options.Frames = None,
    click: options.Click = None,
    negative_click: options.NegativeClick = None,
    brush: options.Brush = None,
    box: options.Box = None,
    mask: options.Mask = None,
    scribbles: options.Scribbles = None,
    labels: Annotated[
        list[Path] | None, Option(metavar="PATH", help="A file, folder or zip of COCO, CVAT, LabelMe or YOLO labels.")
    ] = None,
    class_: Annotated[list[str] | None, Option("--class", metavar="ID:NAME", help="An object's class.")] = None,
    format: Annotated[str | None, Option(help=f"{options.FORMAT_NAMES}. Default: by the output's suffix.")] = None,
    object_: Annotated[list[int] | None, Option("--object", metavar="ID", help="Write only this object.")] = None,
    min_area: options.MinArea = None,
    tolerance: options.Tolerance = None,
    category: options.Category = None,
    images: options.Images = None,
    polygons: options.Polygons = None,
    feather: options.Feather = None,
    separate: options.Separate = None,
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
    """Segment a video. Prompts can repeat; frames count from the source's first as 0, and id 0 marks the background."""
    from gis_engine.io.export import Export, check_destination
    from gis_engine.io.remaining_prompts import read_remaining, write_remaining
    from gis_engine.io.video import open_video
    from gis_engine.io.written_prompts import WrittenPrompts, all_classes, objects_in
    from gis_engine.unattended import CACHE_BYTES, plan_rounds, run_rounds, shortfall

    # Whatever can be refused is refused before the model loads.
    resume, save = (path and expand_home(path) for path in (resume, save))
    opened = open_video(video, warn=False, frames=_part(frames, resume))
    written = WrittenPrompts(
        click or [],
        box or [],
        mask or [],
        scribbles or [],
        Path(),
        negative_click or [],
        brush or [],
        labels or [],
        class_ or [],
    )
    remaining, earlier = read_remaining(resume) if resume else ([], {})
    (prompts, named), inputs = written.read_labelled(opened), written.files()
    if not (prompts or resume):
        raise InputError("say what to segment with --click, --box, --mask, --scribbles or --labels")
    wanted = options.given(
        objects=object_,
        min_area=min_area,
        tolerance=tolerance,
        categories=category,
        images=images,
        polygons=polygons,
        feather=feather,
        separate=separate,
    )
    if resume:  # Its objects are not known yet.
        others = {name: value for name, value in wanted.items() if name != "objects"}
        export = Export(output, format, opened, {}, overwrite, inputs, **others)
    else:
        classes = all_classes(objects_in(prompts), named)
        export = Export(output, format, opened, classes, overwrite, inputs, **wanted)
    if save:
        if save.resolve() in (export.path.resolve(), expand_home(output).resolve()):
            raise InputError("--save and --output must differ")
        overwrite_save = overwrite or save.resolve() == (resume and resume.resolve())
        check_destination(save, [save], [opened.path, *inputs], overwrite_save)

    from gis_engine.engine import Engine

    engine = Engine(model, weights, device, runtime, quality, precision=precision, cache_bytes=CACHE_BYTES)
    with engine.resume(resume, opened) if resume else engine.open(opened) as session, Stopping() as stopping:
        if resume:  # Read again: some ids are taken, and work of format 1 may lie on frames of another size or number.
            prompts, named = written.read_labelled(session.video, {*session.objects, *objects_in(*remaining)})
        rounds, named = [*remaining, *plan_rounds(prompts)], earlier | named
        classes = all_classes(objects_in(*rounds) | session.classes, named)
        export = Export(output, format, session.video, classes, overwrite, inputs, **wanted)

        def label_map(frame: int) -> "np.ndarray":
            stopping.check()
            return session.labels(frame)

        try:
            unreadable = run_rounds(
                session, rounds, lambda results, total: propagate_with_progress(stopping.between(results), total), named
            )
            export.write(label_map)
            stopping.hold()
        except BaseException:
            stopping.hold()
            _rescue(session, rounds, named, save or _free_name(expand_home(output).absolute()))
            raise
        if save:
            session.save(save, overwrite_save)
            write_remaining(save, [], {})
        print(f"Wrote {len(session)} frames to {export.path}")
        if labels:  # Their ids may be new to the user.
            print(f"Objects: {', '.join(f'{i} ({name})' for i, name in sorted(classes.items()))}")
        print(f"Frames to check first: {', '.join(str(session.source_frames[t]) for t in session.suggest(4))}")
        if cause := shortfall(session, unreadable):
            raise InputError(cause)


def _part(frames: str | None, work: Path | None) -> "FrameSlice":
    """Saved work knows its own frames."""
    from gis_engine.io.frame_slice import WHOLE, FrameSlice

    part = WHOLE if frames is None else FrameSlice.parse(frames)
    if work is None:
        return part
    from gis_engine.session.saving import SavedWork

    if (saved := SavedWork(work).frame_slice) != part and frames is not None:
        raise InputError(f"{work} was made on the frames {saved}: leave out --frames")
    return saved


def _free_name(output: Path) -> Path:
    names = (output.parent / f"{output.name}-{n}.gis" for n in count(1))
    return next(name for name in names if not name.exists())


def _rescue(session: "Session", rounds: "list[Prompts]", classes: dict[int, str], path: Path) -> None:
    """Keep what a stopped run has done, and what it had still to do."""
    from gis_engine.io.remaining_prompts import remaining_path, write_remaining

    if not session.objects:
        return
    try:
        session.save(path, overwrite=True)
        note = f"The work so far is saved: to go on, pass --resume {shlex.quote(str(path))} in place of the prompts"
        if write_remaining(path, rounds, classes):
            note += f"\nThe prompts that remain are in {remaining_path(path).name}: keep it beside that file"
    except GisError as error:
        note = f"The work so far could not be saved: {error}"
    with suppress(OSError):  # After a hang-up there is no terminal.
        print(note, file=sys.stderr)
