"""One job on a CVAT server, through cvat-sdk. Annotations stay plain JSON: the SDK's classes check every number."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cvat_sdk import Client
from cvat_sdk.api_client.exceptions import ApiException, OpenApiException
from cvat_sdk.core.client import AccessTokenCredentials
from cvat_sdk.core.exceptions import CvatSdkException
from cvat_sdk.core.helpers import get_paginated_collection
from urllib3.exceptions import HTTPError

from gis_engine import GisError
from gis_engine.errors import InputError

Json = dict[str, Any]

_TIMEOUT = 15, 600  # seconds to connect, and to wait for a reply
_CAUSES = {
    401: "the token is wrong or has expired: put a new one in CVAT_ACCESS_TOKEN",
    403: "this token's user may not do that, or the token is read-only",
    404: "there is no such job or frame",
}


class CvatError(GisError):
    """CVAT refused a request, or did not answer."""


class Job:
    def __init__(self, server: str, token: str, number: int) -> None:
        self.number = number
        with self._asking("reading the job"):
            self._client = Client(server, check_server_version=False)
            self._client.login(AccessTokenCredentials(token))
            self._api = self._client.api_client.jobs_api
            job = self._json(self._api.retrieve)
            if job.get("type") == "ground_truth" or job.get("dimension", "2d") != "2d":
                raise InputError(f"job {number} is a ground truth job or is not 2D, so it holds no video to follow")
            deleted = set(self._json(self._api.retrieve_data_meta)["deleted_frames"])
            labels = get_paginated_collection(
                self._client.api_client.labels_api.list_endpoint,
                return_json=True,
                org_id=job.get("organization"),
                job_id=number,
                _request_timeout=_TIMEOUT,
            )
            self.labels: dict[int, Json] = {label["id"]: label for label in labels}
            # As CVAT shows them: counted within the task.
            self.frames = [frame for frame in range(job["start_frame"], job["stop_frame"] + 1) if frame not in deleted]
            self._page = f"{self._client.api_map.host}/tasks/{job['task_id']}/jobs/{number}"

    def link(self, frame: int) -> str:
        return f"{self._page}?frame={frame}"

    def picture(self, frame: int) -> bytes:
        """An image file, from the original and not from the editor's compressed copy."""
        with self._asking(f"fetching frame {frame}"):
            return self._call(self._api.retrieve_data, type="frame", number=frame, quality="original")

    def annotations(self) -> Json:
        with self._asking("reading the annotations"):
            return self._json(self._api.retrieve_annotations)

    def patch(self, action: str, shapes: list[Json]) -> None:
        """CVAT does it in one transaction. `update` also creates the shapes that have no id."""
        with self._asking("writing the masks"):
            settings = self._api.partial_update_annotations_endpoint.settings
            self._client.api_client.call_api(
                settings["endpoint_path"],
                settings["http_method"],
                path_params={"id": self.number},
                query_params=[("action", action)],
                header_params={"Content-Type": "application/json"},
                body={"shapes": shapes},
                auth_settings=settings["auth"],
                _parse_response=False,
                _request_timeout=_TIMEOUT,
            )[1].drain_conn()

    def close(self) -> None:
        self._client.close()

    def _call(self, operation: Any, **arguments: Any) -> bytes:
        return operation(id=self.number, **arguments, _parse_response=False, _request_timeout=_TIMEOUT)[1].data

    def _json(self, operation: Any) -> Json:
        return json.loads(self._call(operation))

    @contextmanager
    def _asking(self, doing: str) -> Iterator[None]:
        place = f"{doing} failed for job {self.number}"
        try:
            yield
        except ApiException as error:
            body = error.body.decode(errors="replace") if isinstance(error.body, bytes) else error.body
            cause = _CAUSES.get(error.status) or " ".join(str(body or error.reason).split())[:200]
            raise CvatError(f"{place}: CVAT answered {error.status}: {cause}") from error
        except json.JSONDecodeError as error:
            raise CvatError(f"{place}: the reply is not JSON; is --server the address of a CVAT?") from error
        except (CvatSdkException, HTTPError, OpenApiException) as error:
            raise CvatError(f"{place}: {getattr(error, 'reason', error)}") from error
