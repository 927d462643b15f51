import json
import os
import shutil
import subprocess
import sys
import zipfile
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from gis_engine import Brush, Click, Engine, GisError, Mask, Scribble
from gis_engine.evaluation.metrics import region_similarity
from gis_engine.models.paper.checkpoint import save_network
from gis_engine.models.paper.config import Config
from gis_engine.models.paper.network import Network
from gis_engine.session import model_state, parts
from tests.toy_model import all_labels, row, toy_engine, toy_frames, toy_resume, toy_session


def write_folder(folder, frames):
    folder.mkdir(parents=True)
    for index, frame in enumerate(frames):
        Image.fromarray(frame).save(folder / f"{index}.png")
    return folder


def worked_on(video):
    session, _ = toy_session(video)
    session.annotate(1, [row(3, 2), Scribble(700, [(1, 7), (9, 7)])])
    list(session.propagate())
    session.annotate(4, row(3, 4))
    next(session.propagate())
    return session


def half_way(engine, clip):
    session = engine.open(clip.frames[:6])
    session.annotate(0, clip.scribbles)
    list(session.propagate())
    session.annotate(5, [Click(k, np.argwhere(clip.labels[5] == k).mean(0)[::-1]) for k in (1, 2)])
    list(islice(session.propagate(), 2))
    return session


def go_on(session):
    frames = [result.frame for result in session.propagate()]
    session.annotate(0, Click(0, (3, 3)))
    session.annotate(2, Click(1, (150, 20)))
    list(session.propagate())
    return frames, all_labels(session), session.scores


@pytest.mark.parametrize("model", ["sam2", "paper"])
def test_a_run_resumed_in_mid_round_matches_an_unbroken_one(engine, clip, tmp_path, model):
    if model == "paper":
        torch.manual_seed(0)
        save_network(Network(Config(width=4)), tmp_path / "a.safetensors")
        engine = Engine("paper", tmp_path / "a.safetensors")
    session = half_way(engine, clip)
    session.save(tmp_path / "a.gis")
    resumed = engine.resume(tmp_path / "a.gis", clip.frames[:6])
    assert (resumed.reliability(3) == session.reliability(3)).all()
    np.testing.assert_equal(go_on(resumed), go_on(session))


def test_another_state_version_opens_the_work_whole_and_goes_on_from_the_masks(engine, clip, tmp_path, monkeypatch):
    session = half_way(engine, clip)
    session.save(tmp_path / "a.gis")
    monkeypatch.setattr(model_state, "VERSION", 99)
    resumed = engine.resume(tmp_path / "a.gis", clip.frames[:6])
    assert (all_labels(resumed) == all_labels(session)).all()
    (frames, labels, _), (expected_frames, expected, _) = go_on(resumed), go_on(session)
    assert frames == expected_frames == [2, 1]
    assert region_similarity(labels == 2, expected == 2) > 0.97


def test_a_draft_is_finished_with_another_size_and_quality(engine, clip, tmp_path):
    frames, draft = clip.frames[:4], engine.open(clip.frames[:4])
    draft.annotate(0, clip.scribbles)
    list(draft.propagate())
    draft.save(tmp_path / "a.gis")
    finished = Engine("sam2-small").resume(tmp_path / "a.gis", frames)
    assert (all_labels(finished) == all_labels(draft)).all()
    finished.annotate(3, [Mask(k, clip.labels[3] == k) for k in (1, 2)])
    assert [result.frame for result in finished.propagate()] == [2, 1]
    assert min(region_similarity(all_labels(finished) == k, clip.labels[:4] == k) for k in (1, 2)) > 0.9
    finished.save(tmp_path / "a.gis")
    assert (all_labels(engine.resume(tmp_path / "a.gis", frames)) == all_labels(finished)).all()


def test_viewing_and_exporting_another_models_work_runs_no_model(tmp_path):
    (session := worked_on(6)).save(tmp_path / "a.gis")
    segmenters = []
    resumed = toy_engine("other", segmenters.append).resume(tmp_path / "a.gis", toy_frames(6))
    assert (resumed.annotated, resumed.suggest(2)) == (session.annotated, session.suggest(2))
    np.testing.assert_equal([all_labels(resumed), resumed.scores], [all_labels(session), session.scores])
    assert not segmenters[0].encoded
    for each in resumed, session:
        list(each.propagate())
    resumed.export(tmp_path / "masks")
    assert (np.array(Image.open(tmp_path / "masks/00005.png")) == session.labels(5)).all()


def test_a_video_that_moves(tmp_path):
    session = worked_on(write_folder(tmp_path / "job/frames", toy_frames(6)))
    session.save(tmp_path / "job/a.gis")
    (tmp_path / "job").rename(tmp_path / "moved")
    assert (all_labels(toy_resume(tmp_path / "moved/a.gis")) == all_labels(session)).all()
    (tmp_path / "moved/frames").rename(tmp_path / "elsewhere")
    with pytest.raises(GisError, match="no longer at"):
        toy_resume(tmp_path / "moved/a.gis")
    resumed = toy_resume(tmp_path / "moved/a.gis", tmp_path / "elsewhere")
    resumed.save(tmp_path / "moved/a.gis")
    assert toy_resume(tmp_path / "moved/a.gis").objects == [3, 700]


def test_differences_are_named(tmp_path):
    def refused(cause, video, file="a.gis"):
        with pytest.raises(GisError, match=cause):
            toy_resume(tmp_path / file, video)

    worked_on(6).save(tmp_path / "a.gis")
    refused("given as arrays", None)
    refused("that one has 6 frames, this one 5", toy_frames(5))
    refused("that one is 12x12, this one 9x12", [frame[:, :9] for frame in toy_frames(6)])
    refused("content differs", toy_frames(6)[::-1])
    refused("no such file", None, file="none.gis")
    (tmp_path / "cut.gis").write_bytes((tmp_path / "a.gis").read_bytes()[:-40])
    refused("damaged", None, file="cut.gis")
    with zipfile.ZipFile(tmp_path / "new.gis", "w") as archive:
        archive.writestr("work.json", json.dumps({"format": "gis-engine session", "version": 99}))
    refused("newer gis-engine", None, file="new.gis")


def test_save_does_not_replace_other_work_unasked(tmp_path):
    worked_on(6).save(tmp_path / "a.gis")
    with pytest.raises(GisError, match="exists"):
        toy_session(6)[0].save(tmp_path / "a.gis")
    assert toy_resume(tmp_path / "a.gis", toy_frames(6)).objects == [3, 700]


def test_incremental_saves_follow_any_edits(tmp_path):
    random, path, frames = np.random.default_rng(0), tmp_path / "a.gis", toy_frames(140)
    session, _ = toy_session(frames)
    for step in range(40):
        object_id, frame, y = random.integers([1, 0, 0], [4, 140, 12]).tolist()
        if step % 7 == 6 and session.can_undo:
            session.undo()
        elif step % 9 == 8:
            session.remove(session.objects[0])
        else:
            session.annotate(frame, [row(object_id, y), Click(object_id, (y, y)), Brush(0, [(y, 3)], 1)])
            list(islice(session.propagate(), random.choice([0, 5, 60, 500])))
        session.save(path, compress=step % 2, incremental=True)
        resumed = toy_resume(path, frames)
        assert (resumed.annotated, resumed.pending) == (session.annotated, session.pending)
        assert resumed._state.prompts.keys() == session._state.prompts.keys()
        np.testing.assert_equal([all_labels(resumed), resumed.scores], [all_labels(session), session.scores])
        session = resumed if step % 5 == 4 else session


def test_a_stroke_rewrites_no_prediction_and_rounds_do_not_grow_the_file(tmp_path, monkeypatch):
    session, _ = toy_session(frames := toy_frames(200))
    sizes = []
    for _ in range(6):
        session.annotate(0, [row(1, 1), row(2, 5)])
        list(session.propagate())
        session.save(path := tmp_path / "a.gis", compress=False, incremental=True)
        sizes.append(path.stat().st_size)
    assert sizes[-1] < 1.2 * sizes[0]
    monkeypatch.setattr(parts, "pack_chunk", lambda chunk: pytest.fail("predictions were written again"))
    for frame in 50, 150:
        session.annotate(frame, Click(1, (3, 3)))
        session.save(path, incremental=True)
        session = toy_resume(path, frames)
    assert session.annotated[1] == [0, 50, 150]


def test_a_file_that_another_session_wrote_meanwhile_is_replaced_whole(tmp_path):
    (session := worked_on(6)).save(path := tmp_path / "a.gis", incremental=True)
    (other := toy_resume(path, toy_frames(6))).remove(700)
    other.save(path, incremental=True)
    session.save(path, overwrite=True, incremental=True)
    assert np.array_equal(all_labels(toy_resume(path, toy_frames(6))), all_labels(session))


# A cache of one page makes an update reach the file before it is complete.
FAILING_SAVE = """
import os, resource, signal, sys
from gis_engine.session import archive
from tests.toy_model import row, toy_frames, toy_resume
session = toy_resume(sys.argv[1], toy_frames(200))
session.annotate(0, [row(3, 9), row(9, 10)])
list(session.propagate())
if sys.argv[2] == "full disk":
    resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))
else:
    connect = archive._connect
    archive._connect = lambda path: connect(path).execute("PRAGMA cache_size = 1").connection
    archive._total = lambda rows: os.kill(os.getpid(), signal.SIGKILL)
try:
    session.save(sys.argv[1], compress=False, incremental=sys.argv[2] != "kill")
except OSError as error:
    print(error, session.objects)
"""


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")
@pytest.mark.parametrize("failure", ["kill", "kill in place", "full disk"])
def test_a_failed_save_leaves_the_earlier_work_whole(tmp_path, failure):
    (session := worked_on(200)).save(path := tmp_path / "work/a.gis")
    before = path.read_bytes()
    command = [sys.executable, "-B", "-c", FAILING_SAVE, path, failure]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    if failure == "full disk":
        assert done.stdout.strip() == f"cannot write {path}: disk I/O error [3, 9, 700]"
    else:
        assert done.returncode == -9
    if failure == "kill in place":
        assert path.read_bytes() != before
        # The journal that it left must not be played back into other work of the same name.
        other = shutil.copytree(path.parent, tmp_path / "copy") / "a.gis"
        worked_on(6).save(other, overwrite=True)
        assert toy_resume(other, toy_frames(6)).objects == [3, 700]
    else:
        assert path.read_bytes() == before
    assert np.array_equal(all_labels(toy_resume(path, toy_frames(200))), all_labels(session))
