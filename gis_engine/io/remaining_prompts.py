"""The prompts that a stopped run had yet to apply, in a file beside its saved work."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from gis_engine.classes import check_class
from gis_engine.digests import file_digest
from gis_engine.errors import InputError
from gis_engine.io.atomic import replacing
from gis_engine.io.shapes import value_runs
from gis_engine.masks.views import Crop
from gis_engine.prompts import Absent, Box, Brush, Click, Mask, Prompt, Prompts, Scribble

_KINDS: dict[str, Any] = {kind.__name__: kind for kind in (Absent, Box, Brush, Click, Scribble)}


def remaining_path(work: Path) -> Path:
    return work.with_name(f"{work.name}.prompts.json")


def write_remaining(work: Path, rounds: list[Prompts], classes: dict[int, str]) -> bool:
    """Call it once `work` is saved. Returns whether any prompt remained; if none did, no file is left."""
    if not any(rounds):
        remaining_path(work).unlink(missing_ok=True)
        return False
    entries = [{frame: [*map(_entry, listed)] for frame, listed in prompts.items()} for prompts in rounds]
    with replacing([remaining_path(work)], durable=True) as (draft,):
        draft.write_text(json.dumps({"work": file_digest(work), "rounds": entries, "classes": classes}))
    return True


def read_remaining(work: Path) -> tuple[list[Prompts], dict[int, str]]:
    """The prompts of each round that remains, and the classes that were given with them."""
    path = remaining_path(work)
    if not (path.exists() and work.is_file()):
        return [], {}
    try:
        saved = json.loads(path.read_bytes())
        rounds = [{int(t): [*map(_prompt, listed)] for t, listed in prompts.items()} for prompts in saved["rounds"]]
        classes = {int(i): check_class(name) for i, name in saved.get("classes", {}).items()}
        is_current = saved["work"] == file_digest(work)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged: delete it, and give the prompts that were left again") from error
    if not is_current:
        raise InputError(f"{path} holds prompts left over from before {work.name} last changed: delete it to go on")
    return rounds, classes


def _entry(prompt: Prompt) -> dict[str, Any]:
    if isinstance(prompt, Mask):
        mask = np.asarray(prompt.mask)
        return {"type": "Mask", "id": prompt.id, "size": mask.shape, "runs": value_runs(mask.ravel())}
    return {"type": type(prompt).__name__, "fields": [np.asarray(field).tolist() for field in vars(prompt).values()]}


def _prompt(entry: dict[str, Any]) -> Prompt:
    if entry["type"] == "Mask":
        return Mask(entry["id"], Crop.of(np.repeat(*entry["runs"]).reshape(entry["size"]) > 0))
    return _KINDS[entry["type"]](*entry["fields"])
