"""Talks to the program in tests/text/probe."""

import json
import subprocess

from hypothesis import HealthCheck, settings


def examples(count):
    """Hypothesis settings that give the same cases on every run, however busy the machine is."""
    return settings(
        max_examples=count,
        deadline=None,
        derandomize=True,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


class InputError(Exception):
    pass


class Probe:
    def __init__(self, build):
        self.process = subprocess.Popen([build / "text_probe"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate()
        assert self.process.returncode == 0

    def __call__(self, **request):
        self.process.stdin.write(json.dumps(request, default=str).encode() + b"\n")
        self.process.stdin.flush()
        reply = json.loads(self.process.stdout.readline())
        if "error" in reply:
            raise InputError(reply["error"])
        return reply["result"]
