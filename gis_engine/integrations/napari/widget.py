"""The dock widget. The model runs on one other thread, so that napari stays responsive."""

import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import napari
import numpy as np
from napari.layers import Image, Labels
from qtpy.QtCore import Qt, QTimer, Signal
from qtpy.QtWidgets import QComboBox, QFormLayout, QHBoxLayout, QLabel, QListWidget, QProgressBar, QPushButton, QWidget

from gis_engine import GisError, Scribble
from gis_engine.errors import InputError
from gis_engine.integrations.napari.stack import LayerVideo

if TYPE_CHECKING:
    from gis_engine import Engine
    from gis_engine.integrations.napari.work import Work

_HOW = "Brush over an object in the strokes layer, with a label for each. Use the eraser on what is not the object."
_REASONS = {
    "pending": "is not tracked yet",
    "return": "comes back",
    "jump": "jumps",
    "drop": "is suddenly doubtful",
    "cut": "is in a changed picture",
    "overlap": "follows another's object",
    "loss": "vanishes",
    "doubt": "is doubtful",
}


@lru_cache(1)
def _engine(quality: str) -> "Engine":
    from gis_engine import Engine

    return Engine(quality=quality)


class TrackWidget(QWidget):
    _call = Signal(object)  # runs a function on Qt's thread

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__()
        self._viewer, self._model_thread = napari_viewer, ThreadPoolExecutor(1, "gis-model")
        self._work: Work | None = None
        self._objects: Any = None  # the two Labels layers
        self._strokes: Any = None
        self._jobs, self._stop = 0, threading.Event()
        self._tracking = self._is_drawing = False
        self._suggested: list[Any] = []
        self._call.connect(self._run_here)

        self.image, self.first_labels, self.quality = QComboBox(), QComboBox(), QComboBox()
        self.quality.addItems(["fast", "balanced", "high"])
        self.quality.setCurrentText("balanced")
        self.start, self.track, self.undo = QPushButton("Start"), QPushButton("Track"), QPushButton("Undo")
        self.progress, self.suggestions = QProgressBar(), QListWidget()
        self.status = QLabel("Choose an image stack, and press Start.")
        self.status.setTextFormat(Qt.TextFormat.PlainText)
        self.status.setWordWrap(True)
        self._lay_out()

        self.start.clicked.connect(self._start)
        self.track.clicked.connect(self._track_or_stop)
        self.undo.clicked.connect(self._undo)
        self.suggestions.itemClicked.connect(self._go_to_suggestion)
        for event in napari_viewer.layers.events.inserted, napari_viewer.layers.events.removed:
            event.connect(self._layers_changed)
        self._list_layers()

    @property
    def busy(self) -> bool:
        return self._jobs > 0

    def hideEvent(self, event: Any) -> None:
        if not event.spontaneous():  # It is closed, not minimised. A round would keep the process alive.
            self._stop.set()

    def _lay_out(self) -> None:
        form, buttons = QFormLayout(self), QHBoxLayout()
        for name, field in ("Image", self.image), ("First labels", self.first_labels), ("Quality", self.quality):
            form.addRow(name, field)
        for button in self.start, self.track, self.undo:
            buttons.addWidget(button)
        for row in buttons, self.progress, self.status, QLabel("Frames to check"), self.suggestions:
            form.addRow(row)

    def _layers_changed(self, event: Any) -> None:
        # Not at once: napari may be in the middle of deleting several.
        QTimer.singleShot(0, self._list_layers)

    def _list_layers(self) -> None:
        layers = self._viewer.layers
        for box, kind, none in (self.image, Image, []), (self.first_labels, Labels, [None]):
            chosen = box.currentData()
            box.clear()
            for layer in [*none, *(x for x in layers if isinstance(x, kind) and x is not self._strokes)]:
                box.addItem("none" if layer is None else layer.name, layer)
                if layer is chosen:
                    box.setCurrentIndex(box.count() - 1)
        if self._work and not (self._objects in layers and self._strokes in layers):
            self._end_work()
            self.status.setText("A layer of this work was deleted. Press Start to begin again.")
        self._enable()

    def _enable(self) -> None:
        self.start.setEnabled(not self.busy and self.image.count() > 0)
        self.track.setEnabled(self._work is not None)
        self.track.setText("Stop" if self._tracking else "Track")
        self.undo.setEnabled(not self.busy and self._work is not None and self._work.session.can_undo)

    def _run_here(self, function: Callable[[], None]) -> None:
        function()

    def _submit(self, doing: str, job: Callable[[], object]) -> None:
        """Jobs run in the order given."""

        def run() -> None:
            message = _HOW
            try:
                job()
            except GisError as error:
                message = f"Error: {error}"
            except Exception as error:
                logging.getLogger(__name__).exception("%s failed", doing)
                message = f"Error: {error!r}"
            suggested = work.session.suggestions(4) if (work := self._work) and work.session.objects else []
            self._call.emit(partial(self._finish, message, [x for x in suggested if x.reason != "pending"]))

        self._jobs += 1
        self.status.setText(f"{doing}…")
        self._enable()
        self._model_thread.submit(run)

    def _finish(self, message: str, suggested: list[Any]) -> None:
        self._jobs, self._tracking, self._suggested = self._jobs - 1, self._tracking and self._jobs > 1, suggested
        self.status.setText(message)
        self.suggestions.clear()
        self.suggestions.addItems([f"Frame {t}: label {i} {_REASONS.get(why, why)}" for t, i, why in suggested])
        if self._work:
            self._objects.refresh()
            if not self.busy and not self._is_drawing:
                self._strokes.data = np.zeros_like(self._strokes.data)
        self._enable()

    def _start(self) -> None:
        image, first, quality = self.image.currentData(), self.first_labels.currentData(), self.quality.currentText()

        def open_stack() -> None:
            from gis_engine.integrations.napari.work import Work

            video = LayerVideo(image.data[0] if image.multiscale else image.data, image.rgb, image.contrast_limits)
            labels = _first_labels(first, (len(video), *video.size))
            self._call.emit(partial(self._show_work, Work(_engine(quality).open(video), labels), image))

        self._submit("Loading the model", open_stack)

    def _show_work(self, work: "Work", image: Image) -> None:
        self._end_work()
        place = {"scale": image.scale, "translate": image.translate, "affine": image.affine.affine_matrix}
        place |= {"rotate": image.rotate, "shear": image.shear}
        self._objects = self._viewer.add_labels(work.labels, name=f"{image.name} objects", opacity=0.5, **place)
        # One plane serves every frame, since a stroke is wiped once it has been read.
        plane = np.zeros_like(work.labels[0])
        self._strokes = Labels(plane, name="strokes", opacity=1, affine=_plane_to_world(self._objects))
        self._strokes.mouse_drag_callbacks.append(self._draw)
        self._viewer.add_layer(self._strokes)
        self._strokes.mode, self._strokes.brush_size = "paint", max(max(plane.shape) // 200, 2)
        self._work = work
        self.progress.reset()

    def _end_work(self) -> None:
        """Its objects layer stays, as an ordinary one."""
        work, self._work = self._work, None
        if work:
            self._stop.set()
            self._model_thread.submit(work.session.close)
            self.suggestions.clear()
            if self._strokes in self._viewer.layers:
                self._viewer.layers.remove(self._strokes)

    def _draw(self, layer: Labels, event: Any) -> Iterator[None]:
        """napari calls this at a press of the mouse, and resumes it at each move and at the release."""
        dims, work = self._viewer.dims, self._work
        if not work or layer.mode not in ("paint", "erase") or event.button != 1:
            return
        if tuple(dims.displayed) != (dims.ndim - 2, dims.ndim - 1):
            self.status.setText("Error: strokes are read only in the 2D view of height and width")
            return
        frame, path, self._is_drawing = self._current_frame(), [layer.world_to_data(event.position)], True
        yield
        while event.type == "mouse_move":
            path.append(layer.world_to_data(event.position))
            yield
        self._is_drawing, pixels = False, np.rint(path).astype(int)
        if len(inside := pixels[((pixels >= 0) & (pixels < layer.data.shape)).all(1)]) and 0 <= frame < len(
            work.labels
        ):
            label = int(layer.selected_label)
            scribble = Scribble(label, inside[:, ::-1], negative=bool(label) and layer.mode == "erase")
            self._stop.set()
            self._submit("Reading the stroke", partial(work.stroke, frame, scribble))

    def _current_frame(self) -> int:
        return round(self._objects.world_to_data(self._viewer.dims.point)[0])

    def _track_or_stop(self) -> None:
        def track(work: "Work") -> None:
            for progress in work.track():
                if stop.is_set():
                    return
                self._call.emit(partial(self._advance, *progress))

        if self._tracking:
            self._stop.set()
        elif self._work:
            self._tracking, stop = True, threading.Event()
            self._stop = stop
            self._submit("Tracking", partial(track, self._work))

    def _advance(self, frame: int, done: int, total: int) -> None:
        self.progress.setRange(0, total)
        self.progress.setValue(done)
        if self._work and frame == self._current_frame():
            self._objects.refresh()

    def _undo(self) -> None:
        if self._work:
            self._submit("Undoing", self._work.undo)

    def _go_to_suggestion(self, item: Any) -> None:
        frame, object_id, _ = self._suggested[self.suggestions.row(item)]
        self._viewer.dims.set_point(self._viewer.dims.ndim - 3, self._objects.data_to_world((frame, 0, 0))[0])
        self._strokes.selected_label = object_id


def _first_labels(layer: Labels | None, shape: tuple[int, ...]) -> np.ndarray:
    """A copy, so that the person's own layer never changes."""
    if layer is None:
        return np.zeros(shape, np.uint8)
    data = np.asarray(layer.data[0] if layer.multiscale else layer.data)
    if data.shape != shape or data.min() < 0:
        raise InputError(f"the first labels must be {list(shape)} like the image, and 0 or more")
    return data.astype(np.min_scalar_type(int(data.max())), order="C")


def _plane_to_world(layer: Labels) -> np.ndarray:
    """The affine matrix `[3, 3]` of a stack's last two axes."""
    origin, down, right = (np.array(layer.data_to_world(point))[-2:] for point in [(0, 0, 0), (0, 1, 0), (0, 0, 1)])
    return np.vstack([np.column_stack([down - origin, right - origin, origin]), [0, 0, 1]])
