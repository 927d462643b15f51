"""Labelled clips in DAVIS's folder layout."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gis_engine.errors import InputError, MissingFileError
from gis_engine.io.images import check_size
from gis_engine.io.masks import read_labels
from gis_engine.prompts import Size

_VOID = 255  # DAVIS's label for pixels that belong to no object's mask


@dataclass(frozen=True)
class Clip:
    name: str
    frames: Path
    annotations: Path
    scribbles: Path

    def truth(self, frame_name: str, size: Size) -> np.ndarray | None:
        """A frame's true label map `[height, width]`, if it has one."""
        path = self.annotations / f"{frame_name}.png"
        if not path.exists():
            return None
        labels = check_size(read_labels(path), size, str(path))
        return np.where(labels == _VOID, 0, labels)

    def required_truth(self, frame_name: str, size: Size) -> np.ndarray:
        if (labels := self.truth(frame_name, size)) is None:
            raise MissingFileError(f"no such annotation: {self.annotations / frame_name}.png")
        return labels

    def truths(self, frame_names: Sequence[str], size: Size) -> Iterator[tuple[int, np.ndarray]]:
        """The frames that are labelled, by number."""
        for frame, name in enumerate(frame_names):
            if (labels := self.truth(name, size)) is not None:
                yield frame, labels

    def entrances(self, frame_names: Sequence[str], size: Size) -> dict[int, int]:
        """For each object, in the order of their ids, the first labelled frame that shows it."""
        first: dict[int, int] = {}
        for frame, labels in self.truths(frame_names, size):
            first = dict.fromkeys(np.unique(labels[labels > 0]).tolist(), frame) | first
        if not first:
            raise InputError(f"the annotations of {self.name} hold no object")
        return dict(sorted(first.items()))


def find_clips(
    root: Path, names: Sequence[str] = (), resolution: str = "480p", split: Path | None = None
) -> list[Clip]:
    """The clips under JPEGImages/[resolution/] that have a folder under Annotations, or those named."""
    names = list(dict.fromkeys([*names, *(split.read_text("utf-8-sig", "replace").split() if split else ())]))
    folders = [root / "JPEGImages", root / "Annotations"]
    for folder in folders:
        if not folder.is_dir():
            raise MissingFileError(f"no such folder: {folder}; DAVIS's layout has JPEGImages and Annotations")
    frames, annotations = (f / resolution if (f / resolution).is_dir() else f for f in folders)
    found = sorted(f.name for f in frames.iterdir() if f.is_dir() and (annotations / f.name).is_dir())
    if not found:
        raise InputError(f"no clip has a folder under both {frames} and {annotations}")
    if unknown := [name for name in names if name not in found]:
        raise InputError(f"there is no labelled clip {unknown[0]!r} under {frames}")
    return [Clip(name, frames / name, annotations / name, root / "Scribbles" / name) for name in names or found]
