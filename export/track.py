"""Track the objects of one mask through a clip, from an export of SAM 2.1 and with no torch.

    pip install numpy onnxruntime opencv-python-headless pillow
    python track.py EXPORT CLIP FIRST_MASK.png OUT

CLIP is a video file, or a pattern such as frames/%05d.jpg. OUT, a new folder, gets one indexed PNG a frame.
K is the number of objects. A stage's outputs carry the names of the inputs that they feed, after `new.`.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
from PIL import Image

Tensors = dict[str, np.ndarray]
onnxruntime.set_default_logger_severity(3)


def under(prefix: str, tensors: Tensors) -> Tensors:
    return {name.removeprefix(prefix): x for name, x in tensors.items() if name.startswith(prefix)}


def resize(picture: np.ndarray, height: int, width: int) -> np.ndarray:
    """By halves at most, so that every pixel counts."""
    if picture.shape[0] > 2 * height + 1 or picture.shape[1] > 2 * width + 1:
        picture = resize(picture, min(picture.shape[0], 2 * height), min(picture.shape[1], 2 * width))
    return cv2.resize(picture, (width, height))


class Tracker:
    def __init__(self, folder: Path, provider: str, frame: np.ndarray, labels: np.ndarray) -> None:
        manifest = json.loads((folder / "manifest.json").read_text())
        if (manifest["version"], manifest["model"].split("-")[0]) != (3, "sam2"):
            raise SystemExit("expected an export of SAM 2.1, in format version 3")
        self.ids = np.union1d(labels, [0]).astype(np.uint8)
        if not 1 <= len(self.ids) - 1 <= (most := manifest["limits"]["objects"][-1]) or labels.shape != frame.shape[:2]:
            raise SystemExit(f"the mask must be indexed, have the clip's size, and hold 1 to {most} objects")
        aspect = frame.shape[0] / frame.shape[1]
        self.size = height, width = min(manifest["sizes"], key=lambda size: abs(np.log(size[0] / size[1] / aspect)))
        files = {name: f"{name}-{width}x{height}.onnx" for name in ("encode", "condition", "step", "remember")}
        self.sessions = {x: onnxruntime.InferenceSession(folder / files[x], providers=[provider]) for x in files}
        if self.sessions["step"].get_providers()[0] != provider:
            raise SystemExit(f"{provider} did not start")

        features = self.encode(frame)
        masks = [resize((labels == i).astype(np.float32), height, width)[None] >= 0.5 for i in self.ids[1:]]
        banks = [self.run("condition", features | {"mask": mask}) for mask in masks]
        self.state = {name: np.concatenate([bank[name] for bank in banks]) for name in banks[0]}
        every_token = np.tile(np.arange(height * width // 16**2, dtype=np.int64), (len(masks), 1))
        self.state |= {"queries.tokens": every_token, "queries.row_of": every_token}
        self.state["queries.bias"] = np.zeros(every_token.shape, np.float32)

    def run(self, stage: str, tensors: Tensors) -> Tensors:
        session = self.sessions[stage]
        results = session.run(None, {each.name: tensors[each.name] for each in session.get_inputs()})
        return under("new.", {each.name: x for each, x in zip(session.get_outputs(), results, strict=True)})

    def encode(self, frame: np.ndarray) -> Tensors:
        return self.run("encode", {"image": resize(frame, *self.size)[None]})

    def step(self, frame: np.ndarray) -> np.ndarray:
        """RGB `[height, width, 3]` -> labels `[height, width]`."""
        self.state |= self.encode(frame)
        self.state |= under("prediction.", self.run("step", self.state))
        self.state |= self.run("remember", self.state)  # `reliability.score` [K] is now each object's R-score
        logits = [cv2.resize(plane, frame.shape[1::-1]) for plane in self.state["logits"]]
        return self.ids[np.argmax([np.zeros_like(logits[0]), *logits], 0)]


def read_frames(clip: str) -> Iterator[np.ndarray]:
    capture = cv2.VideoCapture(clip)
    if not capture.isOpened():
        raise SystemExit(f"cannot read {clip}")
    while (picture := capture.read()[1]) is not None:
        yield cv2.cvtColor(picture, cv2.COLOR_BGR2RGB)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("export", "clip", "mask", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--provider", default="CPUExecutionProvider")
    options = parser.parse_args()
    if options.out.exists():
        raise SystemExit(f"{options.out} exists")
    mask, frames = Image.open(options.mask), read_frames(str(options.clip))
    tracker = Tracker(options.export, options.provider, next(frames), np.array(mask))
    options.out.mkdir(parents=True)
    mask.save(options.out / "00000.png")
    for number, frame in enumerate(frames, 1):
        mask.frombytes(tracker.step(frame).tobytes())  # keeps the palette
        mask.save(options.out / f"{number:05d}.png")


if __name__ == "__main__":
    main()
