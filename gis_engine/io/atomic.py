"""Writing files so that a failure, or a kill, leaves the earlier ones whole."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from gis_engine.errors import GisError, WriteError


@contextmanager
def replacing(files: Sequence[Path], durable: bool = False, folder: Path | None = None) -> Iterator[list[Path]]:
    """Drafts to write in place of `files`, which take the real names once all are complete.

    The files lie at any depth in `folder`, which by default is the first one's.
    A `durable` draft reaches the disk first, so that even a power cut leaves one version or the other.
    """
    folder = folder or files[0].parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".gis-", dir=folder) as staging:
            drafts = [Path(staging, file.relative_to(folder)) for file in files]
            _make_folders(drafts)
            yield drafts
            _make_folders(files)
            for draft, file in zip(drafts, files, strict=True):
                if durable:
                    with draft.open("r+b") as written:
                        os.fsync(written.fileno())
                draft.replace(file)
    except GisError:
        raise
    except OSError as error:
        raise WriteError(
            f"cannot write {files[0] if len(files) == 1 else folder}: {error.strerror or error}"
        ) from error


def _make_folders(files: Sequence[Path]) -> None:
    for folder in {file.parent for file in files}:
        folder.mkdir(parents=True, exist_ok=True)
