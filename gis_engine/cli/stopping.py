"""Turning the signals that would end the process into an orderly stop."""

import signal
import threading
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any, TypeVar

T = TypeVar("T")

# All that end a process by default and come from outside it. Job schedulers send several of them as a last warning.
_NAMES = "INT TERM HUP QUIT USR1 USR2 ALRM VTALRM PROF XCPU IO PWR BREAK"
ENDING_SIGNALS = [getattr(signal, f"SIG{name}") for name in _NAMES.split() if hasattr(signal, f"SIG{name}")]


class Stopping:
    """Within it, a signal raises `SystemExit` at the next `check`, where the work is whole. A second raises at once."""

    def __init__(self) -> None:
        self._received: int | None = None
        self._held = False
        self._earlier: dict[int, Any] = {}

    def __enter__(self) -> "Stopping":
        if threading.current_thread() is threading.main_thread():
            # A signal that is ignored, as under nohup, or that has a handler already, stays so.
            defaults = signal.SIG_DFL, signal.default_int_handler
            free = (number for number in ENDING_SIGNALS if signal.getsignal(number) in defaults)
            self._earlier = {number: signal.signal(number, self._receive) for number in free}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, handler)

    def check(self) -> None:
        if self._received is not None and not self._held:
            self.hold()
            raise SystemExit(128 + self._received)

    def between(self, items: Iterable[T]) -> Iterator[T]:
        """The items, with a check after each."""
        for item in items:
            yield item
            self.check()

    def hold(self) -> None:
        """From now on signals are passed over, so that none breaks off the saving."""
        self._held = True

    def _receive(self, number: int, frame: FrameType | None) -> None:
        self.check()
        self._received = number
