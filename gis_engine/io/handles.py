"""Open files and decoders, which only the process that made them can use."""

import os
import threading
from typing import Any
from weakref import WeakSet


class HoldsHandles:
    """A reader that can be forked, pickled and copied. Each copy starts closed, and opens its own handles."""

    _lock: threading.Lock

    def __init__(self) -> None:
        vars(self).update(self._closed(), _lock=threading.Lock())
        _readers.add(self)

    def _closed(self) -> dict[str, Any]:
        """The attributes that hold handles and decoded frames, as they are while nothing is open."""
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        left_out = {*self._closed(), "_lock"}
        return {name: value for name, value in vars(self).items() if name not in left_out}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        HoldsHandles.__init__(self)


_readers: WeakSet[HoldsHandles] = WeakSet()
# A forked child has none of a decoder's threads, so using it or freeing it would wait for ever.
_inherited: list[dict[str, Any]] = []


def _set_aside_inherited() -> None:
    for reader in list(_readers):
        _inherited.append(dict(vars(reader)))
        HoldsHandles.__init__(reader)


if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(after_in_child=_set_aside_inherited)
