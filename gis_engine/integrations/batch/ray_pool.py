"""A batch on Ray: an actor for each engine, and a new one for each that dies."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ray
from ray.exceptions import RayActorError, RayError, RayTaskError

from gis_engine.errors import BackendError, GisError, InputError
from gis_engine.integrations.batch.listing import Job
from gis_engine.integrations.batch.worker import Outcome, Plan, Worker

ATTEMPTS = 3
_CORES_AN_ENGINE = 4
_SECONDS_BEFORE_A_WORD = 10
_DEVICES = "auto", "cpu", "cuda"
_ONE_GPU = {"num_gpus": 1, "num_cpus": 0}


class Actor:
    """It loads in a method, since Ray reports a constructor's error only as the actor's death."""

    def load(self, plan: Plan) -> None:
        self._worker = Worker(plan)

    def run(self, job: Job) -> Outcome:
        return self._worker.run(job)


def share_out(nodes: Sequence[dict[str, float]], device: str, workers: int | None, jobs: int) -> tuple[int, dict]:
    """How many workers to start on nodes with these resources, and what each one reserves."""
    if device not in _DEVICES:
        raise InputError(f"on Ray, which hands out the GPUs, device must be auto, cpu or cuda, not {device!r}")
    gpus = 0 if device == "cpu" else int(sum(node.get("GPU", 0) for node in nodes))
    if gpus:
        return min(workers or gpus, gpus, jobs), _ONE_GPU
    cores = [int(node.get("CPU", 0)) for node in nodes]
    if device == "cuda" or not any(cores):
        raise BackendError(f"the Ray cluster has no {'GPU' if device == 'cuda' else 'CPU'} to run on")
    count = min(workers or max(sum(cores) // _CORES_AN_ENGINE, sum(map(bool, cores))), jobs)
    # The most cores each with which all fit. Ray gives a worker as many threads as it has cores.
    fitting = (each for each in range(max(cores), 0, -1) if sum(node // each for node in cores) >= count)
    return count, {"num_cpus": next(fitting, 1 / count)}


def ask_of_others(
    nodes: Sequence[dict[str, float]], free_cores: float, device: str, workers: int | None, jobs: int
) -> tuple[int, dict]:
    """`share_out` for a cluster that others may be using, and that may add nodes when asked for more than it has."""
    kind = "GPU" if device == "cuda" or (device == "auto" and any(node.get("GPU") for node in nodes)) else "CPU"
    present = sum(node.get(kind, 0) for node in nodes)
    if device in _DEVICES and present < (asked := min(workers or 1, jobs)):
        # One core fits a node of any size, which matters while none has been seen.
        return asked, _ONE_GPU if kind == "GPU" else {"num_cpus": 1}
    count, resources = share_out(nodes, device, workers, jobs)
    if kind == "GPU":
        return count, resources
    # A worker that asks for a whole node would wait for as long as anything else runs there.
    return count, {"num_cpus": min(resources["num_cpus"], _CORES_AN_ENGINE, max(int(free_cores) // count, 1))}


def run_on_ray(
    plan: Plan, jobs: Sequence[Job], workers: int | None, joined: bool, warn: Callable[[str], None]
) -> Iterator[Outcome]:
    """Outcomes as they come. Every node must see the batch's files at the same paths.

    A `joined` cluster is one that this process did not start.
    """
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    wanted = plan.engine["device"], workers, len(jobs)
    free_cores = ray.available_resources().get("CPU", 0)
    count, resources = ask_of_others(nodes, free_cores, *wanted) if joined else share_out(nodes, *wanted)
    remote: Any = ray.remote(Actor).options(**resources)
    waiting, idle = deque(jobs), []
    calls: dict[Any, tuple[Any, Job | None]] = {}  # the actor, and its job unless it is still loading
    deaths: Counter[str | None] = Counter()

    def hire() -> None:
        actor = remote.remote()
        calls[actor.load.remote(plan)] = actor, None

    for _ in range(count):
        hire()
    # An actor gets work only once it has loaded, so none waits on an actor that the cluster has no room for.
    while waiting or any(job for _, job in calls.values()):
        is_running = any(job for _, job in calls.values())
        if not is_running and not ray.wait([*calls], timeout=_SECONDS_BEFORE_A_WORD)[0]:
            warn(_waiting(resources, ray.available_resources()))
        (call,), _ = ray.wait([*calls])
        actor, job = calls.pop(call)
        try:
            outcome = ray.get(call)
        except RayTaskError as error:
            raise error.cause if isinstance(error.cause, GisError) else error from None
        except (RayActorError, ray.exceptions.OutOfMemoryError) as error:
            ray.kill(actor)
            hire()
            deaths[job and job.name] += 1
            if job is None:
                if deaths[None] >= ATTEMPTS * count:
                    raise BackendError(f"Ray's workers keep dying as they start: {_last_line(error)}") from error
            elif deaths[job.name] < ATTEMPTS:
                warn(f"the worker on {job.name} died; the video will be tried again")
                waiting.append(job)
            else:
                yield Outcome(job, "failed", f"its worker died {ATTEMPTS} times: {_last_line(error)}")
        else:
            idle.append(actor)
            if job:
                yield outcome
        while waiting and idle:
            actor, job = idle.pop(), waiting.popleft()
            calls[actor.run.remote(job)] = actor, job


def _waiting(resources: dict, free: dict[str, float]) -> str:
    kind, needed = ("GPU", 1) if resources.get("num_gpus") else ("CPU", resources["num_cpus"])
    return (
        f"no worker is ready yet: each needs {needed:g} {kind} on one node, and the cluster has {free.get(kind, 0):g} "
        "free. Waiting for one to load, or for room or new nodes; Ctrl+C stops"
    )


def _last_line(error: RayError) -> str:
    return str(error).strip().rpartition("\n")[2]
