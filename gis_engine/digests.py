"""Recognising a file by its content."""

import hashlib
from collections.abc import Sequence
from pathlib import Path


def file_digest(path: Path) -> str:
    """SHA-256, in hexadecimal."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def files_digest(files: Sequence[Path]) -> str:
    """Changes with any byte of any of the files."""
    return hashlib.sha256(" ".join(map(file_digest, files)).encode()).hexdigest()


def sampled_digest(files: Sequence[Path]) -> str:
    """SHA-256 of every file's size, and of about 256 blocks spread through them all: quick at any size."""
    sizes = [path.stat().st_size for path in files]
    digest = hashlib.sha256(repr(sizes).encode())
    stride = max(sum(sizes) // 256, 1 << 16)
    start = 0
    for path, size in zip(files, sizes, strict=True):
        if offsets := range(-start % stride, size, stride):
            with path.open("rb") as file:
                for offset in offsets:
                    file.seek(offset)
                    digest.update(file.read(1 << 16))
        start += size
    return digest.hexdigest()
