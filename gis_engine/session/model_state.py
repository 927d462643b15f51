"""Saving what the model holds of a session, so that resumed work goes on exactly as it would have.

That state means something only to the model, settings and precision that made it. Any other reader rebuilds it
from the annotated frames' masks, when a round first needs it. So does one that finds it damaged.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from gis_engine.masks.views import View
from gis_engine.models.base import ConditioningFrame
from gis_engine.prompts import Size
from gis_engine.runtimes.loaded_model import LoadedModel
from gis_engine.session.archive import DISPENSABLE, Part
from gis_engine.session.framing import Bearing
from gis_engine.session.groups import Followed, Group
from gis_engine.session.key_frames import Pace
from gis_engine.session.planning import SweepPosition
from gis_engine.session.state import SessionState
from gis_engine.session.tracks import Stretch
from gis_engine.tensor_trees import outline, rebuild

# Of the session's own part. Each model's spec has the version of the tensors within.
VERSION = 3
_SWEEP = f"{DISPENSABLE}sweep"
_NAMED_TUPLES = ConditioningFrame, SweepPosition, Stretch, Followed, Group, Bearing, Pace, View, Size


def maker(model: LoadedModel) -> dict[str, Any]:
    return {
        "versions": [VERSION, model.spec.state_version],
        "model": model.spec.name,
        "settings": repr(model.settings),
        "weights": model.digest(),
        "precision": [model.runtime.precision, str(model.runtime.dtype)],
    }


def model_parts(state: SessionState, sweep: SweepPosition | None) -> dict[str, Part]:
    parts = {
        f"{DISPENSABLE}{object_id}/{frame}": Part(partial(_pack, conditioning), conditioning)
        for object_id, track in state.tracks.items()
        for frame, conditioning in track.conditioning.items()
        if conditioning.memory is not None
    }
    if sweep and sweep.frames:
        parts[_SWEEP] = Part(partial(_pack, sweep._replace(followed=sweep.followed.unpacked())))
    return parts


def restore(state: SessionState, parts: Mapping[str, bytes], model: LoadedModel) -> SweepPosition | None:
    """Give the conditioning frames their memories. Returns the sweep that was under way, if it fits the tracks."""
    for object_id, track in state.tracks.items():
        for frame in track.conditioning:
            with suppress(Exception):
                track.condition(frame, _unpack(parts[f"{DISPENSABLE}{object_id}/{frame}"], model))
    with suppress(Exception):
        return _unpack(parts[_SWEEP], model).within(state.tracks)
    return None


def _pack(value: object) -> bytes:
    """A line of JSON that says how the tensors nest, then the tensors."""
    tensors: dict[str, Tensor] = {}
    nesting = json.dumps(outline("state", value, tensors))
    copies = {name: x.to("cpu", memory_format=torch.contiguous_format, copy=True) for name, x in tensors.items()}
    return f"{nesting}\n".encode() + safetensors.torch.save(copies)


def _unpack(data: bytes, model: LoadedModel) -> Any:
    nesting, packed = data.split(b"\n", 1)
    tensors = {name: x.to(model.runtime.device) for name, x in safetensors.torch.load(packed).items()}
    return rebuild(json.loads(nesting), tensors, (*_NAMED_TUPLES, *model.spec.named_tuples))
