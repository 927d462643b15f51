"""Reading the authors' checkpoints, and reading and writing ours."""

import dataclasses
import json
import os
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from gis_engine.errors import InputError, MissingFileError, WeightsError
from gis_engine.io.paths import expand_home
from gis_engine.models.paper.config import Config
from gis_engine.models.paper.network import Network

FORMAT = "gis-engine paper model"
FORMAT_VERSION = 1
# Keys with this prefix hold the optimiser's state, which only a resumed training run reads.
TRAINING_PREFIX = "training."

# Our names to the authors', as substitutions made in order. The parts of a `SplitConv` share one key.
_RENAMES: list[tuple[str, str]] = [
    (r"^encoder\.stem\.conv", "encoder_3ch.conv0_3ch"),
    (r"^sparse_to_dense\.encoder\.stem\.conv", "encoder_6ch.conv0_6ch"),
    (r"^encoder\.", "encoder_3ch."),
    (r"^sparse_to_dense\.encoder", "encoder_6ch"),
    (r"stem\.norm", "bn1"),
    *((rf"stages\.{i}", f"res{i + 2}") for i in range(4)),
    (r"^sparse_to_dense\.from16", "converter.conv16_8"),
    (r"^sparse_to_dense\.from8", "converter.conv8_8"),
    (r"^sparse_to_dense\.from4\.shortcut", "converter.block1.downsample"),
    (r"^sparse_to_dense\.from4", "converter.block1"),
    (r"^sparse_to_dense\.object_feature", "converter.conv_cat"),
    (r"^sparse_to_dense", "decoder_iact"),
    *((rf"saliency\.{i}\.conv", f"lastconv.{4 * i}") for i in range(3)),
    *((rf"saliency\.{i}\.norm", f"lastconv.{4 * i + 1}") for i in range(2)),
    (r"^transfer\.key", "transfer_module.f_conv_sim"),
    (r"^transfer\.probe", "transfer_module.f_conv_att"),
    (r"^neighbor\.to_similarity", "diff_module.f_conv_inter"),
    (r"^neighbor\.similarity", "diff_module.conv1_inter"),
    (r"^neighbor\.to_appearance", "diff_module.f_conv_diffu"),
    (r"^neighbor\.object\.\d", "diff_module.conv1_diffu"),
    (r"^neighbor\.overlap\.\d", "diff_module.conv2_diffu"),
    (r"^neighbor\.output", "diff_module.conv3_diffu"),
    *((rf"^head\.classify\.{i}", f"segmentation_head.#{i + 1}") for i in range(5)),
    (r"^head\.query", "head.que_conv"),
    (r"^head\.compound\.\d", "head.cat_conv"),
    (r"^head", "feature_compounder"),
    *((rf"\.{name}\.", f".#{i}.") for i, name in enumerate(["reduce", "spatial", "expand"], 1)),
    ("squeeze", "conv_down"),
    ("excite", "conv_up"),
    (r"shortcut\.conv", "downsample.0"),
    (r"shortcut\.norm", "downsample.1"),
    *((rf"branches\.{i}\.conv", f"aspp{i + 1}.atrous_conv") for i in range(4)),
    *((rf"branches\.{i}\.norm", f"aspp{i + 1}.bn") for i in range(4)),
    (r"pooled\.conv", "global_avg_pool.1"),
    (r"pooled\.norm", "global_avg_pool.2"),
    (r"aspp\.fuse", "aspp.#1"),
    (r"\.aspp\.", ".aspp_decoder."),
    *((rf"trunk\.{i + 1}", f"convG{i}") for i in range(3)),
    (r"refine8\.", "RF3."),
    (r"refine4?\.", "RF2."),
    (r"skip\.0", "convFS1"),
    (r"skip\.1\.first", "convFS2"),
    (r"skip\.1\.second", "convFS3"),
    (r"merged\.first", "convMM1"),
    (r"merged\.second", "convMM2"),
    (r"#(\d)\.conv", r"conv\1"),
    (r"#(\d)\.norm", r"bn\1"),
    (r"\.conv\.", "."),
]


def load_network(weights: str | os.PathLike[str] | None) -> Network:
    """The network in a `.pth` of the authors' or in one of our safetensors files, in evaluation mode."""
    if weights is None:
        raise WeightsError(
            "the paper model needs weights: the authors link GIS-ckpt_standard.pth from "
            "https://github.com/yuk6heo/GIS-RAmap, and `gis-engine train` makes new ones"
        )
    path = expand_home(weights)
    if not path.is_file():
        raise MissingFileError(f"no weights at {path}: expected a .pth or .safetensors file")
    ours = path.suffix == ".safetensors"
    config, tensors = read_checkpoint(path)[:2] if ours else _read_authors(path)
    with torch.device("meta"):
        network = Network(config)
    wanted = {key: x for key, x in network.state_dict().items() if not key.endswith("num_batches_tracked")}
    found = tensors if ours else _renamed(tensors, wanted, path)
    for key, expected in wanted.items():
        if key not in found or found[key].shape != expected.shape:
            raise WeightsError(f"{path} does not hold the paper model: {key} is missing or has another shape")
        if not found[key].sum().isfinite():
            raise WeightsError(f"{path} is damaged: {key} holds values that are not finite")
    counters = {key: found.get(key, torch.tensor(0)) for key in network.state_dict().keys() - wanted.keys()}
    # Copies are aligned as new weights are, so sums round the same way and a resumed run ends like an unbroken one.
    network.load_state_dict({key: found[key].to(torch.float32, copy=True) for key in wanted} | counters, assign=True)
    return network.eval()


def read_checkpoint(path: Path, prefix: str = "") -> tuple[Config, dict[str, Tensor], dict[str, str]]:
    """One of our files: its variant, the network's tensors or else those under `prefix`, and its metadata."""
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            names = [name for name in file.keys() if name.startswith(TRAINING_PREFIX) == bool(prefix)]  # noqa: SIM118
            if metadata.get("format") != FORMAT:
                raise WeightsError(f"{path} holds another model's weights, not the paper model's")
            if metadata.get("version") != str(FORMAT_VERSION):
                raise WeightsError(f"{path} was written by a newer gis-engine: upgrade to read it")
            tensors = {name.removeprefix(prefix): file.get_tensor(name) for name in names}
        return Config(**json.loads(metadata["config"])), tensors, metadata
    except (SafetensorError, InputError, KeyError, TypeError, json.JSONDecodeError) as error:
        raise WeightsError(f"{path} is cut off or is not one of our checkpoints ({error})") from error


def save_network(
    network: Network,
    path: Path,
    training: Mapping[str, Tensor] | None = None,
    notes: Mapping[str, str] | None = None,
) -> None:
    """The file takes its name only when complete."""
    tensors = network.state_dict() | {TRAINING_PREFIX + key: x for key, x in (training or {}).items()}
    metadata = {
        "format": FORMAT,
        "version": str(FORMAT_VERSION),
        "config": json.dumps(dataclasses.asdict(network.config)),
    }
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        save_file({key: x.cpu().contiguous() for key, x in tensors.items()}, draft, metadata | dict(notes or {}))
        draft.replace(path)
    except SafetensorError as error:
        raise WeightsError(f"cannot write {path}: {error}") from error
    finally:
        draft.unlink(missing_ok=True)


def _read_authors(path: Path) -> tuple[Config, dict[str, Tensor]]:
    try:
        loaded = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise WeightsError(
            f"{path} is cut off, or is not a checkpoint of plain tensors ({type(error).__name__})"
        ) from error
    items = loaded.items() if isinstance(loaded, dict) else []
    tensors = {str(key).removeprefix("module."): x for key, x in items if isinstance(x, Tensor)}
    if (filters := tensors.get("diff_module.conv3_diffu.bias")) is None or filters.numel() not in (128, 256):
        raise WeightsError(f"{path} does not hold the paper model: it has no IAP module")
    return Config(iap_filters=filters.numel()), tensors


def _renamed(tensors: dict[str, Tensor], wanted: dict[str, Tensor], path: Path) -> dict[str, Tensor]:
    parts: dict[str, list[str]] = {}
    for key in wanted:
        name = key
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        parts.setdefault(name, []).append(key)
    renamed: dict[str, Tensor] = {}
    for name, keys in parts.items():
        shapes = [wanted[key].shape for key in keys]
        if name not in tensors or tensors[name].numel() != sum(shape.numel() for shape in shapes):
            raise WeightsError(f"{path} does not hold the paper model: {name} is missing or has another shape")
        rows = tensors[name].reshape(shapes[0][0], -1).split([shape[1:].numel() for shape in shapes], 1)
        renamed |= {key: part.reshape(shape) for key, part, shape in zip(keys, rows, shapes, strict=True)}
    return renamed
