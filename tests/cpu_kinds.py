"""The `only` fixture, for tests of each build of the CPU kernels. Import it into the test's module."""

import pytest

from gis_engine.ops import backends
from gis_engine.ops.cpu import library

# Each build, and the type that its tensors hold.
KINDS = {kind: dtype for dtype, kinds in library.KINDS.items() for kind in kinds}


@pytest.fixture
def only(monkeypatch):
    """`only(kind)` makes it seem that just that build exists, and gives it. With None, there is no build."""
    real = library.built

    def choose(kind):
        found = real(kind) if kind else None
        if kind and not (found and found.runs_here):
            pytest.skip(f"needs the {kind} kernels, and a CPU that runs them")
        monkeypatch.setattr(library, "built", lambda asked: found if asked == kind else None)
        monkeypatch.setattr(library, "cpu_has_amx", lambda: False)
        monkeypatch.setattr(backends, "_verdicts", {})
        library.library_for.cache_clear()
        return found

    yield choose
    library.library_for.cache_clear()
