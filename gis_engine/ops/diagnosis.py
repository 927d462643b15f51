"""A report of the devices and back ends, found by the same rule and self-checks that a real call meets."""

import platform
import warnings
from collections import defaultdict
from collections.abc import Iterator
from importlib import metadata

import torch

from gis_engine.ops import backends
from gis_engine.ops.attention import ATTENTION
from gis_engine.ops.cpu import library
from gis_engine.ops.distance import DISTANCE
from gis_engine.ops.precision import fastest_dtype, has_bf16_instructions
from gis_engine.ops.self_check import Sampler, fault, move_to
from gis_engine.ops.transfer import TRANSFER

# The variants that the models use.
CALLS = {
    "neighborhood_attention": (ATTENTION, (256, 64, 13, "query", True, True)),
    'neighborhood_attention(normalize="key")': (ATTENTION, (128, 2, 13, "key", False, False)),
    "local_distance": (DISTANCE, (128, 2, 13)),
    "global_transfer": (TRANSFER, (128, 384)),
}


def report() -> Iterator[str]:
    """Yield the lines as they are found, since a GPU's kernels take seconds to compile."""
    yield f"Python {platform.python_version()}, torch {torch.__version__}, Triton {_version('triton')}"
    yield (
        f"\ncpu: {platform.machine()}, {torch.backends.cpu.get_cpu_capability()}, "
        f"{torch.get_num_threads()} threads, {'with' if has_bf16_instructions() else 'without'} bfloat16 matmuls"
    )
    yield from _back_ends(torch.device("cpu"))
    yield from _cpu_builds()
    if not torch.cuda.is_available():
        built = torch.backends.cuda.is_built()
        yield f"\ncuda: {'torch finds no GPU or no driver' if built else 'this torch has no CUDA support'}"
        return
    for index in range(torch.cuda.device_count()):
        card = torch.cuda.get_device_properties(index)
        yield (
            f"\ncuda:{index}: {card.name}, compute capability {card.major}.{card.minor}, "
            f"{card.total_memory / 2**30:.0f} GiB"
        )
        with torch.cuda.device(index):
            yield from _back_ends(torch.device("cuda", index))


def _back_ends(device: torch.device) -> Iterator[str]:
    dtype = fastest_dtype(device)
    for backend in backends.BACKENDS:
        verdicts = defaultdict(list)
        for name in CALLS:
            verdicts[_trouble(name, backend, device, dtype)].append(name)
        for trouble, names in verdicts.items():
            verdict = f"no: {trouble}" if trouble else f"works in {str(dtype).removeprefix('torch.')}"
            yield f"  {backend:9} {verdict}" + (f" [{', '.join(names)}]" if len(verdicts) > 1 else "")


def _cpu_builds() -> Iterator[str]:
    """Unlike an operation's, a build's failure is left to warn: the line names only the build that took over."""
    for dtype in library.KINDS:
        found, name = library.library_for(dtype), str(dtype).removeprefix("torch.")
        verdict = f"use the {found.kind} build" if found else f"use torch, since {library.refusal(dtype)}"
        yield f"  layers in {name} {verdict}"


def _trouble(name: str, backend: str, device: torch.device, dtype: torch.dtype) -> str | None:
    operation, variant = CALLS[name]
    arguments = move_to(device, operation.sample(Sampler(dtype), *variant))
    if backend == "portable":
        return fault(operation, backends.kernel(operation, backend), arguments)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # the report says the same
        return backends.refusal(operation, backend, arguments)


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"
