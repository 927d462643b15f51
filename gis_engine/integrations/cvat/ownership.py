"""Telling the shapes that we wrote, and that no one has touched, from all others; and replacing only those.

CVAT has no field for a tool's name, and `source` is `auto` for every model. So the last digits of a shape's `score`
are a checksum of it. Whatever a person then changes, the shape becomes theirs, and no record is needed on our side.
"""

import zlib
from collections.abc import Callable

import numpy as np

from gis_engine.integrations.cvat.job import CvatError, Job, Json

_CHECKSUMS = 10**10


def signed(shape: Json, label: Json, score: float) -> Json:
    """The score keeps its first two decimals."""
    hundredths = min(int(score * 100), 99)
    return {**shape, "source": "auto", "score": (hundredths + _checksum(shape, label) / _CHECKSUMS) / 100}


def is_ours(shape: Json, label: Json) -> bool:
    digits = round(shape.get("score", 1) * 100 * _CHECKSUMS) % _CHECKSUMS
    return shape.get("source") == "auto" and digits == _checksum(shape, label)


def replace_ours(job: Job, shapes: list[Json], in_scope: Callable[[Json], bool]) -> tuple[int, int]:
    """Put `shapes` in the place of our earlier ones that are `in_scope`. Returns how many there now are, and were."""
    # Read again, since a person may have edited some of ours meanwhile.
    present = [shape for shape in job.annotations()["shapes"] if in_scope(shape)]
    old = {shape["id"]: shape for shape in present if is_ours(shape, job.labels[shape["label_id"]])}
    theirs = {(*_place(shape), shape["type"]) for shape in present if shape["id"] not in old}
    shapes = [shape for shape in shapes if (*_place(shape), shape["type"]) not in theirs]
    # Taking over the old ids makes one transaction of it, unless there are fewer shapes than before.
    ids = {_place(shape): number for number, shape in old.items()}
    kept = [ids.pop(_place(shape), None) for shape in shapes]
    spare = sorted(old.keys() - set(kept))
    kept = [spare.pop() if number is None and spare else number for number in kept]
    if shapes:
        job.patch(
            "update", [x if number is None else {**x, "id": number} for x, number in zip(shapes, kept, strict=True)]
        )
    try:
        if spare:
            job.patch("delete", [old[number] for number in spare])
    except (CvatError, KeyboardInterrupt) as error:
        try:
            job.patch("update", list(old.values()))
        except CvatError:
            left = f"the new masks are written, but {len(spare)} old ones may remain, which the next run removes"
            raise CvatError(f"{error}; {left}") from error
        raise
    return len(shapes), len(old)


def _place(shape: Json) -> tuple[int, int, int]:
    return shape["frame"], shape["label_id"], shape.get("group") or 0


def _checksum(shape: Json, label: Json) -> int:
    """From 1 up. Ids are left out, as a backup changes them, and default values, as CVAT adds those by itself."""
    defaults = {spec["id"]: spec.get("default_value", "") for spec in label.get("attributes", [])}
    chosen = sorted(each["value"] for each in shape["attributes"] if each["value"] != defaults.get(each["spec_id"]))
    facts = [shape.get(name) or 0 for name in ("frame", "group", "occluded", "z_order", "rotation")]
    numbers = np.array([*facts, *shape["points"]], "<f8")
    return 1 + zlib.crc32(numbers.tobytes() + "\0".join(chosen).encode(errors="replace"))
