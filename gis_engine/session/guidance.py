"""Which frames to fix next, and for which object."""

from collections.abc import Mapping
from typing import Literal, NamedTuple, get_args

import numpy as np

from gis_engine.masks.identity import defeats
from gis_engine.prompts import Size
from gis_engine.session.series import MaskSeries
from gis_engine.session.tracks import UP_TO_DATE, Track
from gis_engine.session.troubles import Troubles

Reason = Literal["doubt", "overlap", "loss", "return", "jump", "cut", "drop", "pending"]
REASONS: tuple[Reason, ...] = get_args(Reason)
# A suggestion's rank is its gain, from 0 to 1, plus one of these.
_TROUBLE, _PENDING = 1, 3
# A fix is taken to reach a quarter of the video on each side, or this many frames if that is fewer.
_FARTHEST_REACH = 150
# How much of its doubt counts on a frame where the object is away. Usually it is right to be.
_AWAY_WEIGHT = 0.1
# The same on a frame that the user has looked at, to annotate another object.
_SEEN_WEIGHT = 0.5
# The least doubt that a return, a jump or a cut is taken to have.
_ASTRAY = 0.5
# Finding two ids on one thing takes reading masks, so only about this many are read.
_MASKS_READ = 256


class Suggestion(NamedTuple):
    frame: int
    object_id: int | None  # None if there are no objects yet
    reason: Reason


def suggestions(
    tracks: Mapping[int, Track], length: int, size: Size, count: int, frames: range, pending: bool
) -> list[Suggestion]:
    """Up to `count` of `frames`, best first. A frame goes by the object that has the most to gain there.

    A mask that the next round will replace is not worth a fix. Without `pending`, nor is a frame that has none yet.
    """
    objects = {object_id: track.masks for object_id, track in tracks.items()}
    best = np.full(length, -np.inf if objects else 0.0)
    owners, reasons = np.zeros(length, int), np.full(length, REASONS.index("pending"))
    seen = np.isin(np.arange(length), [t for masks in objects.values() for t in masks.annotated])
    for object_id, overlaps in _overlaps(objects, length, size).items():
        ranks, why = _ranks(objects[object_id], overlaps, seen)
        unreached = why == REASONS.index("pending")
        higher = (ranks > best) & np.where(unreached, pending, tracks[object_id].awaits == UP_TO_DATE)
        best[higher], owners[higher], reasons[higher] = ranks[higher], object_id, why[higher]
    chosen = (frames[index] for index in highest_apart(best[np.array(frames)], count))
    return [Suggestion(t, int(owners[t]) or None, REASONS[reasons[t]]) for t in chosen]


def highest_apart(ranks: np.ndarray, count: int) -> list[int]:
    """Up to `count` frames, highest first, each more than a twentieth of the clip from the others."""
    chosen: list[int] = []
    ranks, gap = ranks.astype(float), len(ranks) // 20
    while len(chosen) < count and ranks[frame := int(ranks.argmax())] > -np.inf:
        chosen.append(frame)
        ranks[max(frame - gap, 0) : frame + gap + 1] = -np.inf
    return chosen


def _ranks(masks: MaskSeries, overlaps: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One object's rank on each frame, and the index of its reason. `seen` frames were annotated for any object."""
    troubles, frames = Troubles.of(masks), np.arange(len(masks))
    pending, doubt = np.isnan(troubles.scores), np.nan_to_num(1 - troubles.scores)
    reach = min(max(len(masks) // 4, 1), _FARTHEST_REACH)
    stops = np.array([-2 * reach, *sorted(masks.annotated), len(masks) + 2 * reach])
    after = np.searchsorted(stops, frames)
    before, after = stops[after - 1], stops[after]
    distance = np.minimum(frames - before, after - frames)

    # A fix gains its own frame's doubt and that of the frames round it, as far as they are nearer to it than to an
    # annotated frame.
    counted = np.where(troubles.away, _AWAY_WEIGHT * doubt, doubt)
    first = np.maximum(frames - reach // 2, (frames + before) // 2 + 1).clip(0, frames)
    last = np.minimum(frames + reach // 2, (frames + after - 1) // 2).clip(frames, len(masks) - 1)
    sums = np.concatenate([[0], counted.cumsum()])
    around = (sums[last + 1] - sums[first]) / (last + 1 - first)
    gain = np.minimum(counted, (counted + around) / 2) * np.sqrt(np.minimum(distance / reach, 1))
    gain[seen] *= _SEEN_WEIGHT

    # On an annotated frame, or beside one of this object's, the user has seen the trouble and let it be.
    kinds = [overlaps > 0, troubles.losses, troubles.returns, troubles.jumps, troubles.cuts, troubles.drops]
    reasons = np.select(kinds, range(1, len(kinds) + 1)) * ((distance > 1) & ~seen)
    # A loss that the model is sure of is an exit, or follows from an `Absent`.
    reasons[troubles.losses & (doubt < 0.5)] = 0
    # A mask on the wrong thing may well have a high score. A missing one always has a low score, right or wrong.
    astray = np.where(troubles.returns | troubles.jumps | troubles.cuts, _ASTRAY, 0)
    severity = np.maximum.reduce([np.where(troubles.losses, doubt / 2, doubt), astray, np.sqrt(overlaps)])
    ranks = np.where(reasons > 0, _TROUBLE + severity * np.sqrt((after - before) / (stops[-1] - stops[0])), gain)
    return np.where(pending, _PENDING, ranks), np.where(pending, REASONS.index("pending"), reasons)


def _overlaps(objects: Mapping[int, MaskSeries], length: int, size: Size) -> dict[int, np.ndarray]:
    """For each object `[T]`: the share of the video that each stretch takes in which another object hides it.

    That stands at the stretch's middle, since where it begins the two things are often too close to tell apart.
    """
    found = {object_id: np.zeros(length) for object_id in objects}
    if len(objects) > 1:
        frames = np.linspace(0, length - 1, min(length, _MASKS_READ // len(objects))).astype(int).tolist()
        settled = (defeats({i: masks[t] for i, masks in objects.items()}, size) for t in frames)
        hidden = [{defeat.loser for defeat in each if defeat.whole} for each in settled]
        for object_id in set().union(*hidden):
            edges = np.flatnonzero(np.diff([0, *(object_id in each for each in hidden), 0]))
            for start, stop in edges.reshape(-1, 2).tolist():
                found[object_id][frames[(start + stop) // 2]] = (stop - start) / len(frames)
    return found
