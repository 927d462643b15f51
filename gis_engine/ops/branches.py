"""Independent pieces of work, which a CUDA graph runs side by side."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

import torch

A = TypeVar("A")
B = TypeVar("B")

# Set while a graph is made. A frame's kernels are too small to fill a large GPU one at a time.
side_stream: ContextVar["torch.cuda.Stream | None"] = ContextVar("side_stream", default=None)


def together(first: Callable[[], A], second: Callable[[], B]) -> tuple[A, B]:
    """Neither may change or free a tensor that the other reads."""
    if (side := side_stream.get()) is None:
        return first(), second()
    main, token = torch.cuda.current_stream(), side_stream.set(None)
    side.wait_stream(main)
    try:
        with torch.cuda.stream(side):
            beside = second()
        return first(), beside
    finally:
        main.wait_stream(side)
        side_stream.reset(token)
