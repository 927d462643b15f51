"""The command on a local Ray cluster, with the real model."""

import ipaddress
import os
import subprocess
import sys
import time
from contextlib import suppress
from unittest.mock import MagicMock, Mock

import pytest

from gis_engine.errors import GisError
from gis_engine.io.masks import read_labels
from gis_engine.prompts import Size
from tests.made_davis import write_davis

pytest.importorskip("ray")
psutil = pytest.importorskip("psutil")  # Ray brings it
ray_pool = pytest.importorskip("gis_engine.integrations.batch.ray_pool")

CLIPS, FRAMES = 4, 3


@pytest.fixture(scope="module")
def start(tmp_path_factory, weights):
    root = write_davis(tmp_path_factory.mktemp("batch"), range(CLIPS), FRAMES, Size(180, 320))
    rows = [f"JPEGImages/480p/fish{n},0:Annotations/480p/fish{n}/00000.png" for n in range(CLIPS)]
    (root / "list.csv").write_text("\n".join(["video,mask", *rows, "none.mp4,0:none.png"]))
    # Given this file, no part of Ray asks a metadata address about the machine, whatever our code does.
    (root / "ray_bootstrap_config.yaml").write_text("max_workers: 0")
    # The number of threads can change how sums are rounded, so every side gets one.
    environment = os.environ | {"HOME": str(root), "OMP_NUM_THREADS": "1", "RAY_ADDRESS": ""}

    def start(output, *options):
        command = [sys.executable, "-m", "gis_engine", "batch", "list.csv", "-o", output, *options]
        command += ["--quality", "fast", "--weights", weights, "--device", "cpu"]
        with (root / f"{output}.log").open("w") as log:
            return subprocess.Popen(command, cwd=root, env=environment, stdout=log, stderr=log), root / output

    return start


def masks(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.glob("fish*/*.png")}


@pytest.fixture(scope="module")
def expected(start):
    process, output = start("alone")
    assert process.wait(300) == 1
    assert sum(read_labels(output / path).max() == 2 for path in masks(output)) == CLIPS * FRAMES
    return masks(output)


def busy_workers(process):
    found = []
    for child in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.Error):
            found += [child] if "ray::Actor.run" in " ".join(child.cmdline()) else []
    return found


@pytest.mark.skipif(sys.platform != "linux", reason="finds the workers by their titles on Linux")
def test_two_workers_give_the_masks_of_one_process_though_one_dies(start, expected):
    process, output = start("ray", "--ray", "--workers", "2")
    log, deadline = output.with_suffix(".log"), time.monotonic() + 300
    try:
        while len(workers := busy_workers(process)) < 2:
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        workers[0].kill()
        cluster, commands, listening = psutil.Process(process.pid).children(recursive=True), [], []
        for child in cluster:
            with suppress(psutil.Error):
                commands.append(" ".join(child.cmdline()))
                listening += [each.laddr.ip for each in child.net_connections() if each.status == "LISTEN"]
        assert process.wait(300) == 1
    finally:
        process.terminate()
        process.wait()
    assert f"{CLIPS} done, 0 skipped, 1 failed" in log.read_text()
    assert log.read_text().count("will be tried again") == 1
    assert masks(output) == expected
    assert listening and all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in listening)
    assert not any("dashboard/dashboard.py" in command for command in commands)
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in psutil.wait_procs(cluster, 5)[1])


@pytest.mark.parametrize(
    ("nodes", "device", "workers", "jobs", "shares"),
    [
        ([{"CPU": 8, "GPU": 2}, {"CPU": 8, "GPU": 1}], "auto", None, 9, (3, {"num_gpus": 1, "num_cpus": 0})),
        ([{"CPU": 8, "GPU": 2}], "cuda", 5, 9, (2, {"num_gpus": 1, "num_cpus": 0})),
        ([{"CPU": 16, "GPU": 2}], "cpu", None, 9, (4, {"num_cpus": 4})),
        ([{"CPU": 16}], "auto", None, 1, (1, {"num_cpus": 16})),
        ([{}, {"CPU": 2}, {"CPU": 2}], "auto", None, 9, (2, {"num_cpus": 2})),
        ([{"CPU": 6}, {"CPU": 6}], "auto", 3, 9, (3, {"num_cpus": 3})),
        ([{"CPU": 1}], "auto", 2, 9, (2, {"num_cpus": 0.5})),
    ],
)
def test_an_engine_gets_a_gpu_or_its_share_of_cores(nodes, device, workers, jobs, shares):
    assert ray_pool.share_out(nodes, device, workers, jobs) == shares


@pytest.mark.parametrize(("device", "cause"), [("cuda", "has no GPU"), ("cuda:1", "hands out the GPUs")])
def test_a_device_that_ray_cannot_give_is_refused(device, cause):
    with pytest.raises(GisError, match=cause):
        ray_pool.share_out([{"CPU": 4}], device, None, 9)


@pytest.mark.parametrize(
    ("nodes", "free", "device", "workers", "shares"),
    [
        ([{}], 0, "auto", None, (1, {"num_cpus": 1})),
        ([{"CPU": 2}], 2, "cpu", 6, (6, {"num_cpus": 1})),
        ([{"CPU": 8}], 8, "cuda", 3, (3, {"num_gpus": 1, "num_cpus": 0})),
        ([{"CPU": 8, "GPU": 2}], 8, "auto", None, (2, {"num_gpus": 1, "num_cpus": 0})),
        ([{"CPU": 16}], 15, "auto", 1, (1, {"num_cpus": 4})),
        ([{"CPU": 16}], 9, "auto", None, (4, {"num_cpus": 2})),
        ([{"CPU": 16}], 0, "auto", None, (4, {"num_cpus": 1})),
    ],
)
def test_a_joined_cluster_is_asked_for_what_it_can_give_or_add(nodes, free, device, workers, shares):
    assert ray_pool.ask_of_others(nodes, free, device, workers, 9) == shares


def test_waiting_for_room_is_said_and_the_batch_then_runs(monkeypatch):
    ray, said, job = MagicMock(), [], Mock()
    ray.nodes.return_value, ray.available_resources.return_value = [{"Alive": True, "Resources": {}}], {}
    # Nothing is ready within any time limit; without one, the first call is.
    ray.wait.side_effect = lambda calls, timeout=None: ([] if timeout else calls[:1], [])
    ray.get.return_value = "the outcome"
    monkeypatch.setattr(ray_pool, "ray", ray)
    assert list(ray_pool.run_on_ray(Mock(engine={"device": "auto"}), [job], None, True, said.append)) == ["the outcome"]
    assert len(said) == 1 and "each needs 1 CPU on one node, and the cluster has 0 free" in said[0]
