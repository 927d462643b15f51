"""Long videos, large pictures, threads, and things going wrong."""

import gc
import pickle
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import torch

from gis_engine import Click, Engine, GisError, Mask
from gis_engine.evaluation.metrics import region_similarity
from gis_engine.io import spill, video_file
from gis_engine.session import history
from tests.io.test_video import number_in, write
from tests.scenes import ORANGE, scene
from tests.session.test_saving import write_folder
from tests.toy_model import FEATURE_BYTES, all_labels, row, toy_frames, toy_resume, toy_session


def test_a_long_video_holds_no_more_features_than_a_short_one():
    def tensors_held(length):
        session, _ = toy_session([np.zeros((12, 12, 3), np.uint8)] * length, cache_bytes=20 * FEATURE_BYTES)
        session.annotate(0, row(1, 1))
        assert sum(1 for _ in session.propagate()) == length - 1
        gc.collect()
        return sum(type(item) is torch.Tensor for item in gc.get_objects())

    assert tensors_held(3000) <= tensors_held(300)


def test_the_first_mask_does_not_wait_for_the_rest_of_the_video(engine, tmp_path, monkeypatch):
    decoded, numbered = [], video_file.VideoFile._numbered_frames
    monkeypatch.setattr(
        video_file.VideoFile, "_numbered_frames", lambda v: (decoded.append(x) or x for x in numbered(v))
    )
    session = engine.open(write(tmp_path / "a.mp4", options={"g": "10"}, times=range(300)))
    assert session.annotate(153, Click(1, (8, 24))).any()
    assert len(decoded) <= 10


def test_going_backward_through_one_long_group_decodes_each_frame_at_most_twice(tmp_path, monkeypatch):
    decoded, numbered = [], video_file.VideoFile._numbered_frames
    monkeypatch.setattr(
        video_file.VideoFile, "_numbered_frames", lambda v: (decoded.append(0) or x for x in numbered(v))
    )
    monkeypatch.setattr(video_file, "_PASSED_BYTES", 50_000)
    video = video_file.VideoFile(write(tmp_path / "a.mp4", options={"g": "999", "sc_threshold": "0"}, times=range(200)))
    assert len(video._keyframes) == 1
    assert [number_in(video.read(t)) for t in reversed(range(200))] == [t % 32 for t in reversed(range(200))]
    assert len(decoded) <= 400


@pytest.mark.parametrize("size", [(4032, 3024), (2160, 3840)])
def test_a_large_picture_gives_a_full_size_mask_in_little_memory(engine, size):
    picture, truth = scene((1, (240, 135), 70, ORANGE))
    picture, truth = cv2.resize(picture, size[::-1]), cv2.resize(truth.astype(np.float32), size[::-1]) > 0.5
    tracemalloc.start()
    session = engine.open(picture)
    labels = session.annotate(0, Mask(1, truth))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (labels == truth).all()
    assert list(session.propagate()) == []
    assert peak < 30 * truth.size
    assert region_similarity(engine.track(picture, labels).step(picture).labels == 1, truth) > 0.95


def test_gradients_and_autocast_in_the_caller_change_nothing(engine, clip):
    def run():
        session = engine.open(clip.frames[:3])
        session.annotate(0, clip.scribbles)
        for _ in session.propagate():
            assert torch.is_grad_enabled()
        assert all(tensor.is_inference() and not tensor.requires_grad for tensor in session._cache[1])
        return all_labels(session)

    with torch.enable_grad(), torch.autocast("cpu", torch.float16):
        meddled = run()
    assert (meddled == run()).all()


def test_spilled_and_recomputed_features_give_the_same_masks(weights, clip):
    def run(cache_bytes):
        session = Engine(weights=weights, quality="fast", cache_bytes=cache_bytes).open(clip.frames[:5])
        for frame in (0, 4):
            session.annotate(frame, Mask(1, clip.labels[frame] == 1))
            list(session.propagate())
        return all_labels(session), session.scores

    expected = run(1 << 30)
    np.testing.assert_equal(run(3 << 20), expected)
    np.testing.assert_equal(run(0), expected)


def test_a_disk_with_no_room_for_the_spill_costs_only_time(monkeypatch):
    def refuse(**_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(spill.tempfile, "TemporaryFile", refuse)
    session, _ = toy_session(8, cache_bytes=2 * FEATURE_BYTES)
    session.annotate(0, row(1, 1))
    assert len(list(session.propagate())) == 7


def test_threads_share_an_engine(weights, clip):
    engine = Engine(weights=weights, quality="fast")

    def run(turns):
        session = engine.open(np.rot90(clip.frames[:3], turns, (1, 2)))
        session.annotate(0, Mask(1, np.rot90(clip.labels[0], turns) == 1))
        list(session.propagate())
        return all_labels(session)

    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(run, range(3)))
    np.testing.assert_equal(together, [run(turns) for turns in range(3)])


@pytest.mark.parametrize("lookahead", [0, 1])
def test_a_frame_that_will_not_decode_is_named_and_passed_over(tmp_path, lookahead):
    folder = write_folder(tmp_path / "frames", toy_frames(6))
    (folder / "3.png").write_bytes(b"damaged")
    session, _ = toy_session(folder, lookahead=lookahead)
    session.annotate(0, row(1, 1))
    with pytest.raises(GisError, match=r"frame 3: cannot read .*3\.png.*goes on past it"):
        list(session.propagate())
    session.annotate(0, row(2, 5))
    session.undo()
    assert [result.frame for result in session.propagate()] == [4, 5]
    assert all_labels(session).any((1, 2)).tolist() == [True, True, True, False, True, True]
    assert session.suggest(1) == [3]


def test_a_round_can_go_on_by_itself_past_frames_that_will_not_decode_and_keeps_their_masks(tmp_path):
    session, _ = toy_session(folder := write_folder(tmp_path / "frames", toy_frames(6)), cache_bytes=0)
    session.annotate(0, row(1, 1))
    list(session.propagate())
    for name in "2.png", "5.png":
        (folder / name).write_bytes(b"damaged")
    session.annotate(0, row(1, 4))
    errors = []
    assert [result.frame for result in session.propagate(on_unreadable=errors.append)] == [1, 3, 4]
    assert [str(error)[:7] for error in errors] == ["frame 2", "frame 5"]
    assert all_labels(session)[:, :, 0].argmax(1).tolist() == [4, 4, 1, 4, 4, 1]


def test_a_video_cut_off_keeps_the_frames_that_it_has(tmp_path):
    path = write(tmp_path / "a.mkv", options={"g": "5"})
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    video = video_file.VideoFile(path)
    assert 5 < len(video) < 30
    assert all(video.read(t).shape == (48, 80, 3) for t in range(len(video)))


def test_a_gpu_out_of_memory_is_explained_and_the_round_can_go_on():
    session, model = toy_session(5)
    session.annotate(0, row(1, 1))
    model.fail_on, model.failure = 3, torch.OutOfMemoryError
    with pytest.raises(GisError, match="out of memory; the work is intact"):
        list(session.propagate())
    assert session._cache.nbytes == 0
    model.fail_on = None
    assert [result.frame for result in session.propagate()] == [3, 4]


def test_undo_history_is_bounded_in_bytes(monkeypatch):
    monkeypatch.setattr(history, "MOST_BYTES", 40_000)
    session, _ = toy_session(6)
    for y in range(1, 11):
        session.annotate(0, row(1, y))
        list(session.propagate())
    for y in (9, 8):
        session.undo()
        assert all_labels(session)[:, y].all()
    with pytest.raises(GisError, match="nothing to undo"):
        for _ in range(4):
            session.undo()


def test_undo_counts_the_models_memories_and_a_round_in_hand(monkeypatch):
    monkeypatch.setattr(history, "MOST_BYTES", 250_000)
    session, model = toy_session(200)
    annotate = model.annotate
    model.annotate = lambda frame: annotate(frame)._replace(memories={1: torch.zeros(25_000)[:1]})
    for y in range(6):
        session.annotate(0, row(1, y))
    assert len(session._history) == 2
    list(session.propagate())
    session.annotate(0, row(1, 7))
    assert len(session._history) == 2
    list(session.propagate())
    assert len(session._history) == 1
    session.undo()
    assert session.labels(199)[5].all()


def test_an_edit_holds_nothing_of_what_it_left_alone():
    session, _ = toy_session([np.zeros((12, 12, 3), np.uint8)] * 20_000)
    session.annotate(0, [Click(i + 1, divmod(i, 12)) for i in range(50)])
    tracemalloc.start()
    for _ in range(4):
        session.annotate(0, Click(1, (11, 11)))
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 20_000 * 50


def test_a_session_is_freed_without_the_collector():
    session, _ = toy_session(4, lookahead=1)
    session.annotate(0, row(1, 1))
    list(session.propagate())
    replaced = weakref.ref(session._state.masks(2)[1])
    session.annotate(0, row(1, 2))
    list(session.propagate())
    gc.disable()
    try:
        assert replaced() is not None
        session.close()
        assert replaced() is None and not session.can_undo
        kept = weakref.ref(session._state.masks(2)[1])
        del session
        assert kept() is None
    finally:
        gc.enable()


class Frames(torch.utils.data.Dataset):
    def __init__(self, session):
        self.session = session

    def __len__(self):
        return len(self.session)

    def __getitem__(self, frame):
        return self.session.frame(frame), self.session.labels(frame)


def test_a_session_can_be_read_in_spawned_workers(tmp_path):
    session, _ = toy_session(write(tmp_path / "a.mp4", times=range(4)))
    session.annotate(1, Click(1, (3, 3)))
    list(session.propagate())
    (batch,) = torch.utils.data.DataLoader(Frames(session), 4, num_workers=1, multiprocessing_context="spawn")
    assert [number_in(frame.numpy()) for frame in batch[0]] == [0, 1, 2, 3]
    assert np.array_equal(batch[1], all_labels(session)) and batch[1][:, 3, 3].all()
    pickle.loads(pickle.dumps(session)).save(tmp_path / "a.gis")
    assert np.array_equal(all_labels(toy_resume(tmp_path / "a.gis")), batch[1])


def test_a_closed_session_keeps_its_labels(tmp_path):
    with toy_session(2)[0] as session:
        session.annotate(0, row(1, 1))
    session.save(tmp_path / "a.gis")
    assert session.labels(0)[1].all()
    with pytest.raises(GisError, match="closed"):
        session.annotate(1, row(1, 1))
