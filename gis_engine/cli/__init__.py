"""The `gis-engine` command. Commands import what they need when they run, so that `--help` is quick."""

import atexit
import gc
import sys
import warnings

import typer

from gis_engine.cli.batch import batch
from gis_engine.cli.bench import bench
from gis_engine.cli.cvat import cvat
from gis_engine.cli.demo import demo
from gis_engine.cli.doctor import doctor
from gis_engine.cli.evaluate import evaluate
from gis_engine.cli.export import export
from gis_engine.cli.segment import segment
from gis_engine.cli.serve import serve
from gis_engine.cli.train import train
from gis_engine.errors import GisError

app = typer.Typer(
    help="Guided interactive video object segmentation.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (demo, segment, serve, batch, cvat, evaluate, bench, export, train, doctor):
    app.command()(command)


def run() -> None:
    """`main` as a whole process. Collecting garbage among torch's modules would slow its start and its exit."""
    # The two commands that go through many videos must still collect what each leaves behind.
    if sys.argv[1:2] not in (["batch"], ["serve"]):
        gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    main()


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="gis-engine")
    except (GisError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
