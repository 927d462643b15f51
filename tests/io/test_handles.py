"""Videos in other processes, and what is left of them once closed."""

import gc
import multiprocessing
import pickle
import weakref
from concurrent.futures import ProcessPoolExecutor
from operator import methodcaller

import av
import pytest

from gis_engine.io.video import open_video
from tests.io.test_pictures import save_animation
from tests.io.test_video import B_FRAMES, number_in, write


def test_a_closed_video_is_freed_at_once(tmp_path):
    def count():
        return sum(type(each) in (av.VideoFrame, av.VideoCodecContext) for each in gc.get_objects())

    path = write(tmp_path / "a.mp4", options=B_FRAMES)
    gc.collect()
    gc.disable()
    try:
        before, video = count(), open_video(path)
        assert [number_in(video.read(t)) for t in (5, 3)] == [5, 3] and count() > before
        video.close()
        assert count() == before
        assert number_in(video.read(20)) == 20
        video.close()
        video = weakref.ref(video)
        assert video() is None
    finally:
        gc.enable()


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.parametrize("name", ["a.mp4", "a.tif", "a.webp"])
def test_forked_data_loader_workers_read_frames(tmp_path, name):
    from torch.utils.data import DataLoader

    from tests.toy_model import toy_session

    class Numbers:
        def __len__(self):
            return 6

        def __getitem__(self, index):
            return number_in(session.frame(index))

    session, _ = toy_session(write(tmp_path / name) if name == "a.mp4" else save_animation(tmp_path / name))
    assert number_in(session.frame(1)) == 1
    loader = DataLoader(Numbers(), None, num_workers=2, multiprocessing_context="fork", timeout=60)
    assert list(loader) == list(range(6))
    assert number_in(session.frame(2)) == 2


def test_a_spawned_worker_reads_frames(tmp_path):
    videos = [*map(open_video, [write(tmp_path / "a.mp4"), save_animation(tmp_path / "a.png")])]
    videos.append(pickle.loads(pickle.dumps(open_video(save_animation(tmp_path / "a.tif")))))
    assert [number_in(video.read(2)) for video in videos] == [2] * 3
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert [*map(number_in, pool.map(methodcaller("read", 4), videos))] == [4] * 3
