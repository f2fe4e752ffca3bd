"""Starts a server on loopback, and talks to it with as little client as can be."""

import contextlib
import http.client
import json
import subprocess
from collections.abc import Iterator, Sequence
from typing import Any


@contextlib.contextmanager
def listening(command: Sequence[object]) -> Iterator[int]:
    """The port of a server that is ready."""
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        try:
            line = process.stdout.readline() if process.stdout else ""
            if not line:
                raise SystemExit("the server did not start")
            yield int(line.rsplit(":", 1)[1])
        finally:
            process.terminate()


class Client:
    """One connection, which is kept alive."""

    def __init__(self, port: int) -> None:
        self.connection = http.client.HTTPConnection("127.0.0.1", port)

    def post(self, path: str, body: bytes | dict[str, Any]) -> http.client.HTTPResponse:
        self.connection.request("POST", path, body if isinstance(body, bytes) else json.dumps(body).encode())
        response = self.connection.getresponse()
        if response.status != 200:
            raise SystemExit(f"{path}: {response.status} {response.read().decode()}")
        return response

    def metric(self, name: str) -> float:
        self.connection.request("GET", "/metrics")
        lines = self.connection.getresponse().read().decode().splitlines()
        return next(float(line.split()[1]) for line in lines if line.startswith(f"ratoon_{name} "))
