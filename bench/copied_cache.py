"""The usual way in Transformers: compute the prefix, then copy its cache for each padded batch."""

import copy
from typing import Any

import torch
from workloads import Workload, median_ms


def answer(model: Any, prefix: list[int], branches: list[list[int]], batch_size: int) -> list[list[float]]:
    """The probabilities of the first four tokens after each branch, shortest branch first."""
    device = model.device
    options = model.lm_head.weight[:4].float()
    cache = model.model(torch.tensor([prefix], device=device)).past_key_values if prefix else None
    branches = sorted(branches, key=len)
    answers = []
    for first in range(0, len(branches), batch_size):
        batch = branches[first : first + batch_size]
        copied = copy.deepcopy(cache)
        if copied is not None:
            copied.batch_repeat_interleave(len(batch))
        # Padding on the right needs no mask: the causal one already hides it.
        ids = torch.tensor([branch + [0] * (len(batch[-1]) - len(branch)) for branch in batch], device=device)
        states = model.model(ids, past_key_values=copied, use_cache=bool(prefix)).last_hidden_state
        last = torch.stack([state[len(branch) - 1] for state, branch in zip(states, batch, strict=True)])
        answers += (last.float() @ options.T).softmax(-1).tolist()
    return answers


def time_copied_cache(model: Any, workload: Workload, batch_size: int, runs: int) -> float:
    def run(number: int) -> None:
        prefix, *branches = workload.tokens(model.config.vocab_size, number)
        answer(model, prefix, branches, batch_size)

    with torch.inference_mode():
        return median_ms(run, runs, warm_runs=1)
