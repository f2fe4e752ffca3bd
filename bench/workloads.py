"""The decide workloads, and timing them in Ratoon."""

import json
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PROGRAM = Path(__file__).resolve().parents[1] / "build" / "ratoon"


@dataclass(frozen=True)
class Workload:
    prefix: int
    branches: tuple[int, ...]

    def tokens(self, vocabulary: int, run: int) -> list[list[int]]:
        """The prefix, then each branch: the ids that `ratoon bench` uses in the same run."""
        parts = []
        for length in (self.prefix, *self.branches):
            parts.append([7919 * (run + i) % vocabulary for i in range(length)])
            run += length
        return parts


WORKLOADS = {
    "decide-one": Workload(0, (256,)),
    "decide-triage": Workload(512, (32, 40, 48, 56, 56, 64, 80, 136)),
    "decide-audit": Workload(2048, tuple(16 + 37 * i % 97 for i in range(32))),
}


def time_ratoon(program: Path, arguments: Sequence[str]) -> list[dict[str, Any]]:
    output = subprocess.check_output([str(program), "bench", *arguments, "--json"], text=True)
    return [json.loads(line) for line in output.splitlines()]


def median_ms(run: Callable[[int], object], runs: int, warm_runs: int) -> float:
    """`run` takes the run's number, and returns when the device has finished."""
    times = []
    for number in range(warm_runs + runs):
        start = time.perf_counter()
        run(number)
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times[warm_runs:])
