import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from gis_engine import Engine
from gis_engine.evaluation.made_clips import aquarium
from gis_engine.models.sam2.checkpoint import locate
from gis_engine.prompts import Size

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="session")
def weights():
    return locate(os.environ.get("GIS_BENCH_WEIGHTS"))


@pytest.fixture(scope="session")
def engine(weights):
    return Engine(weights=weights, quality="fast")


@pytest.fixture(scope="session")
def clip():
    return aquarium(8, Size(180, 320))


@pytest.fixture(scope="session")
def davis():
    root = Path(__file__).parents[2] / "shared/data/davis"
    if not root.is_dir():
        pytest.skip("needs DAVIS clips in ../shared/data/davis")
    return root
