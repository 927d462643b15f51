"""Paths as people write them."""

import os
import re
import unicodedata
from pathlib import Path


def expand_home(path: str | os.PathLike[str]) -> Path:
    """`Path.expanduser` raises for a name like `~old.mp4`, which a shell leaves as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def plain_name(text: str) -> str:
    """What of a text is safe in a file's name anywhere. It may be empty.

    That is letters, digits and marks, such as the vowel signs of Hindi, which a pattern's `\\w` leaves out.
    """
    kept = "".join(char if unicodedata.category(char)[0] in "LMN" or char in "._-" else " " for char in text)
    # File systems count bytes, and most allow 255.
    return re.sub(" +", "_", kept).strip("._")[:80].encode()[:200].decode(errors="ignore").rstrip(".")
