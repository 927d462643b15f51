"""The C functions of one build, with their types. Their arguments are explained in csrc/cpu."""

import ctypes
from collections.abc import Callable
from typing import Any

from torch import Tensor

# Channel counts must be multiples of this.
CHANNEL_STEP = 16

_ADDRESS, _INT, _REAL = [ctypes.c_void_p], [ctypes.c_int64], [ctypes.c_double]
# An address, and the strides of its images and of their rows: what `strided_rows` gives.
_ROWS = _ADDRESS + 2 * _INT


class Library:
    """A kernel's last argument is the number of threads, and it runs without the GIL.

    Kernels see only addresses, so a caller keeps each tensor, and above all each copy, in a variable during the call.
    """

    def __init__(self, kind: str, path: str) -> None:
        self.kind, self._file = kind, ctypes.CDLL(path)
        self.runs_here = bool(self._bind("runs_here", [], ctypes.c_int)())
        self.panel: int = self._bind("panel", [], ctypes.c_int)() if self.runs_here else 0
        self.linear = self._bind("linear", 4 * _ADDRESS + _REAL + 3 * _ADDRESS + 3 * _INT)
        self.convolve = self._bind("convolve", 3 * _ADDRESS + 7 * _INT + 2 * _ADDRESS + 3 * _INT)
        self.normalise = self._bind("normalise", 3 * _ADDRESS + _REAL + _ADDRESS + 3 * _INT)
        self.rotate = self._bind("rotate", _ADDRESS + _INT + _ADDRESS + 4 * _INT)
        self.attend = self._bind("attend", 3 * _ROWS + 4 * _ADDRESS + _INT + _ADDRESS + 7 * _INT)
        self.attend_nearby = self._bind(
            "attend_nearby", 5 * _ROWS + _ADDRESS + _INT + 2 * _ADDRESS + 6 * _INT + _REAL + _INT
        )

    def _bind(self, name: str, arguments: list[Any], result: Any = None) -> Callable[..., Any]:
        function = getattr(self._file, f"gis_{name}")
        function.argtypes, function.restype = arguments, result
        return function


def address(tensor: Tensor | None) -> int | None:
    return None if tensor is None else tensor.data_ptr()


def adjacent_channels(tensor: Tensor) -> Tensor:
    """`[B, N, C]`, copied only if its channels lie apart."""
    return tensor if tensor.stride(2) == 1 else tensor.contiguous()


def strided_rows(tensor: Tensor | None) -> tuple[int | None, int, int]:
    """The address and first two strides of a result of `adjacent_channels`."""
    if tensor is None:
        return None, 0, 0
    image, row, _ = tensor.stride()
    return tensor.data_ptr(), image, row
