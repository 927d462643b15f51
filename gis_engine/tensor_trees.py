"""Tensors nested in tuples and plain containers, to and from flat names such as `bank.recent.pointers`.

Exports name their inputs and outputs this way, and saved work its model state.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from torch import Tensor

# How a value nests, as JSON. A string is a tensor's name, and a number or None stands for itself.
# Anything else is {"type": its class, "parts": {the name of each part: its outline}}.
Outline = Any


def outline(name: str, value: Any, tensors: dict[str, Tensor]) -> Outline:
    """How `value` nests. Its tensors are added to `tensors`, in order."""
    if isinstance(value, Tensor):
        tensors[name] = value
        return name
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, range):
        parts: list[Any] = [value.start, value.stop, value.step]
    else:
        parts = list(value.items() if isinstance(value, dict) else value)
    fields = getattr(value, "_fields", map(str, range(len(parts))))
    nested = {field: outline(f"{name}.{field}", part, tensors) for field, part in zip(fields, parts, strict=True)}
    return {"type": type(value).__name__, "parts": nested}


def flatten(values: Mapping[str, Any]) -> dict[str, Tensor]:
    """Every tensor in the named values, in order."""
    tensors: dict[str, Tensor] = {}
    for name, value in values.items():
        outline(name, value, tensors)
    return tensors


def rebuild(nesting: Outline, tensors: Mapping[str, Tensor], named_tuples: Iterable[type]) -> Any:
    """The inverse of `outline`. A file chooses among the `named_tuples` given, and can call nothing else."""
    kinds = {kind.__name__: kind for kind in named_tuples}

    def build(item: Outline) -> Any:
        if not isinstance(item, dict):
            return tensors[item] if isinstance(item, str) else item
        parts = {field: build(part) for field, part in item["parts"].items()}
        if item["type"] == "range":
            return range(*parts.values())
        if plain := {"tuple": tuple, "list": list, "dict": dict}.get(item["type"]):
            return plain(parts.values())
        return kinds[item["type"]](**parts)

    return build(nesting)
