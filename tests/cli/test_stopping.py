"""`segment` on the toy model: stopped by signals, resumed, and given files that fall short."""

import shlex
import signal
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gis_engine.cli import main
from gis_engine.cli.stopping import ENDING_SIGNALS
from gis_engine.io.masks import read_labels, write_labels
from tests.io.test_cut_off import cut, grainy
from tests.io.test_video import write
from tests.toy_model import row, toy_frames, toy_resume, toy_session

FRAMES = 6
# The click on frame 4 takes a pixel from the object, once a round has brought the object there.
PROMPTS = "--mask 0:first.png --click 4:0:2,5"


class ToyEngine:
    def __init__(self, *arguments, **options):
        pass

    def open(self, video):
        return toy_session(video)[0]

    def resume(self, path, video):
        return toy_resume(path, video)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("gis_engine.engine.Engine", ToyEngine)
    monkeypatch.chdir(tmp_path)
    first, *rest = map(Image.fromarray, toy_frames(FRAMES))
    first.save("clip.tif", save_all=True, append_images=rest)
    write_labels(Path("first.png"), row(1, 5).mask.astype(np.uint8))
    # Whatever started the tests may have set some to be ignored.
    earlier = {number: signal.signal(number, signal.SIG_DFL) for number in ENDING_SIGNALS}

    def run(line, signals=(), after=0):
        """The signals are raised once `after` results have come."""
        done = 0

        def consume(results, total):
            nonlocal done
            for _ in results:
                done += 1
                for number in signals if done == after else ():
                    signal.raise_signal(number)

        monkeypatch.setattr(import_module("gis_engine.cli.segment"), "propagate_with_progress", consume)
        with pytest.raises(SystemExit) as stop:
            main(["segment", *shlex.split(line)])
        return stop.value.code, capsys.readouterr().err

    yield run
    for number, handler in earlier.items():
        signal.signal(number, handler)


def masks(folder):
    return np.stack([read_labels(path) for path in sorted(Path(folder).iterdir())])


def printed_resume(errors):
    return errors[errors.index("--resume") : errors.index(" in place")]


@pytest.mark.parametrize("number", ENDING_SIGNALS)
def test_every_ending_signal_saves_the_work(run, number):
    assert run("clip.tif --mask 0:first.png -o out --save work.gis", [number], after=2)[0] == 128 + number
    assert toy_resume("work.gis").pending == FRAMES - 3
    assert not Path("out").exists() and signal.getsignal(number) == signal.SIG_DFL


@pytest.mark.parametrize("after", [1, 5, 6, 9])
@pytest.mark.parametrize("times", [1, 2])
def test_the_printed_resume_gives_the_unbroken_masks(run, after, times):
    assert run(f"clip.tif {PROMPTS} -o whole")[0] == 0
    assert masks("whole")[[0, 4], 5, 2].tolist() == [1, 0]
    code, errors = run(f"clip.tif {PROMPTS} -o 'my masks'", [signal.SIGINT] * times, after)
    assert code == 130
    assert run(f"clip.tif {printed_resume(errors)} -o 'my masks'")[0] == 0
    assert np.array_equal(masks("my masks"), masks("whole"))


def test_remaining_prompts_outlast_a_second_stop_and_are_applied_once(run):
    run(f"clip.tif {PROMPTS} -o whole")
    run(f"clip.tif {PROMPTS} -o out --save work.gis", [signal.SIGTERM], 1)
    again = "clip.tif --resume work.gis --save work.gis -o out"
    assert run(again, [signal.SIGTERM], 1)[0] != 0
    left = Path("work.gis.prompts.json").read_text()
    assert run(again)[0] == 0
    assert np.array_equal(masks("out"), masks("whole")) and not Path("work.gis.prompts.json").exists()
    for text, cause in ((left, "left over"), ("{", "damaged")):
        Path("work.gis.prompts.json").write_text(text)
        code, errors = run(f"{again} --overwrite")
        assert code == 1 and cause in errors


def test_an_ignored_signal_stays_ignored(run):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    assert run("clip.tif --mask 0:first.png -o out", [signal.SIGTERM], 1)[0] == 0


def test_a_cut_off_video_is_written_and_then_fails_the_command(run):
    cut(write(Path("a.mkv"), draw=grainy), 0.7)
    code, errors = run("part.mkv --click 0:1:5,5 -o out")
    assert (code, errors.count("\n")) == (1, 1)
    assert f"is cut off: only its first {len(masks('out'))} frames" in errors


def test_a_slash_marks_a_folder(run):
    assert run("clip.tif --mask 0:first.png -o out.avi/")[0] == 0
    assert len(masks("out.avi")) == FRAMES
