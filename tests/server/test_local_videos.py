"""Videos that have moved, are cut off, or were read otherwise by an earlier release."""

import json
import shutil
from pathlib import Path
from urllib.parse import unquote

import pytest

from tests.io.test_pictures import save_animation
from tests.server.serving import line, movie, serving


@pytest.mark.parametrize("replaced", [False, True])
def test_a_renamed_video_keeps_its_card_and_its_work(tmp_path, replaced):
    (old := tmp_path / "old.mkv").write_bytes(movie())
    with serving(tmp_path / "data", local=old) as client:
        video = f"/api/videos/{client.get('/api/videos').json()[0]['id']}"
        client.annotate(video, 3, line(1, 5))
    new = old.rename(tmp_path / "new.mkv")
    if replaced:
        old.write_bytes(movie(5))
    with serving(tmp_path / "data", local=new) as client:
        assert [card["name"] for card in client.get("/api/videos").json()] == ["new.mkv"]
        assert client.labels(video, 3)[5, 10] == 1
    with serving(tmp_path / "data", local=Path(shutil.copy(new, tmp_path / "copy.mkv"))) as client:
        assert [card["name"] for card in client.get("/api/videos").json()] == ["copy.mkv", "new.mkv"]


def test_a_cut_off_upload_says_so_and_a_download_keeps_its_name(client):
    whole, part = client.add(name="किताब 1.mkv"), client.add(movie(60)[:-900])
    assert [client.state(video)["cut_off"] for video in (whole, part)] == [False, True]
    assert unquote(client.get(f"{whole}/export").headers["content-disposition"]).endswith("किताब_1-davis.zip")


def test_a_record_that_counted_one_frame_of_a_stack_is_corrected(tmp_path):
    with serving(tmp_path / "data", local=save_animation(tmp_path / "a.tif")):
        (path,) = tmp_path.glob("data/*/record.json")
    record = json.loads(path.read_text())
    del record["cut_off"]
    path.write_text(json.dumps(record | {"frames": 1}))
    with serving(tmp_path / "data") as client:
        state = client.state(f"/api/videos/{record['id']}")
        assert state["frames"] == len(state["scores"]) == 6
