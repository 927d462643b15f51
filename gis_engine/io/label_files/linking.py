"""Giving each labelled object one id on all of its frames."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import count
from typing import NamedTuple

import numpy as np

from gis_engine.errors import InputError
from gis_engine.prompts import MAX_OBJECTS

# What it costs to be matched with an object that was last seen one labelled frame further away.
_STALENESS = 0.25


class Sighting(NamedTuple):
    class_name: str
    id: int | None  # the file's
    box: list[float] | None  # None if it is out of sight


def link(frames: Mapping[int, list[Sighting]], taken: Iterable[int]) -> dict[int, list[int]]:
    """The id of each sighting. One without an id is the nearest free object of its class, or else a new object.

    The ids that are `taken` go to no new object.
    """
    keys = sorted({(each.id, each.class_name) for seen in frames.values() for each in seen if each.id is not None})
    shift = int(any(own == 0 for own, _ in keys))  # 0 is the background.
    used = {*taken, *(own + shift for own, _ in keys)}
    fresh = (number for number in count(1) if number not in used)
    # Some tools count within each class.
    firsts = dict(reversed(keys))
    given = {(own, name): own + shift if firsts[own] == name else next(fresh) for own, name in keys}
    most = Counter[str]()
    for seen in frames.values():
        most |= Counter(each.class_name for each in seen)
    if (needed := max(len(given), most.total())) > MAX_OBJECTS:
        raise InputError(f"the labels hold {needed} objects, and the limit is {MAX_OBJECTS}: choose fewer frames")

    ids = {
        frame: [given.get((each.id, each.class_name), 0) if each.id is not None else 0 for each in seen]
        for frame, seen in frames.items()
    }
    if all(map(all, ids.values())):
        return ids
    # Each object's latest sighting, and how many labelled frames came before it. Until it has one, its first stands in.
    latest: dict[int, tuple[int, Sighting]] = {}

    def note(place: int, frame: int) -> None:
        latest.update({i: (place, each) for i, each in zip(ids[frame], frames[frame], strict=True) if i and each.box})

    order = [*enumerate(sorted(frames))]
    for place, frame in reversed(order):
        note(place, frame)
    for place, frame in order:
        for name in sorted({each.class_name for each in frames[frame]}):
            rows = [row for row, each in enumerate(frames[frame]) if each.class_name == name and not ids[frame][row]]
            free = [i for i, (_, each) in latest.items() if each.class_name == name and i not in ids[frame]]
            ages = [abs(place - latest[i][0]) for i in free]
            pairs = _nearest([frames[frame][row] for row in rows], [latest[i][1] for i in free], ages)
            for index, row in enumerate(rows):
                ids[frame][row] = free[pairs[index]] if index in pairs else next(fresh)
        note(place, frame)
    return ids


def _nearest(new: list[Sighting], known: list[Sighting], ages: list[int]) -> dict[int, int]:
    """As many pairs as there can be, which together move and change in size the least."""
    if not (new and known):
        return {}
    from scipy.optimize import linear_sum_assignment

    one, other = np.array([each.box for each in new])[:, None], np.array([each.box for each in known])[None]
    sides, other_sides = one[..., 2:] - one[..., :2], other[..., 2:] - other[..., :2]
    moves = np.linalg.norm((one[..., :2] + sides / 2) - (other[..., :2] + other_sides / 2), axis=-1)
    extent = np.linalg.norm(sides + other_sides, axis=-1) / 2
    costs = np.log1p(moves / extent) + np.abs(np.log(sides / other_sides)).mean(-1) + _STALENESS * np.log1p(ages)
    return dict(zip(*(side.tolist() for side in linear_sum_assignment(costs)), strict=True))
