"""Uploads of several files, as a zip or a plain tar. Only regular files come out, and only into the given folder."""

import os
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from gis_engine.errors import InputError

_MOST_ENTRIES = 1_000_000
_LONGEST_NAME = 255
# zipfile has no one error for an entry that it cannot read: the last two are for a password and a rare compression.
_DAMAGE = tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, NotImplementedError


class Entry(NamedTuple):
    name: PurePosixPath
    size: int
    open: "partial[Any]"


def is_archive(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(262)
    return head.startswith(b"PK\3\4") or head[257:] == b"ustar"


@contextmanager
def entries_of(path: Path) -> Iterator[list[Entry]]:
    """The files that a person would see in it."""
    try:
        with path.open("rb") as file:
            is_zip = file.read(2) == b"PK"
            file.seek(0)
            entries = list(islice(_zipped(file) if is_zip else _tarred(file), _MOST_ENTRIES + 1))
            if len(entries) > _MOST_ENTRIES:
                raise InputError(f"{path} is over the limit of {_MOST_ENTRIES} files")
            yield [x for x in entries if not any(part.startswith((".", "__MACOSX")) for part in x.name.parts)]
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"{path} is damaged or cut off: {error}") from error


def having(entries: list[Entry], suffixes: Collection[str]) -> list[Entry]:
    return [entry for entry in entries if entry.name.suffix.lower() in suffixes]


def unpack(entries: list[Entry], folder: Path, most_bytes: int, durable: bool = False) -> None:
    if sum(entry.size for entry in entries) > most_bytes:
        raise InputError(f"unpacked, the upload is over the limit of {most_bytes / (1 << 20):g} MiB")
    for entry in entries:
        file = folder / entry.name
        if any(len(os.fsencode(part)) > _LONGEST_NAME for part in entry.name.parts) or folder not in file.parents:
            raise InputError(f"the upload has a file whose name cannot be used: {str(entry.name)!r:.80}")
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            source: AbstractContextManager[IO[bytes]] = entry.open()
            with source as packed, file.open("xb") as target:
                shutil.copyfileobj(packed, target)
                if durable:
                    target.flush()
                    os.fsync(target.fileno())
        except (FileExistsError, NotADirectoryError):
            raise InputError(f"the upload has two files called {entry.name}") from None


def _zipped(file: IO[bytes]) -> Iterator[Entry]:
    archive = zipfile.ZipFile(file)
    for each in archive.infolist():
        if not each.is_dir():
            yield Entry(_relative(each.filename), each.file_size, partial(archive.open, each))


def _tarred(file: IO[bytes]) -> Iterator[Entry]:
    archive = tarfile.TarFile(fileobj=file)
    for each in archive:
        if each.isfile():
            yield Entry(_relative(each.name), each.size, partial(archive.extractfile, each))
    # tarfile takes a cut between two files for the end.
    file.seek(archive.offset)
    if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise EOFError("its end is missing")


def _relative(name: str) -> PurePosixPath:
    return PurePosixPath(name.replace("\\", "/").lstrip("/"))
