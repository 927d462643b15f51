"""A batch's videos gathered into one data set, split by video into training and validation."""

import hashlib
import json
import os
import shutil
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from unicodedata import normalize

from gis_engine.classes import check_categories
from gis_engine.errors import InputError
from gis_engine.integrations.batch.listing import Job
from gis_engine.integrations.batch.record import Record, replacing_recorded
from gis_engine.integrations.batch.worker import Plan
from gis_engine.io.export import check_destination, stamp
from gis_engine.io.formats import coco, yolo
from gis_engine.io.formats._base import Files
from gis_engine.io.label_files.yolo import read_names

_SPLITS = {"train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val"}
_INDEX = {"yolo": yolo.FILE_NAME, "coco": "annotations/train.json"}


def split_by_video(jobs: Sequence[Job], validation: float) -> dict[str, str]:
    """`train` or `val` for each job's name. Parts of one video stay together, since their frames look alike."""
    videos: dict[Path, list[Job]] = defaultdict(list)
    for job in jobs:
        videos[job.video.resolve()].append(job)
    chosen = {}
    for video, parts in videos.items():
        if unknown := [(job.line, text) for job in parts for text in job.split if text.casefold() not in _SPLITS]:
            raise InputError("line {}: the column `split` takes train or val, not {!r}".format(*unknown[0]))
        if len(stated := {_SPLITS[text.casefold()] for job in parts for text in job.split}) > 1:
            raise InputError(f"line {parts[0].line}: {video.name} is in both train and val, but a video goes in one")
        if stated:
            chosen[video] = stated.pop()
    # By a digest of the name, so that the list's order does not matter, and a longer list moves few videos.
    free = sorted(videos.keys() - chosen.keys(), key=lambda video: _digest(min(job.name for job in videos[video])))
    wanted = min(max(round(validation * len(videos)), 1), len(videos) - 1) if validation else 0
    lacking = wanted - [*chosen.values()].count("val")
    chosen |= {video: "val" if place < lacking else "train" for place, video in enumerate(free)}
    if "train" not in chosen.values() or (validation and "val" not in chosen.values()):
        raise InputError("training and validation need a video each: list more, or pass --validation 0")
    return {job.name: chosen[video] for video, parts in videos.items() for job in parts}


class Dataset:
    """Checked as it is made, so that a long batch can fail before it starts."""

    def __init__(self, folder: Path, plan: Plan, jobs: Sequence[Job], validation: float) -> None:
        if plan.format not in _INDEX:
            raise InputError(f"--dataset goes with the format yolo or coco, not {plan.format}")
        if plan.options.get("images") is False:
            raise InputError("a data set needs its pictures: leave out --no-images")
        place, own = folder.resolve(), {(plan.output / job.name).resolve() for job in jobs}
        if own & {place, *place.parents} or plan.output.resolve().is_relative_to(place):
            raise InputError(f"--dataset needs a folder of its own, apart from each video's in {plan.output}")
        self._folder, self._plan, self._jobs = folder, plan, sorted(jobs, key=lambda job: job.name)
        self._splits = split_by_video(jobs, validation)
        self._checked([_INDEX[plan.format]])

    def write(self) -> str:
        """Call it once every video is finished. Returns a summary."""
        pictures: Files = {}
        for job in self._jobs:
            if not (made := self._made(job, "images")):
                raise InputError(f"an earlier release wrote {job.name} without its pictures: pass --overwrite")
            for file in made:
                if (name := self._place(job, "images", file.name)) in pictures:
                    raise InputError(f"two videos would both give {name}: change one in the column `name`")
                pictures[name] = partial(_link_or_copy, file)
        classes = {job.name: self._classes(job) for job in self._jobs}
        named = {name for own in classes.values() for name in own.values()}
        categories = check_categories(named, self._plan.options.get("categories"))
        if untrained := named - {x for job in self._jobs_in("train") for x in classes[job.name].values()}:
            warnings.warn(f"no training video has the class {min(untrained)!r}: see the column `split`", stacklevel=2)
        numbers = {job: {own: categories[name] for own, name in each.items()} for job, each in classes.items()}
        files = pictures | (self._yolo if self._plan.format == "yolo" else self._coco)(categories, numbers)
        earlier = self._checked([*files])
        with replacing_recorded(self._folder, self._paths([*files]), Record("", {}, True, []), earlier) as drafts:
            for name, write in files.items():
                write(drafts / name)
        counts = (
            f"{sum(name.startswith(f'images/{split}/') for name in pictures)} pictures to {purpose}"
            for split, purpose in (("train", "train on"), ("val", "validate on"))
        )
        return f"{' and '.join(counts)}, with the classes {', '.join(categories)}"

    def _checked(self, names: Sequence[str]) -> list[Path]:
        """The files of an earlier data set here. All must go, or a video might be left in both splits."""
        record = Record.read(self._folder)
        earlier, intact = (record.present(self._folder), record.intact(self._folder)) if record else ([], [])
        inputs = [path for job in self._jobs for path in (job.video, *job.prompts.files())]
        files = [*self._paths(names), *earlier]
        check_destination(self._folder, files, inputs, self._plan.overwrite, {*map(stamp, intact)})
        return earlier

    def _paths(self, names: Sequence[str]) -> list[Path]:
        return [self._folder / name for name in names]

    def _jobs_in(self, split: str) -> list[Job]:
        return [job for job in self._jobs if self._splits[job.name] == split]

    def _made(self, job: Job, kind: str) -> list[Path]:
        record = Record.read(folder := self._plan.output / job.name)
        assert record is not None
        return [file for file in record.present(folder) if file.parent == folder / kind]

    def _place(self, job: Job, kind: str, name: str) -> str:
        return f"{kind}/{self._splits[job.name]}/{job.name}_{name}"

    def _own_coco(self, job: Job) -> dict[str, Any]:
        return json.loads((self._plan.output / job.name / coco.FILE_NAME).read_bytes())

    def _classes(self, job: Job) -> Mapping[int, str]:
        """By their numbers in the video's own files."""
        if self._plan.format == "coco":
            return {each["id"]: each["name"] for each in self._own_coco(job)["categories"]}
        return read_names(yolo.FILE_NAME, (self._plan.output / job.name / yolo.FILE_NAME).read_bytes()).by_number

    def _yolo(self, categories: Mapping[str, int], numbers: Mapping[str, Mapping[int, int]]) -> Files:
        def renumber(source: Path, own: Mapping[int, int], path: Path) -> None:
            lines = (line.split(" ", 1) for line in source.read_text().splitlines())
            path.write_text("".join(f"{own[int(number)]} {points}\n" for number, points in lines))

        files: Files = {
            self._place(job, "labels", file.name): partial(renumber, file, numbers[job.name])
            for job in self._jobs
            for file in self._made(job, "labels")
        }
        validated = "images/val" if self._jobs_in("val") else "images/train"
        return files | {yolo.FILE_NAME: partial(yolo.write_yaml, categories, "images/train", validated)}

    def _coco(self, categories: Mapping[str, int], numbers: Mapping[str, Mapping[int, int]]) -> Files:
        def write(jobs: list[Job], path: Path) -> None:
            images: list[dict[str, Any]] = []
            annotations: list[dict[str, Any]] = []
            for video_id, job in enumerate(jobs, 1):
                own = self._own_coco(job)
                ids = {image["id"]: len(images) + place for place, image in enumerate(own["images"], 1)}
                for image in own["images"]:
                    name = f"{job.name}_{image['file_name']}"
                    images.append(image | {"id": ids[image["id"]], "file_name": name, "video_id": video_id})
                for each in own["annotations"]:
                    category = numbers[job.name][each["category_id"]] + 1
                    links = {"id": len(annotations) + 1, "image_id": ids[each["image_id"]], "category_id": category}
                    annotations.append(each | links)
            videos = [{"id": video_id, "name": job.name} for video_id, job in enumerate(jobs, 1)]
            coco.write_document(path, categories, videos=videos, images=images, annotations=annotations)

        splits = sorted({*self._splits.values()})
        return {f"annotations/{split}.json": partial(write, self._jobs_in(split)) for split in splits}


def _digest(name: str) -> bytes:
    return hashlib.sha256(os.fsencode(normalize("NFC", name))).digest()


def _link_or_copy(source: Path, path: Path) -> None:
    """A second name for a picture takes no room."""
    try:
        os.link(source, path)
    except OSError:
        shutil.copyfile(source, path)
