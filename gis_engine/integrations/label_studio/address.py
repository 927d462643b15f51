"""The one Label Studio that videos are fetched from. No request can send us, or our key, anywhere else."""

from pathlib import Path, PurePosixPath

from gis_engine.errors import BackendError, InputError

_TIMEOUT_SECONDS = 30


class LabelStudio:
    """`key` is a personal access token, or a legacy token."""

    def __init__(self, url: str, key: str) -> None:
        try:
            import httpx
        except ModuleNotFoundError as error:
            raise BackendError(
                "Label Studio's backend needs httpx: in a clone, pip install '.[label-studio]'"
            ) from error
        try:
            self._base = httpx.URL(url.rstrip("/") + "/")
        except httpx.InvalidURL:
            self._base = httpx.URL()
        if self._base.scheme not in ("http", "https") or not self._base.host:
            raise InputError(f"Label Studio's address must be such as http://localhost:8080, not {url!r}")
        if not key or not (key.isascii() and key.isprintable()):
            raise InputError("set LABEL_STUDIO_API_KEY to a token from Label Studio's Account & Settings page")
        self._key = key

    def fetch(self, link: str, most_bytes: int, folder: Path) -> Path:
        """Download the video that a task names into a folder."""
        import httpx

        try:
            url, base = self._base.join(link), self._base
        except httpx.InvalidURL as error:
            raise InputError(f"the task's video is not an address: {error}") from error
        if (url.scheme, url.host, url.port) != (base.scheme, base.host, base.port) or url.userinfo:
            raise InputError(f"videos are fetched only from {base}, and this task's is elsewhere")
        suffix = PurePosixPath(url.path).suffix
        path = folder / f"video{suffix if suffix[1:].isalnum() and len(suffix) < 8 else ''}"
        try:
            with httpx.Client(timeout=_TIMEOUT_SECONDS, follow_redirects=False) as client, path.open("wb") as file:
                authorization = f"Token {self._key}"
                # A personal access token is a JWT, which buys a short-lived one.
                if self._key.count(".") == 2:
                    reply = client.post(base.join("api/token/refresh/"), json={"refresh": self._key})
                    authorization = f"Bearer {reply.raise_for_status().json()['access']}"
                with client.stream("GET", url, headers={"Authorization": authorization}) as reply:
                    for chunk in reply.raise_for_status().iter_bytes():
                        if file.tell() + len(chunk) > most_bytes:
                            raise InputError(f"the video is over the limit of {most_bytes / (1 << 20):g} MiB")
                        file.write(chunk)
        except httpx.HTTPStatusError as error:
            status = error.response.status_code
            cause = {401: ": check LABEL_STUDIO_API_KEY"}.get(status, ", a redirect" if 300 <= status < 400 else "")
            raise InputError(f"asked for the video, Label Studio answered {status}{cause}") from error
        except httpx.HTTPError as error:
            raise InputError(f"cannot fetch the video from {base}: {error}") from error
        return path
