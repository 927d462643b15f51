"""Comparing an export with torch in fp32, stage by stage, on the inputs that torch meets in a short run."""

from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from gis_engine.errors import BackendError
from gis_engine.models.spec import Checkpoint, ModelSpec
from gis_engine.prompts import Size
from gis_engine.runtimes.exporting.examples import by_name, run_example
from gis_engine.runtimes.loaded_model import from_checkpoint
from gis_engine.runtimes.manifest import read_export, stage_file
from gis_engine.runtimes.onnx_runtime import OnnxRuntime
from gis_engine.runtimes.torch_runtime import TorchRuntime
from gis_engine.tensor_trees import flatten
from gis_engine.torch_private import tree_leaves, tree_map

TOLERANCES = {"fp32": 1e-3, "fp16": 3e-2}


def difference(found: Tensor, expected: Tensor) -> float:
    """The norm of the error over that of `expected`; for indices and flags, the share that differs."""
    if found.shape != expected.shape:
        return torch.inf
    if not expected.is_floating_point():
        return float((found != expected).float().mean())
    error = torch.where(found == expected, 0, found.double() - expected)
    scale = expected.double().nan_to_num(0, 0, 0).norm().clamp(min=1)
    return float((error.norm() / scale).nan_to_num(torch.inf, torch.inf))


def compare(folder: Path, spec: ModelSpec, checkpoint: Checkpoint, size: Size) -> dict[str, float]:
    """Each file's largest difference on videos of one size. It raises at the first beyond the tolerance.

    The object counts are other than the one that was traced.
    """
    folder, manifest = read_export(folder)
    exported = cache(
        partial(OnnxRuntime(folder, manifest, "cpu").stage, named_tuples=spec.named_tuples, replayed=False)
    )
    tolerance, largest = TOLERANCES[manifest.precision], dict[str, float]()

    @torch.inference_mode()
    def both(name: str, picture: Size | None, stage: nn.Module, arguments: tuple[object, ...]) -> Any:
        entry = manifest.stages[file := stage_file(name, picture)]
        inputs = flatten(by_name(stage, arguments))
        types = {id(x): entry.inputs[key].torch_dtype for key, x in inputs.items() if key in entry.inputs}
        found = exported(file)(*tree_map(lambda x: x.to(types.get(id(x), x.dtype)), arguments))
        expected = stage(*arguments)
        for key, *pair in zip(entry.outputs, tree_leaves(found), tree_leaves(expected), strict=True):
            if (error := difference(*pair)) > tolerance:
                raise BackendError(f"{file} differs from torch by {error:.2g} in {key}, where {tolerance} is allowed")
            largest[file] = max(largest.get(file, 0), error)
        return expected

    # As on a GPU, where every token runs; then as on a CPU.
    for static_shapes, objects, steps in (True, 1, 1), (False, min(3, manifest.limits["objects"][-1]), 2):
        model = from_checkpoint(spec, checkpoint, TorchRuntime("cpu", "fp32", static_shapes), both)
        run_example(model, size, objects, steps)
    return largest
