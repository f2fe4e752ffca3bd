"""Times the decide workloads in Ratoon and in its peers, and prints a JSON line for each.

On a GPU: seeded weights in the shape of Qwen2.5-1.5B, in bfloat16. On the CPU: a checkpoint, in float32.
"""

import argparse
import json
import os
from pathlib import Path
from typing import Any

import torch
from compiled_pytorch import time_compiled
from copied_cache import time_copied_cache
from transformers import AutoModelForCausalLM, Qwen2Config
from workloads import PROGRAM, WORKLOADS, time_ratoon


def seeded_model() -> Any:
    shape = {"hidden_size": 1536, "intermediate_size": 8960, "num_hidden_layers": 28}
    config = Qwen2Config(**shape, num_attention_heads=12, num_key_value_heads=2, tie_word_embeddings=True)
    with torch.device("cuda"):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    # Power, and so the clock, depends on the values: draw them as Ratoon does.
    for name, parameter in model.named_parameters():
        mean = 0 if parameter.ndim == 2 or name.endswith("bias") else 1
        parameter.data.normal_(mean, parameter.shape[1] ** -0.5 if parameter.ndim == 2 else 0.1)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="+", choices=list(WORKLOADS))
    parser.add_argument("--model", help="time this checkpoint on the CPU, instead of seeded weights on a GPU")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--program", type=Path, default=PROGRAM)
    arguments = parser.parse_args()

    torch.set_num_threads(arguments.threads)
    if arguments.model:
        model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
        flags = ["--device", "cpu", "--model", arguments.model, "--threads", str(arguments.threads)]
    else:
        model = seeded_model()
        flags = ["--device", "cuda"]
    for name in arguments.workloads:
        workload = WORKLOADS[name]
        # Smaller batches pad less, so the peer's best size is worth giving beside the usual 8.
        copied = {
            size: time_copied_cache(model, workload, size, runs=5)
            for size in (1, 4, 8, 32)
            if size == 8 or size <= len(workload.branches)
        }
        peers = {"transformers_ms": copied[8], "transformers_best_batch_ms": min(copied.values())}
        if not arguments.model:
            peers["compiled_pytorch_ms"] = time_compiled(model, workload, runs=100)
        (ours,) = time_ratoon(arguments.program, [name, *flags])
        if not arguments.model:
            (in_fp8,) = time_ratoon(arguments.program, [name, *flags, "--weights", "fp8"])
            peers["ratoon_fp8_ms"] = in_fp8["median_ms"]
        line = {"workload": name, "hardware": ours["hardware"], "ratoon_ms": ours["median_ms"]} | peers
        print(json.dumps(line), flush=True)


if __name__ == "__main__":
    main()
