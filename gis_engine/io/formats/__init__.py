"""The output formats. Each module here is one, under its own name, and describes itself in `FORMAT`."""

from importlib import import_module
from pkgutil import iter_modules
from typing import TYPE_CHECKING

from gis_engine.choices import check_choice

if TYPE_CHECKING:
    from gis_engine.io.formats._base import Format

# Listed without being imported, so that `--help` is quick.
FORMATS = tuple(each.name.replace("_", "-") for each in iter_modules(__path__) if not each.name.startswith("_"))


def find_format(name: str) -> "Format":
    check_choice("format", name, FORMATS)
    return import_module(f"{__name__}.{name.replace('-', '_')}").FORMAT
