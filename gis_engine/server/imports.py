"""Labels that were made elsewhere, read from an upload and applied a frame at a time."""

import os
import threading
import warnings
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import cast

from fastapi import HTTPException
from fastapi.concurrency import run_in_threadpool

from gis_engine.classes import DEFAULT_CLASS
from gis_engine.errors import GisError, InputError
from gis_engine.io.images import is_tiff
from gis_engine.io.label_files.reading import read_label_files
from gis_engine.io.paths import plain_name
from gis_engine.io.video import ImageFiles, Video
from gis_engine.prompts import MAX_OBJECTS, Labelled
from gis_engine.server.archives import Entry, entries_of, having, is_archive, unpack
from gis_engine.server.label_maps import read_pngs, read_stack
from gis_engine.server.limits import MAX_LABEL_BYTES
from gis_engine.server.messages import ImportEnd, ProgressEvent
from gis_engine.server.workspace import Workspace
from gis_engine.session.session import Session
from gis_engine.unattended import name_classes

_LABEL_FILES = ".json", ".xml", ".txt", ".yaml", ".yml", ".names"
_MAP_FILES = ".png", ".tif", ".tiff"
# Warnings are caught for the whole process.
_catching = threading.Lock()


class Import:
    """It is read whole before anything changes, and is one step for undo."""

    def __init__(self, upload: Path, name: str, video: Workspace, as_new: bool) -> None:
        self._video = video
        # Deep enough that the search for YOLO's class names, in the folders above, stays among our own.
        folder = upload.parent / "of" / "this" / "upload"

        def in_users_words(message: object) -> str:
            text = str(message).replace(f"{folder}{os.sep}", "")
            return text.replace(str(folder), name).replace(str(upload), name)

        try:
            with _catching, warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", UserWarning)
                self._labelled = _read(upload, name, folder, video)
        except InputError as error:
            raise InputError(in_users_words(error)) from error
        self._notes = [in_users_words(each.message) for each in caught if "left out" in str(each.message)]
        incoming, objects = self._labelled.classes.keys(), video.session.objects
        if (count := len(objects) + len(incoming if as_new else incoming - {*objects})) > MAX_OBJECTS:
            raise InputError(f"with those of {name} there would be {count} objects; the limit is {MAX_OBJECTS}")
        if as_new:
            self._labelled = _renumbered(self._labelled, {i: video.ids.give() for i in incoming})
        video.ids.note(self._labelled.classes)

    async def events(self, author: str | None) -> AsyncIterator[ProgressEvent | ImportEnd]:
        (prompts, classes), done, failure = self._labelled, 0, None
        undisturbed = None  # the revision to expect, unless another edit comes between two frames
        named = {i: name for i, name in classes.items() if name != DEFAULT_CLASS}

        def apply(frame: int, session: Session) -> None:
            nonlocal undisturbed
            revision = self._video.progress().revision
            session.annotate(frame, prompts[frame], author=author, joined=revision == undisturbed)
            name_classes(session, named)
            undisturbed = revision + 1

        try:
            for frame in sorted(prompts):
                await self._video.edit(partial(apply, frame))
                done += 1
                yield ProgressEvent(share=done / len(prompts))
        except (GisError, HTTPException) as error:
            failure = self._video.without_paths(error.detail if isinstance(error, HTTPException) else str(error))
        state = await run_in_threadpool(self._video.state, author)
        notes = [*map(self._video.without_paths, self._notes)]
        yield ImportEnd(frames=done, objects=[*classes], notes=notes, error=failure, video=state)


def _read(upload: Path, name: str, folder: Path, workspace: Workspace) -> Labelled:
    video = _under_its_name(workspace.viewer, folder / (plain_name(workspace.record.name) or "video"))
    if is_archive(upload):
        with entries_of(upload) as entries:
            unpack(chosen := _chosen(entries, name), folder, MAX_LABEL_BYTES)
    else:
        alone = Entry(PurePosixPath(PurePosixPath(name).name), 0, partial(upload.open, "rb"))
        unpack(chosen := _chosen([alone], name), folder, MAX_LABEL_BYTES)
    if having(chosen, _LABEL_FILES):
        return read_label_files([folder], video, workspace.ids.taken())
    if len(chosen) == 1 and is_tiff(file := folder / chosen[0].name):
        return read_stack(file, video)
    return read_pngs(folder, video)


def _chosen(entries: list[Entry], name: str) -> list[Entry]:
    """Beside label files, pictures are the frames themselves."""
    visible = [entry for entry in entries if not entry.name.name.startswith(".")]
    if not (chosen := having(visible, _LABEL_FILES) or having(visible, _MAP_FILES)):
        raise InputError(f"{name} holds no labels: COCO, CVAT XML, LabelMe, YOLO, PNG masks or a TIFF stack")
    return chosen


class _Renamed:
    def __init__(self, video: Video, path: Path) -> None:
        self._video, self.path = video, path

    def __len__(self) -> int:
        return len(self._video)

    def __getattr__(self, name: str) -> object:
        return getattr(self._video, name)


def _under_its_name(video: Video, path: Path) -> Video:
    """Labels of several videos are told apart by name, and on our disk every upload has the same one."""
    return video if isinstance(video, ImageFiles) else cast(Video, _Renamed(video, path))


def _renumbered(labelled: Labelled, ids: dict[int, int]) -> Labelled:
    prompts = {frame: [replace(x, id=ids[x.id]) for x in listed] for frame, listed in labelled.prompts.items()}
    return Labelled(prompts, {ids[i]: name for i, name in labelled.classes.items()})
