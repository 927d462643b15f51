"""From videos to a training set with the commands, on the toy model."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import yaml

from gis_engine.cli import main
from gis_engine.integrations.batch.record import Record
from gis_engine.io.masks import write_labels
from gis_engine.session.session import Session
from tests.io.test_video import write
from tests.toy_model import toy_engine

LIST = """video,name,frames,mask,class,labels,split
a.mp4,,10:14:2,10:first.png,1:dog,,
b.mp4,,:2,,,b.json,
b.mp4,b-late,20:21,20:first.png,1:cat,,
c.mp4,,5:6,5:first.png,1:=ant,,
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    engine = toy_engine()
    monkeypatch.setattr("gis_engine.engine.Engine", lambda *_, **__: engine)
    monkeypatch.chdir(tmp_path)
    for name in "abc":
        write(tmp_path / f"{name}.mp4")
    write_labels(Path("first.png"), np.pad(np.ones((20, 30), np.uint8), ((10, 18), (20, 30))))
    shapes = [{"label": "dog", "points": [[5, 5], [30, 5], [30, 30]]}]
    Path("frame_000001.json").write_text(json.dumps({"shapes": shapes}))

    def run(line, listing=LIST):
        Path("list.csv").write_text(listing.replace("b.json", "frame_000001.json"), "utf-8")
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(line))
        return stop.value.code, "".join(capsys.readouterr())

    return run


def names(folder, pattern="*"):
    return sorted(file.name for file in Path(folder).glob(pattern))


def test_part_of_a_video_becomes_a_training_set_and_can_be_corrected(run):
    line = "segment a.mp4 --frames 10:21:5 --mask 15:first.png --class '1:a: b' --format yolo -o set --save a.gis"
    code, printed = run(line)
    assert code == 0 and {*printed.split("check first: ")[1].split("\n")[0].split(", ")} <= {"10", "15", "20"}
    assert names("set/images") == ["frame_000010.jpg", "frame_000015.jpg", "frame_000020.jpg"]
    assert yaml.safe_load(Path("set/data.yaml").read_text())["names"] == {0: "a: b"}
    Path("frame_000001.json").rename("frame_000020.json")
    code, printed = run("segment a.mp4 --resume a.gis --labels frame_000020.json --class 1:ant --object 2 -o a.csv")
    assert code == 0 and "Objects: 1 (ant), 2 (dog)" in printed
    assert [row.split(",")[0] for row in Path("a.csv").read_text().split()[1:]] == ["10", "15", "20"]
    assert "made on the frames 10:21:5" in run("segment a.mp4 --resume a.gis --frames :9 -o b.csv")[1]


def test_a_run_that_fails_keeps_its_part_and_the_classes_of_objects_still_to_come(run, monkeypatch):
    annotate = Session.annotate
    with monkeypatch.context() as patch:
        patch.setattr(Session, "annotate", lambda self, frame, prompts: annotate(self, frame and -1, prompts))
        line = "segment a.mp4 --frames :3 --click 0:5:70,40 --class 5:cat --labels frame_000001.json -o a.csv"
        assert "--resume" in run(line)[1]
    assert run("segment a.mp4 --resume a.csv-1.gis -o a.csv")[0] == 0
    assert [row.split(",")[3] for row in Path("a.csv").read_text().split()[1:]] == ['"dog"', '"cat"'] * 3


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (
            "--frames 10:20:2 --mask 11:first.png",
            "frame 11 is not among the chosen frames, which are 10 to 18 in steps",
        ),
        ("--frames 10 --mask 10:first.png", "--frames takes START:STOP"),
        ("--mask 0:first.png --class 2:dog", "a class is given for object 2, but the objects are [1]"),
        ("--mask 0:first.png --class 1:dog --class 1:cat", "given two classes"),
        ("--mask 0:first.png --class dog", "--class takes ID:NAME"),
        ("--mask 0:first.png --feather 3", "davis has no option feather"),
        ("--labels none.json", "no such label file"),
    ],
)
def test_mistakes_are_refused_before_the_model_loads(run, monkeypatch, options, cause):
    monkeypatch.setattr("gis_engine.engine.Engine", None)
    code, printed = run(f"segment a.mp4 -o out {options}")
    assert code == 1 and cause in printed


@pytest.mark.filterwarnings("ignore:no training video")
def test_a_yolo_set_is_split_by_video_and_numbers_its_classes_once(run):
    data_sets = pytest.importorskip("supervision").DetectionDataset

    def read():
        found = {}
        for split in "train", "val":
            for name, _, each in data_sets.from_yolo(f"set/images/{split}", f"set/labels/{split}", "set/data.yaml"):
                found.setdefault(split, {})[Path(name).stem] = each.class_id.tolist()
        return found

    assert run("batch list.csv -o work --dataset set")[0] == 0
    first = read()
    assert first["train"] | first["val"] == {
        **{f"{name}_frame_0000{n:02d}": [2] for name, n in [("a", 10), ("a", 12), ("b", 0), ("b", 1)]},
        "b-late_frame_000020": [1],
        "c_frame_000005": [0],
    }
    assert len(validated := {name[0] for name in first["val"]}) == 1
    assert not validated & {name[0] for name in first["train"]}
    for listing, expected in (LIST.replace("dog,,", "dog,,val"), "aa"), (LIST.replace("cat,,", "cat,,Val"), "bbb"):
        code, printed = run("batch list.csv -o work --dataset set", listing)
        assert code == 0 and "4 skipped" in printed
        assert "".join(name[0] for name in read()["val"]) == expected and len(names("set", "*/*/*")) == 12
    next(Path("set/labels/val").iterdir()).write_text("my own correction")
    assert "--overwrite" in run("batch list.csv -o work --dataset set")[1]


def test_a_coco_set_has_every_picture_that_it_names(run):
    with pytest.warns(UserWarning, match="no training video has the class '=ant'"):
        assert run("batch list.csv -o work --dataset set --format coco", LIST.replace("ant,,", "ant,,val"))[0] == 0
    data = pytest.importorskip("pycocotools.coco").COCO("set/annotations/train.json")
    assert sorted(image["file_name"] for image in data.imgs.values()) == names("set/images/train")
    classes = {
        data.imgs[each["image_id"]]["file_name"]: data.cats[each["category_id"]]["name"] for each in data.anns.values()
    }
    assert [*classes.values()] == ["dog"] * 4 + ["cat"] and names("set/images/val") == ["c_frame_000005.jpg"]
    record = Record.read(Path("work/c"))
    record._replace(files={"coco.json": record.files["coco.json"]}, engine="").write(Path("work/c"))
    assert "wrote c without its pictures" in run("batch list.csv -o work --dataset set --format coco")[1]
    changed = run("batch list.csv -o work --format coco", LIST.replace("cat", "lion").replace("5:6", "5:7"))
    assert "2 skipped, 2 failed" in changed[1]


@pytest.mark.parametrize(
    ("options", "listing", "cause"),
    [
        ("--format csv", LIST, "goes with the format yolo or coco"),
        ("--dataset work", LIST, "a folder of its own"),
        ("", "video,mask\na.mp4,0:first.png", "need a video each"),
        ("", LIST.replace("cat,,", "cat,,test"), "line 4: the column `split` takes train or val"),
        ("", LIST.replace("cat,,", "cat,,val").replace("json,", "json,train"), "b.mp4 is in both train and val"),
        ("", LIST.replace("b-late", ""), "give each part a `name`"),
        ("", LIST.replace(":2,,", "2,,"), "line 3: the column `frames` takes START:STOP"),
        ("", LIST.replace("c.mp4", "d.mp4"), "gathers the data set once none fails"),
    ],
)
def test_no_data_set_is_written_from_a_faulty_list(run, options, listing, cause):
    code, printed = run(f"batch list.csv -o work --dataset set {options}", listing)
    assert code == 1 and cause in printed and not Path("set").exists()
