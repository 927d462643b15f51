"""`gis-engine serve` as a process: its token, and Ctrl+C."""

import signal
import socket
import subprocess

import pytest

from gis_engine.cli import main
from tests.server.serving import Client, line, movie, server_process, serving


def test_the_command_makes_a_token_and_stops_quietly_in_a_round_and_an_upload(tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("GIS_TOKEN", raising=False)
    with server_process("tests.server.serving", tmp_path, stderr=subprocess.PIPE) as (server, client, _):
        video = client.add(movie(2000))
        with Client(client.base_url) as other_account:
            assert [other_account.request(method, video).status_code for method in ("GET", "DELETE")] == [401, 401]
        with pytest.raises(SystemExit):
            main(["serve", "--print-token", "--data", str(tmp_path)])
        assert client.headers["Authorization"] == f"Bearer {capsys.readouterr().out.strip()}"
        assert (tmp_path / ".gis-token").stat().st_mode & 0o077 == 0

        client.annotate(video, 0, line(1, 5))
        head = f"POST /api/videos HTTP/1.1\r\nHost: a\r\nAuthorization: {client.headers['Authorization']}\r\n"
        with client.round(video) as events, socket.create_connection(("127.0.0.1", client.base_url.port)) as upload:
            upload.sendall(f"{head}Content-Length: 999\r\n\r\nthe start".encode())
            assert [next(events)["frame"] for _ in range(5)] == [1, 2, 3, 4, 5]
            server.send_signal(signal.SIGINT)
            assert server.communicate(timeout=60)[1].strip() in ("", "Aborted!")
    assert not (tmp_path / ".gis-token").exists()
    with serving(tmp_path) as client:
        assert client.labels(video, 5)[5, 10] == 1 and client.state(video)["pending"] > 0
