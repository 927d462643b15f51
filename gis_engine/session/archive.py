"""The container of saved work: named parts in an SQLite file, which can be brought up to date in place."""

import secrets
import sqlite3
import weakref
import zlib
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from gis_engine.errors import InputError, WriteError
from gis_engine.io.atomic import replacing

VERSION = 3
# Parts whose names begin so are left out if they are damaged, or too large. Any other makes the file damaged.
DISPENSABLE = "state/"
# Just under SQLite's own limit for a row.
MOST_PART_BYTES = 950 << 20
_APPLICATION_ID = int.from_bytes(b"GISw", "big")
_TABLES = [
    "CREATE TABLE parts (name TEXT, checksum INTEGER, compressed INTEGER, data BLOB)",
    "CREATE TABLE seal (revision TEXT, checksum INTEGER)",
]
_SECONDS_FOR_A_LOCK = 60


class Part(NamedTuple):
    pack: Callable[[], bytes]
    source: object = None  # what it is packed from, if that never changes: it is then written only once
    compress: bool = False


class _Row(NamedTuple):
    number: int
    checksum: int
    source: Callable[[], object]


def check_version(version: int, path: Path) -> None:
    if version > VERSION:
        raise InputError(f"{path} was saved by a newer gis-engine (format {version}): upgrade to open it")


class Archive:
    """It remembers the file that it last read or updated, so that the next update writes only what has changed."""

    def __init__(self) -> None:
        self._known: tuple[str, dict[str, _Row]] | None = None  # the file's revision, and its rows by name

    def read(self, path: Path) -> dict[str, bytes]:
        with closing(_connect(path)) as file:
            file.execute("BEGIN")
            if file.execute("PRAGMA application_id").fetchone() != (_APPLICATION_ID,):
                raise ValueError("another format")
            check_version(file.execute("PRAGMA user_version").fetchone()[0], path)
            # A view or a trigger would be code to run.
            if sorted(sql for (sql,) in file.execute("SELECT sql FROM sqlite_master")) != _TABLES:
                raise ValueError("other tables")
            if file.execute("PRAGMA quick_check").fetchall() != [("ok",)]:
                raise ValueError("broken pages")
            parts, rows = {}, {}
            for number, name, checksum, compressed, data in file.execute("SELECT rowid, * FROM parts"):
                if name in rows:
                    raise ValueError(f"{name} is there twice")
                rows[name] = _Row(number, checksum, _remember(None))
                if checksum == _checksum(name, compressed, data):
                    parts[name] = inflate(data, MOST_PART_BYTES) if compressed else data
                elif not name.startswith(DISPENSABLE):
                    raise ValueError(f"{name} has changed")
            ((revision, checksum),) = file.execute("SELECT * FROM seal")
            if checksum != _total(rows):
                raise ValueError("parts are missing")
        self._known = revision, rows
        return parts

    def recognise(self, parts: Mapping[str, Part]) -> None:
        """Say what the file that was just read has been unpacked into."""
        rows = self._known[1] if self._known else {}
        for name in rows.keys() & parts.keys():
            rows[name] = rows[name]._replace(source=_remember(parts[name].source))

    def write(self, path: Path, parts: Mapping[str, Part], incremental: bool) -> None:
        if incremental and self._known and path.exists():
            # Whatever stands in the way, a new file may still succeed.
            with suppress(sqlite3.Error), closing(_connect(path)) as file:
                revision, rows = self._known
                # Otherwise some builds would write over every page that is freed.
                file.executescript("PRAGMA secure_delete = OFF; BEGIN IMMEDIATE")
                if file.execute("SELECT revision FROM seal").fetchall() == [(revision,)]:
                    if file.execute("PRAGMA user_version").fetchone() != (VERSION,):
                        file.execute(f"PRAGMA user_version = {VERSION}")
                    self._known = _commit(file, parts, rows)
                    return
        try:
            with replacing([path], durable=True) as (draft,), closing(_connect(draft)) as file:
                marks = f"PRAGMA application_id = {_APPLICATION_ID}", f"PRAGMA user_version = {VERSION}"
                file.executescript(";".join(["PRAGMA journal_mode = OFF", "PRAGMA synchronous = OFF", *marks]))
                file.executescript(";".join(["BEGIN", *_TABLES]))
                known = _commit(file, parts, {})
                _settle_journal(path)
        except sqlite3.Error as error:
            raise WriteError(f"cannot write {path}: {error}") from error
        if incremental:
            self._known = known


def inflate(data: bytes, most: int) -> bytes:
    inflater = zlib.decompressobj()
    inflated = inflater.decompress(data, most + 1)
    if not inflater.eof or len(inflated) > most:
        raise ValueError("compressed data of the wrong length")
    return inflated


def _connect(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(path.absolute(), timeout=_SECONDS_FOR_A_LOCK, isolation_level=None)


def _commit(
    file: sqlite3.Connection, parts: Mapping[str, Part], old: Mapping[str, _Row]
) -> tuple[str, dict[str, _Row]]:
    sources = {name: part.source for name, part in parts.items() if part.source is not None}
    rows = {name: row for name, row in old.items() if name in sources and row.source() is sources[name]}
    file.executemany("DELETE FROM parts WHERE rowid = ?", [(old[name].number,) for name in old.keys() - rows.keys()])
    for name, (pack, source, compress) in parts.items():
        if name in rows or (len(data := pack()) > MOST_PART_BYTES and name.startswith(DISPENSABLE)):
            continue
        data = zlib.compress(data, 1) if compress else data
        checksum = _checksum(name, int(compress), data)
        added = file.execute("INSERT INTO parts VALUES (?, ?, ?, ?)", (name, checksum, compress, data))
        rows[name] = _Row(added.lastrowid or 0, checksum, _remember(source))
    file.execute("DELETE FROM seal")
    file.execute("INSERT INTO seal VALUES (?, ?)", (revision := secrets.token_hex(16), _total(rows)))
    file.execute("COMMIT")
    return revision, rows


def _settle_journal(path: Path) -> None:
    """A killed update leaves a journal, which SQLite would otherwise play back into the file that comes next."""
    if (journal := path.with_name(f"{path.name}-journal")).exists():
        if path.exists():
            with suppress(sqlite3.Error), closing(_connect(path)) as file:
                file.execute("PRAGMA user_version")
        journal.unlink(missing_ok=True)


def _checksum(name: str, compressed: int, data: bytes) -> int:
    return zlib.crc32(data, zlib.crc32(f"{name} {compressed}".encode()))


def _total(rows: Mapping[str, _Row]) -> int:
    return sum(row.checksum for name, row in rows.items() if not name.startswith(DISPENSABLE))


def _remember(source: object) -> Callable[[], object]:
    """Weakly where that can be done, so as not to keep masks that the work has dropped."""
    return (lambda: source) if source is None or isinstance(source, tuple) else weakref.ref(source)
