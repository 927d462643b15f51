"""`gis-engine serve`."""

import os
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gis_engine.cli import options
from gis_engine.errors import BackendError, InputError
from gis_engine.io.paths import expand_home
from gis_engine.server.limits import Limits

_DEFAULT = Limits()


def serve(
    video: Annotated[Path | None, Argument(help="A video file or a folder of images to start with.")] = None,
    host: Annotated[str, Option(help="0.0.0.0 lets other machines connect.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    token: Annotated[
        str | None, Option(envvar="GIS_TOKEN", help="The secret that clients must send. Default: a new one each run.")
    ] = None,
    no_token: Annotated[bool, Option("--no-token", help="Let in every account on this machine.")] = False,
    print_token: Annotated[bool, Option("--print-token", help="Print the running server's token, and exit.")] = False,
    allow_origin: Annotated[
        list[str] | None, Option(metavar="ORIGIN", help="A site of yours whose pages may call the API.")
    ] = None,
    label_studio: Annotated[
        str | None, Option(metavar="URL", help="Be the ML backend of the Label Studio at this address.")
    ] = None,
    data: Annotated[Path | None, Option(help="Where uploads and work are kept. Default: your data folder.")] = None,
    max_upload_mib: Annotated[int, Option(min=1, help="The largest upload.")] = _DEFAULT.upload_bytes >> 20,
    max_videos: Annotated[int, Option(min=1, help="How many videos are kept.")] = _DEFAULT.stored_videos,
    max_open: Annotated[int, Option(min=1, help="How many are in memory at once.")] = _DEFAULT.open_videos,
    model: options.Model = "sam2",
    weights: options.Weights = None,
    device: options.Device = "auto",
    runtime: options.Runtime = "torch",
    quality: options.Quality = "balanced",
    precision: options.Precision = "auto",
) -> None:
    """Serve the annotation page and the HTTP API."""
    try:
        from platformdirs import user_data_path

        from gis_engine.server.access import Access
        from gis_engine.server.listening import address, http_server, listen
        from gis_engine.server.tokens import new_token, published, read_token
    except ModuleNotFoundError as error:
        raise BackendError(f"the server needs {error.name}: in a clone, pip install '.[server]'") from error
    from urllib.parse import urlencode

    data = expand_home(data or user_data_path("gis-engine"))
    if print_token:
        return print(read_token(data))
    if no_token and token is not None:
        raise InputError("--no-token contradicts --token or GIS_TOKEN: leave one out")
    # A token that the user chose may be long-lived, so it stays out of the terminal and its logs.
    start = {} if no_token or token is not None else {"token": (token := new_token())}
    access = Access(token, tuple(allow_origin or ()))
    with listen(host, port, access) as listener:
        from gis_engine.engine import Engine
        from gis_engine.integrations.label_studio.address import LabelStudio
        from gis_engine.server.app import create_app
        from gis_engine.server.store import Store

        studio = LabelStudio(label_studio, os.environ.get("LABEL_STUDIO_API_KEY", "")) if label_studio else None
        store = Store(data)
        start |= {"video": store.add_local(video).id} if video else {}
        limits = Limits(upload_bytes=max_upload_mib << 20, stored_videos=max_videos, open_videos=max_open)
        load_engine = partial(Engine, model, weights, device, runtime, quality, precision=precision)
        with published(token, data):
            app = create_app(store, load_engine, access, limits, studio)
            print(f"Work is kept in {data}. Ctrl+C saves it and stops.")
            print(f"Open {address(listener)}{'#' if start else ''}{urlencode(start)}", flush=True)
            http_server(app).run([listener])
