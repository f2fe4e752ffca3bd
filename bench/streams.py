"""Concurrent streams over HTTP, on seeded weights in the shape of Qwen3.6-27B, without drafts."""

import argparse
import itertools
import json
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from serving import Client, listening
from workloads import PROGRAM

SHAPE = {
    "model_type": "qwen3_5_text",
    "vocab_size": 248320,
    "hidden_size": 5120,
    "intermediate_size": 17408,
    "num_hidden_layers": 64,
    "num_attention_heads": 24,
    "num_key_value_heads": 4,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 48,
    "max_position_embeddings": 262144,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "rope_theta": 1e7,
}


def write_outline(folder: Path, config: str, vocabulary: int) -> None:
    """Every token is a word and none ends a reply, so each gives one event."""
    kept = [*range(33, 127), *range(161, 173), *range(174, 256)]
    alphabet = [chr(code) for code in [*kept, *range(256, 512 - len(kept))]]
    words = [*alphabet, *(f"w{token}" for token in range(256, vocabulary))]
    bytes_stage = {"type": "ByteLevel", "add_prefix_space": False}
    model = {"type": "BPE", "vocab": {word: token for token, word in enumerate(words)}, "merges": []}
    tokenizer = {"model": model, "pre_tokenizer": bytes_stage, "decoder": bytes_stage, "added_tokens": []}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "config.json").write_text(config)


def arrivals(port: int, prompt: list[int], tokens: int) -> Iterator[float]:
    """When each event of a sampled reply comes. The sampling is what Qwen recommends."""
    sampling = {"temperature": 1, "top_k": 20, "top_p": 0.95}
    request = {"model": "any", "prompt": prompt, "max_tokens": tokens, "stream": True, **sampling}
    client = Client(port)
    try:
        for line in client.post("/v1/completions", request):
            if line.startswith(b"data: {") and json.loads(line[6:])["choices"][0]["text"]:
                yield time.perf_counter()
    finally:
        client.connection.close()


def tokens_per_second(port: int, prompts: list[list[int]], tokens: int) -> float:
    """While every stream is past its prompt and none has ended."""
    with ThreadPoolExecutor(len(prompts)) as pool:
        streams = list(pool.map(lambda prompt: list(arrivals(port, prompt, tokens)), prompts))
    start, end = max(times[0] for times in streams), min(times[-1] for times in streams)
    return sum(start < moment <= end for times in streams for moment in times) / (end - start)


def beside_a_prefill(port: int, short: list[int], long: list[int]) -> dict[str, float]:
    stream = arrivals(port, short, 1 << 20)
    times = [next(stream)]
    with ThreadPoolExecutor(1) as pool:
        prefill = pool.submit(lambda: list(arrivals(port, long, 1)))
        while not prefill.done():
            times.append(next(stream))
        prefill.result()
    gaps = [1e3 * (later - earlier) for earlier, later in itertools.pairwise(times)]
    return {
        "prefill_s": times[-1] - times[0],
        "gaps": len(gaps),
        "median_gap_ms": statistics.median(gaps),
        "p99_gap_ms": statistics.quantiles(gaps, n=100, method="inclusive")[-1],
        "longest_gap_ms": max(gaps),
    }


def memory_in_use() -> dict[str, float]:
    """All that the GPU holds, contexts included. A server gives none back while it runs."""
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return {"gpu_gib": int(subprocess.check_output(query).split()[0]) / 1024}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=PROGRAM.with_name("seeded_server"))
    parser.add_argument("--device", default="auto")
    parser.add_argument("--config", type=Path, help="the config.json of another shape")
    parser.add_argument("--streams", type=int, nargs="+", default=[1, 8, 16])
    parser.add_argument("--prompt", type=int, default=4096, help="tokens before each stream")
    parser.add_argument("--prefill", type=int, default=100_000)
    parser.add_argument("--small-card", action="store_true", help="instead, the memory of nvfp4 with drafts")
    arguments = parser.parse_args()
    config = arguments.config.read_text() if arguments.config else json.dumps(SHAPE)
    vocabulary = json.loads(config)["vocab_size"]

    def prompt(length: int = arguments.prompt) -> list[int]:
        return random.choices(range(vocabulary), k=length)

    with tempfile.TemporaryDirectory() as folder:
        write_outline(Path(folder), config, vocabulary)
        if arguments.small_card:
            with listening(
                [arguments.program, folder, arguments.device, arguments.prefill, "small-card"]
            ) as port:
                tokens = len(list(arrivals(port, prompt(arguments.prefill - 64), 64)))
                print(json.dumps({"tokens": tokens, **memory_in_use()}))
            return
        context = arguments.prefill + 4 * arguments.prompt  # the cache must hold the stream too
        with listening([arguments.program, folder, arguments.device, context]) as port:
            for count in arguments.streams:
                speed = tokens_per_second(port, [prompt() for _ in range(count)], 256)
                print(json.dumps({"streams": count, "tokens_per_second": speed}), flush=True)
            print(json.dumps(beside_a_prefill(port, prompt(), prompt(arguments.prefill))))


if __name__ == "__main__":
    main()
