"""Finding a checkpoint of SAM 2.1, reading it, and making sure that it is of the size asked for."""

import pickle
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from gis_engine.errors import MissingFileError, WeightsError
from gis_engine.io.paths import expand_home
from gis_engine.models.hub import FILE_NAME, hub_file
from gis_engine.models.sam2.meta_names import with_hub_names
from gis_engine.models.sam2.variants import VARIANTS
from gis_engine.models.sam2.weights import Weights
from gis_engine.models.spec import WeightsPath

_META_SUFFIXES = ".pt", ".pth"


def locate(weights: WeightsPath, model: str = "sam2") -> Path:
    """The file or folder given, else the hub's copy, which is downloaded on first use."""
    repository, revision, _ = VARIANTS[model]
    if weights is None:
        return hub_file(repository, revision, "--weights or Engine(weights=...)")
    path = expand_home(weights)
    if path.is_dir():
        path /= FILE_NAME
    if not path.is_file():
        raise MissingFileError(f"no weights at {path}: expected the {FILE_NAME} of {repository}, or Meta's .pt file")
    return path


def read_weights(path: Path, model: str = "sam2") -> Weights:
    tensors = _read_meta_file(path) if path.suffix.lower() in _META_SUFFIXES else _read_hub_file(path)
    if (held := _model_of(tensors)) is None:
        raise WeightsError(f"{path} holds another model's weights, not those of {VARIANTS[model].repository}")
    if "occlusion_spatial_embedding_parameter" not in tensors:
        raise WeightsError(f"{path} is SAM 2.0, or only the image model: the video model of SAM 2.1 is needed")
    if held != model:
        raise WeightsError(f'{path} holds {held}, not {model}: pass --model {held}, or Engine("{held}")')
    return Weights(tensors)


def _read_hub_file(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except (SafetensorError, OSError) as error:
        raise WeightsError(f"{path} is cut off or is not a safetensors file ({error})") from error


def _read_meta_file(path: Path) -> dict[str, Tensor]:
    try:
        return with_hub_names(torch.load(path, map_location="cpu", weights_only=True).get("model"))
    except (pickle.UnpicklingError, EOFError, OSError, RuntimeError, LookupError, TypeError, AttributeError) as error:
        cause = type(error).__name__
        raise WeightsError(f"{path} is cut off or is not one of Meta's SAM 2.1 checkpoints ({cause})") from error


def _model_of(tensors: dict[str, Tensor]) -> str | None:
    """The sizes share their tensors' names, so the encoder's depth and width tell them apart."""
    blocks = sum(name.endswith("attn.qkv.weight") for name in tensors)
    width = len(tensors.get("vision_encoder.backbone.patch_embed.projection.bias", ()))
    shapes = {(sum(variant.encoder.depths), variant.encoder.width): name for name, variant in VARIANTS.items()}
    return shapes.get((blocks, width))
