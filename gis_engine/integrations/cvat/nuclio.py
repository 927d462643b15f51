"""The interactor as a Nuclio function, for CVAT Community. serverless/function.yaml deploys it."""

import base64
import io
import os
from functools import lru_cache, partial
from typing import Any

from PIL import Image

from gis_engine import Engine
from gis_engine.errors import GisError, InputError
from gis_engine.integrations.cvat.conversions import rgb
from gis_engine.integrations.cvat.interaction import Interaction

_OPTIONS = "model", "weights", "device", "runtime", "quality", "precision"
# CVAT sends the picture again with every click. This many people can take turns without it being encoded again.
_FRAMES_KEPT = 8


def init_context(context: Any) -> None:
    """`Engine`'s arguments come from the environment: GIS_QUALITY and so on."""
    options: dict[str, Any] = {name: value for name in _OPTIONS if (value := os.environ.get(f"GIS_{name.upper()}"))}
    engine = Engine(**options)
    context.user_data.encode = lru_cache(_FRAMES_KEPT)(partial(_encode, engine))


def handler(context: Any, event: Any) -> Any:
    """Nuclio has parsed the body, if it was JSON."""
    try:
        request = event.body
        if not isinstance(request, dict) or not isinstance(request.get("image"), str):
            raise InputError("the body must be a JSON object with `image`, a picture in base64")
        frame = context.user_data.encode(request["image"])
        masks = frame.answer(*map(request.get, ("pos_points", "neg_points", "obj_bbox")))
    except GisError as error:
        return context.Response(body={"error": str(error)}, status_code=400 if isinstance(error, InputError) else 500)
    return context.Response(body={"shapes": [{"type": "mask", "points": points, "attributes": []} for points in masks]})


def _encode(engine: Engine, text: str) -> Interaction:
    try:
        with Image.open(io.BytesIO(base64.b64decode(text)), formats=["JPEG", "PNG", "BMP", "TIFF", "WEBP"]) as image:
            picture = rgb(image)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read `image` as a picture in base64: {error}") from error
    return Interaction(engine, picture)
