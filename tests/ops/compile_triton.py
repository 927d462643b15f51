"""Compiles, with no GPU, every Triton kernel that the launchers start, and prints a line of JSON for each.

python -m tests.ops.compile_triton CAPABILITY...

Of the fused kernels, each is compiled with its largest tiles. With GIS_TEST_ALL_TILES=1, all that a frame uses are.
"""

import json
import math
import os
import re
import subprocess
import sys
import tempfile
from importlib import import_module

import torch
import triton
from triton.backends.compiler import GPUTarget

from gis_engine.benchmarking.launches import dry_gpu, trace_rounds
from gis_engine.models.table import find_model
from gis_engine.ops import gpu
from gis_engine.ops.attention import ATTENTION
from gis_engine.ops.distance import DISTANCE
from gis_engine.ops.self_check import Sampler
from gis_engine.ops.transfer import TRANSFER
from gis_engine.prompts import Size

# The most that one block may ask for, from the table of compute capabilities in CUDA's programming guide.
SHARED_KIB = {80: 163, 86: 99, 87: 163, 89: 99, 90: 227, 120: 99}
# The cards with the least shared memory, and with tensor cores of another kind.
FUSED_TARGETS = 89, 90
MODEL_CASES = {
    "default model": (ATTENTION, torch.bfloat16, 256, 64, 13, "query", True, True),
    "paper attention": (ATTENTION, torch.float16, 128, 2, 13, "key", False, False),
    "paper distance": (DISTANCE, torch.bfloat16, 128, 2, 13),
    "paper transfer": (TRANSFER, torch.bfloat16, 128, 384),
}
CASES = {
    **MODEL_CASES,
    "default model, fp32": (ATTENTION, torch.float32, 256, 64, 13, "query", True, True),
    "paper attention, fp32": (ATTENTION, torch.float32, 128, 2, 13, "key", False, False),
    "paper distance, fp32": (DISTANCE, torch.float32, 128, 9, 13),
    "paper transfer, fp32": (TRANSFER, torch.float32, 128, 384),
    "widest attention": (ATTENTION, torch.float16, 256, 256, 13, "query", False, False),
    "widest distance": (DISTANCE, torch.float16, 256, 9, 13),
    "awkward attention": (ATTENTION, torch.float16, 203, 75, 7, "query", True, False),
    "awkward distance": (DISTANCE, torch.float16, 300, 3, 7),
    "awkward transfer": (TRANSFER, torch.float16, 37, 131),
}


class AbsentGpu:
    """The part of Triton's driver that a compilation asks."""

    def __init__(self, capability):
        self.get_current_target = lambda: GPUTarget("cuda", capability, 32)
        self.get_current_device = lambda: capability  # Triton keeps one target for each device
        self.get_current_stream = lambda device: 0


def resources(kernel):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    found = {name: int(size) for name, size in re.findall(r"(REG|STACK|LOCAL):(\d+)", usage)}
    return {
        "kernel": kernel.name,
        "capability": kernel.metadata.target.arch,
        "registers": found["REG"],
        "spilled": found["STACK"] + found["LOCAL"],
        "shared": kernel.metadata.shared,
        "tensor_cores": bool(re.search(r"mma\.sync|wgmma\.mma_async", kernel.asm["ptx"])),
    }


def cases_for(capability):
    """Blackwell is no target, but what the models run must fit there too."""
    return MODEL_CASES if capability == 120 else CASES


def fused_launches():
    spec = find_model("sam2")
    checkpoint = spec.load(os.environ.get("GIS_BENCH_WEIGHTS"), spec.settings("balanced"), True)
    with dry_gpu() as trace:
        trace_rounds(trace, spec, checkpoint, Size(480, 854), 1)
    if os.environ.get("GIS_TEST_ALL_TILES"):
        return trace.triton_launches
    by_size = sorted(
        trace.triton_launches, key=lambda each: math.prod(n or 1 for name, n in each.options.items() if name != "HEADS")
    )
    return {each.kernel: each for each in by_size}.values()


def main(capability):
    triton.runtime.driver.set_active(AbsentGpu(capability))
    gpu.card_of = lambda device: gpu.Card(divmod(capability, 10), 100, SHARED_KIB[capability] * 1024)
    if capability in FUSED_TARGETS:
        kernels = (each.kernel.warmup(*each.arguments, grid=each.grid, **each.options) for each in fused_launches())
        for kernel in dict.fromkeys(kernels):
            print(json.dumps({"case": "fused", **resources(kernel)}), flush=True)
    compiled = []
    triton.JITFunction.__getitem__ = lambda function, grid: (
        lambda *arguments, **options: compiled.append(function.warmup(*arguments, grid=grid, **options))
    )
    for case in cases_for(capability):
        operation, dtype, *variant = CASES[case]
        arguments = operation.sample(Sampler(dtype), *variant)
        import_module(f"{operation.package}.triton_kernel").run(operation.empty_result(*arguments), *arguments)
        while compiled:
            print(json.dumps({"case": case, **resources(compiled.pop(0))}), flush=True)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        main(int(argument))
