"""DAVIS's interactive protocol, with our robot as the user."""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gis_engine.engine import Engine
from gis_engine.errors import InputError
from gis_engine.evaluation import robot
from gis_engine.evaluation.davis import Clip
from gis_engine.evaluation.metrics import object_scores
from gis_engine.io.scribbles import read_scribbles
from gis_engine.prompts import Prompt
from gis_engine.session.session import Session

GUIDANCE = ("none", "rs1", "rs4", "random")
FIRST_ROUNDS = ("robot", "scribbles", "clicks")


@dataclass(frozen=True)
class Protocol:
    guidance: str = "rs4"
    first: str = "robot"
    clicks: int = 5
    rounds: int = 8
    seed: int = 0
    thorough: bool = False

    def __post_init__(self) -> None:
        for name, choices in (("guidance", GUIDANCE), ("first", FIRST_ROUNDS)):
            if getattr(self, name) not in choices:
                raise InputError(f"{name} must be one of {', '.join(choices)}, not {getattr(self, name)!r}")
        if not 5 <= self.clicks <= 50:
            raise InputError(f"a first round has from 5 to 50 clicks an object, not {self.clicks}")


@dataclass(frozen=True)
class Round:
    """The state after a round, on the L labelled frames of T, with K objects. J and F are in percent."""

    frame: int
    seconds: float  # the engine's own; the robot's drawing and the scoring are left out
    labelled: np.ndarray  # [L] their numbers
    accuracy: np.ndarray  # [L, K, 2] J and F
    r_scores: np.ndarray  # [T]


def interact(engine: Engine, clip: Clip, protocol: Protocol) -> list[Round]:
    random = np.random.default_rng(protocol.seed)
    start = time.perf_counter()
    with engine.open(clip.frames) as session:
        seconds = time.perf_counter() - start
        truths = dict(clip.truths(session.video.names, session.size))
        objects, labelled = list(clip.entrances(session.video.names, session.size)), np.array(list(truths))
        accuracy = np.zeros((len(labelled), len(objects), 2))
        rounds: list[Round] = []
        for _ in range(protocol.rounds):
            if rounds:
                frame = _next_frame(session, labelled, accuracy.mean((1, 2)), protocol.guidance, random)
                prompts: list[Prompt] = [*robot.scribbles(session.labels(frame), truths[frame], protocol.thorough)]
            else:
                frame, prompts = _first_round(session, clip, truths, protocol, random)
            start = time.perf_counter()
            # The robot draws nothing on a frame that is already right.
            if prompts:
                session.annotate(frame, prompts)
            changed = {frame}
            for result in session.propagate():
                _ = result.labels
                changed.add(result.frame)
            seconds += time.perf_counter() - start
            accuracy = accuracy.copy()
            for row, (t, truth) in enumerate(truths.items()):
                if t in changed or not rounds:
                    accuracy[row] = object_scores(session.labels(t), truth, objects)
            rounds.append(Round(frame, seconds, labelled, accuracy, session.scores))
            seconds = 0
    return rounds


def _first_round(
    session: Session, clip: Clip, truths: dict[int, np.ndarray], protocol: Protocol, random: np.random.Generator
) -> tuple[int, list[Prompt]]:
    if protocol.first == "scribbles":
        path = Path(clip.scribbles, f"{protocol.seed % 3 + 1:03d}.json")
        (frame, strokes), *more = read_scribbles(path, session.size).items()
        if more:
            raise InputError(f"{path} has strokes on {len(more) + 1} frames; a round takes one")
        return frame, [*strokes]
    # People start where the objects show well: all of them, and no smaller than usual.
    counts, areas = np.array([(len(np.unique(truth)), np.count_nonzero(truth)) for truth in truths.values()]).T
    complete = counts == counts.max()
    frame = int(random.choice(np.array(list(truths))[complete & (areas >= np.median(areas[complete]))]))
    if protocol.first == "clicks":
        return frame, [*robot.clicks(truths[frame], protocol.clicks, random)]
    return frame, [*robot.scribbles(np.zeros_like(truths[frame]), truths[frame])]


def _next_frame(
    session: Session, labelled: np.ndarray, accuracy: np.ndarray, guidance: str, random: np.random.Generator
) -> int:
    """The truly worst of the frames on offer. The robot can draw only on a labelled one, so it takes the nearest."""
    if guidance == "random":
        return int(labelled[random.integers(len(labelled))])
    offered = labelled if guidance == "none" else np.array(session.suggest(4 if guidance == "rs4" else 1))
    rows = abs(offered[:, None] - labelled).argmin(1)
    return int(labelled[rows[accuracy[rows].argmin()]])
