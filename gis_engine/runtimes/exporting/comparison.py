"""Comparing an export with torch in fp32, stage by stage, on the inputs that torch meets in a short run."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from gis_engine.errors import BackendError
from gis_engine.prompts import Size
from gis_engine.runtimes.exported_models import EXPORTED_MODELS
from gis_engine.runtimes.exporting.plans import Plan
from gis_engine.runtimes.exporting.watching import WatchedRuntime
from gis_engine.runtimes.manifest import read_export, stage_file
from gis_engine.runtimes.named_tensors import flatten
from gis_engine.runtimes.onnx_runtime import OnnxRuntime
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


def compare(folder: Path, plan: Plan, runtime: WatchedRuntime, sizes: Sequence[Size]) -> Iterator[tuple[str, float]]:
    """Yield each file with its largest difference; raise at the first beyond the tolerance.

    `plan` runs on `runtime`, in fp32. The object counts are other than the one that was traced.
    """
    folder, manifest = read_export(folder)
    exported = EXPORTED_MODELS[manifest.model](OnnxRuntime(folder, manifest, "cpu"))
    tolerance, largest = TOLERANCES[manifest.precision], dict[str, float]()

    @torch.inference_mode()
    def watch(name: str, stage: nn.Module, arguments: dict[str, Any]) -> Any:
        file = stage_file(name, None if name == "corrector" else plan.picture_size(size))
        entry = manifest.stages[file]
        types = {id(x): entry.inputs[key].torch_dtype for key, x in flatten(arguments).items() if key in entry.inputs}
        found = exported.stage(file)(*tree_map(lambda x: x.to(types.get(id(x), x.dtype)), list(arguments.values())))
        expected = stage(*arguments.values())
        for key, *pair in zip(entry.outputs, tree_leaves(found), tree_leaves(expected), strict=True):
            if (error := difference(*pair)) > tolerance:
                raise BackendError(f"{file} differs from torch by {error:.2g} in {key}, where {tolerance} is allowed")
            largest[file] = max(largest.get(file, 0), error)
        return expected

    runtime.watch = watch
    for size in sizes:
        largest.clear()
        # As on a GPU, where every cell runs; then as on a CPU.
        runtime.asynchronous = True
        plan.rehearse(size, 1, steps=1)
        runtime.asynchronous = False
        plan.rehearse(size, min(3, manifest.limits["objects"][-1]), steps=2)
        yield from largest.items()
