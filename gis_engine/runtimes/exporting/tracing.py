"""One stage, from its module to its ONNX file."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass, NameFixPass
from torch import Tensor, nn

from gis_engine.digests import file_digest
from gis_engine.models.spec import StageSpec
from gis_engine.ops.onnx_export import to_onnx
from gis_engine.runtimes.exporting.translations import TRANSLATIONS
from gis_engine.runtimes.manifest import StageEntry, TensorEntry
from gis_engine.tensor_trees import flatten, outline
from gis_engine.torch_private import tree_flatten, tree_unflatten


def export_stage(
    path: Path,
    spec: StageSpec,
    stage: nn.Module,
    arguments: dict[str, Any],
    limits: Mapping[str, list[int]],
    plugins: bool,
) -> tuple[StageEntry, Any]:
    """Write the file. Gives its entry for the manifest, and a result of the right shapes that holds zeros."""
    inputs = flatten(arguments)
    varying = {key: spec.varying(key) for key in inputs}
    nestings = []
    nesting = tree_flatten(tuple(arguments.values()))[1]

    class Flat(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.stage = stage

        def forward(self, *tensors: Tensor) -> list[Tensor]:
            # TensorRT takes bytes only to convert them at once.
            wide = [x.float() if x.dtype == torch.uint8 else x for x in tensors]
            results, nested = tree_flatten(self.stage(*tree_unflatten(wide, nesting)))
            nestings.append(nested)
            return results

    with torch.no_grad():
        # Copies, since the tracer takes one tensor passed twice for one input.
        examples = tuple(x.clone(memory_format=torch.contiguous_format) for x in inputs.values())
        axes = tuple(dict.fromkeys(each, torch.export.Dim.DYNAMIC) for each in varying.values())
        program = torch.export.export(Flat().eval(), examples, dynamic_shapes=(axes,), strict=False)
    traced = [node.meta["val"] for node in program.graph.output_node().args[0]]
    lengths = {inputs[key].shape[axis]: length for key, each in varying.items() for axis, length in each.items()}
    result = tree_unflatten([torch.zeros(list(map(_hint, x.shape)), dtype=x.dtype) for x in traced], nestings[0])
    names = [f"new.{each}" for each in spec.results]
    results = dict(zip(names, result if names[1:] else [result], strict=True))

    model = to_onnx(program, plugins, TRANSLATIONS)
    described_inputs = {
        key: _entry(x, [varying[key].get(axis, n) for axis, n in enumerate(x.shape)]) for key, x in inputs.items()
    }
    outputs = {
        key: _entry(x, [n if isinstance(n, int) else lengths[_hint(n)] for n in x.shape])
        for key, x in zip(flatten(results), traced, strict=True)
    }
    _label(model, described_inputs, outputs)
    # Cached engines are known by the file's digest, and depend on the limits.
    model.metadata_props["limits"] = json.dumps(limits)
    ir.save(model, path)
    return StageEntry(
        path.stat().st_size,
        file_digest(path),
        list(arguments),
        {str(value.name): described_inputs[str(value.name)] for value in model.graph.inputs},
        outputs,
        [outline(*each, {}) for each in results.items()],
        plugins=[],
    ), result


def leave_to_plugins(path: Path, entry: StageEntry) -> StageEntry:
    """Take the bodies from a file's plugin nodes. TensorRT before 10.7 would run them in the plugins' place."""
    model = ir.load(path)
    if not (names := [function.name for function in model.functions.values()]):
        return entry
    model.functions.clear()
    ir.save(model, path)
    return replace(entry, bytes=path.stat().st_size, sha256=file_digest(path), plugins=names)


def _hint(length: Any) -> int:
    """A traced length's value in the example."""
    return length if isinstance(length, int) else int(length.node.hint)


def _entry(tensor: Tensor, shape: list[Any]) -> TensorEntry:
    return TensorEntry(str(tensor.dtype).removeprefix("torch."), shape)


def _label(model: ir.Model, inputs: dict[str, TensorEntry], outputs: dict[str, TensorEntry]) -> None:
    """Put the manifest's names in place of the tracer's, and drop the inputs that nothing reads."""
    graph = model.graph
    # The tracer's notes hold paths on this machine, and its own names for lengths.
    ClearMetadataAndDocStringPass()(model)
    for value in (*graph.inputs, *graph.initializers.values(), *(x for node in graph for x in node.outputs)):
        value.metadata_props.clear()
        if value.producer():
            value.shape = None
    for index, value in enumerate(graph.outputs):
        # An output needs a value of its own to bear its name.
        if not value.producer() or value in graph.outputs[:index]:
            graph.append(copy := ir.node("Identity", [value]))
            graph.outputs[index] = copy.outputs[0]
            copy.outputs[0].type = value.type
    for values, entries in ((graph.inputs, inputs), (graph.outputs, outputs)):
        for value, (key, entry) in zip(values, entries.items(), strict=True):
            value.name, value.shape = key, ir.Shape(entry.shape)
    for value in [value for value in graph.inputs if not value.uses()]:
        graph.inputs.remove(value)
    NameFixPass()(model)
