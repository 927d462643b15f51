"""A benchmark's report as text."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gis_engine.benchmarking.run import ROUNDS

TITLES = {"peer": "SAM 2.1 in transformers", "dense": "our layers, dense at 1024x1024"}


def table(report: Mapping[str, Any]) -> str:
    return "\n".join(_lines(report))


def launches_table(counts: Mapping[str, Mapping[str, float]]) -> str:
    rows = [[kind.replace("_", " "), *(f"{count:.1f}" for count in counts[kind].values())] for kind in ROUNDS]
    return "\n".join(_aligned([["each frame, on an H100", "kernels", "host calls"], *rows]))


def _lines(report: Mapping[str, Any]) -> Iterator[str]:
    ours, clip, hardware = report["engine"], report["workload"], report["hardware"]
    yield f"{hardware['gpu'] or hardware['cpu']}, {hardware['threads']} threads; torch {report['versions']['torch']}"
    yield "Model {model}, quality {quality}, runtime {runtime}, {precision} on {device}".format_map(ours)
    yield "{frames} frames of {width}x{height}; objects: {objects}, on {covered:.1%} of the first frame".format_map(
        clip
    )
    yield ""
    waits = {
        "loading the model": ours["load_ms"],
        "first mask, cold": ours["first_mask_ms"]["cold"],
        "first mask, warm": ours["first_mask_ms"]["warm"],
    }
    yield from _aligned([[name, f"{value:.0f} ms"] for name, value in waits.items()])
    yield ""
    rows = [["", "calls", "p50 ms", "p95 ms", "p99 ms"]]
    for name, times in {"stroke to mask": ours["stroke_to_mask"], **ours["stages"]}.items():
        rows.append([name, str(times["calls"]), *(f"{times[f'p{rank}_ms']:.1f}" for rank in (50, 95, 99))])
    yield from _aligned(rows)
    yield ""
    rows, notes = [["", "first pass", "later round", "peak memory"], _speeds("gis-engine", ours)], []
    for name, figures in report["baselines"].items():
        if "not_run" in figures:
            notes.append(f"Not run: {TITLES[name]}. {figures['not_run']}")
            continue
        rows.append(_speeds(f"{TITLES[name]}, {figures['precision']}", figures))
        rows.append(["  our speed over it", *(f"{figures['ratios'][kind]:.1f}x" for kind in ROUNDS), ""])
        if not all(figures[kind]["memory_full"] for kind in ROUNDS):
            notes.append(f"Too few frames to fill the memory of {TITLES[name]}: it may be slower on longer clips.")
    yield from _aligned(rows)
    yield from notes


def _speeds(title: str, figures: Mapping[str, Any]) -> list[str]:
    peaks = [f"{size:.0f} MiB{' GPU' * (place == 'gpu')}" for place, size in figures["peak_mib"].items() if size]
    return [title, *(f"{figures[kind]['fps']:.2f} fps" for kind in ROUNDS), ", ".join(peaks) or "unknown"]


def _aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    first, *rest = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *cells in rows:
        yield "   ".join([name.ljust(first), *map(str.rjust, cells, rest)]).rstrip()
