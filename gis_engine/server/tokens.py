"""The running server's token, kept where only its owner's programs can read it."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gis_engine.errors import InputError

_FILE = ".gis-token"


def new_token() -> str:
    """One for each run, so that a page left open gives nothing of use to the next program on its port."""
    return secrets.token_hex(24)


@contextmanager
def published(token: str | None, folder: Path) -> Iterator[None]:
    """For the server that holds `folder`."""
    (file := folder / _FILE).unlink(missing_ok=True)
    if token:
        with open(file, "x", opener=lambda path, flags: os.open(path, flags, 0o600)) as secret:
            secret.write(token)
    try:
        yield
    finally:
        file.unlink(missing_ok=True)


def read_token(folder: Path) -> str:
    try:
        return (folder / _FILE).read_text()
    except FileNotFoundError:
        raise InputError(f"no server with a token is using {folder}: start one, or pass its --data") from None
