"""Prompts written as text and files, as on the command line and in a batch's list."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gis_engine.classes import DEFAULT_CLASS
from gis_engine.errors import InputError
from gis_engine.io.images import check_size
from gis_engine.io.masks import read_labels, resize_labels
from gis_engine.io.paths import expand_home
from gis_engine.io.scribbles import read_scribbles
from gis_engine.io.video import Video, check_frame, stored_size
from gis_engine.prompts import Box, Brush, Click, Prompt, masks_from_labels
from gis_engine.raster_prompts import read_prompts

Prompts = dict[int, list[Prompt]]  # by frame

_NUMBER = r"-?\d+(?:\.\d*)?"
_POINT = rf"{_NUMBER}\s*,\s*{_NUMBER}"
_FIELDS = {"FRAME": r"-?\d{1,18}", "ID": r"\d{1,18}", "PNG": ".+", "X,Y,...": rf"{_POINT}(?:\s*,\s*{_POINT})*"}


class WrittenPrompts(NamedTuple):
    """Prompts in the command line's forms. Relative paths start from `folder`."""

    click: Sequence[str]
    box: Sequence[str]
    mask: Sequence[str]
    scribbles: Sequence[str | Path]
    folder: Path = Path()
    negative_click: Sequence[str] = ()
    brush: Sequence[str] = ()

    def files(self) -> list[Path]:
        """Those that the prompts name. A mask that is not in its form names none."""
        masks = [match[2] for text in self.mask if (match := _match("FRAME:PNG", text))]
        return [self._path(name) for name in (*masks, *self.scribbles)]

    def read(self, video: Video) -> Prompts:
        """The prompts, checked against the video."""
        prompts: Prompts = defaultdict(list)
        for text in self.mask:
            frame, name = _parse("--mask", "FRAME:PNG", text)
            labels = read_labels(self._path(name))
            if labels.shape == stored_size(video):  # as our exports and other tools' are
                labels = resize_labels(labels, video.size)
            prompts[int(frame)] += masks_from_labels(check_size(labels, video.size, name), name)
        for path in self.scribbles:
            for number, strokes in read_scribbles(self._path(path), video.size).items():
                prompts[number] += strokes
        for kind, form, texts in ((Box, "FRAME:ID:X0,Y0,X1,Y1", self.box), (Click, "FRAME:ID:X,Y", self.click)):
            for text in texts:
                frame, object_id, *coordinates = _parse(f"--{kind.__name__.lower()}", form, text)
                prompts[int(frame)].append(kind(int(object_id), [float(value) for value in coordinates]))
        for text in self.negative_click:
            frame, object_id, *coordinates = _parse("--negative-click", "FRAME:ID:X,Y", text)
            prompts[int(frame)].append(Click(int(object_id), [float(value) for value in coordinates], negative=True))
        for text in self.brush:
            frame, object_id, radius, line = _parse("--brush", "FRAME:ID:RADIUS:X,Y,...", text)
            values = [float(value) for value in line.split(",")]
            points = list(zip(values[::2], values[1::2], strict=True))
            prompts[int(frame)].append(Brush(int(object_id), points, float(radius)))
        for number, listed in prompts.items():
            check_frame(video, number)
            read_prompts(listed, video.size)
        return dict(prompts)

    def _path(self, name: str | Path) -> Path:
        return self.folder / expand_home(name)


def objects_in(*rounds: Prompts) -> dict[int, str]:
    return {each.id: DEFAULT_CLASS for prompts in rounds for listed in prompts.values() for each in listed if each.id}


def _match(form: str, text: str) -> re.Match[str] | None:
    return re.fullmatch(
        re.sub(r"X,Y,\.{3}|\w+", lambda field: rf"\s*({_FIELDS.get(field[0], _NUMBER)})\s*", form), text
    )


def _parse(option: str, form: str, text: str) -> tuple[str, ...]:
    if not (match := _match(form, text)):
        raise InputError(f"{option} takes {form}, not {text!r}")
    return match.groups()
