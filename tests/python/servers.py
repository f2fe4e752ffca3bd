"""Starts `ratoon serve` on loopback for a test."""

import contextlib
import os
import subprocess
import tempfile
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import pytest
from scripted import scripted_checkpoint

DEVICE = os.environ.get("RATOON_TEST_DEVICE", "cpu")
ENDLESS_CALL = 1  # the number of a reply of `scripted_model`


@dataclass(frozen=True)
class Server:
    url: str
    process: subprocess.Popen
    log_file: Path

    @property
    def port(self):
        return int(self.url.rsplit(":", 1)[1])

    def log(self):
        return self.log_file.read_text(errors="backslashreplace")

    def metrics(self):
        """Each sample's value, by its name and labels."""
        with urllib.request.urlopen(f"{self.url}/metrics", timeout=30) as response:
            lines = [line.rsplit(" ", 1) for line in response.read().decode().splitlines() if line[0] != "#"]
        return {name: float(value) for name, value in lines}


@contextlib.contextmanager
def serving(build, model, *flags, env=None, status=0):
    """A ready server, which must end with `status`. That fails a test whose server met a sanitizer."""
    command = [build / "ratoon", "serve", "--model", model, "--port", 0, "--device", DEVICE, *flags]
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(
            list(map(str, command)),
            stdout=subprocess.PIPE,
            stderr=log,
            env=os.environ | (env or {}),
            text=True,
        )
        try:
            line = process.stdout.readline()
            server = Server(line.removeprefix("listening on ").strip(), process, Path(log.name))
            assert line.startswith("listening on http://"), server.log()
            yield server
            process.terminate()
            assert process.wait(60) == status, server.log()[-20000:]
        finally:
            process.kill()
            process.wait()
            process.stdout.close()


@pytest.fixture(scope="session")
def tiny_server(build, shared):
    """One server of the tiny trained hybrid, for the tests that can share it."""
    with serving(
        build, shared / "models/tiny-qwen36", "--max-context", 4096, "--cache-mb", 512, "--threads", 1
    ) as server:
        yield server


@pytest.fixture(scope="session")
def scripted_model(tmp_path_factory):
    """Needs no reference data, and has a reply that lasts for as long as a test needs."""
    endless = "So.\n</think>\n\n<tool_call>\n<function=f>\n<parameter=text>\nand so on......"
    return scripted_checkpoint(
        tmp_path_factory.mktemp("scripted"), ["A thought.\n</think>\n\nHello.", endless]
    )


@pytest.fixture(scope="session")
def scripted_server(build, scripted_model):
    with serving(build, scripted_model, "--cache-mb", 128, "--threads", 1) as server:
        yield server
