"""Asks Ratoon, and asks Transformers about the same token ids."""

import json

import pytest

CONTEXT = "I was charged twice for order 1182, and nobody has answered my two emails about it. " * 3
QUESTIONS = {
    "team": {
        "type": "choice",
        "instructions": "Which team should take this?",
        "criteria": {"billing": "Payments", "billing disputes": "Chargebacks", "technical support": "Bugs"},
    },
    "refund": {"type": "noul", "instructions": "Is a refund due?"},
    "anger": {"type": "score", "instructions": "How angry is it?", "criteria": ["Calm", "Cross", "Furious"]},
}


def require_device(ratoon, device):
    if device != "cpu" and "free" not in ratoon("info").stdout.partition("cuda")[2]:
        pytest.skip("no usable GPU")


def decide(ratoon, model, folder, *flags, questions=QUESTIONS, context=CONTEXT, device="cpu", env=None):
    workflow = folder / "workflow.json"
    workflow.write_text(json.dumps({"questions": questions}))
    inputs = ["--model", model, "--workflow", workflow, "--context", context, "--device", device]
    run = ratoon("decide", *inputs, "--show-prompts", *flags, env=env)
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


def load(folder, dtype="float32", device="cpu"):
    import torch
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(folder, dtype=getattr(torch, dtype)).to(device)


def log_probabilities(model, prompt):
    """Of each whole candidate after one of the result's prompts. The output head runs in float32."""
    import torch

    head = model.lm_head.weight.float()
    after = {}
    sums = []
    with torch.no_grad():
        for candidate in prompt["candidate_ids"]:
            start = tuple(candidate[:-1])
            if start not in after:
                ids = torch.tensor([[*prompt["token_ids"], *start]], device=model.device)
                states = model.model(ids).last_hidden_state[0, -len(candidate) :]
                after[start] = (states.float() @ head.T).double().log_softmax(-1).cpu()
            sums.append(after[start][range(len(candidate)), candidate].sum())
    return torch.stack(sums)


def assert_matches(result, model):
    for name, answer in result["answers"].items():
        wanted = log_probabilities(model, result["metadata"]["prompts"][name])
        assert list(answer["probabilities"].values()) == pytest.approx(wanted.softmax(0).tolist(), abs=1e-4)
        if "label_mass" in answer:
            assert answer["label_mass"] == pytest.approx(wanted.exp().sum().item(), rel=1e-3)
