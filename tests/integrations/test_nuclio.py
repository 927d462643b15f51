"""The function as Nuclio loads and calls it, with Nuclio's own classes."""

import base64
import json
import runpy
from pathlib import Path

import pytest

from gis_engine import Engine
from gis_engine.evaluation.metrics import region_similarity
from tests.integrations.mock_cvat import png
from tests.scenes import HEIGHT, ORANGE, WIDTH, scene

nuclio = pytest.importorskip("nuclio_sdk")
masks = pytest.importorskip("cvat_sdk.masks")
yaml = pytest.importorskip("yaml")

FOLDER = Path(__file__).parents[2] / "serverless"
PICTURE, TRUTH = scene((1, (120, 130), 50, ORANGE))
PICTURE[TRUTH == 1] = ORANGE  # A click in the middle of its rings could mean any of them.
IMAGE = base64.b64encode(png(PICTURE)).decode()


@pytest.fixture(scope="module")
def call(weights):
    spec = yaml.safe_load((FOLDER / "function.yaml").read_text())["spec"]
    module, handler = spec["handler"].split(":")
    function, context = runpy.run_path(str(FOLDER / f"{module}.py")), nuclio.Context()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GIS_WEIGHTS", str(weights))
        for variable in spec["env"]:
            patch.setenv(**variable)
        function["init_context"](context)

    def call(body):
        reply = nuclio.Response.from_entrypoint_output(json.dumps, function[handler](context, nuclio.Event(body)))
        assert reply["content_type"] == "application/json"
        return reply["status_code"], json.loads(reply["body"])

    return call


def test_clicks_and_boxes_give_masks_and_a_picture_is_encoded_once(call, monkeypatch):
    requests = [
        {"pos_points": [[120, 130]], "neg_points": [], "obj_bbox": None},
        {"pos_points": [[120, 130]], "neg_points": [[400, 50]], "obj_bbox": []},
        {"pos_points": [], "neg_points": [], "obj_bbox": [[69, 79], [172, 182]]},
    ]
    for request in requests:
        status, reply = call({"image": IMAGE, **request})
        (shape,) = reply["shapes"]
        assert (status, shape["type"], shape["attributes"]) == (200, "mask", [])
        mask = masks.decode_mask(shape["points"], image_width=WIDTH, image_height=HEIGHT)
        assert region_similarity(mask, TRUTH == 1) > 0.9
        monkeypatch.setattr(Engine, "open", None)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"not json", "must be a JSON object"),
        ({"pos_points": [[1, 1]]}, "with `image`"),
        ({"image": "é"}, "cannot read `image`"),
        ({"image": IMAGE[:400]}, "cannot read `image`"),
        ({"image": IMAGE, "pos_points": [1, 2]}, "pos_points must be a list of [x, y]"),
        ({"image": IMAGE, "neg_points": [[1, None]]}, "neg_points must be"),
        ({"image": IMAGE, "obj_bbox": [[1, 2]]}, "two corners"),
        ({"image": IMAGE, "pos_points": [[1, 2]] * 100_001}, "the limit"),
    ],
)
def test_bad_requests_get_their_cause(call, body, cause):
    status, reply = call(body)
    assert status == 400
    assert cause in reply["error"]
