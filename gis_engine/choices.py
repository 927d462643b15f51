"""Checking an option that takes one of a few names."""

from collections.abc import Iterable

from gis_engine.errors import InputError


def check_choice(name: str, value: object, choices: Iterable[str]) -> None:
    if value not in (listed := list(choices)):
        raise InputError(f"{name} must be {' or '.join(listed)}, not {value!r}")
