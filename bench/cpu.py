"""Times Ratoon and native llama.cpp in turns on the CPU, and prints a JSON line for each comparison.

The first run compiles llama.cpp and converts the checkpoint, which takes several minutes.
"""

import argparse
import json
import os
import statistics
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from native_llama import Context, Settings
from workloads import PROGRAM, WORKLOADS, Workload, median_ms, time_ratoon

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# For each of Ratoon's --weights, the files that the peer may choose from.
PAIRS = {"auto": ("bf16", "f16"), "int8": ("q8_0",)}
TRIAGE = WORKLOADS["decide-triage"]
HELD = 512
DECODED = 32


def triage_ms(peer: Context, run: int) -> float:
    """One batch, in which every branch's sequence shares the prefix. Filling it in Python is not timed."""
    prefix, *branches = TRIAGE.tokens(peer.vocabulary, run)
    peer.keep(0)
    peer.add(prefix, 0, range(len(branches)), logits=False)
    rows = [peer.add(branch, len(prefix), [i], logits=True) for i, branch in enumerate(branches)]
    start = time.perf_counter()
    peer.run()
    for row in rows:
        peer.logits(row)
    return 1e3 * (time.perf_counter() - start)


def decode_ms(peer: Context, run: int) -> float:
    """The prompt is read once, and a later run goes back to its last token."""
    (prompt,) = Workload(HELD, ()).tokens(peer.vocabulary, 0)
    kept = HELD - 1 if run > 0 else 0
    peer.keep(kept)
    row = peer.add(prompt[kept:], kept, [0], logits=True)
    peer.run()

    def step(number: int) -> None:
        nonlocal row
        row = peer.add([int(peer.logits(row).argmax())], HELD + number, [0], logits=True)
        peer.run()

    return median_ms(step, DECODED, warm_runs=2)


@dataclass(frozen=True)
class Job:
    name: str
    flags: tuple[str, ...]  # of `ratoon bench`
    peer_ms: Callable[[Context, int], float]
    tokens: int
    sequences: int
    alternatives: tuple[dict[str, Any], ...]  # to the peer's defaults


EITHER: tuple[dict[str, Any], ...] = ({"flash_attention": False}, {"kv_type": "f32"})
JOBS = (
    Job(
        "decide-triage",
        ("decide-triage", "--runs", "1"),
        triage_ms,
        TRIAGE.prefix + sum(TRIAGE.branches),
        len(TRIAGE.branches),
        (*EITHER, *({"micro_batch": size} for size in (256, 1024))),
    ),
    Job("decode", (f"decode-27b@{HELD}", "--runs", str(DECODED)), decode_ms, HELD + DECODED + 2, 1, EITHER),
)


def compare(job: Job, weights: str, checkpoint: Path, arguments: argparse.Namespace) -> dict[str, Any]:
    def trial(settings: Settings) -> tuple[float, Context]:
        peer = Context(checkpoint, settings, arguments.threads, job.tokens, job.sequences)
        return job.peer_ms(peer, 0), peer

    # The peer keeps each change that makes it faster. Its trial is also its warm run.
    first, *files = PAIRS[weights]
    best = Settings(first)
    best_ms, peer = trial(best)
    for change in (*({"weights": file} for file in files), *job.alternatives):
        ms, other = trial(changed := replace(best, **change))
        if ms < best_ms:
            best, best_ms, peer, other = changed, ms, other, peer
        other.close()

    flags = [
        "--device",
        "cpu",
        "--model",
        str(checkpoint),
        "--weights",
        weights,
        "--threads",
        str(arguments.threads),
    ]
    ours, theirs = [], []
    for _ in range(arguments.rounds):
        theirs.append(job.peer_ms(peer, 1))
        ours += time_ratoon(arguments.program, [*job.flags, *flags])
    peer.close()
    ratoon_ms = statistics.median(line["median_ms"] for line in ours)
    return {
        "workload": job.name,
        "weights": weights,
        "hardware": ours[0]["hardware"],
        "ratoon_ms": round(ratoon_ms, 3),
        "llama_cpp_ms": round(statistics.median(theirs), 3),
        "speed": round(statistics.median(theirs) / ratoon_ms, 3),
        "llama_cpp_settings": asdict(best),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3, help="turns that each side takes")
    parser.add_argument("--program", type=Path, default=PROGRAM)
    arguments = parser.parse_args()

    checkpoint = Path(snapshot_download(MODEL, allow_patterns=["config.json", "tokenizer*", "*.safetensors"]))
    for job in JOBS:
        for weights in PAIRS:
            print(json.dumps(compare(job, weights, checkpoint, arguments)), flush=True)


if __name__ == "__main__":
    main()
