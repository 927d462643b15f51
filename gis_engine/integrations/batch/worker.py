"""One engine, taking a batch's videos in turn."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Literal, NamedTuple

from gis_engine.digests import file_digest, sampled_digest
from gis_engine.errors import GisError, InputError
from gis_engine.integrations.batch.listing import Job
from gis_engine.integrations.batch.record import RECORD_NAME, Record, content_digest, engine_digest, source_digest
from gis_engine.io.atomic import replacing
from gis_engine.io.export import Export, stamp
from gis_engine.io.video import Video, open_video
from gis_engine.io.written_prompts import objects_in
from gis_engine.unattended import CACHE_BYTES, plan_rounds, run_rounds, shortfall


class Plan(NamedTuple):
    """What all of a batch's videos share. Its paths are absolute, since a worker may start elsewhere."""

    output: Path
    format: str
    overwrite: bool
    engine: dict[str, Any]  # `Engine`'s arguments

    def check_apart(self, jobs: Sequence[Job]) -> None:
        """No job may write where any job reads."""
        folders = {(self.output / job.name).resolve(): job for job in jobs}
        for source in (path for job in jobs for path in (job.video, *job.prompts.files())):
            if writer := folders.get(source.resolve() if source.is_dir() else source.resolve().parent):
                raise InputError(f"the output of {writer.name} would go among the input {source}: write it elsewhere")

    def settings(self) -> list[str]:
        """What decides the masks, beyond rounding. A batch can thus go on from another device or precision."""
        return [self.format, self.engine["model"], self.engine["quality"], sampled_digest(self.weight_files())]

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
            with closing(open_video(job.video, warn=False)) as video:
                return self._segment(job, video)
        except Exception as error:
            expected = isinstance(error, GisError | OSError)
            return Outcome(job, "failed", str(error) if expected else f"{type(error).__name__}: {error}")

    def _segment(self, job: Job, video: Video) -> Outcome:
        plan, folder = self._plan, self._plan.output / job.name
        if not (prompts := job.prompts.read(video)):
            raise InputError("it has no prompt: fill in click, box, mask or scribbles")
        source, content = source_digest(video, prompts, self._settings), content_digest(video)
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

        def checked_files() -> list[Path]:
            stamps = {stamp(file) for file in (record.intact(folder) if record else [])}
            return Export(f"{folder}/", plan.format, video, objects_in(prompts), plan.overwrite, ours=stamps).files

        checked_files()
        with self._engine.open(video) as session:
            unreadable = run_rounds(session, plan_rounds(prompts))
            suggested, missing = session.suggest(4), shortfall(session, unreadable)
            # Checked again, as the folder may have changed meanwhile. The record takes its name first: a kill
            # then leaves files that are known as ours, and too few of them to pass for finished.
            files = checked_files()
            with replacing([folder / RECORD_NAME, *files]) as (record_draft, *drafts):
                # Frames that would not decode are written too, empty: the record says that the video failed.
                Export(record_draft.parent, plan.format, video, objects_in(prompts), False).write(session.labels)
                digests = {draft.name: file_digest(draft) for draft in drafts}
                Record(source, digests, not missing, suggested, content, self._engine_digest).write(record_draft.parent)
                for earlier in record.intact(folder) if record else []:
                    earlier.unlink()
        if missing:
            return Outcome(job, "failed", missing)
        return Outcome(job, "done", f"{len(video)} frames; check first: {', '.join(map(str, suggested)) or 'none'}")
