"""Time and memory of functions of tensors, on the CPU or a GPU."""

import itertools
import statistics
import time
import timeit
from functools import cache

import torch

from benchmarks.footage import SMALL
from gis_engine.torch_private import int8_matmul

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
CALLS_IN_A_RUN = 10 if DEVICE.type == "cuda" else 1


def runner(function):
    """A function that makes CALLS_IN_A_RUN calls and waits: on a GPU as a CUDA graph, as the engine does."""
    function()
    if DEVICE.type == "cpu":
        return function
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(CALLS_IN_A_RUN):
            function()
    return lambda: (graph.replay(), torch.cuda.synchronize())


def spread(seconds):
    """Milliseconds a call, from the times of runs."""
    kinds = {"median": statistics.median, "least": min, "most": max}
    return {name: round(1e3 * kind(seconds) / CALLS_IN_A_RUN, 4) for name, kind in kinds.items()}


def race(benchmark, ours, baselines, rounds):
    """Time `ours` and the named `baselines` in turns, each straight after an untimed run of its own.

    Returns how many times faster ours is than each, and records everything in the benchmark.
    """
    ours, runners = runner(ours), {name: runner(baseline) for name, baseline in baselines.items()}
    seconds = {name: [] for name in baselines}

    def run_baselines():
        for name, run in runners.items():
            run()
            start = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - start)
        ours()

    benchmark.pedantic(ours, setup=run_baselines, rounds=rounds)
    own = spread(benchmark.stats.stats.data)
    theirs = {name: spread(times) for name, times in seconds.items()}
    ratios = {name: round(times["median"] / own["median"], 2) for name, times in theirs.items()}
    benchmark.extra_info.update(ms=own, baseline_ms=theirs, ratios=ratios, torch=torch.__version__)
    if DEVICE.type == "cuda":
        benchmark.extra_info["card"] = torch.cuda.get_device_name()
    return ratios


@cache
def ceiling(dtype, side):
    """The operations a second of torch's best square matmul of this type, here and now."""
    left, right = (torch.randint(-3, 4, (side, side), device=DEVICE).to(dtype) for _ in range(2))
    run = runner(lambda: (int8_matmul if dtype == torch.int8 else torch.mm)(left, right.T))
    return 2 * side**3 * CALLS_IN_A_RUN / min(timeit.repeat(run, number=1, repeat=10))


def record_rate(benchmark, multiply_adds, dtype):
    """`multiply_adds` counts those that the definition needs, and none that a tile wastes."""
    rate = 2 * multiply_adds * CALLS_IN_A_RUN / benchmark.stats.stats.median
    best = ceiling(dtype, 64 if SMALL else 8192 if DEVICE.type == "cuda" else 2048)
    benchmark.extra_info.update(gops=round(rate / 1e9, 1), ceiling_gops=round(best / 1e9), share=round(rate / best, 3))


def peak_bytes(function):
    """The most that torch's allocator holds for one call, its result included."""
    if DEVICE.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        function()
        return torch.cuda.max_memory_allocated() - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        function()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(itertools.accumulate(event.nbytes() for event in events))
