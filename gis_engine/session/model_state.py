"""Saving what the model holds of a session, so that resumed work goes on exactly as it would have.

That state means something only to the model, settings and precision that made it. Any other reader rebuilds it
from the annotated frames' masks, when a round first needs it.
"""

import json
import zipfile
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from gis_engine.models.base import ConditioningFrame
from gis_engine.runtimes.loaded_model import LoadedModel
from gis_engine.session.sweep import SweepPosition
from gis_engine.session.tracks import Stretch
from gis_engine.tensor_trees import outline, rebuild

# Of the session's own part. Each model's spec has the version of the tensors within.
VERSION = 2


class ModelState(NamedTuple):
    conditioning: dict[int, dict[int, ConditioningFrame]]  # by object id, then by frame
    sweep: SweepPosition | None


def _maker(model: LoadedModel) -> dict[str, Any]:
    return {
        "versions": [VERSION, model.spec.state_version],
        "model": model.spec.name,
        "settings": repr(model.settings),
        "weights": model.digest(),
        "precision": [model.runtime.precision, str(model.runtime.dtype)],
    }


def pack_state(state: ModelState, model: LoadedModel) -> dict[str, bytes]:
    """As members of an archive."""
    tensors: dict[str, Tensor] = {}
    layout = json.dumps({"maker": _maker(model), "state": outline("state", state, tensors)})
    copies = {name: x.to("cpu", memory_format=torch.contiguous_format, copy=True) for name, x in tensors.items()}
    return {"state.json": layout.encode(), "state.safetensors": safetensors.torch.save(copies)}


def unpack_state(archive: zipfile.ZipFile, model: LoadedModel) -> ModelState | None:
    """What `pack_state` was given; None if another model made it."""
    layout = json.loads(archive.read("state.json"))
    if layout["maker"] != _maker(model):
        return None
    tensors = safetensors.torch.load(archive.read("state.safetensors"))
    kinds = ModelState, ConditioningFrame, SweepPosition, Stretch, *model.spec.named_tuples
    return rebuild(layout["state"], {name: x.to(model.runtime.device) for name, x in tensors.items()}, kinds)
