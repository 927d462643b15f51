"""Options that several commands share."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from gis_engine.errors import InputError
from gis_engine.io.formats import FORMATS
from gis_engine.io.paths import expand_home
from gis_engine.models.sam2.variants import VARIANTS

if TYPE_CHECKING:
    from gis_engine.prompts import Size

Model = Annotated[str, Option(help=f"{', '.join(VARIANTS)} or paper.")]
Weights = Annotated[Path | None, Option(help="A checkpoint or its folder. Default: the Hugging Face hub's.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Runtime = Annotated[str, Option(help="torch; or onnx or tensorrt, with an export as --weights.")]
Quality = Annotated[str, Option(help="fast, balanced or high.")]
Precision = Annotated[str, Option(help="auto, fp32, fp16, bf16 or int8.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace output files that exist.")]
Resolution = Annotated[str, Option(help="The subfolder that holds the clips, if there is one.")]
Split = Annotated[Path | None, Option(help="A text file of clip names, like ImageSets/2017/val.txt. Default: all.")]
Click = Annotated[list[str] | None, Option(metavar="FRAME:ID:X,Y", help="A point on an object.")]
NegativeClick = Annotated[list[str] | None, Option(metavar="FRAME:ID:X,Y", help="A point that is not on an object.")]
Brush = Annotated[
    list[str] | None, Option(metavar="FRAME:ID:RADIUS:X,Y,...", help="Set exactly the pixels along a line; 0 erases.")
]
Box = Annotated[list[str] | None, Option(metavar="FRAME:ID:X0,Y0,X1,Y1", help="An object's box.")]
Mask = Annotated[list[str] | None, Option(metavar="FRAME:PNG", help="A frame's label map.")]
Scribbles = Annotated[list[Path] | None, Option(metavar="JSON", help="A DAVIS scribble file.")]
Frames = Annotated[
    str | None, Option(metavar="START:STOP:STEP", help="Only these frames, as in a Python slice: 500:626, or ::5.")
]
FORMAT_NAMES = ", ".join(FORMATS)
MinArea = Annotated[int | None, Option(metavar="PIXELS", help="Drop parts, and fill holes, that are smaller.")]
Tolerance = Annotated[float | None, Option(metavar="PIXELS", help="How far a simplified outline may stray.")]
Category = Annotated[
    list[str] | None, Option(metavar="NAME", help="Every class, in the order to number them. Default: the alphabet's.")
]
Images = Annotated[bool | None, Option("--images/--no-images", help="Write the pictures of yolo, coco and labelme.")]
Polygons = Annotated[bool | None, Option("--polygons", help="For coco: polygons in place of run lengths.")]
Feather = Annotated[float | None, Option(metavar="PIXELS", help="For cutout: how far the soft edge may reach.")]
Separate = Annotated[bool | None, Option("--separate", help="For cutout: a folder for each object.")]


def parse_size(text: str) -> "Size":
    from gis_engine.prompts import Size

    if not (match := re.fullmatch(r"(\d{1,4})x(\d{1,4})", text)):
        raise InputError(f"--size must be WIDTHxHEIGHT, such as 1920x1080, not {text!r}")
    return Size(int(match[2]), int(match[1]))


def given(**values: Any) -> dict[str, Any]:
    """Without the options that were left out."""
    return {name: value for name, value in values.items() if value is not None and value != []}


def engine_arguments(
    model: str, weights: Path | None, device: str, runtime: str, quality: str, precision: str
) -> dict[str, Any]:
    """For an engine that another process will load."""
    absolute = weights and expand_home(weights).absolute()
    return {
        "model": model,
        "weights": absolute,
        "device": device,
        "runtime": runtime,
        "quality": quality,
        "precision": precision,
    }
