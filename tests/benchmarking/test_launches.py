"""What a frame asks of a GPU. These are counts, so they hold on any machine."""

import json

import pytest
import torch

from gis_engine.benchmarking.launches import META, dry_gpu
from gis_engine.cli.bench import bench
from gis_engine.ops.gpu import H100, count_splits

pytest.importorskip("triton")


def test_a_frame_stays_under_its_ceilings(weights, capsys):
    bench(launches=True, as_json=True, weights=weights)
    counts = json.loads(capsys.readouterr().out)
    assert 100 < counts["later_round"]["kernels"] <= 200 and counts["later_round"]["host_calls"] <= 8
    assert counts["later_round"]["kernels"] < counts["first_pass"]["kernels"] <= 260


@pytest.mark.parametrize("objects", [1, 2, 3, 4, 8, 16])
def test_attention_fills_most_of_an_h100s_waves(objects):
    tiles, room = 42 * objects, H100.multiprocessors
    blocks = tiles * count_splits(tiles, room, 16)
    assert blocks / (-(-blocks // room) * room) > 0.8


def test_work_counts_and_views_do_not():
    with dry_gpu() as trace:
        x = torch.empty(4, 6, device=META)
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()
        (x.T + 1)[1:].flatten().sum()
        graph.capture_end()
        assert (trace.kernels, trace.host_calls) == ([], 0)
        graph.replay()
        x[0].neg()
        torch.ones(3).neg()
    assert (len(trace.kernels), trace.host_calls) == (4, 2)
