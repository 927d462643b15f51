"""Who may ask, and how much they may send. It is decided before any of a body is read."""

import base64
import hmac
import ipaddress
import re
from contextlib import suppress
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gis_engine.errors import InputError
from gis_engine.server.limits import MAX_JSON_BYTES, MAX_LABEL_BYTES, MAX_PARSED_BYTES, MAX_PICTURE_BYTES
from gis_engine.server.refusals import refusal

_SAFETY_HEADERS = [
    (b"content-security-policy", b"default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"),
    (b"x-content-type-options", b"nosniff"),
]


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True)
class Access:
    """With no `token`, only this machine is served. `origins` are other sites whose pages may call the API."""

    token: str | None = None
    origins: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.token is not None and not re.fullmatch(r"[!-~]{16,}", self.token):
            raise InputError("a token needs 16 or more ASCII characters, and no spaces")
        for origin in self.origins:
            if not re.fullmatch(r"https?://[^/*\s]+", origin):
                raise InputError(f"an origin is a scheme, a host and perhaps a port, with no path; not {origin!r}")


def _given_token(headers: Headers, path: str) -> bytes:
    """X-AnyLabeling can send it only in a header of its own, and Label Studio only as a password."""
    scheme, _, given = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return given.encode()
    if scheme.lower() == "basic" and path.startswith("/label-studio/"):
        with suppress(ValueError):
            return base64.b64decode(given).partition(b":")[2]
    return headers.get("token", "").encode() if path.startswith("/v1/") else b""


class Guard:
    def __init__(self, app: ASGIApp, access: Access, upload_bytes: int) -> None:
        self._app, self._access, self._upload_bytes = app, access, upload_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers, path = Headers(scope=scope), scope["path"].removeprefix(scope.get("root_path", ""))
        limit = self._body_limit(path)
        too_large, received = f"the request is over the limit of {limit / (1 << 20):g} MiB", 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            if (received := received + len(message.get("body", b""))) > limit:
                raise HTTPException(413, too_large)
            return message

        async def send_safely(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_SAFETY_HEADERS]
            await send(message)

        answer: ASGIApp | None = self._refuse_stranger(scope, headers, path)
        if answer is None and int(headers.get("content-length", 0)) > limit:
            answer = refusal(413, too_large)
        await (answer or self._app)(scope, receive_within_limit, send_safely)

    def _body_limit(self, path: str) -> int:
        if path == "/api/videos":
            return self._upload_bytes
        if path == "/v1/video/init":
            return min(self._upload_bytes, MAX_PARSED_BYTES)
        if re.fullmatch(r"/api/videos/\w+/labels", path):
            return min(self._upload_bytes, MAX_LABEL_BYTES)
        return MAX_PICTURE_BYTES if path == "/v1/predict" or path.startswith("/label-studio/") else MAX_JSON_BYTES

    def _refuse_stranger(self, scope: Scope, headers: Headers, path: str) -> Response | None:
        token, host, origin = self._access.token, headers.get("host", ""), headers.get("origin")
        if token is None:
            # Another site can point its own name at this machine, but its pages then send that name as the host.
            peer = scope["client"][0] if scope.get("client") else "localhost"
            if not (is_loopback(peer) and is_loopback(re.sub(r":\d+$", "", host).strip("[]"))):
                return refusal(403, "this server has no token, so it answers only this machine, as the host localhost")
        # A download's address is a secret of its own, since a browser's download cannot send the token.
        if path == "/" or path.startswith(("/page/", "/downloads/")):
            return None
        if origin is None:
            # Browsers send no origin for an image or a link, but do say where it came from.
            foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        else:
            foreign = origin not in (f"http://{host}", f"https://{host}", *self._access.origins)
        if foreign:
            return refusal(403, "the request comes from another site's page: name its origin with --allow-origin")
        if token and not hmac.compare_digest(_given_token(headers, path), token.encode()):
            detail = "the token is missing or wrong: send Authorization: Bearer TOKEN"
            return refusal(401, detail, {"WWW-Authenticate": "Bearer"})
        return None
