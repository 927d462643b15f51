"""Packs what `gpu_check` needs on a machine with no network, so that it and a clone fit in 64 MiB.

    python -m benchmarks.kit FOLDER

Large matrices travel as int8 with a scale for each row. That changes masks a little, and no time.
"""

import argparse
import shutil
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from gis_engine.models.hub import FILE_NAME
from gis_engine.models.sam2.checkpoint import locate
from gis_engine.models.sam2.variants import VARIANTS

CLIP = "dog"
_PACKED, _SCALE = "int8.safetensors", ".row_scale"
_SMALLEST_PACKED = 20_000


def pack(folder: Path, davis: Path) -> None:
    from huggingface_hub import hf_hub_download

    repository, revision, _ = VARIANTS["sam2"]
    (folder / "weights").mkdir(parents=True, exist_ok=True)
    # The baseline in transformers reads these.
    for name in ("config", "preprocessor_config", "processor_config", "video_preprocessor_config"):
        shutil.copyfile(hf_hub_download(repository, f"{name}.json", revision=revision), folder / f"weights/{name}.json")
    save_file(quantised(load_file(locate(None))), folder / _PACKED)
    for kind in ("JPEGImages", "Annotations"):
        if (source := davis / kind / "480p" / CLIP).is_dir():
            shutil.copytree(
                source, folder / "davis" / kind / "480p" / CLIP, copy_function=shutil.copyfile, dirs_exist_ok=True
            )


def quantised(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    packed = dict(tensors)
    for name, tensor in tensors.items():
        if tensor.ndim == 2 and tensor.numel() > _SMALLEST_PACKED:
            scale = tensor.abs().amax(1, keepdim=True).clamp(min=1e-12) / 127
            packed[name], packed[name + _SCALE] = (tensor / scale).round().to(torch.int8), scale
    return packed


def unpack(folder: Path, scratch: Path) -> dict[str, str]:
    """Write the weights out in `scratch`. Gives the variables that point the tests and benchmarks at the kit."""
    weights = shutil.copytree(folder / "weights", scratch / "weights", dirs_exist_ok=True)
    packed = load_file(folder / _PACKED)
    tensors = {name: x * packed[name + _SCALE] if name + _SCALE in packed else x for name, x in packed.items()}
    save_file({name: x for name, x in tensors.items() if _SCALE not in name}, weights / FILE_NAME, {"format": "pt"})
    return {"GIS_BENCH_WEIGHTS": str(weights), "GIS_BENCH_DAVIS": str(folder.resolve() / "davis")}


if __name__ == "__main__":
    from benchmarks.footage import DAVIS

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    pack(parser.parse_args().folder, DAVIS)
