"""The engine on exports, through ONNX Runtime."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image

from gis_engine import Click, Engine, GisError
from gis_engine.evaluation.made_clips import aquarium
from gis_engine.io.images import read_frame
from gis_engine.io.masks import read_labels
from gis_engine.io.video import list_images
from gis_engine.models.blending import Blend
from gis_engine.models.sam2 import segmenter
from gis_engine.models.sam2.queries import DenseQueries
from gis_engine.runtimes import onnx_runtime
from gis_engine.runtimes.diagnosis import runtimes
from gis_engine.runtimes.manifest import read_export
from tests.runtimes.exports import PORTRAIT, SMALL, least_overlap, small_clip, two_rounds_each

EXAMPLE = Path(__file__).parents[2] / "export/track.py"


@pytest.fixture(scope="module")
def reference(weights):
    engine = Engine(weights=weights, device="cpu", quality="fast", precision="fp32")
    # With the fewer sizes of crop that an export has.
    engine._model.runtime.few_sizes = True
    return engine


@pytest.fixture(scope="module")
def exported(sam2_export):
    return Engine(weights=sam2_export, device="cpu", runtime="onnx", quality="fast")


@pytest.mark.parametrize("orientation", ["landscape", *["portrait"] * PORTRAIT])
@pytest.mark.parametrize(("name", "objects"), [("dog", 1), ("dogs-jump", 3)])
def test_two_rounds_on_a_real_clip(davis, reference, exported, name, objects, orientation):
    paths = list_images(davis / "JPEGImages/480p" / name)[:6]
    frames = np.stack([read_frame(path) for path in paths])
    truth = np.stack([read_labels(davis / "Annotations/480p" / name / f"{path.stem}.png") for path in paths])
    if orientation == "portrait":
        frames, truth = (np.ascontiguousarray(np.rot90(x, axes=(1, 2))) for x in (frames, truth))
    expected, labels = two_rounds_each([reference, exported], frames, truth)
    assert expected.max() == objects
    print(f"least IoU {(overlap := least_overlap(labels, expected)):.4f}")
    assert overlap >= 0.99


def test_two_rounds_on_a_made_clip(reference, exported, clip):
    expected, labels = two_rounds_each([reference, exported], clip.frames[:3], clip.labels[:3])
    assert least_overlap(labels, expected) >= 0.99


@pytest.mark.parametrize("neighbor", ["iap", "ldm", "ltm"])
@pytest.mark.parametrize("fish", [1, 3])
def test_the_paper_model_with_each_neighbour_module(paper_export, neighbor, fish):
    folder, weights = paper_export(neighbor)
    clip, logits = small_clip(fish), []
    for engine in Engine("paper", weights, "cpu", precision="fp32"), Engine("paper", folder, "cpu", "onnx"):
        session = engine.open(clip.frames)
        for frame in (0, 3):
            session.annotate(frame, clip.scribbles)
            list(session.propagate())
        logits.append(np.stack([session.logits(t, i) for t in (1, 2) for i in session.objects]))
    assert logits[0].std() > 0.05
    assert np.abs(logits[1] - logits[0]).mean() < (0.02 if neighbor == "iap" else 1e-3) * logits[0].std()


def test_blending_keeps_its_precision_far_from_zero(exported):
    logits = torch.linspace(-40, 40, 2 * 112 * 168).view(112, 168, 2).permute(2, 0, 1).clone()
    logits[:, 0, :2] = -1024
    arguments = logits, logits.flip(2) / 2, torch.tensor([0.3, 1])
    torch.testing.assert_close(
        exported._model.segmenter(SMALL).blend(*arguments), Blend()(*arguments), atol=1e-3, rtol=0
    )


def test_work_saved_on_torch_resumes_on_the_export(reference, exported, clip, tmp_path):
    session = reference.open(clip.frames[:2])
    session.annotate(0, clip.scribbles)
    session.save(tmp_path / "work.gis")
    resumed = exported.resume(tmp_path / "work.gis", clip.frames[:2])
    expected, labels = (np.stack([result.labels for result in each.propagate()]) for each in (session, resumed))
    assert least_overlap(labels, expected) >= 0.99


def test_the_example_tracks_without_torch(sam2_export, exported, clip, tmp_path, monkeypatch):
    for index, frame in enumerate(clip.frames[:3]):
        Image.fromarray(frame).save(tmp_path / f"{index:05d}.png")
    Image.fromarray(clip.labels[0] * 3).save(tmp_path / "mask.png")
    script = f"import runpy, sys; sys.modules['torch'] = None; runpy.run_path({str(EXAMPLE)!r}, run_name='__main__')"
    arguments = sam2_export, tmp_path / "%05d.png", tmp_path / "mask.png", tmp_path / "out"
    subprocess.run([sys.executable, "-c", script, *arguments], check=True)
    # Like the example, run every token of the whole frame.
    monkeypatch.setattr(segmenter, "SparseQueries", lambda *_: DenseQueries())
    monkeypatch.setattr(exported._model, "settings", replace(exported._model.settings, crop_grids=()))
    tracker = exported.track(clip.frames[0], clip.labels[0] * 3)
    expected = np.stack([tracker.step(frame).labels for frame in clip.frames[1:3]])
    labels = np.stack([np.array(Image.open(path)) for path in sorted((tmp_path / "out").iterdir())[1:]])
    assert least_overlap(labels, expected) >= 0.99


def test_the_files_are_valid_and_as_the_manifest_says(sam2_export):
    _, manifest = read_export(sam2_export)
    assert sorted(path.name for path in sam2_export.iterdir()) == sorted([*manifest.stages, "manifest.json"])
    for name, stage in manifest.stages.items():
        model = onnx.load(sam2_export / name)
        onnx.checker.check_model(model)
        assert {node.domain for node in model.graph.node} == {""}
        assert b"gis_engine/" not in (sam2_export / name).read_bytes()
        for values, entries in ((model.graph.input, stage.inputs), (model.graph.output, stage.outputs)):
            shapes = {x.name: [d.dim_param or d.dim_value for d in x.type.tensor_type.shape.dim] for x in values}
            assert shapes == {key: entry.shape for key, entry in entries.items()}


def test_the_files_avoid_what_jetpacks_tensorrt_lacks(sam2_export, paper_export):
    """TensorRT-RTX, which builds them in another test, has a newer parser than TensorRT 10.3."""
    flags, integers = onnx.TensorProto.BOOL, onnx.TensorProto.INT64
    lacking = {("Clip", integers), *((name, flags) for name in ("Equal", "Pad", "ScatterElements", "ScatterND"))}
    for path in [*sam2_export.glob("*.onnx"), *paper_export("ldm")[0].glob("*.onnx")]:
        graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
        types = {x.name: x.type.tensor_type.elem_type for x in (*graph.input, *graph.value_info, *graph.output)}
        types |= {x.name: x.data_type for x in graph.initializer}
        assert not lacking & {
            (node.op_type, types[node.output[0] if node.op_type != "Equal" else node.input[0]]) for node in graph.node
        }, path
        assert "CumSum" not in {node.op_type for node in graph.node}


def test_plugin_nodes_are_left_to_tensorrt(paper_export):
    folder, _ = paper_export("ldm", plugins=True)
    model = onnx.load(folder / "step-160x128.onnx")
    assert [node.op_type for node in model.graph.node if node.domain] == ["GisLocalDistance"] and not model.functions
    with pytest.raises(GisError, match="export again without --plugins"):
        Engine("paper", folder, "cpu", "onnx")


def test_too_many_objects_lose_nothing(exported):
    clip = aquarium(2, fish=4)
    session = exported.open(clip.frames)
    labels = session.annotate(0, clip.scribbles)
    with pytest.raises(GisError, match=r"at most 3 objects at once: export again with --objects 4$"):
        list(session.propagate())
    assert (session.labels(0) == labels).all()
    session.remove(4)
    assert {*list(session.propagate())[-1].labels.flat} == {0, 1, 2, 3}


def test_another_size_is_refused(paper_export, clip):
    with pytest.raises(GisError, match=r"export again with --size 320x180$"):
        Engine("paper", paper_export("ltm")[0], "cpu", "onnx").open(clip.frames)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": "sam2"}, "model is paper: ask for that, or export again with --model sam2"),
        ({"precision": "fp16"}, "export again with --precision fp16"),
        ({"weights": None}, "needs weights"),
        ({"weights": "."}, "has no manifest.json"),
        ({"provider": "npu"}, "provider must be auto, cpu, cuda, tensorrt"),
        ({"provider": "cuda"}, "does not run on device cpu"),
        ({"provider": "cpu", "runtime": "torch"}, "goes with"),
        ({"runtime": "tensorrt"}, "needs an NVIDIA GPU"),
    ],
)
def test_options_that_do_not_fit_are_refused(paper_export, options, cause):
    fitting = {"model": "paper", "weights": paper_export("ltm")[0], "device": "cpu", "runtime": "onnx"}
    with pytest.raises(GisError, match=cause):
        Engine(**fitting | options)


def edit(change):
    def damage(folder):
        content = json.loads((folder / "manifest.json").read_text())
        change(content)
        (folder / "manifest.json").write_text(json.dumps(content))

    return damage


STEP = "step-160x128.onnx"


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / STEP).unlink(), f"lacks {STEP}"),
        (lambda folder: (folder / STEP).write_bytes(b"cut"), "cut off"),
        (lambda folder: (folder / "manifest.json").write_text("[1"), "damaged"),
        (edit(lambda content: content.update(version=1)), "format version 1"),
        (edit(lambda content: content.pop("limits")), "damaged"),
        (edit(lambda content: content["stages"].pop(STEP)), f"does not list {STEP}"),
        (edit(lambda content: content["settings"].update(depth=1)), "another version"),
        (edit(lambda content: content["stages"][STEP]["inputs"]["probability"].update(dtype="float16")), "not fit"),
        (edit(lambda content: content["stages"][STEP]["inputs"]["probability"]["shape"].append(1)), "not fit"),
    ],
)
def test_a_damaged_export_says_what_to_do(paper_export, tmp_path, damage, cause):
    damage(folder := shutil.copytree(paper_export("ltm")[0], tmp_path / "copy"))
    frames = small_clip().frames
    with pytest.raises(GisError, match=f"{cause}.*export again") as error:
        Engine("paper", folder, "cpu", "onnx").track(frames[0], [Click(1, (40, 40))]).step(frames[1])
    assert "\n" not in str(error.value)


def test_a_missing_provider_is_refused(paper_export, monkeypatch):
    monkeypatch.setattr(onnx_runtime, "choose_device", lambda _: torch.device("cuda", 0))
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(GisError, match="no cuda provider"):
        Engine("paper", paper_export("ltm")[0], runtime="onnx")


@pytest.mark.filterwarnings("ignore:Specified provider")
@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine on which the CUDA provider cannot start")
def test_a_provider_that_falls_back_to_the_cpu_is_caught(paper_export):
    engine = Engine("paper", paper_export("ltm")[0], "cpu", "onnx")
    engine._model.runtime._provider = "cuda"
    engine._model.runtime._providers = lambda _: ["CUDAExecutionProvider"]
    with pytest.raises(GisError, match="cuda provider did not start, and CPUExecutionProvider would run"):
        engine.open(small_clip().frames)


@pytest.mark.gpu
@pytest.mark.parametrize("provider", ["cuda", "tensorrt"])
def test_a_gpu_provider_gives_the_cpus_masks(request, clip, provider):
    if onnx_runtime.PROVIDERS[provider] not in onnxruntime.get_available_providers():
        pytest.skip("needs onnxruntime-gpu")
    sam2_export, reference = map(request.getfixturevalue, ("sam2_export", "reference"))
    engine = Engine(weights=sam2_export, runtime="onnx", quality="fast", provider=provider)
    expected, labels = two_rounds_each([reference, engine], clip.frames, clip.labels)
    assert least_overlap(labels, expected) >= 0.98


def test_the_report_of_runtimes(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    _, onnx_line, tensorrt_line = runtimes()
    assert onnxruntime.__version__ in onnx_line and "cpu" in onnx_line
    assert tensorrt_line.endswith("pip install '.[tensorrt]'")
