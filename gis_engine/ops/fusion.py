"""Lets a Triton kernel stand in for a function of several torch operations, which stays its definition.

The first call with each layer and shape runs both and compares them, so untried hardware never gives a wrong mask.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from pkgutil import resolve_name
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor

from gis_engine.ops import self_check
from gis_engine.torch_private import tree_leaves

Function = TypeVar("Function", bound=Callable[..., Any])
T = TypeVar("T")

# Of the error's norm over the result's. The definition rounds after each operation, and a kernel only at its end.
TOLERANCES = {torch.float16: 6e-3, torch.bfloat16: 4e-2}

_current: ContextVar["Fuser | None"] = ContextVar("fuser", default=None)


class Fusion(NamedTuple):
    launcher: str  # as module:function. It takes the definition's arguments, and may return NotImplemented.
    definition: Callable[..., Any]
    floor: float  # results smaller than this are compared as if they had this size
    slack: float  # multiplies the tolerance, for a definition that magnifies its own rounding


def fused(launcher: str, floor: float = 0, slack: float = 1) -> Callable[[Function], Function]:
    """Marks a definition. It is called with positional arguments, and must not change them."""

    def decorate(definition: Function) -> Function:
        fusion = Fusion(launcher, definition, floor, slack)

        @wraps(definition)
        def run(*arguments: Any) -> Any:
            return definition(*arguments) if (fuser := _current.get()) is None else fuser.run(fusion, arguments)

        return cast(Function, run)

    return decorate


def constant(key: Hashable, make: Callable[[], T]) -> T:
    """For launchers: a tensor made from weights on first use. It lives as long as the graphs that read it."""
    fuser = _current.get()
    assert fuser is not None
    if key not in fuser.constants:
        fuser.constants[key] = make()
    return fuser.constants[key]


@contextmanager
def fusing(fuser: "Fuser | None") -> Iterator[None]:
    token = _current.set(fuser)
    try:
        yield
    finally:
        _current.reset(token)


class Fuser:
    """One runtime's verdicts."""

    def __init__(self, dtype: torch.dtype, checks: bool = True) -> None:
        self.constants: dict[Hashable, Any] = {}
        self._tolerance, self._checks = TOLERANCES[dtype], checks
        self._agreed: set[Hashable] = set()
        self._failed: set[str] = set()

    def run(self, fusion: Fusion, arguments: tuple[Any, ...]) -> Any:
        result = NotImplemented
        if fusion.launcher not in self._failed:
            key = fusion.launcher, *(x.shape if isinstance(x, Tensor) else x for x in tree_leaves(arguments))
            if key in self._agreed or not self._checks:
                result = resolve_name(fusion.launcher)(*arguments)
            elif (result := self._first_call(fusion, arguments)) is not NotImplemented:
                self._agreed.add(key)
        return fusion.definition(*arguments) if result is NotImplemented else result

    def _first_call(self, fusion: Fusion, arguments: tuple[Any, ...]) -> Any:
        try:
            found = resolve_name(fusion.launcher)(*arguments)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # compilers and drivers raise all sorts
            fault: str | None = self_check.describe(error)
        else:
            if found is NotImplemented:
                return found
            with fusing(None):
                expected = fusion.definition(*arguments)
            fault = self_check.disagreement(found, expected, fusion.slack * self._tolerance, fusion.floor)
            if fault is None:
                return found
        self._failed.add(fusion.launcher)
        self_check.warn(f"{fusion.definition.__qualname__} will not be fused", f"it failed its self-check: {fault}")
        return NotImplemented
