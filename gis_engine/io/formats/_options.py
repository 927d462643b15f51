"""What can be asked of a format."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

from gis_engine.classes import check_class
from gis_engine.errors import InputError

_MOST_PIXELS = {"min_area": 1 << 26, "tolerance": 100, "feather": 100}


@dataclass(frozen=True)
class Options:
    """None leaves the choice to the format. docs/formats.md describes them."""

    objects: Sequence[int] | None = None
    min_area: int | None = None
    tolerance: float | None = None
    categories: Sequence[str] | None = None
    images: bool | None = None
    polygons: bool | None = None
    feather: float | None = None
    separate: bool | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any], format: str, allowed: Collection[str]) -> "Options":
        """`allowed` are the format's own. Every format takes `objects` and `min_area`."""
        known = [field.name for field in fields(cls) if field.name in ("objects", "min_area", *allowed)]
        given = {name: value for name, value in given.items() if value is not None}
        if others := given.keys() - known:
            raise InputError(f"the format {format} has no option {min(others)}; its options are {', '.join(known)}")
        return cls(**{name: _checked(name, value) for name, value in given.items()})


def _checked(name: str, value: Any) -> Any:
    if name in _MOST_PIXELS:
        if not isinstance(value, Real) or not 0 <= float(value) <= _MOST_PIXELS[name]:
            raise InputError(f"{name} must be from 0 to {_MOST_PIXELS[name]} pixels, not {value!r}")
        return value
    if name not in ("objects", "categories"):
        if not isinstance(value, bool):
            raise InputError(f"{name} must be True or False, not {value!r}")
        return value
    if isinstance(value, str) or not isinstance(value, Iterable) or not (listed := list(value)):
        raise InputError(f"{name} must be a list of one or more, not {value!r}")
    if name == "objects":
        if not all(isinstance(each, Integral) for each in listed):
            raise InputError(f"objects must be a list of ids, not {value!r}")
        return sorted(set(map(int, listed)))
    if len(set(names := [*map(check_class, listed)])) < len(names):
        raise InputError(f"categories names a class twice: {names}")
    return names
