"""Which of a source's frames are opened."""

import re
from numbers import Integral
from typing import NamedTuple

from gis_engine.errors import FrameRangeError, InputError

_MOST = 2**31 - 1


class FrameSlice(NamedTuple):
    """As in Python, `stop` is left out, and may lie beyond the end."""

    start: int = 0
    stop: int | None = None
    step: int = 1

    @classmethod
    def of(cls, start: object = 0, stop: object = None, step: object = 1) -> "FrameSlice":
        def checked(name: str, value: object, least: int) -> int:
            if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= _MOST:
                raise InputError(f"the frames' {name} must be an integer from {least} to {_MOST}, not {value!r}")
            return int(value)

        first = checked("start", 0 if start is None else start, 0)
        last = None if stop is None else checked("stop", stop, first + 1)
        return cls(first, last, checked("step", 1 if step is None else step, 1))

    @classmethod
    def parse(cls, text: str) -> "FrameSlice":
        number = r"\s*(\d{1,18})?\s*"
        if not (match := re.fullmatch(f"{number}:{number}(?::{number})?", text)):
            raise InputError(f"--frames takes START:STOP or START:STOP:STEP, such as 500:626:5 or ::10, not {text!r}")
        return cls.of(*(each and int(each) for each in match.groups()))

    def among(self, length: int) -> range:
        """The chosen frames of a source of this length."""
        if self.start >= length:
            raise FrameRangeError(f"the frames start at {self.start}, but the video has frames 0 to {length - 1}")
        return range(length)[slice(*self)]

    def numbers(self, count: int) -> range:
        """The source's numbers for the first `count` chosen frames."""
        return range(self.start, self.start + count * self.step, self.step)

    def __str__(self) -> str:
        return f"{self.start}:{'' if self.stop is None else self.stop}:{self.step}"


WHOLE = FrameSlice()
