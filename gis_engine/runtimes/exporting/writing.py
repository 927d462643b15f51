"""A whole export: every stage at every size, the manifest, and the comparison with torch."""

import logging
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from torch import nn

from gis_engine.choices import check_choice
from gis_engine.errors import InputError
from gis_engine.io.paths import expand_home
from gis_engine.models.table import find_model
from gis_engine.prompts import Size
from gis_engine.runtimes.export_runtime import require
from gis_engine.runtimes.exporting.comparison import TOLERANCES, compare
from gis_engine.runtimes.exporting.examples import by_name, run_example
from gis_engine.runtimes.loaded_model import from_checkpoint
from gis_engine.runtimes.manifest import FILE_NAME, Manifest, StageEntry, stage_file
from gis_engine.runtimes.torch_runtime import TorchRuntime

_SHORTEST_SIDE = 32


def export(
    folder: str | os.PathLike[str],
    model: str = "sam2",
    weights: str | os.PathLike[str] | None = None,
    quality: str = "balanced",
    precision: str = "fp32",
    sizes: Sequence[Size] = (),
    objects: int = 8,
    plugins: bool = False,
    overwrite: bool = False,
    report: Callable[[str], None] = lambda line: None,
) -> Manifest:
    """Write a model's stages into a folder, which changes only once they have matched torch.

    Args:
        sizes: (height, width) of the videos to serve. By default any for SAM 2.1, and 480x854 for `paper`.
        objects: the most that are followed at once.
        plugins: keep the local operations as nodes for the TensorRT plugins.
        report: called with a line for each file written or compared.
    """
    spec = find_model(model)
    settings = spec.settings(quality)
    check_choice("precision", precision, TOLERANCES)
    if not isinstance(objects, int) or objects < 1:
        raise InputError(f"objects must be 1 or more, not {objects!r}")
    if any(min(size) < _SHORTEST_SIDE for size in sizes):
        raise InputError(f"a size must be at least {_SHORTEST_SIDE} pixels each way")
    folder = expand_home(folder)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, and an export is a folder")
    if not overwrite and (held := [*folder.glob(FILE_NAME), *folder.glob("*.onnx")]):
        raise InputError(f"{held[0]} exists: choose another folder, or pass --overwrite")
    for module in ("onnx", "onnxscript", "onnxruntime"):
        require(module, "onnx")
    from gis_engine.runtimes.exporting.tracing import export_stage, leave_to_plugins

    checkpoint = spec.load(weights, settings, True)
    fitted = checkpoint.settings
    chosen = {
        spec.picture_size(fitted, Size(*size)): Size(*size) for size in sizes or spec.export.default_sizes(fitted)
    }
    limits, stages, results = spec.export.limits(fitted, objects), dict[str, StageEntry](), dict[str, Any]()

    def write(name: str, picture: Size | None, stage: nn.Module, arguments: tuple[object, ...]) -> Any:
        if (file := stage_file(name, picture)) not in stages:
            with _quiet():
                stages[file], results[file] = export_stage(
                    draft / file, spec.stages[name], stage, by_name(stage, arguments), limits, plugins
                )
            report(f"{file}: {stages[file].bytes / 1e6:.1f} MB")
        return results[file]

    # The stages are static, but are traced on a CPU's inputs, of which a GPU's are a special case.
    traced = from_checkpoint(spec, checkpoint, TorchRuntime("cpu", precision), write)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=folder) as temporary:
        draft = Path(temporary)
        for size in chosen.values():
            # A length of 1 would be traced as fixed.
            run_example(traced, size, objects=2, steps=1)
        identity = spec.name, quality, precision, checkpoint.digest, asdict(fitted)
        manifest = Manifest(*identity, [list(size) for size in chosen], dict(spec.export.preprocessing), limits, stages)
        manifest.write(draft)

        if precision != "fp32":
            checkpoint = spec.load(weights, settings, True)
        for size in chosen.values():
            for file, error in compare(draft, spec, checkpoint, size).items():
                report(f"{file}: differs from torch by {error:.1e}")
        if plugins:
            stages |= {file: leave_to_plugins(draft / file, entry) for file, entry in stages.items()}
            manifest.write(draft)
        # Until the new manifest is there, the folder must not pass for an export.
        (folder / FILE_NAME).unlink(missing_ok=True)
        for file in (*stages, FILE_NAME):
            (draft / file).replace(folder / file)
    return manifest


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns of its own internals, which no user can act on; the comparison is what counts."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
