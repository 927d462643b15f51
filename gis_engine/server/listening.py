"""The socket, and uvicorn on it."""

import asyncio
import socket

import uvicorn
from fastapi import FastAPI

from gis_engine.errors import InputError
from gis_engine.server.access import Access, is_loopback

_SECONDS_TO_FINISH = 1


def listen(host: str, port: int, access: Access) -> socket.socket:
    if access.token is None and not is_loopback(host):
        raise InputError(f"other machines can reach {host}, so it needs a token: leave out --no-token")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"cannot listen on {host}, port {port}: {error.strerror}") from error
    # Connections inherit this. Without it, a small reply can wait 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = socket.gethostname() if host in ("0.0.0.0", "::") else host
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


class _Server(uvicorn.Server):
    """uvicorn would wait for long requests, or cancel them with a traceback. Here they end as if their clients left."""

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        asyncio.get_running_loop().call_later(_SECONDS_TO_FINISH, self._hang_up)
        await super().shutdown(sockets)

    def _hang_up(self) -> None:
        for connection in list(self.server_state.connections):
            connection.transport.abort()


def http_server(app: FastAPI) -> uvicorn.Server:
    return _Server(uvicorn.Config(app, log_level="warning", ws="none"))
