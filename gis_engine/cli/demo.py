"""`gis-engine demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from gis_engine.cli import options
from gis_engine.cli.progress import propagate_with_progress


def demo(
    output: Annotated[Path | None, Option("--output", "-o", help="Default: a new gis-demo*.mp4 here.")] = None,
    frames: Annotated[int, Option(min=1, max=1000, help="The clip's length.")] = 48,
    overwrite: options.Overwrite = False,
    weights: options.Weights = None,
    device: options.Device = "auto",
    quality: options.Quality = "balanced",
) -> None:
    """Draw a clip of two fish, segment it from one scribble on each, and write an overlay video."""
    from itertools import count

    import numpy as np

    from gis_engine.engine import Engine
    from gis_engine.evaluation.made_clips import aquarium
    from gis_engine.evaluation.metrics import region_similarity
    from gis_engine.io.export import Export

    names = (Path(f"gis-demo-{n}.mp4" if n > 1 else "gis-demo.mp4") for n in count(1))
    output = output or next(name for name in names if not name.exists())
    clip = aquarium(frames)
    engine = Engine(weights=weights, device=device, quality=quality)
    with engine.open(clip.frames) as session:
        session.annotate(0, clip.scribbles)
        export = Export(output, None, session.video, session.classes, overwrite)
        propagate_with_progress(session.propagate(), session.pending)
        export.write(session.labels)
        pairs = [(session.labels(t), truth) for t, truth in enumerate(clip.labels)]
        overlap = np.mean([region_similarity(a == i, b == i) for a, b in pairs for i in session.objects])
    print(f"Ran on {engine.device}. Mean IoU with the true masks: {overlap:.1%}")
    print(f"Open {export.path.absolute()} to see the result.")
