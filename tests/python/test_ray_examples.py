"""The examples, which start a Ray of their own."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import urllib.request

import pyarrow.parquet as pq
from decide_fixtures import EXAMPLES
from ray_cluster import DEADLINE, eventually, free_port, own_servers, parent_of, private_environment

pytest_plugins = ["decide_fixtures"]


@contextlib.contextmanager
def started(name, *arguments):
    with private_environment() as environment:
        cores = {"RAY_OVERRIDE_RESOURCES": '{"CPU": 2}'}
        command = [sys.executable, EXAMPLES / name, *arguments]
        with subprocess.Popen(command, env=os.environ | environment | cores) as process:
            try:
                yield process
            finally:
                process.send_signal(signal.SIGINT)


def test_two_actors_leave_room_to_read_and_write_on_two_cores(desk_model, tmp_path):
    with started("ray_bulk.py", desk_model, EXAMPLES / "tickets.csv", tmp_path / "new") as process:
        assert process.wait(DEADLINE) == 0
    rows = pq.read_table(tmp_path / "new").sort_by("row").to_pydict()
    assert rows["row"] == list(range(1, len(rows["row"]) + 1)) and len(rows["row"]) > 3
    assert all(rows["team_answer"]) and not any(rows["error"])


def test_replicas_serve_until_ctrl_c(desk_model):
    port = free_port()

    def health():
        assert process.poll() is None
        with contextlib.suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health") as reply:
            return json.load(reply)

    with started("ray_serve.py", desk_model, str(port)) as process:
        assert eventually(health) == {"status": "ok"}
        eventually(lambda: len(own_servers()) == 2)
        servers = own_servers()
    eventually(lambda: not any(map(parent_of, servers)))
