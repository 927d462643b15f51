"""Batches in one process, on the toy model, whose masks are the prompts repeated."""

import csv
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from gis_engine.cli import main
from gis_engine.errors import InputError
from gis_engine.integrations.batch import record as records
from gis_engine.integrations.batch.listing import read_jobs
from gis_engine.io.masks import read_labels, write_labels
from gis_engine.io.video import open_video
from tests.io.test_cut_off import cut, grainy
from tests.io.test_video import write
from tests.toy_model import row, toy_frames, toy_session

FRAMES = 3
LIST = 'video,click,mask\na,"0:1:2,3",\nb,,1:first.png\n'


class ToyEngine:
    def __init__(self, **arguments):
        pass

    def open(self, video):
        return toy_session(video)[0]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("gis_engine.engine.Engine", ToyEngine)
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        (tmp_path / "in" / name).mkdir(parents=True)
        for t, frame in enumerate(toy_frames(FRAMES)):
            Image.fromarray(frame).save(f"in/{name}/{t}.png")
    write_labels(tmp_path / "in/first.png", row(1, 5).mask.astype(np.uint8) * 4)

    def run(text=LIST, options="-o out"):
        """The exit status, each video's status, and all that was printed."""
        Path("in/list.csv").write_text(text)
        with pytest.raises(SystemExit) as stop:
            main(["batch", "in/list.csv", *options.split()])
        output, errors = capsys.readouterr()
        return stop.value.code, [x.split()[1] for x in output.splitlines() if x.startswith("[")], output + errors

    return run


def contents(folder="out"):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_each_video_gets_its_masks_once(run):
    assert run()[:2] == (0, ["done", "done"])
    for t in range(FRAMES):
        assert np.argwhere(read_labels(Path(f"out/a/{t}.png"))).tolist() == [[3, 2]]
        assert (read_labels(Path(f"out/b/{t}.png")) == 4 * row(1, 5).mask).all()
    written = Path("out/a/0.png").stat().st_mtime_ns
    assert run()[:2] == run(options="-o out --overwrite")[:2] == (0, ["skipped", "skipped"])
    assert Path("out/a/0.png").stat().st_mtime_ns == written


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ('none.mp4,"0:1:2,3",', "no such video"),
        ('first.png,"0:1:200,3",', "outside the 12x12 picture"),
        ("first.png,0:1:2,", "takes FRAME:ID:X,Y"),
        ("first.png,,0:none.png", "no such image file"),
        ("first.png,,", "no prompt"),
    ],
)
def test_a_bad_video_fails_alone(run, bad, cause):
    code, statuses, printed = run(LIST.replace("\nb", f"\n{bad}\nb"))
    assert (code, statuses) == (1, ["done", "failed", "done"])
    assert cause in printed and "(line 3)" in printed
    assert sorted(path.name for path in Path("out").iterdir()) == ["a", "b"]


def test_a_damaged_frame_is_never_taken_for_finished(run):
    Path("in/a/1.png").write_text("damaged")
    assert [run()[1], run()[1]] == [["failed", "done"], ["failed", "skipped"]]
    assert [read_labels(Path(f"out/a/{t}.png")).any() for t in range(FRAMES)] == [True, False, True]
    shutil.copy("in/b/1.png", "in/a")
    assert run()[1] == ["done", "skipped"]


@pytest.mark.parametrize("change", ["mask", "frame", "quality", "format", "edited output"])
def test_output_of_other_input_is_neither_skipped_nor_replaced_unasked(run, change):
    listing = "video,mask\nb,1:first.png\n"
    run(listing)
    Path("out/b/notes.txt").write_text("mine")
    if file := {"mask": "in/first.png", "frame": "in/b/2.png", "edited output": "out/b/2.png"}.get(change):
        write_labels(Path(file), row(1, 9).mask.astype(np.uint8))
    options = "-o out " + {"quality": "--quality high", "format": "--format coco"}.get(change, "")
    before = contents()
    _, statuses, printed = run(listing, options)
    assert statuses == ["failed"] and "--overwrite" in printed
    assert contents() == before
    assert [run(listing, options + " --overwrite")[1], run(listing, options)[1]] == [["done"], ["skipped"]]
    made = ["coco.json", "images"] if change == "format" else ["0.png", "1.png", "2.png"]
    assert sorted(path.name for path in Path("out/b").iterdir()) == [".gis-batch.json", *made, "notes.txt"]


@pytest.mark.parametrize("renames", range(2 * FRAMES + 1))
def test_a_run_stopped_while_it_writes_is_redone(run, monkeypatch, renames):
    run(options="-o whole")
    replace, allowed = Path.replace, iter(range(renames))

    def stopping(path, target):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", stopping)
        assert run()[0] != 0
    assert run()[1] == ["done", "done"]
    assert {p.relative_to("out"): x for p, x in contents().items()} == {
        p.relative_to("whole"): x for p, x in contents("whole").items()
    }


def test_a_change_that_samples_would_miss_is_noticed(run):
    def save(value):
        """With the files around it padded, no sample starts in this frame."""
        Image.new("L", (12, 12), value).save("in/a/1.bmp")
        return open_video("in/a").digest()

    Path("in/a/1.png").unlink()
    for name in ("in/a/0.png", "in/a/2.png"):
        Path(name).write_bytes(Path(name).read_bytes().ljust(100_000, b"\0"))
    listing = 'video,click\na,"0:1:2,3"\n'
    before = save(0)
    run(listing)
    assert save(1) == before
    assert [run(listing, f"-o out {flag}")[1] for flag in ("", "--overwrite", "")] == [
        ["failed"],
        ["done"],
        ["skipped"],
    ]


@pytest.mark.parametrize("earlier", [{"engine": "another"}, {}])
def test_output_of_another_release_is_redone_only_when_asked(run, earlier):
    run()
    record = json.loads(Path("out/a/.gis-batch.json").read_text())
    del record["engine"], record["content"]
    Path("out/a/.gis-batch.json").write_text(json.dumps(record | earlier))
    _, statuses, printed = run()
    assert statuses == ["skipped", "skipped"] and printed.count("by another release") == 1
    assert run(options="-o out --overwrite")[1] == ["done", "skipped"]


def test_the_engine_digest_follows_the_code_and_the_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "__file__", str(tmp_path / "integrations/batch/record.py"))
    digests = set()
    for name in ("model.py", "weights.pt", "own.safetensors") * 2:
        (tmp_path / name).write_text(str(len(digests)))
        digests.add(records.engine_digest([*tmp_path.glob("*.pt")]))
    assert len(digests) == 6


def test_a_cut_off_video_is_written_but_never_taken_for_finished(run):
    cut(write(Path("in/a.mkv"), draw=grainy), 0.7)
    for _ in range(2):
        code, statuses, printed = run('video,click\npart.mkv,"0:1:2,3"\n')
        assert (code, statuses) == (1, ["failed"]) and "is cut off" in printed
    assert read_labels(Path("out/part/00003.png"))[3, 2] == 1


@pytest.mark.parametrize("on_disk", ["caf\u00e9", "cafe\u0301"])
def test_two_encodings_of_an_accent_are_one_video(run, on_disk):
    Path("in/a").rename(f"in/{on_disk}")
    Path("in/b").rename("in/~old")
    listing = 'video,click\ncaf\u00e9,"0:1:2,3"\ncafe\u0301,"0:2:4,4"\n~old,"0:1:2,3"\n'
    assert run(listing)[:2] == (0, ["done", "done"])
    assert np.unique(read_labels(Path(f"out/{on_disk}/2.png"))).tolist() == [0, 1, 2]


def test_files_of_someone_else_stay(run):
    Path("out/a").mkdir(parents=True)
    Path("out/a/1.png").write_text("mine")
    assert run()[1] == ["failed", "done"]
    assert Path("out/a/1.png").read_text() == "mine"


def test_rows_add_up_by_name(run):
    listing = 'name,video,click,click\nboth,a,"0:1:2,3","0:2:4,4"\nother,a,"0:7:1,1"\nboth,a,"0:3:6,6"\n'
    assert run(listing, "-o out --format boxes")[1] == ["done", "done"]
    found = [json.loads(Path(f"out/{name}/boxes.json").read_text())["frames"][2] for name in ("both", "other")]
    assert [[each["id"] for each in frame["objects"]] for frame in found] == [[1, 2, 3], [7]]


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (LIST, "-o in --overwrite", "would go among the input"),
        ("video,name,mask\na,in,0:first.png\n", "-o . --overwrite", "would go among the input"),
        (LIST, "-o in/first.png", "must be a folder"),
        (LIST, "-o out --format gif", "format must be"),
        (LIST, "-o out --workers 2", "with --ray"),
        (LIST, "-o out --ray", "pip install '.[ray]'"),
        ("a\nb\n", "-o out", "needs a header row"),
        ("video,click\n\n", "-o out", "lists no videos"),
        ("video,clicks\na,x\n", "-o out", "has the column 'clicks'"),
        ("video,scribble\na,x\n", "-o out", "has the column 'scribble'"),
        ("video,click\na,0:1:2,3\n", "-o out", "line 2: '3' is under no column"),
        ('video,click\na,"0:1:2,3\nb,x\n', "-o out", "unexpected end of data"),
        ("video,click\n,x\n", "-o out", "line 2: a row needs one video"),
        ("video,name\na,../up\n", "-o out", "cannot name a folder"),
        ("video\nx/a.mp4\ny/A.mov\n", "-o out", "line 3: line 2 also writes to A"),
    ],
)
def test_a_bad_list_or_option_gets_one_line_and_writes_nothing(run, monkeypatch, text, options, cause):
    monkeypatch.setitem(sys.modules, "ray", None)
    Path("in/list.csv").write_text(text)
    before = contents(".")
    code, _, printed = run(text, options)
    assert (code, printed.count("\n")) == (1, 1)
    assert cause in printed
    assert contents(".") == before


@given(
    names=st.lists(st.text("aé ,;\"'#", min_size=1).map(lambda x: f"v{x}v"), min_size=1, max_size=4, unique=True),
    separator=st.sampled_from(",;\t"),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    title=st.sampled_from([[], [["Clips to do"], []]]),
)
def test_a_list_reads_the_same_however_it_was_saved(
    tmp_path_factory, names, separator, ending, encoding, quoting, title
):
    path = tmp_path_factory.getbasetemp() / "list.csv"
    rows = [
        *title,
        ["Click ", "Video", "Remarks", ""],
        *(["0:1:2,3", f"{name}.mp4", name, ""] for name in names),
        ["", "", ""],
    ]
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=separator, lineterminator=ending, quoting=quoting).writerows(rows)
    expected = [(name, len(title) + 2 + index, ["0:1:2,3"]) for index, name in enumerate(names)]
    assert [(job.name, job.line, job.prompts.click) for job in read_jobs(path)] == expected


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_another_encoding_is_named(tmp_path, encoding):
    (tmp_path / "list.csv").write_text("video\ncafé.mp4\n", encoding)
    with pytest.raises(InputError, match="save it as CSV UTF-8"):
        read_jobs(tmp_path / "list.csv")
