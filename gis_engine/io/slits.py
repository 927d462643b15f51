"""Joining an object's parts and holes, for formats that give it one ring."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

Ring = np.ndarray  # int [P, 2] of (x, y)
_POINTS_COMPARED = 256


class _Link(NamedTuple):
    """From a point of one ring to a point of another."""

    length: float  # in the pixels that a line takes
    parent: int
    here: int
    child: int
    there: int


def joined(rings: Sequence[Ring]) -> Ring:
    """One ring that covers the same: it visits each along a slit of no width."""
    links = [*_shortest_links(rings, np.full(len(rings), np.inf))]
    detours: dict[int, list[tuple[int, Ring]]] = defaultdict(list)

    def tour(index: int, start: int) -> Ring:
        """Once round a ring and back to `start`, with the tours of its children on the way."""
        ring = rings[index]
        points, pieces, done = np.concatenate([ring[start:], ring[: start + 1]]), [], 0
        for place, detour in sorted(detours.pop(index, []), key=lambda each: (each[0] - start) % len(ring)):
            pieces += [points[done : (done := (place - start) % len(ring)) + 1], detour]
        return np.concatenate([*pieces, points[done:]])

    for link in reversed(links):
        detours[link.parent].append((link.here, tour(link.child, link.there)))
    whole = tour(0, 0)[:-1]
    # A line or a single pixel still needs three corners.
    return whole if len(whole) > 2 else whole[[0, -1, -1]]


def bridged(pixels: np.ndarray, keeps_all: bool) -> np.ndarray:
    """A bool mask in one piece: its parts, and the shortest lines that join them.

    Unless it `keeps_all`, a part goes if it has fewer pixels than the line to it would add.
    """
    plane = np.ascontiguousarray(pixels).view(np.uint8)
    if len(contours := cv2.findContours(plane, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]) == 1:
        return pixels
    _, pieces, facts, _ = cv2.connectedComponentsWithStats(plane)
    areas, edges = facts[:, cv2.CC_STAT_AREA], defaultdict(list)
    for contour in contours:
        edges[pieces[contour[0, 0, 1], contour[0, 0, 0]]].append(contour[:, 0])
    parts = sorted(edges, key=lambda part: -areas[part])
    borders, lines, kept = [np.concatenate(edges[part]) for part in parts], np.zeros_like(plane), parts[:1]
    for link in _shortest_links(borders, areas[parts] + (np.inf if keeps_all else 1)):
        cv2.line(lines, borders[link.parent][link.here].tolist(), borders[link.child][link.there].tolist(), (1,))
        kept.append(parts[link.child])
    return np.isin(pieces, kept) | lines.view(bool)


def _shortest_links(rings: Sequence[Ring], reaches: np.ndarray) -> Iterator[_Link]:
    """Prim's tree from the first ring. A ring is left out if no link to it is within its reach.

    The gap between two boxes stands in for a link until it is the shortest, so few pairs are measured.
    """
    lows, highs = np.array([ring.min(0) for ring in rings]), np.array([ring.max(0) for ring in rings])

    def gaps_to(index: int) -> np.ndarray:
        return np.maximum(lows - highs[index], lows[index] - highs).max(1).astype(float)

    outside = np.arange(len(rings)) > 0
    best, parents = gaps_to(0), np.zeros(len(rings), int)
    measured: dict[int, dict[int, _Link]] = defaultdict(dict)
    while (eligible := outside & (best <= reaches)).any():
        child = int(np.where(eligible, best, np.inf).argmin())
        if link := measured[child].get(parent := int(parents[child])):
            yield link
            outside[child] = False
            nearer = (gaps := gaps_to(child)) < best
            best[nearer], parents[nearer] = gaps[nearer], child
        else:
            measured[child][parent] = _nearest(rings, parent, child)
            gaps = np.where(outside, np.inf, gaps_to(child))
            gaps[[*measured[child]]] = [each.length for each in measured[child].values()]
            best[child], parents[child] = gaps.min(), gaps.argmin()


def _nearest(rings: Sequence[Ring], parent: int, child: int) -> _Link:
    one, other = rings[parent], rings[child]
    stride = len(other) // _POINTS_COMPARED + 1
    lengths = np.maximum(*(np.abs(one[:, None, axis] - other[::stride, axis]) for axis in (0, 1)))
    here, there = np.unravel_index(lengths.argmin(), lengths.shape)
    return _Link(float(lengths[here, there]), parent, int(here), child, int(there) * stride)
