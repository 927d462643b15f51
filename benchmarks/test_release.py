"""This checkout beside an earlier one, in turns on each DAVIS clip, with the accuracy of what was timed.

    git worktree add ../earlier f303012 && (cd ../earlier && python setup.py build_ext --inplace)
    GIS_BENCH_EARLIER=../earlier pytest benchmarks/test_release.py

The earlier release spends the same on every frame, so it runs on each clip's first frames only. Its time leaves out
opening and annotating, and ours does not.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.footage import DAVIS, SMALL

EARLIER = os.environ.get("GIS_BENCH_EARLIER")
EARLIER_FRAMES = 3 if SMALL else 12
CLIPS = sorted(path.name for path in DAVIS.glob("JPEGImages/480p/*") if path.name != "dogs-jump")

pytestmark = pytest.mark.skipif(not CLIPS, reason="needs DAVIS clips in GIS_BENCH_DAVIS")


def side(root, quality):
    """A process of its own, since two releases cannot share one."""
    command = [sys.executable, str(Path(__file__).with_name("time_rounds.py")), str(DAVIS), quality]
    environment = {**os.environ, "PYTHONPATH": str(Path(root).resolve())}
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
    ) as process:

        def rounds(clip, frames, changing=False):
            print(json.dumps([clip, frames, changing]), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        rounds(CLIPS[0], 3)
        yield rounds


@pytest.fixture(scope="module", params=["fast"] if SMALL else ["balanced", "fast", "high"])
def quality(request):
    return request.param


@pytest.fixture(scope="module")
def ours(quality):
    yield from side(Path(__file__).parents[1], quality)


@pytest.fixture(scope="module")
def earlier(quality):
    yield from side(EARLIER, quality) if EARLIER else [None]


@pytest.mark.parametrize("clip", CLIPS[:1] if SMALL else CLIPS)
def test_clip(benchmark, quality, ours, earlier, clip):
    found = benchmark.pedantic(ours, (clip, 4 if SMALL else None, quality == "balanced"))
    benchmark.extra_info.update(found)
    if earlier:
        theirs = earlier(clip, EARLIER_FRAMES)
        benchmark.extra_info["earlier"] = {kind: theirs[kind] for kind in ("tracking_ms", "later_round_ms")}
        benchmark.extra_info["times_faster"] = {
            "first_pass": theirs["tracking_ms"] / found["first_pass_ms"],
            "later_round": theirs["later_round_ms"] / found["later_round_ms"],
        }
    assert found["J&F"] > 70
