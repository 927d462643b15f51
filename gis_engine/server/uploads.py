"""From an upload's bytes to something that `open_video` can be trusted with."""

import os
from collections.abc import AsyncIterable
from contextlib import closing
from pathlib import Path, PurePosixPath

from fastapi import HTTPException
from fastapi.concurrency import run_in_threadpool
from PIL import ExifTags, Image, UnidentifiedImageError
from starlette.requests import ClientDisconnect

from gis_engine.errors import InputError
from gis_engine.io.images import IMAGE_SUFFIXES, is_tiff, reading
from gis_engine.io.paths import plain_name
from gis_engine.io.video import list_images, open_video
from gis_engine.io.video_file import check_untrusted
from gis_engine.prompts import Size
from gis_engine.server.archives import entries_of, having, is_archive, unpack
from gis_engine.server.limits import Limits

# Pillow goes by a file's content, and for some other kinds it would run another program.
_PICTURE_KINDS = "JPEG", "PNG", "BMP", "WEBP"
_QUARTER_TURNS = 5, 6, 7, 8


async def receive(chunks: AsyncIterable[bytes], path: Path) -> None:
    with path.open("wb") as file:
        try:
            async for chunk in chunks:
                await run_in_threadpool(file.write, chunk)
        except ClientDisconnect:
            raise HTTPException(400, "the upload was cut off") from None
        if not file.tell():
            raise InputError("the upload is empty: send the file's bytes as the body")
        file.flush()
        await run_in_threadpool(os.fsync, file.fileno())


def as_video(upload: Path, name: str, limits: Limits) -> Path:
    """The upload itself, or what has taken its place beside it: a TIFF stack, or a folder of pictures."""
    if is_archive(upload):
        return _as_folder(upload, name, limits)
    if not is_tiff(upload):
        check_untrusted(upload, limits.upload_frames)
        return upload
    with closing(open_video(stack := upload.rename(upload.with_suffix(".tif")), warn=False)) as video:
        _check_length(len(video), name, limits)
    return stack


def checked_picture(file: Path) -> Size | None:
    """Its size as displayed, from its header; None for a TIFF, of which Pillow reads only some."""
    with reading(file):
        if is_tiff(file):
            return None
        try:
            with Image.open(file, formats=_PICTURE_KINDS) as image:
                turned = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS
                return Size(*image.size) if turned else Size(*image.size[::-1])
        except UnidentifiedImageError:
            raise InputError(f"{file.name} is not a JPEG, PNG, TIFF, BMP or WebP picture") from None


def _as_folder(upload: Path, name: str, limits: Limits) -> Path:
    # Label files of several videos are matched to a folder by its name.
    folder = upload.with_name("pictures") / (plain_name(name.removesuffix(".zip").removesuffix(".tar")) or "video")
    with entries_of(upload) as entries:
        if not (pictures := having(entries, IMAGE_SUFFIXES)):
            raise InputError(f"{name} holds no pictures ({', '.join(sorted(IMAGE_SUFFIXES))})")
        if len(places := sorted({str(each.name.parent) for each in pictures})) > 1:
            raise InputError(f"{name} has pictures in both {places[0]}/ and {places[1]}/: upload one folder at a time")
        _check_length(len(pictures), name, limits)
        flat = [each._replace(name=PurePosixPath(each.name.name)) for each in pictures]
        unpack(flat, folder, limits.upload_bytes, durable=True)
    upload.unlink()
    first_of_size: dict[Size, str] = {}
    for file in list_images(folder):
        if (size := checked_picture(file)) and first_of_size.setdefault(size, file.name) and len(first_of_size) > 1:
            sizes = " and ".join(f"{each} is {its_size}" for its_size, each in first_of_size.items())
            raise InputError(f"a video's pictures must have one size, but {sizes}")
    return folder


def _check_length(frames: int, name: str, limits: Limits) -> None:
    if frames > limits.upload_frames:
        raise InputError(f"{name} is over the limit of {limits.upload_frames} frames: cut it into parts")
