"""`gis-engine train`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gis_engine.cli import options
from gis_engine.cli.progress import with_progress
from gis_engine.errors import InputError

_CORRECTOR_STEPS, _ARBITER_VISITS = 6000, 78


def train(
    folder: Annotated[
        Path, Argument(help="For paper, a DAVIS-layout folder; for the others, images/ and outlines.json.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="The .safetensors file to write.")],
    model: Annotated[str, Option(help="paper, or the default model's corrector or arbiter.")] = "paper",
    neighbor: Annotated[str, Option(help="iap, ldm or ltm.")] = "iap",
    iap_filters: Annotated[int, Option(help="128 as released, or the supplement's 256.")] = 128,
    shrink: Annotated[str, Option(help="bilinear as released, or the supplement's nearest.")] = "bilinear",
    width: Annotated[int, Option(help="The stem's channels; every other layer scales with it.")] = 64,
    epochs: Annotated[int | None, Option(min=1, help="Default: 60, or the resumed run's.")] = None,
    steps: Annotated[
        int | None, Option(min=1, help="An epoch's, all the corrector's, or the arbiter's photos.")
    ] = None,
    learning_rate: float = 1e-5,
    decay_every: Annotated[int, Option(help="Epochs between divisions of the rate by 5.")] = 20,
    batch: int = 6,
    length: Annotated[int, Option(help="Frames in a mini-sequence.")] = 5,
    crop: Annotated[int, Option(help="The side of the square that frames are cut to.")] = 384,
    seed: Annotated[int, Option(min=0)] = 0,
    weights: Annotated[Path | None, Option(help="A checkpoint to fine-tune, in its own variant.")] = None,
    backbone: Annotated[Path | None, Option(help="ResNet-50's safetensors file. Default: the hub's.")] = None,
    from_scratch: Annotated[bool, Option("--from-scratch", help="Start without ResNet-50.")] = False,
    resume: Annotated[bool, Option("--resume", help="Go on with the run in the output file.")] = False,
    split: options.Split = None,
    resolution: options.Resolution = "480p",
    overwrite: options.Overwrite = False,
    device: options.Device = "auto",
) -> None:
    """Train the paper model, or the default model's corrector or arbiter."""
    if model not in ("paper", "corrector", "arbiter"):
        raise InputError(f"model must be paper, corrector or arbiter, not {model!r}")
    if output.suffix != ".safetensors":
        raise InputError(f"the output's name must end in .safetensors: {output}")
    if output.exists() and not (overwrite or (resume and model == "paper")):
        raise InputError(f"{output} exists: pass --resume to go on with it, or --overwrite")
    output.parent.mkdir(parents=True, exist_ok=True)
    if model == "corrector":
        from gis_engine.training.corrector import train_corrector

        total = steps or _CORRECTOR_STEPS
        losses = train_corrector(folder, output, total, device, seed)
    elif model == "arbiter":
        from gis_engine.training.arbiter import train_arbiter

        total = steps or _ARBITER_VISITS
        losses = train_arbiter(folder, output, total, device, seed)
    else:
        import torch

        from gis_engine.evaluation.davis import find_clips
        from gis_engine.models.paper.checkpoint import load_network
        from gis_engine.models.paper.config import Config
        from gis_engine.models.paper.network import Network
        from gis_engine.training.backbone import start_from_resnet
        from gis_engine.training.paper import Recipe, Trainer

        clips = find_clips(folder, (), resolution, split)
        if resume:
            trainer = Trainer.resume(output, clips, device, epochs)
        else:
            recipe = Recipe(epochs or 60, learning_rate, decay_every, 5, batch, length, crop, steps, seed)
            torch.manual_seed(seed)
            network = load_network(weights) if weights else Network(Config(neighbor, iap_filters, shrink, width))
            if not (weights or from_scratch):
                start_from_resnet(network, backbone)
            trainer = Trainer(network, recipe, clips, output, device)
        total, losses = max(trainer.recipe.epochs - trainer.epoch, 0) * trainer.steps_per_epoch, trainer.run()
    with_progress("Training", losses, total, lambda loss, rate: f"loss {loss:.4f}")
    print(f"The weights are in {output}")
