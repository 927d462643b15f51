"""Class names: what kind of thing each object is."""

import re
from collections.abc import Iterable, Sequence

from gis_engine.errors import InputError

DEFAULT_CLASS = "object"
MAX_CLASS_LENGTH = 200
# Control characters, line breaks, and what neither UTF-8 nor XML can hold.
_NOT_TEXT = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")


def check_class(name: object) -> str:
    """The name without the spaces round it. Every format can hold what passes."""
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"a class name must be some text, not {name!r:.60}")
    if len(name := name.strip()) > MAX_CLASS_LENGTH:
        raise InputError(f"a class name has {len(name)} characters; the limit is {MAX_CLASS_LENGTH}")
    if found := _NOT_TEXT.search(name):
        raise InputError(f"the class name {name!r} must be one line of text, without {found[0]!r}")
    return str(name)


def check_categories(names: Iterable[str], categories: Sequence[str] | None) -> dict[str, int]:
    """Each class's place, from 0. Without `categories` it is the alphabet's order, which no object's id changes."""
    used = {*names}
    if categories and (unlisted := used - {*categories}):
        raise InputError(f"the class {min(unlisted)!r} is not among the categories {[*categories]}")
    return {name: place for place, name in enumerate(categories or sorted(used) or [DEFAULT_CLASS])}
