"""manifest.json, which says what an export's files take and give. docs/deployment.md describes the format."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from gis_engine.errors import InputError, MissingFileError, WeightsError
from gis_engine.io.paths import expand_home
from gis_engine.prompts import Size
from gis_engine.tensor_trees import Outline

FILE_NAME = "manifest.json"
FORMAT = "gis-engine export"
# Raise it when this format changes, or what any stage's tensors mean.
FORMAT_VERSION = 3
EXPORT_AGAIN = "export again with `gis-engine export`"


@dataclass(frozen=True)
class TensorEntry:
    dtype: str  # as numpy and torch name it
    shape: list[int | str]  # a name stands for a length within the manifest's limits

    @property
    def torch_dtype(self) -> torch.dtype:
        return getattr(torch, self.dtype)

    def lengths(self, named: Mapping[str, int]) -> list[int]:
        return [named[length] if isinstance(length, str) else length for length in self.shape]


@dataclass(frozen=True)
class StageEntry:
    bytes: int
    sha256: str
    parameters: list[str]  # the stage's arguments; an input's name starts with one of them
    inputs: dict[str, TensorEntry]
    outputs: dict[str, TensorEntry]
    results: list[Outline]
    plugins: list[str]  # the TensorRT plugins that it needs


@dataclass(frozen=True)
class Manifest:
    model: str
    quality: str
    precision: str
    weights_digest: str
    settings: dict[str, Any]  # the model's `Settings` or `Config`
    sizes: list[list[int]]  # the pictures' [height, width], after preprocessing
    preprocessing: dict[str, str]
    limits: dict[str, list[int]]  # for each named length: the least, a usual one, the most
    stages: dict[str, StageEntry]  # by file name

    @property
    def plugins(self) -> set[str]:
        return {name for stage in self.stages.values() for name in stage.plugins}

    def check_is(self, **wanted: str) -> None:
        for name, value in wanted.items():
            if (held := getattr(self, name)) != value:
                raise InputError(f"the export's {name} is {held}: ask for that, or export again with --{name} {value}")

    def write(self, folder: Path) -> None:
        content = {"format": FORMAT, "version": FORMAT_VERSION, **asdict(self)}
        (folder / FILE_NAME).write_text(json.dumps(content, indent=1) + "\n")


def stage_file(stage: str, size: Size | None = None) -> str:
    return f"{stage}.onnx" if size is None else f"{stage}-{size.width}x{size.height}.onnx"


def read_export(weights: str | os.PathLike[str] | None) -> tuple[Path, Manifest]:
    """An export's folder and manifest, once all its files are found to be there."""
    if weights is None:
        raise InputError("this runtime needs weights: the folder that `gis-engine export -o FOLDER` wrote")
    folder = expand_home(weights).absolute()
    if not (folder / FILE_NAME).is_file():
        raise MissingFileError(f"{folder} has no {FILE_NAME}: expected a folder that `gis-engine export` wrote")
    manifest = _parse(folder / FILE_NAME)
    for name, stage in manifest.stages.items():
        if not (folder / name).is_file():
            raise MissingFileError(f"{folder} lacks {name}: copy the whole folder, or {EXPORT_AGAIN}")
        if (folder / name).stat().st_size != stage.bytes:
            raise WeightsError(f"{folder / name} is cut off or changed: copy it anew, or {EXPORT_AGAIN}")
    return folder, manifest


def _parse(path: Path) -> Manifest:
    def tensors(entries: dict[str, Any]) -> dict[str, TensorEntry]:
        return {name: TensorEntry(**entry) for name, entry in entries.items()}

    try:
        content = json.loads(path.read_text())
        if content.pop("format") != FORMAT:
            raise ValueError("another format")
        if (version := content.pop("version")) != FORMAT_VERSION:
            raise WeightsError(
                f"{path} has format version {version}, and this gis-engine reads {FORMAT_VERSION}: {EXPORT_AGAIN}"
            )
        stages = {
            name: StageEntry(**entry | {"inputs": tensors(entry["inputs"]), "outputs": tensors(entry["outputs"])})
            for name, entry in content.pop("stages").items()
        }
        return Manifest(**content, stages=stages)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise WeightsError(f"{path} is damaged or is not an export's manifest ({error!r}): {EXPORT_AGAIN}") from error


def named_lengths(
    stage: StageEntry, tensors: Mapping[str, Tensor], limits: Mapping[str, Sequence[int]]
) -> dict[str, int]:
    """The value of each named length in one call. Runtimes read through raw addresses, so all must fit exactly."""
    named: dict[str, int] = {}
    for name, entry in stage.inputs.items():
        given = tensors.get(name)
        if given is not None and given.ndim == len(entry.shape) and given.dtype == entry.torch_dtype:
            named = {x: n for x, n in zip(entry.shape, given.shape, strict=True) if isinstance(x, str)} | named
            if entry.lengths(named) == list(given.shape):
                continue
        raise WeightsError(f"the export's {name} does not fit this version of gis-engine: {EXPORT_AGAIN}")
    if named.get("objects", 0) > (most := limits["objects"][-1]):
        count = named["objects"]
        raise InputError(f"the export follows at most {most} objects at once: export again with --objects {count}")
    for name, length in named.items():
        if not limits[name][0] <= length <= limits[name][-1]:
            raise InputError(f"{name} = {length} is outside the export's range: {EXPORT_AGAIN}")
    return named
