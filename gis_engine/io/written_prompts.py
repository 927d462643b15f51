"""Prompts written as text and files, as on the command line and in a batch's list."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from gis_engine.classes import DEFAULT_CLASS, check_class
from gis_engine.errors import InputError
from gis_engine.io.images import check_size
from gis_engine.io.label_files.reading import read_label_files
from gis_engine.io.masks import read_labels, resize_labels
from gis_engine.io.paths import expand_home
from gis_engine.io.scribbles import read_scribbles
from gis_engine.io.video import Video, from_source, stored_size
from gis_engine.prompts import Box, Brush, Click, Labelled, Prompts, masks_from_labels
from gis_engine.raster_prompts import read_prompts

_NUMBER = r"-?\d+(?:\.\d*)?"
_POINT = rf"{_NUMBER}\s*,\s*{_NUMBER}"
_FIELDS = {
    "FRAME": r"-?\d{1,18}",
    "ID": r"\d{1,18}",
    "PNG": ".+",
    "NAME": "(?s:.+)",
    "X,Y,...": rf"{_POINT}(?:\s*,\s*{_POINT})*",
}


class WrittenPrompts(NamedTuple):
    """Prompts in the command line's forms. Frames have the source's numbers, and relative paths start from `folder`."""

    click: Sequence[str]
    box: Sequence[str]
    mask: Sequence[str]
    scribbles: Sequence[str | Path]
    folder: Path = Path()
    negative_click: Sequence[str] = ()
    brush: Sequence[str] = ()
    labels: Sequence[str | Path] = ()
    classes: Sequence[str] = ()

    def files(self) -> list[Path]:
        """Those that the prompts name. A mask that is not in its form names none."""
        masks = [match[2] for text in self.mask if (match := _match("FRAME:PNG", text))]
        return [self._path(name) for name in (*masks, *self.scribbles, *self.labels)]

    def read(self, video: Video) -> Prompts:
        return self.read_labelled(video).prompts

    def read_labelled(self, video: Video, taken: Iterable[int] = ()) -> Labelled:
        """Checked against the video. An object to which a label file gives no id gets none that is `taken`."""
        prompts, classes = self._read_own(video), dict[int, str]()
        if self.labels:
            found, classes = read_label_files([*map(self._path, self.labels)], video, {*taken, *objects_in(prompts)})
            prompts = {frame: [*found.get(frame, []), *prompts.get(frame, [])] for frame in sorted({*found, *prompts})}
        for listed in prompts.values():
            read_prompts(listed, video.size)
        return Labelled(prompts, classes | self._read_classes())

    def _read_classes(self) -> dict[int, str]:
        classes: dict[int, str] = {}
        for text in self.classes:
            number, name = _parse("--class", "ID:NAME", text)
            if classes.setdefault(int(number), name := check_class(name)) != name:
                raise InputError(f"object {number} is given two classes, {classes[int(number)]!r} and {name!r}")
        return classes

    def _read_own(self, video: Video) -> Prompts:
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
        return {from_source(video, number): listed for number, listed in prompts.items()}

    def _path(self, name: str | Path) -> Path:
        return self.folder / expand_home(name)


def objects_in(*rounds: Prompts) -> dict[int, str]:
    return {each.id: DEFAULT_CLASS for prompts in rounds for listed in prompts.values() for each in listed if each.id}


def all_classes(objects: dict[int, str], named: dict[int, str]) -> dict[int, str]:
    """The classes of `objects`, with those that were `named` in their place."""
    if unknown := named.keys() - objects.keys():
        raise InputError(f"a class is given for object {min(unknown)}, but the objects are {sorted(objects)}")
    return objects | named


def _match(form: str, text: str) -> re.Match[str] | None:
    return re.fullmatch(
        re.sub(r"X,Y,\.{3}|\w+", lambda field: rf"\s*({_FIELDS.get(field[0], _NUMBER)})\s*", form), text
    )


def _parse(option: str, form: str, text: str) -> tuple[str, ...]:
    if not (match := _match(form, text)):
        raise InputError(f"{option} takes {form}, not {text!r}")
    return match.groups()
