"""Hosts are built on what any program may import, so that someone else could have written them."""

import ast
from pathlib import Path

import pytest

import gis_engine
from gis_engine import errors, hosting

PUBLIC = {"gis_engine": gis_engine.__all__, "gis_engine.hosting": hosting.__all__, "gis_engine.errors": dir(errors)}
ROOT = Path(gis_engine.__file__).parent


@pytest.mark.parametrize("host", ["sam2", "cvat", "xanylabeling", "napari", "label_studio"])
def test_hosts_import_only_public_names(host):
    files = [
        *(ROOT / "integrations" / host).glob("*.py"),
        ROOT / "integrations/clicks.py",
        ROOT / "integrations/served.py",
    ]
    nodes = [
        node for file in files for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.ImportFrom)
    ]
    ours = [node for node in nodes if node.module.startswith("gis_engine") and ".integrations" not in node.module]
    assert len(files) > 3
    assert not [(x.module, name.name) for x in ours for name in x.names if name.name not in PUBLIC.get(x.module, ())]


def test_each_helper_is_documented():
    page = (Path(__file__).parents[2] / "docs/hosts.md").read_text()
    assert not [name for name in hosting.__all__ if f"`{name}" not in page]
