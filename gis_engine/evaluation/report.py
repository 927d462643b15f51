"""The figures of an interactive evaluation. As in DAVIS, every object counts the same."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from gis_engine.evaluation.interactive import Round
from gis_engine.evaluation.metrics import HARM

# DAVIS allows this long for each object and round; the area under the curve is taken over all of it.
_SECONDS_ALLOWED = 30


def report(clips: Mapping[str, Sequence[Round]], target: float) -> dict[str, Any]:
    """All figures, ready for JSON. `target` is the J&F at which a video counts as finished."""
    each = {name: _clip_report(rounds, target) for name, rounds in clips.items()}
    objects = np.concatenate([[r.accuracy.mean(0) for r in rounds] for rounds in clips.values()], 1)
    curve = objects.mean((1, 2))
    seconds = np.mean([clip["seconds"] for clip in each.values()], 0)
    allowed = _SECONDS_ALLOWED * len(curve) * objects.shape[1] / len(clips)
    finished = [clip["to_target"] for clip in each.values() if clip["to_target"]]
    gains = [gain for clip in each.values() for gain in clip["correction_gains"]]
    return {
        "J&F": curve.tolist(),
        "J": objects[..., 0].mean(1).tolist(),
        "F": objects[..., 1].mean(1).tolist(),
        "seconds": seconds.tolist(),
        "AUC": area_under(seconds, curve, allowed),
        "J&F@60s": float(np.interp(60, [0, *seconds], [0, *curve])),
        "to_target": {
            "J&F": target,
            "clips_reached": len(finished),
            **{measure: _mean([clip[measure] for clip in finished]) for measure in ("rounds", "seconds")},
        },
        "harmful_corrections": _mean([gain < -HARM for gain in gains]),
        "rank_correlation": [
            _mean(values) for values in zip(*(c["rank_correlation"] for c in each.values()), strict=True)
        ],
        "clips": each,
    }


def area_under(seconds: np.ndarray, curve: np.ndarray, allowed: float) -> float:
    """The mean of J&F over the time allowed: 0 at the start, linear between rounds, level after the last."""
    times = np.array([0, *seconds[seconds < allowed], allowed])
    values = np.interp(times, [0, *seconds], [0, *curve])
    return float((np.diff(times) * (values[1:] + values[:-1]) / 2).sum() / allowed)


def rank_correlation(a: np.ndarray, b: np.ndarray) -> float | None:
    """Spearman's; None if either is constant."""
    if len(a) < 2 or np.ptp(a) == 0 or np.ptp(b) == 0:
        return None
    ranks = [np.searchsorted(np.sort(x), x, "left") + np.searchsorted(np.sort(x), x, "right") for x in (a, b)]
    return float(np.corrcoef(ranks)[0, 1])


def _clip_report(rounds: Sequence[Round], target: float) -> dict[str, Any]:
    by_frame = [r.accuracy.mean((1, 2)) for r in rounds]
    curve, seconds = np.mean(by_frame, 1), np.cumsum([r.seconds for r in rounds])
    frames = [r.frame for r in rounds]
    # The rows of the annotated frames. A first round from a file may be on a frame that has no labels.
    rows = [np.flatnonzero(r.labelled == r.frame) for r in rounds]
    reached = np.flatnonzero(curve >= target)[:1].tolist()
    return {
        "frames": frames,
        "J&F": curve.tolist(),
        "J": [float(r.accuracy[..., 0].mean()) for r in rounds],
        "seconds": seconds.tolist(),
        "to_target": {"rounds": reached[0] + 1, "seconds": seconds[reached[0]]} if reached else None,
        "correction_gains": [(new - old)[i].item() for i, (old, new) in zip(rows[1:], pairwise(by_frame), strict=True)],
        # Annotated frames score 1 by definition, and would flatter the correlation.
        "rank_correlation": [
            rank_correlation(*np.delete([r.r_scores[r.labelled], accuracy], np.concatenate(rows[:n]), 1))
            for n, (r, accuracy) in enumerate(zip(rounds, by_frame, strict=True), 1)
        ],
    }


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None
