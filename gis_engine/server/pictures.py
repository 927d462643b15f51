"""Frames and reliability maps as image files."""

import cv2
import numpy as np

from gis_engine.prompts import Size


def shrunk(picture: np.ndarray, side: int | None) -> np.ndarray:
    """At most `side` pixels wide and high."""
    height, width = picture.shape[:2]
    if side is None or (scale := side / max(height, width)) >= 1:
        return picture
    return resized(picture, Size(*(max(round(length * scale), 1) for length in (height, width))))


def divided(size: Size, divisor: int) -> Size:
    return Size(*(-(-length // divisor) for length in size))


def resized(picture: np.ndarray, size: Size) -> np.ndarray:
    return picture if picture.shape[:2] == size else cv2.resize(picture, size[::-1], None, 0, 0, cv2.INTER_AREA)


def jpeg(picture: np.ndarray, side: int | None) -> bytes:
    blue_first = cv2.cvtColor(shrunk(picture, side), cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", blue_first, [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes()


def grey_png(shares: np.ndarray, side: int | None) -> bytes:
    """0 is black and 1 white."""
    return cv2.imencode(".png", cv2.convertScaleAbs(shrunk(shares, side), alpha=255))[1].tobytes()
