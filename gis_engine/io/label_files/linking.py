"""Giving each labelled object one id on all of its frames."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import count
from typing import NamedTuple

import cv2
import numpy as np

from gis_engine.errors import InputError, UnreadableFrameError
from gis_engine.prompts import MAX_OBJECTS

# What these count for, beside a box's move and its change of size: other colours, and a longer time unseen.
_COLOURS, _STALENESS = 1.5, 0.25
_SIDE, _BANDS, _LEVELS = 24, 3, 8


class Sighting(NamedTuple):
    frame: int
    class_name: str
    id: int | None  # the file's
    box: tuple[float, ...] | None  # None if it is out of sight


def link(sightings: list[Sighting], taken: Iterable[int], read: Callable[[int], np.ndarray]) -> list[int]:
    """The id of each. One without an id is the most alike of its class's free objects, or else a new object.

    The ids that are `taken` go to no new object. `read` gives a frame's picture.
    """
    keys = sorted({(each.id, each.class_name) for each in sightings if each.id is not None})
    most = Counter[str]()
    for (_, name), number in Counter((each.frame, each.class_name) for each in sightings).items():
        most[name] = max(most[name], number)
    if (needed := max(len(keys), most.total())) > MAX_OBJECTS:
        raise InputError(f"the labels hold {needed} objects, and the limit is {MAX_OBJECTS}: choose fewer frames")
    shift = int(any(own == 0 for own, _ in keys))  # 0 is the background.
    used = {*taken, *(own + shift for own, _ in keys)}
    fresh = (number for number in count(1) if number not in used)
    # Some tools count within each class.
    firsts = dict(reversed(keys))
    given = {(own, name): own + shift if firsts[own] == name else next(fresh) for own, name in keys}
    ids = [0 if each.id is None else given[each.id, each.class_name] for each in sightings]
    if not all(ids):
        _fill_in(ids, sightings, fresh, _Looks(read))
    return ids


class _Looks:
    """The colours in a box, band by band, as a unit vector. Its sides count less, as they hold more background."""

    def __init__(self, read: Callable[[int], np.ndarray]) -> None:
        self._read, self.of = lru_cache(1)(read), lru_cache(4 * MAX_OBJECTS)(self._of)

    def _of(self, sighting: Sighting) -> np.ndarray:
        assert sighting.box is not None
        (left, top), (right, bottom) = np.floor(sighting.box[:2]).astype(int), np.ceil(sighting.box[2:]).astype(int)
        try:
            pixels = cv2.resize(self._read(sighting.frame)[top:bottom, left:right], (_SIDE, _SIDE))
        except UnreadableFrameError:
            return np.zeros(_BANDS * _LEVELS**3)
        rows, columns = np.indices((_SIDE, _SIDE))
        bins = rows * _BANDS // _SIDE * _LEVELS**3 + pixels // (256 // _LEVELS) @ _LEVELS ** np.arange(3)
        counts = np.bincount(bins.ravel(), np.hanning(_SIDE)[columns].ravel(), _BANDS * _LEVELS**3)
        return np.sqrt(counts / counts.sum())


def _fill_in(ids: list[int], sightings: list[Sighting], fresh: Iterator[int], looks: _Looks) -> None:
    """Replace each 0, going forward through the frames."""
    places = {frame: place for place, frame in enumerate(sorted({each.frame for each in sightings}))}
    groups: dict[tuple[int, str], list[int]] = {}
    for row in sorted(range(len(ids)), key=lambda row: sightings[row].frame):
        groups.setdefault((sightings[row].frame, sightings[row].class_name), []).append(row)
    # Each object's latest sighting. Until it has one, its first stands in.
    latest = {
        ids[row]: sightings[row]
        for rows in reversed(groups.values())
        for row in rows
        if ids[row] and sightings[row].box
    }
    for (frame, name), rows in groups.items():
        present, new = {ids[row] for row in rows}, [row for row in rows if not ids[row]]
        free = [i for i, each in latest.items() if each.class_name == name and i not in present]
        ages = [abs(places[frame] - places[latest[i].frame]) for i in free]
        pairs = _pairs([sightings[row] for row in new], [latest[i] for i in free], ages, looks)
        for index, row in enumerate(new):
            ids[row] = free[pairs[index]] if index in pairs else next(fresh)
        latest.update({ids[row]: sightings[row] for row in rows if sightings[row].box})


def _pairs(new: list[Sighting], known: list[Sighting], ages: list[int], looks: _Looks) -> dict[int, int]:
    """As many as there can be, which together change the least."""
    if len(new) * len(known) <= 1:
        return {0: 0} if new and known else {}
    from scipy.optimize import linear_sum_assignment

    one, other = np.array([each.box for each in new])[:, None], np.array([each.box for each in known])[None]
    sides, other_sides = one[..., 2:] - one[..., :2], other[..., 2:] - other[..., :2]
    moves = np.linalg.norm((one[..., :2] + sides / 2) - (other[..., :2] + other_sides / 2), axis=-1)
    extent = np.linalg.norm(sides + other_sides, axis=-1) / 2
    costs = np.log1p(moves / extent) + np.abs(np.log(sides / other_sides)).mean(-1) + _STALENESS * np.log1p(ages)
    earlier = np.array([*map(looks.of, known)])
    costs -= _COLOURS * np.array([*map(looks.of, new)]) @ earlier.T
    return dict(zip(*(side.tolist() for side in linear_sum_assignment(costs)), strict=True))
