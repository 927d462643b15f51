"""`gis-engine evaluate`."""

import dataclasses
import json
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from gis_engine.choices import check_choice
from gis_engine.cli import options
from gis_engine.errors import InputError

if TYPE_CHECKING:
    from gis_engine.engine import Engine
    from gis_engine.evaluation.davis import Clip
    from gis_engine.evaluation.interactive import Protocol

Show = Callable[[str, Sequence[object]], None]


def evaluate(
    folder: Annotated[Path, Argument(help="Holds JPEGImages and Annotations, as DAVIS does.")],
    clip: Annotated[list[str] | None, Option(help="A clip to run; can repeat. Default: all.")] = None,
    split: options.Split = None,
    resolution: options.Resolution = "480p",
    guidance: Annotated[str | None, Option(help="Run interactive rounds: none, rs1, rs4 or random.")] = None,
    first: Annotated[str | None, Option(help="The first round: robot (default), scribbles or clicks.")] = None,
    clicks: Annotated[int, Option(help="Clicks an object, from 5 to 50, with --first clicks.")] = 5,
    rounds: Annotated[int, Option(min=1, max=100)] = 8,
    seed: Annotated[int, Option(min=0, help="Picks the first frame, or scribble file 001, 002 or 003.")] = 0,
    thorough: Annotated[bool, Option("--thorough", help="The robot also corrects thin parts.")] = False,
    target: Annotated[float, Option(min=0, max=100, help="The J&F at which a video is finished.")] = 90,
    click_robot: Annotated[str | None, Option(help="Score clicks on single frames: careful or sloppy.")] = None,
    most_clicks: Annotated[int, Option(min=1, max=100, help="Clicks an object, with --click-robot.")] = 12,
    short_side: Annotated[int | None, Option(min=16, max=4320, help="Resize to this, with --click-robot.")] = None,
    peer: Annotated[bool, Option(help="With --click-robot, also run SAM 2.1 in transformers if installed.")] = True,
    as_json: Annotated[bool, Option("--json", help="Print JSON in place of the table.")] = False,
    output: Annotated[Path | None, Option("--output", "-o", help="A folder for report.json and plots.")] = None,
    overwrite: options.Overwrite = False,
    model: options.Model = "sam2",
    weights: options.Weights = None,
    device: options.Device = "auto",
    runtime: options.Runtime = "torch",
    quality: options.Quality = "balanced",
    precision: options.Precision = "auto",
) -> None:
    """Score labelled clips: from the first true mask, by a robot's rounds, or by its clicks on single frames."""
    from gis_engine.engine import Engine
    from gis_engine.evaluation.click_robots import CLICK_ROBOTS
    from gis_engine.evaluation.davis import find_clips
    from gis_engine.evaluation.interactive import Protocol

    clips = find_clips(folder, clip or (), resolution, split)
    protocol = (
        Protocol(guidance or "rs4", first or "robot", clicks, rounds, seed, thorough) if guidance or first else None
    )
    if click_robot:
        check_choice("--click-robot", click_robot, CLICK_ROBOTS)
        if protocol:
            raise InputError("--click-robot scores single frames, so it does not go with --guidance or --first")
    if output:
        if output.is_dir() and any(output.iterdir()) and not overwrite:
            raise InputError(f"{output} is not empty: write elsewhere, or pass --overwrite")
        if protocol and not find_spec("matplotlib"):
            raise InputError("plots need matplotlib: install it, or use --json in place of --output")
        output.mkdir(parents=True, exist_ok=True)
    width = max(12 if click_robot else 4, *(len(each.name) for each in clips))

    def show(name: str, cells: Sequence[object]) -> None:
        if not as_json:
            texts = (f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells)
            print(name.ljust(width), *(text.rjust(7) for text in texts), flush=True)

    if click_robot:
        from gis_engine.evaluation.click_baseline import baseline_for
        from gis_engine.evaluation.clicks import compare, engine_subject

        engine = Engine(model, weights, device, runtime, quality, precision=precision)
        subjects = {"gis-engine": engine_subject(engine)} | (baseline_for(model, engine.device) if peer else {})
        figures = compare(subjects, clips, CLICK_ROBOTS[click_robot], most_clicks, short_side, seed)
        _show_clicks(figures, show)
    elif protocol:
        engine = Engine(model, weights, device, runtime, quality, precision=precision)
        figures = _interactive(engine, clips, protocol, target, show, output)
        if not as_json:
            _summarise(figures)
    else:
        figures = _tracking(
            Engine(model, weights, device, runtime, quality, precision=precision, cache_bytes=0), clips, show
        )
    if as_json:
        print(json.dumps(figures, indent=2))
    if output:
        (output / "report.json").write_text(json.dumps(figures, indent=2))


def _tracking(engine: "Engine", clips: Sequence["Clip"], show: Show) -> dict[str, Any]:
    from gis_engine.evaluation.tracking import together, track_clip

    show("clip", ["objects", "J&F", "J", "F", "fps"])
    rows = []
    for clip in clips:
        rows.append(track_clip(engine, clip))
        show(clip.name, list(rows[-1].summary().values()))
    mean = together(rows).summary()
    show("mean", list(mean.values()))
    return {"clips": {row.name: row.summary() | {"by_object": row.by_object()} for row in rows}, "mean": mean}


def _show_clicks(figures: dict[str, Any], show: Show) -> None:
    first = next(iter(figures.values()))
    counts = sorted({n for n in (1, 2, 3, 5, 8) if n < len(first["IoU"])} | {len(first["IoU"])})
    show("IoU by click", [*counts, *(f"to {goal}" for goal in first["clicks_to"]), "hurt %"])
    for name, each in figures.items():
        needed = (f"{clicks:.2f}" for clicks in each["clicks_to"].values())
        show(name, [*(each["IoU"][n - 1] for n in counts), *needed, 100 * each["harmful_clicks"]])


def _interactive(
    engine: "Engine",
    clips: Sequence["Clip"],
    protocol: "Protocol",
    target: float,
    show: Show,
    output: Path | None,
) -> dict[str, Any]:
    from gis_engine.evaluation.interactive import interact
    from gis_engine.evaluation.report import report

    show("J&F", [f"round {n + 1}" for n in range(protocol.rounds)])
    results = {}
    for clip in clips:
        results[clip.name] = interact(engine, clip, protocol)
        show(clip.name, [each.accuracy.mean() for each in results[clip.name]])
    figures = {"protocol": dataclasses.asdict(protocol), **report(results, target)}
    show("mean", figures["J&F"])
    if output:
        from gis_engine.evaluation.plots import plot_curves, plot_r_scores

        plot_curves(figures, output / "rounds.png")
        for name, rounds in results.items():
            plot_r_scores(rounds, output / f"r-score-{name}.png")
    return figures


def _summarise(figures: dict[str, Any]) -> None:
    reached = figures["to_target"]
    print(f"\nAUC {figures['AUC']:.1f}; J&F at 60 s {figures['J&F@60s']:.1f}")
    print(f"{reached['clips_reached']} of {len(figures['clips'])} clips reached J&F {reached['J&F']:g}", end="")
    print(f", in {reached['rounds']:.1f} rounds and {reached['seconds']:.1f} s" if reached["clips_reached"] else "")
