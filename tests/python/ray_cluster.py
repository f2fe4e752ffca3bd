"""Starts Ray for a test. It listens on loopback alone, and contacts nothing else."""

import contextlib
import os
import socket
import tempfile
import time
from pathlib import Path

import pytest

DEADLINE = 240


@contextlib.contextmanager
def private_environment():
    """The variables for a Ray that shares nothing with any other."""
    # Pytest's folders are too deep for the names of Ray's sockets.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as home:
        # Without this file Ray asks the clouds' metadata addresses where it is, even with statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        yield {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_ADDRESS": "local",
            # On Linux too this means loopback, and no probe of a public address to learn the machine's own.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            # A cluster would still report that its statistics are off.
            "RAY_USAGE_STATS_REPORT_URL": "",
            # Other jobs' use of the machine is no reason to kill a worker or to give up on a node.
            "RAY_memory_monitor_refresh_ms": "0",
            "RAY_health_check_timeout_ms": "60000",
            "RAY_raylet_start_wait_time_s": str(DEADLINE),
            "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": str(DEADLINE),
            "RAY_SERVE_PROXY_HEALTH_CHECK_TIMEOUT_S": str(DEADLINE),
        }


@contextlib.contextmanager
def running(*cpus):
    """A cluster with a node for each number, to which this process is connected."""
    with private_environment() as environment, pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        import ray
        from ray.cluster_utils import Cluster

        # Ray reads this variable on import, which may have come earlier.
        patch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
        assert ray.util.get_node_ip_address() == "127.0.0.1"
        cluster = Cluster()
        try:
            for count in cpus:
                cluster.add_node(num_cpus=count, include_dashboard=False, dashboard_agent_listen_port=0)
            ray.init(address=cluster.address)
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(condition):
    end = time.monotonic() + DEADLINE
    while not (result := condition()):
        assert time.monotonic() < end
        time.sleep(0.1)
    return result


def parent_of(pid):
    """None once the process has ended, whether or not it has been reaped."""
    try:
        state, parent = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:2]
    except OSError:
        return None
    return None if state == "Z" else int(parent)


def own_servers():
    """The `ratoon serve` processes that Ray has started for this one."""

    def is_own(pid):
        return pid == os.getpid() or (bool(pid) and is_own(parent_of(pid)))

    found = []
    for pid in (int(path.name) for path in Path("/proc").glob("[0-9]*")):
        with contextlib.suppress(OSError):
            if is_own(pid) and b"\0-m\0ratoon\0serve\0" in Path(f"/proc/{pid}/cmdline").read_bytes():
                found.append(pid)
    return found
