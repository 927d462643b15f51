"""Starting both encoders from ImageNet's ResNet-50."""

import re
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from gis_engine.errors import InputError, WeightsError
from gis_engine.models.hub import hub_file
from gis_engine.models.paper.network import Network

REPOSITORY = "timm/resnet50.a1_in1k"
REVISION = "767268603ca0cb0bfe326fa87277f19c419566ef"
_RENAMES = [
    (r"^stages\.(\d)", lambda match: f"layer{int(match[1]) + 1}"),
    (r"(stem|reduce)\.conv", "conv1"),
    (r"(stem|reduce)\.norm", "bn1"),
    (r"spatial\.conv", "conv2"),
    (r"spatial\.norm", "bn2"),
    (r"expand\.conv", "conv3"),
    (r"expand\.norm", "bn3"),
    (r"shortcut\.conv", "downsample.0"),
    (r"shortcut\.norm", "downsample.1"),
]


@torch.no_grad()
def start_from_resnet(network: Network, weights: Path | None = None) -> None:
    """Make each encoder compute what ResNet-50 does; its gates and extra inputs start with no effect."""
    if network.config.width != 64:
        raise InputError("ResNet-50 fits a width of 64 only: pass --from-scratch with any other")
    path = weights or hub_file(REPOSITORY, REVISION, "--backbone")
    try:
        resnet = load_file(path)
    except (SafetensorError, OSError) as error:
        raise WeightsError(f"cannot read {path} as a safetensors file ({error})") from error
    for encoder in (network.encoder, network.sparse_to_dense.encoder):
        for key, tensor in encoder.state_dict().items():
            if "squeeze" in key:
                continue
            tensor.zero_()
            if "excite" in key or key == "stem.conv.bias":
                continue
            name = key
            for pattern, replacement in _RENAMES:
                name = re.sub(pattern, replacement, name)  # type: ignore[call-overload]
            target = tensor[:, :3] if key == "stem.conv.weight" else tensor
            if name not in resnet or resnet[name].shape != target.shape:
                raise WeightsError(f"{path} does not hold a ResNet-50: {name} is missing or has another shape")
            # A gate with zero weights lets half through.
            target.copy_(resnet[name] * (2 if re.search(r"expand\.norm\.(weight|bias)", key) else 1))
