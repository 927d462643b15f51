"""Run by X-AnyLabeling's Python: starts the program, and uses it as a person would. See `programs.xanylabeling`."""

import json
import os
import sys
import time
import traceback
from pathlib import Path

from anylabeling import app
from PyQt6.QtCore import QEventLoop, QPointF, Qt, QTimer
from PyQt6.QtTest import QTest
from PyQt6.QtWidgets import QApplication

folder, script = Path(sys.argv[1]), json.loads(sys.argv[2])


def wait(until):
    loop = QEventLoop()
    while not until():
        QTimer.singleShot(10, loop.quit)
        loop.exec()


def answer_dialog(fill):
    def attempt():
        if dialog := QApplication.activeModalWidget():
            fill(dialog)
            dialog.accept()
        else:
            QTimer.singleShot(10, attempt)

    QTimer.singleShot(0, attempt)


def press(button):
    wait(lambda: button.isVisible() and button.isEnabled())
    QTest.mouseClick(button, Qt.MouseButton.LeftButton)


def outline(view, frame, point, label):
    """One click, and then the object's name."""
    panel, canvas = view.auto_labeling_widget, view.canvas
    view.file_list_widget.setCurrentRow(frame)
    if not panel.auto_labeling_mode or panel.auto_labeling_mode.shape_type != "point":
        press(panel.button_add_point)
    place = ((QPointF(*point) + canvas.offset_to_center()) * canvas.scale).toPoint()
    QTest.mouseMove(canvas, place)
    QTest.mouseClick(canvas, Qt.MouseButton.LeftButton, pos=place)
    wait(lambda: any(shape.label == "AUTOLABEL_OBJECT" for shape in canvas.shapes))
    answer_dialog(lambda dialog: dialog.edit.setText(label))
    press(panel.button_finish_object)


def use(window):
    view = window.labeling_widget.view
    panel, models = view.auto_labeling_widget, view.auto_labeling_widget.remote_server_select_combobox
    window.resize(1400, 850)
    wait(lambda: view.filename)
    view.toggle_auto_labeling_widget()
    answer_dialog(
        lambda dialog: (dialog.url_input.setText(script["url"]), dialog.api_key_input.setText(script["token"]))
    )
    panel.on_model_selected("CVHub", next(name for name in panel.model_info if "remote_server" in name))
    wait(models.count)
    QTest.qWait(300)
    began = time.perf_counter(), time.process_time()
    for label, frame, point in script["objects"]:
        outline(view, frame, point, label)
        answer_dialog(lambda dialog: dialog.from_input.setValue(1))
        view.actions.run_all_images.trigger()
        wait(lambda: not view._batch_processing_active)
    seconds = time.perf_counter() - began[0], time.process_time() - began[1]
    (folder / "facts.json").write_text(json.dumps({"seconds": seconds}))
    if script["picture"]:
        models.setCurrentIndex(1)
        outline(view, *script["picture"][1:], script["picture"][0])
    view.file_list_widget.setCurrentRow(len(view.image_list) - 1)
    QTest.qWait(300)
    window.grab().save(str(folder / "screen.png"))


def run(window):
    try:
        use(window)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def start_when_shown(real_exec=QApplication.exec):
    window = next(each for each in QApplication.topLevelWidgets() if hasattr(each, "labeling_widget"))
    QTimer.singleShot(0, lambda: run(window))
    return real_exec()


QApplication.exec = staticmethod(start_when_shown)
options = ["--no-auto-update-check", "--autosave", "--nodata", "--work-dir", str(folder)]
sys.argv = ["xanylabeling", *options, "--filename", str(folder / "frames")]
app.main()
