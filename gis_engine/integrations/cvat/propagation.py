"""Spreading a job's shapes through its frames, and writing the masks back."""

import re
import warnings
from bisect import bisect_right
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from gis_engine import Engine, Session, import_labels
from gis_engine.errors import InputError
from gis_engine.hosting import shapes_in
from gis_engine.integrations.cvat.conversions import POINTS
from gis_engine.integrations.cvat.drawn import ENCLOSING, Drawn, as_xml, drawn_in
from gis_engine.integrations.cvat.job import Job, Json
from gis_engine.integrations.cvat.ownership import replace_ours, signed

# Given a title, some work and its length, it must run through the work.
Consume = Callable[[str, Iterable[object], int], object]
_DOWNLOADS = 4  # at once


class Check(NamedTuple):
    frame: int
    label: str
    reason: str


class Outcome(NamedTuple):
    written: int
    replaced: int
    to_check: list[Check]


def propagate_job(
    job: Job,
    load_engine: Callable[[], Engine],
    frames: slice = slice(None),
    label_names: Collection[str] = (),
    consume: Consume = lambda title, work, total: deque(work, 0),
) -> Outcome:
    """`frames` is a slice of CVAT's frame numbers. Nothing is written until every frame has been tracked."""
    wanted = range(job.frames[-1] + 1 if job.frames else 0)[frames]
    places = {frame: place for place, frame in enumerate(frame for frame in job.frames if frame in wanted)}
    labels, numbers = _chosen_labels(job, label_names), list(places)
    drawn = _usable(
        [x for x in drawn_in(job.annotations(), job.labels) if x.frame in places and x.label_id in labels], job
    )
    engine = load_engine()
    with TemporaryDirectory(prefix="gis-engine-") as folder:
        _download(job, numbers, Path(folder), consume)
        with engine.open(folder) as session:
            objects = _annotate(session, drawn, places, Path(folder) / "shapes.xml")
            consume("Segmenting", session.propagate(), session.pending)
            shapes, suggested = list(_shapes(session, objects, numbers, job)), session.suggestions(4)
    written, replaced = replace_ours(job, shapes, lambda x: x["frame"] in places and x["label_id"] in labels)
    to_check = [
        Check(numbers[place], job.labels[latest.label_id]["name"], reason)
        for place, object_id, reason in suggested
        if object_id in objects and not (latest := _latest(objects[object_id], numbers[place])).is_outside
    ]
    return Outcome(written, replaced, to_check)


def _chosen_labels(job: Job, names: Collection[str]) -> set[int]:
    known = {label["name"] for label in job.labels.values()}
    if unknown := sorted(set(names) - known):
        raise InputError(f"job {job.number} has no label {unknown[0]!r}; its labels are {sorted(known)}")
    return {number for number, label in job.labels.items() if not names or label["name"] in names}


def _shape_type(label: Json) -> str:
    """A label may allow only one type."""
    return "mask" if label.get("type", "any") == "any" else label["type"]


def _usable(drawn: list[Drawn], job: Job) -> list[Drawn]:
    def is_usable(each: Drawn) -> bool:
        return each.shape["type"] in ENCLOSING and _shape_type(job.labels[each.label_id]) in POINTS

    if left_out := Counter(each.shape["type"] for each in drawn if not is_usable(each)):
        counts = ", ".join(f"{kind} ({number})" for kind, number in left_out.items())
        warnings.warn(f"these shapes enclose nothing, or their label allows no mask: {counts}", stacklevel=2)
    if not any(is_usable(each) and not each.is_outside for each in drawn):
        raise InputError(f"job {job.number} has nothing to spread there: draw a mask, polygon or box, and save the job")
    return sorted(filter(is_usable, drawn), key=lambda each: each.frame)


def _download(job: Job, frames: list[int], folder: Path, consume: Consume) -> None:
    # Pictures are read by their content, so one suffix does for every kind.
    pool = ThreadPoolExecutor(_DOWNLOADS)
    try:
        saved = pool.map(lambda frame: (folder / f"frame {frame}.png").write_bytes(job.picture(frame)), frames)
        consume("Fetching", saved, len(frames))
    finally:
        pool.shutdown(cancel_futures=True)


def _annotate(session: Session, drawn: list[Drawn], places: dict[int, int], path: Path) -> dict[int, list[Drawn]]:
    """Returns what was drawn of each object, in the order of the frames."""
    # As a prompt, an absence would speak for the frames before it too, where the object is still in sight.
    xml, named = as_xml([each for each in drawn if not each.is_outside], places)
    xml.write(path)
    try:
        import_labels(session, path)
    except InputError as error:
        cause = re.sub(r"(?<=, frame )\d+", lambda place: str([*places][int(place[0])]), str(error))
        raise InputError(cause.replace(str(path), "the job's shapes")) from error
    objects = {i: [x for x in drawn if (x.label_id, x.group) == named.get(i)] for i in session.objects}
    for frame in sorted({each.frame for each in drawn if not each.is_named}):
        # Each of the others has become the object of its label that now lies where it does.
        found = list(shapes_in(session.labels(places[frame])))
        for each in (x for x in drawn if x.frame == frame and not x.is_named):
            alike = [
                (np.abs(each.box - shape.box).sum(), shape.id)
                for shape in found
                if session.classes[shape.id] == str(each.label_id) and places[frame] in session.annotated[shape.id]
            ]
            if alike:
                objects[min(alike)[1]].append(each)
    return {i: sorted(own, key=lambda each: each.frame) for i, own in objects.items() if own}


def _latest(own: list[Drawn], frame: int) -> Drawn:
    """What was last drawn of an object by this frame, or else what was first drawn."""
    return own[max(bisect_right(own, frame, key=lambda each: each.frame) - 1, 0)]


def _shapes(session: Session, objects: dict[int, list[Drawn]], frames: list[int], job: Job) -> Iterator[Json]:
    scores = session.object_scores
    groups = {i: next((x for x in own if x.is_named), own[0]).group for i, own in objects.items()}
    for place, frame in enumerate(frames):
        for found in shapes_in(session.labels(place)):
            if not (own := objects.get(found.id)):
                continue
            latest = _latest(own, frame)
            kind = _shape_type(label := job.labels[latest.label_id])
            # A person's box gets its outline, but their outline needs no second one.
            is_drawn = latest.frame == frame and (latest.shape["type"] != "rectangle" or kind == "rectangle")
            if is_drawn or latest.is_outside:
                continue
            shape = {
                "type": kind,
                "frame": frame,
                "label_id": latest.label_id,
                "group": groups[found.id],
                "z_order": latest.shape.get("z_order", 0),
                "points": POINTS[kind](found),
                "attributes": [{"spec_id": spec, "value": value} for spec, value in latest.attributes.items()],
            }
            yield signed(shape, label, float(scores[found.id][place]))
