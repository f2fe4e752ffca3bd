"""Finds where one more token costs a GPU the most. Unknown flags go to `ratoon bench`."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

from workloads import PROGRAM, time_ratoon


def edges(first: int, last: int) -> Iterator[int]:
    """The lengths after which a pass is padded to a larger size, or a second pass begins."""
    while first <= last:
        yield first
        first += 1 << (first.bit_length() - 5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--up-to", type=int, default=8192)
    parser.add_argument("--program", type=Path, default=PROGRAM)
    arguments, flags = parser.parse_known_args()

    lengths = list(edges(256, arguments.up_to))
    workloads = [f"0+{length + more}" for length in lengths for more in (0, 1)]
    lines = time_ratoon(arguments.program, [*workloads, "--device", "cuda", "--runs", "11", *flags])
    times = [line["median_ms"] for line in lines]
    steps = [
        {"tokens": length, "ms": round(before, 3), "one_more_adds": round(after / before - 1, 3)}
        for length, before, after in zip(lengths, times[::2], times[1::2], strict=True)
    ]
    for step in steps:
        print(json.dumps(step))
    print(json.dumps({"worst": max(steps, key=lambda step: step["one_more_adds"])}))


if __name__ == "__main__":
    main()
