"""Pictures of an interactive evaluation."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from gis_engine.evaluation.interactive import Round


def plot_curves(report: Mapping[str, Any], path: Path) -> None:
    """J&F by round and by time, for each clip and on average."""
    figure = Figure((11, 4.5), layout="constrained")
    by_round, by_time = figure.subplots(1, 2, sharey=True)
    for name, clip in [*report["clips"].items(), (None, report)]:
        style = {"linewidth": 1} if name else {"linewidth": 2.5, "color": "black", "marker": "o"}
        by_round.plot(range(1, len(clip["J&F"]) + 1), clip["J&F"], **style)
        by_time.plot(clip["seconds"], clip["J&F"], label=(name or "mean").replace("$", r"\$"), **style)
    by_round.set(xlabel="round", ylabel="J&F", xticks=range(1, len(report["J&F"]) + 1))
    by_time.set(xlabel="seconds of the engine's time")
    if len(report["clips"]) <= 16:
        figure.legend(loc="outside right upper")
    figure.savefig(path)


def plot_r_scores(rounds: Sequence[Round], path: Path) -> None:
    """One clip's R-score against its true J&F along the video, a panel for each round."""
    figure = Figure((9, 0.6 + 1.3 * len(rounds)), layout="constrained")
    panels = figure.subplots(len(rounds), 1, sharex=True, sharey=True, squeeze=False)[:, 0]
    for number, (panel, each) in enumerate(zip(panels, rounds, strict=True), 1):
        lines = panel.plot(each.labelled, each.accuracy.mean((1, 2)), color="black", label="J&F")
        lines += panel.twinx().plot(each.r_scores, color="tab:orange", label="R-score (right axis)")
        lines.append(panel.axvline(each.frame, color="tab:blue", linestyle=":", label="annotated"))
        panel.set_ylabel(f"round {number}")
    panels[-1].set_xlabel("frame")
    figure.legend(handles=lines, loc="outside upper center", ncols=3)
    figure.savefig(path)
