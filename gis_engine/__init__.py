"""Guided interactive video object segmentation."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gis_engine.errors import GisError

if TYPE_CHECKING:
    from gis_engine.engine import Engine
    from gis_engine.importing import import_labels
    from gis_engine.prompts import Absent, Box, Brush, Click, Mask, Scribble
    from gis_engine.session.result import Result
    from gis_engine.session.session import Session
    from gis_engine.session.tracker import EncodedFrame, Tracker

__all__ = [
    "Absent",
    "Box",
    "Brush",
    "Click",
    "EncodedFrame",
    "Engine",
    "GisError",
    "Mask",
    "Result",
    "Scribble",
    "Session",
    "Tracker",
    "import_labels",
]

# Imported on first use: torch takes a second to load, and `gis-engine --help` needs none of it.
_MODULES = {
    **dict.fromkeys(["Absent", "Box", "Brush", "Click", "Mask", "Scribble"], "prompts"),
    "Engine": "engine",
    "import_labels": "importing",
    "Result": "session.result",
    "Session": "session.session",
    **dict.fromkeys(["EncodedFrame", "Tracker"], "session.tracker"),
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
