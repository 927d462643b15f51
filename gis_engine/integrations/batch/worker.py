"""One engine, taking a batch's videos in turn."""

import json
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Literal, NamedTuple

from gis_engine.digests import sampled_digest
from gis_engine.errors import GisError, InputError
from gis_engine.integrations.batch.listing import Job
from gis_engine.integrations.batch.record import (
    Record,
    content_digest,
    engine_digest,
    replacing_recorded,
    source_digest,
)
from gis_engine.io.export import Export, stamp
from gis_engine.io.video import Video, open_video
from gis_engine.io.written_prompts import all_classes, objects_in
from gis_engine.unattended import CACHE_BYTES, plan_rounds, run_rounds, shortfall


class Plan(NamedTuple):
    """What all of a batch's videos share. Its paths are absolute, since a worker may start elsewhere."""

    output: Path
    format: str
    overwrite: bool
    engine: dict[str, Any]  # `Engine`'s arguments
    options: dict[str, Any]  # the format's

    def check_apart(self, jobs: Sequence[Job]) -> None:
        """No job may write where any job reads."""
        folders = {(self.output / job.name).resolve(): job for job in jobs}
        for source in (path for job in jobs for path in (job.video, *job.prompts.files())):
            if writer := folders.get(source.resolve() if source.is_dir() else source.resolve().parent):
                raise InputError(f"the output of {writer.name} would go among the input {source}: write it elsewhere")

    def settings(self) -> list[str]:
        """What decides the masks, beyond rounding. A batch can thus go on from another device or precision."""
        format = self.format + (json.dumps(self.options, sort_keys=True) if self.options else "")
        return [format, self.engine["model"], self.engine["quality"], sampled_digest(self.weight_files())]

    def weight_files(self) -> list[Path]:
        weights = self.engine["weights"]
        files = [] if weights is None else sorted(weights.iterdir()) if weights.is_dir() else [weights]
        return [*filter(Path.is_file, files)]


class Outcome(NamedTuple):
    job: Job
    status: Literal["done", "skipped", "failed"]
    detail: str


class Worker:
    def __init__(self, plan: Plan) -> None:
        from gis_engine.engine import Engine  # A process that only hands out the work needs no torch.

        self._engine = Engine(**plan.engine, cache_bytes=CACHE_BYTES)
        self._plan, self._settings = plan, plan.settings()
        self._engine_digest = engine_digest(plan.weight_files())

    def run(self, job: Job) -> Outcome:
        """Whatever goes wrong with one video is its outcome, and spares the others."""
        try:
            with closing(open_video(job.video, warn=False, frames=job.frames)) as video:
                return self._segment(job, video)
        except Exception as error:
            expected = isinstance(error, GisError | OSError)
            return Outcome(job, "failed", str(error) if expected else f"{type(error).__name__}: {error}")

    def _segment(self, job: Job, video: Video) -> Outcome:
        plan, folder = self._plan, self._plan.output / job.name
        prompts, named = labelled = job.prompts.read_labelled(video)
        if not prompts:
            raise InputError("it has no prompt: fill in click, box, mask, scribbles or labels")
        classes = all_classes(objects_in(prompts), named)
        source, content = source_digest(video, labelled, self._settings), content_digest(video)
        record = Record.read(folder)
        if record and record.complete and (ours := record.intact(folder)):
            if record.source != source or record.content not in (content, ""):
                if not plan.overwrite:
                    raise InputError(
                        f"{folder} was made from another video, prompts or settings: pass --overwrite to redo it"
                    )
            elif len(ours) == len(record.files):
                if record.engine == self._engine_digest:
                    return Outcome(job, "skipped", "finished earlier")
                if not plan.overwrite:
                    return Outcome(job, "skipped", "finished earlier, by another release: --overwrite redoes it")

        def checked_files() -> tuple[list[Path], list[Path]]:
            """Those to write, and the earlier ones that are ours to replace."""
            earlier = record.intact(folder) if record else []
            ours = {*map(stamp, earlier)}
            return Export(
                f"{folder}/", plan.format, video, classes, plan.overwrite, ours=ours, **plan.options
            ).files, earlier

        checked_files()
        with self._engine.open(video) as session:
            unreadable = run_rounds(session, plan_rounds(prompts))
            suggested = [session.source_frames[frame] for frame in session.suggest(4)]
            missing = shortfall(session, unreadable)
            files, earlier = checked_files()  # again, as the folder may have changed meanwhile
            made = Record(source, {}, not missing, suggested, content, self._engine_digest)
            with replacing_recorded(folder, files, made, earlier) as drafts:
                # Frames that would not decode are written too, empty: the record says that the video failed.
                Export(drafts, plan.format, video, classes, False, **plan.options).write(session.labels)
        if missing:
            return Outcome(job, "failed", missing)
        return Outcome(job, "done", f"{len(video)} frames; check first: {', '.join(map(str, suggested)) or 'none'}")
