"""Starts a server on loopback, and talks to it with as little client as can be."""

import contextlib
import http.client
import json
import re
import subprocess
import time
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

    def time_post(self, path: str, body: bytes) -> float:
        """Seconds from a request's first byte to its response's last, without the time that parsing takes."""
        request = (
            f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body
        )
        start = time.perf_counter()
        self.connection.sock.sendall(request)
        response = b""
        while True:
            response += (more := self.connection.sock.recv(1 << 16))
            end = time.perf_counter()
            head, _, rest = response.partition(b"\r\n\r\n")
            if not more or not head.startswith(b"HTTP/1.1 200"):
                raise SystemExit(f"{path}: {response!r}")
            if (length := re.search(rb"(?i)content-length: (\d+)", head)) and len(rest) >= int(length[1]):
                return end - start

    def metric(self, name: str) -> float:
        self.connection.request("GET", "/metrics")
        lines = self.connection.getresponse().read().decode().splitlines()
        return next(float(line.split()[1]) for line in lines if line.startswith(f"ratoon_{name} "))
