"""Class names, in a session and in saved work."""

import pickle
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from gis_engine.errors import InputError
from tests.toy_model import all_labels, row, toy_frames, toy_resume, toy_session


def test_a_name_stays_with_its_object():
    session, _ = toy_session(4)
    session.annotate(0, [row(1, 1), row(2, 2)])
    session.annotate(0, row(1, 3))
    before = session.snapshot()
    session.set_class(1, " 犬 ")
    session.undo()
    assert session.classes == pickle.loads(pickle.dumps(session)).classes == {1: "犬", 2: "object"}
    assert before.classes == {1: "object", 2: "object"}
    session.remove(1)
    session.annotate(0, row(1, 5))
    assert session.classes[1] == "object"
    session.undo()
    session.undo()
    assert session.classes[1] == "犬"


@pytest.mark.parametrize(
    ("object_id", "name", "cause"),
    [
        (2, "dog", "no object 2"),
        (1, " ", "some text"),
        (1, 7, "some text"),
        (1, "a\nb", "one line"),
        (1, "x" * 201, "limit"),
    ],
)
def test_a_bad_name_changes_nothing(object_id, name, cause):
    session, _ = toy_session(2)
    session.annotate(0, row(1, 1))
    with pytest.raises(InputError, match=cause):
        session.set_class(object_id, name)
    assert session.classes == {1: "object"}


def test_work_of_version_2_opens_whole_and_takes_names(tmp_path):
    """The file was written in version 2, one frame into a round that moves object 1 from row 1 to row 3."""
    path = shutil.copy(Path(__file__).parent / "format-2/toy.gis", tmp_path)
    session = toy_resume(path, toy_frames(8))
    labels = all_labels(session)
    assert (session.classes, session.pending, session.source_frames) == ({1: "object", 700: "object"}, 3, range(8))
    assert (labels[:, 5] == 700).all() and (labels[:4, 1] == 1).all() and (labels[4:6, 3] == 1).all()
    session.set_class(700, '="a" <b>')
    session.save(path, incremental=True)
    again = toy_resume(path, toy_frames(8))
    assert again.classes == {1: "object", 700: '="a" <b>'} and (all_labels(again) == labels).all()
    with closing(sqlite3.connect(path)) as file:
        assert file.execute("PRAGMA user_version").fetchone() == (3,)
