import os

import pytest
from filelock import FileLock

from gis_engine.prompts import Size
from gis_engine.runtimes.exporting.writing import export
from gis_engine.runtimes.manifest import FILE_NAME
from tests.runtimes.exports import PORTRAIT, SMALL, small_paper_weights


@pytest.fixture(scope="session")
def export_once(tmp_path_factory):
    """Calls `write` with a folder, unless one of this run's processes has. Gives the folder."""
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own

    def exported(name, write):
        with FileLock(shared / f"{name}.lock"):
            if not (shared / name / "export" / FILE_NAME).exists():
                (shared / name).mkdir(exist_ok=True)
                write(shared / name / "export")
        return shared / name / "export"

    return exported


@pytest.fixture(scope="session")
def sam2_export(weights, export_once):
    sizes = [] if PORTRAIT else [Size(480, 854)]
    return export_once("sam2", lambda folder: export(folder, weights=weights, quality="fast", sizes=sizes, objects=3))


@pytest.fixture(scope="session")
def paper_export(export_once):
    """Gives the folder and the source weights for a neighbour module, exporting at first use."""

    def exported(neighbor, plugins=False):
        def write(folder):
            weights = small_paper_weights(folder.parent, neighbor, "nearest" if neighbor == "ldm" else "bilinear")
            precision = "fp16" if neighbor == "iap" else "fp32"
            export(folder, "paper", weights, precision=precision, sizes=[SMALL], objects=3, plugins=plugins)

        folder = export_once(neighbor + "-plugins" * plugins, write)
        return folder, folder.parent / f"{neighbor}.safetensors"

    return exported
