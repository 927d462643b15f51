"""Segmenting with no one at hand: all the prompts are known at the start, and applied in one go."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from gis_engine.errors import UnreadableFrameError
from gis_engine.io.video import cut_off_notice, is_cut_off
from gis_engine.prompts import Brush, Prompt, Prompts

if TYPE_CHECKING:
    from gis_engine.session.session import Session

# One pass seldom meets a frame twice, so only a few need keeping.
CACHE_BYTES = 32 << 20


def plan_rounds(prompts: Prompts) -> list[Prompts]:
    """The prompts of each round. A frame whose prompts only correct masks waits for those masks to reach it."""
    outlined = {
        prompt.id
        for listed in prompts.values()
        for prompt in listed
        if not (isinstance(prompt, Brush) or getattr(prompt, "negative", False))
    }

    def corrects(prompt: Prompt) -> bool:
        return (
            prompt.id in outlined | {0}
            if isinstance(prompt, Brush)
            else getattr(prompt, "negative", False) or not prompt.id
        )

    corrections = {frame: listed for frame, listed in prompts.items() if all(map(corrects, listed))}
    return [{frame: listed for frame, listed in prompts.items() if frame not in corrections}, corrections]


def annotate_all(session: "Session", prompts: Prompts, classes: Mapping[int, str]) -> None:
    """Each frame leaves `prompts` as it is done. An object takes its class as soon as it exists."""
    for frame in sorted(prompts):
        session.annotate(frame, prompts[frame])
        del prompts[frame]
        name_classes(session, classes)


def name_classes(session: "Session", classes: Mapping[int, str]) -> None:
    for object_id, name in session.classes.items():
        if classes.get(object_id, name) != name:
            session.set_class(object_id, classes[object_id])


def run_rounds(
    session: "Session",
    rounds: list[Prompts],
    consume: Callable[[Iterator[object], int], object] = lambda results, _: deque(results, 0),
    classes: Mapping[int, str] | None = None,
) -> list[UnreadableFrameError]:
    """Annotate and propagate each round in turn. Returns the errors of the frames that would not decode.

    Whatever is done leaves `rounds`, so after an interruption they hold exactly what remains.
    `consume` is given each round's results and their number, and must run through them.
    """
    unreadable: list[UnreadableFrameError] = []
    name_classes(session, classes or {})
    while rounds:
        annotate_all(session, rounds[0], classes or {})
        if session.pending or session.unreadable:
            consume(session.propagate(on_unreadable=unreadable.append), session.pending)
        del rounds[0]
    return unreadable


def shortfall(session: "Session", errors: Sequence[UnreadableFrameError]) -> str:
    """Why output that has been written must not pass for complete; empty if it is complete."""
    causes = [cut_off_notice(session.video)] if is_cut_off(session.video) else []
    if frames := session.unreadable:
        # Some of the errors may be of frames that were read at the second try.
        first = next((error for error in errors if frames[0] in getattr(error, "frames", ())), errors[0])
        causes.append(f"{len(frames)} frames were left empty. The first: {first.__cause__ or first}")
    return "; ".join(causes)
