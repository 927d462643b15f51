"""Paths as people write them."""

import os
from pathlib import Path


def expand_home(path: str | os.PathLike[str]) -> Path:
    """`Path.expanduser` raises for a name like `~old.mp4`, which a shell leaves as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111
