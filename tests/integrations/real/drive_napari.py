"""Run by napari's Python: uses the widget with the mouse, as a person would. See `programs.napari`."""

import json
import sys
import time
from pathlib import Path

import napari
import numpy as np
from qtpy.QtCore import QEventLoop, QPoint, Qt, QTimer
from qtpy.QtTest import QTest

folder, script = Path(sys.argv[1]), json.loads(sys.argv[2])
viewer = napari.Viewer()
viewer.window.resize(1300, 800)
viewer.add_image(np.load(folder / "frames.npy"), name="clip", rgb=True, scale=(1, 2, 2), translate=(0, 30, 50))
_, widget = viewer.window.add_plugin_dock_widget("gis-engine", "Track objects")
canvas, facts = viewer.window._qt_viewer.canvas, {}


def wait(until=lambda: not widget.busy):
    loop = QEventLoop()
    while not until():
        QTimer.singleShot(20, loop.quit)
        loop.exec()
    assert not widget.status.text().startswith("Error"), widget.status.text()


def press(button):
    assert button.isEnabled()
    QTest.mouseClick(button, Qt.MouseButton.LeftButton)


def drag(layer, mode, label, frame, points):
    viewer.dims.set_current_step(0, frame)
    viewer.layers.selection.active = layer
    layer.mode, layer.selected_label = mode, label
    # Where the canvas shows each (x, y) pixel.
    world = np.array([viewer.layers["clip"].data_to_world((frame, y, x))[1:] for x, y in points])
    middle = np.array([canvas.native.height(), canvas.native.width()]) / 2
    places = middle + (world - viewer.scene.camera.center[1:]) * viewer.scene.camera.zoom
    places = [QPoint(round(x), round(y)) for y, x in places]
    QTest.mousePress(canvas.native, Qt.MouseButton.LeftButton, pos=places[0])
    for place in places[1:]:
        QTest.mouseMove(canvas.native, place, 30)
    QTest.mouseRelease(canvas.native, Qt.MouseButton.LeftButton, pos=places[-1])
    wait()


def start():
    press(widget.start)
    wait()
    QTest.qWait(200)
    began = time.perf_counter(), time.process_time()
    for label, frame, points in script["strokes"]:
        drag(viewer.layers["strokes"], "paint", label, frame, points)
    return began, viewer.layers[-2]


widget.quality.setCurrentText(script["quality"])
start()[1].visible = False  # This warms the engine up.
began, objects = start()
if not script["only_track"]:
    press(widget.track)
    wait(lambda: widget.progress.value() > 0)
    press(widget.track)  # It says Stop now.
    wait()
    facts["stopped with"] = int(objects.data.any((1, 2)).sum())
press(widget.track)
wait()
facts["seconds"] = time.perf_counter() - began[0], time.process_time() - began[1]
np.save(folder / "labels.npy", objects.data)

if not script["only_track"]:
    facts["progress"] = [widget.progress.value(), widget.progress.maximum()]
    item = widget.suggestions.item(0)
    QTest.mouseClick(
        widget.suggestions.viewport(), Qt.MouseButton.LeftButton, pos=widget.suggestions.visualItemRect(item).center()
    )
    facts["suggested"], facts["went to"] = item.text(), viewer.dims.current_step[0]
    QTest.qWait(300)
    viewer.screenshot(str(folder / "screen.png"), canvas_only=False, flash=False)
    label, frame, points = script["strokes"][0]
    (x, y), before = points[0], objects.data.copy()
    drag(viewer.layers["strokes"], "erase", label, frame, points[:1])
    facts["erased"] = bool((objects.data[frame, y - 1 : y + 2, x - 1 : x + 2] != label).any())
    press(widget.undo)
    wait()
    facts["undone"] = bool((objects.data == before).all())
    viewer.layers.remove(objects)
    wait(lambda: not widget.track.isEnabled())
    facts["after deleting"] = [layer.name for layer in viewer.layers]
(folder / "facts.json").write_text(json.dumps(facts))
viewer.close()
