"""Torch's private names are used in gis_engine/torch_private.py and nowhere else."""

import ast
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[1]
# Reached through a variable, these give no other sign that they are torch's.
MEMBERS = {*dir(torch.Tensor), *dir(torch.nn.Module()), *dir(torch.ops.aten.add.Tensor)}


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def private_names(source):
    nodes = list(ast.walk(ast.parse(source)))
    found, from_torch = [], set()
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                path = f"{getattr(node, 'module', None) or ''}.{alias.name}".strip(".").split(".")
                if path[0] == "torch":
                    from_torch.add(alias.asname or alias.name.split(".")[0])
                    found += filter(is_private, path)
    for node in nodes:
        if isinstance(node, ast.Attribute) and is_private(node.attr):
            names = {part.id for part in ast.walk(node.value) if isinstance(part, ast.Name)}
            if names & from_torch or (node.attr in MEMBERS and ast.unparse(node.value) != "self"):
                found.append(node.attr)
    return found


def test_only_one_module_uses_them():
    files = [path for folder in ("gis_engine", "benchmarks", "export") for path in (ROOT / folder).rglob("*.py")]
    found = {path.relative_to(ROOT).as_posix(): private_names(path.read_text()) for path in files}
    assert found.pop("gis_engine/torch_private.py")
    assert {path: names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("import torch._dynamo", ["_dynamo"]),
        ("from torch.utils._pytree import tree_map", ["_pytree"]),
        ("from torch import _C", ["_C"]),
        ("import torch; torch.ops.mkldnn._linear_pointwise.binary()", ["_linear_pointwise"]),
        ("import torch.nn.functional as F; F._canonical_mask", ["_canonical_mask"]),
        ("overload._schema, layer._buffers", ["_schema", "_buffers"]),
        ("import torch; torch.__version__, self._version, row._replace()", []),
    ],
)
def test_the_search_finds_each_way_to_reach_one(source, names):
    assert private_names(source) == names
