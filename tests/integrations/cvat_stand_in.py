"""A CVAT server with one job, on loopback.

Its routes, their parameters and the classes that check each request and reply come from cvat-sdk's client, which is
generated from CVAT's OpenAPI schema. If GIS_CVAT_SCHEMA names that schema's file, they are checked against it as well.
What the operations do follows CVAT's source: a PATCH is one transaction, and an update creates shapes that have no id.
"""

import copy
import json
import os
import re
import threading
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import yaml
from cvat_sdk.api_client import ApiClient, Configuration, models
from cvat_sdk.api_client.model_utils import validate_and_convert_types

from tests.integrations.mock_cvat import DATE

JOB, TOKEN, ORGANIZATION, PAGE_SIZE = 5, "secret-token", 3, 2
_JSON = "application/vnd.cvat+json"
_SHAPE = {"occluded": False, "outside": False, "z_order": 0, "rotation": 0.0, "attributes": []}
_ANNOTATION = {"group": 0, "source": "manual", "attributes": [], "elements": []}


class RefusalError(Exception):
    """Its arguments are a status and a detail."""


def _endpoints():
    client = ApiClient(Configuration())
    jobs = client.jobs_api
    names = "retrieve", "retrieve_data", "retrieve_data_meta", "retrieve_annotations", "partial_update_annotations"
    return {"list_labels": client.labels_api.list_endpoint, **{x: getattr(jobs, f"{x}_endpoint") for x in names}}


@cache
def _schema():
    def plain(node):
        """OpenAPI 3.0 as JSON Schema."""
        if isinstance(node, list):
            return [plain(each) for each in node]
        if not isinstance(node, dict):
            return node
        found = {key: plain(value) for key, value in node.items()}
        return {"anyOf": [found, {"type": "null"}]} if node.get("nullable") is True else found

    path = os.environ.get("GIS_CVAT_SCHEMA")
    return path and {"components": plain(yaml.safe_load(Path(path).read_text())["components"])}


def check(data, model):
    validate_and_convert_types(copy.deepcopy(data), (model,), ["body"], True, True, Configuration())
    if schema := _schema():
        import jsonschema

        jsonschema.Draft4Validator({**schema, "$ref": f"#/components/schemas/{model.__name__}"}).validate(data)


class StandIn(ThreadingHTTPServer):
    """`pictures` are image files by frame. `before(operation, query)` may change the job, or raise a `RefusalError`."""

    def __init__(self, pictures, labels, deleted=(), checks=True):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.pictures, self.labels, self.deleted, self.checks = pictures, labels, list(deleted), checks
        self.shapes, self.tracks, self.type, self.token = [], [], "annotation", TOKEN
        self.before, self.calls, self.faults = lambda operation, query: None, [], []
        self.url, self._ids, self._endpoints = f"http://127.0.0.1:{self.server_port}", count(1), _endpoints()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()
        assert not self.faults

    def draw(self, kind, frame, label_id, points, **more):
        self.shapes.append(self._stored({"type": kind, "frame": frame, "label_id": label_id, "points": points, **more}))
        return self.shapes[-1]

    def draw_track(self, kind, label_id, *key_frames):
        """Each key frame is its number, its points, and whether the object is outside."""
        shapes = [{**_SHAPE, "type": kind, "frame": t, "points": x, "outside": out} for t, x, out in key_frames]
        track = {"id": next(self._ids), "label_id": label_id, "frame": key_frames[0][0], "shapes": shapes}
        self.tracks.append(_ANNOTATION | track)

    def answer(self, method, path, query, authorization, body):
        for operation, endpoint in self._endpoints.items():
            pattern = endpoint.settings["endpoint_path"].replace("{id}", r"(\d+)")
            if endpoint.settings["http_method"] == method and (match := re.fullmatch(pattern, path)):
                assert query.keys() <= set(endpoint.attribute_map.values()), query
                for (name,), allowed in endpoint.allowed_values.items():
                    assert name not in query or query[name] in allowed.values(), query
                self.calls.append(operation)
                self.before(operation, query)
                if authorization != f"Bearer {self.token}":
                    raise RefusalError(401, "Invalid token.")
                if match.groups() not in ((), (str(JOB),)):
                    raise RefusalError(404, "Not found.")
                reply = getattr(self, operation)(query, body)
                if self.checks and isinstance(reply, dict) and (model := endpoint.settings["response_schema"]):
                    check(reply, model[0])
                return reply
        raise AssertionError(f"{method} {path} is not served")

    def retrieve(self, query, body):
        links = {"issues": {"url": self.url, "count": 0}, "labels": {"url": self.url}}
        frames = {"start_frame": min(self.pictures), "stop_frame": max(self.pictures)}
        facts = {"id": JOB, "task_id": 2, "organization": ORGANIZATION, "type": self.type, "dimension": "2d"}
        return facts | frames | links

    def retrieve_data_meta(self, query, body):
        frames = [{"name": "clip.mp4", "related_files": 0}]
        return {"chunks_updated_date": DATE, "frames": frames, "deleted_frames": self.deleted}

    def retrieve_data(self, query, body):
        assert (query["type"], query["quality"]) == ("frame", "original")
        return self.pictures[int(query["number"])]

    def list_labels(self, query, body):
        assert (query["job_id"], query["org_id"]) == (str(JOB), str(ORGANIZATION))
        stop = int(query.get("page", 1)) * PAGE_SIZE
        following = f"{self.url}/api/labels?page={stop // PAGE_SIZE + 1}" if stop < len(self.labels) else None
        return {"count": len(self.labels), "next": following, "results": self.labels[stop - PAGE_SIZE : stop]}

    def retrieve_annotations(self, query, body):
        specs = {label["id"]: label.get("attributes", []) for label in self.labels}

        def with_defaults(shape):
            given = {each["spec_id"] for each in shape["attributes"]}
            rest = [
                {"spec_id": x["id"], "value": x["default_value"]}
                for x in specs[shape["label_id"]]
                if x["id"] not in given
            ]
            return {**shape, "attributes": shape["attributes"] + rest}

        return {"version": 0, "tags": [], "shapes": [*map(with_defaults, self.shapes)], "tracks": self.tracks}

    def partial_update_annotations(self, query, body):
        if self.checks:
            check(body, models.PatchedLabeledDataRequest)
        assert body.keys() == {"shapes"} and all(shape["frame"] in self.pictures for shape in body["shapes"])
        named = [shape.get("id") for shape in body["shapes"]]
        assert query["action"] == "update" or (query["action"] == "delete" and all(named))
        assert len(set(filter(None, named))) == len([*filter(None, named)])
        added = [*map(self._stored, body["shapes"])] if query["action"] == "update" else []
        self.shapes = sorted([x for x in self.shapes if x["id"] not in named] + added, key=lambda x: x["id"])
        return {"shapes": added}

    def _stored(self, shape):
        points = [float(number) for number in shape["points"]]
        return {"id": next(self._ids), "score": 1.0, **_SHAPE, **_ANNOTATION, **shape, "points": points}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = self.command, url.path, dict(parse_qsl(url.query)), self.headers["Authorization"]
        try:
            status, reply = 200, self.server.answer(*request, json.loads(body or "{}"))
        except RefusalError as refusal:
            status, reply = refusal.args[0], {"detail": refusal.args[1]}
        except Exception as fault:
            self.server.faults.append(fault)
            status, reply = 400, {"detail": repr(fault)}
        if status is None:  # The connection breaks.
            return
        data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "image/png" if isinstance(reply, bytes) else _JSON)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_PATCH = do_GET

    def log_message(self, *arguments):
        pass
