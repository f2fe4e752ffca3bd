"""Greedy replies of trained models, against those of Transformers."""

import json
import subprocess

import pytest
from reference import load, require_device
from reply_fixtures import Speaker, turns

pytest_plugins = ["reply_fixtures"]

CLOSE_MARGIN = 0.25


@pytest.fixture(scope="module")
def cases(tiny_model):
    return {case["name"]: case for case in json.loads((tiny_model / "expected.json").read_text())}


@pytest.fixture(scope="module", params=["cpu", "cuda"])
def device(request, ratoon):
    require_device(ratoon, request.param)
    return request.param


def probe(build, tiny_model, cases, *arguments):
    """Each case with its result for every number of drafts, all from one process."""
    lines = "".join(f"{case['max_new_tokens']} {json.dumps(case)}\n" for case in cases.values())
    command = [build / "reply_probe", tiny_model, *arguments]
    output = subprocess.run(command, input=lines, stdout=subprocess.PIPE, text=True, check=True).stdout
    return list(zip(cases.values(), map(json.loads, output.splitlines()), strict=True))


@pytest.fixture(scope="module")
def probed(build, tiny_model, cases, device):
    return probe(build, tiny_model, cases, device)


def assert_same_tokens(tokens, case, device):
    """A GPU's rounding may take the other token at a close step, and all that follows then differs."""
    close = [step for step, margin in enumerate(case["margins"]) if margin < CLOSE_MARGIN]
    end = close[0] if close and device != "cpu" else None
    assert tokens[:end] == case["output_ids"][:end], case["name"]


def greedy(speaker, case, *flags):
    return speaker.reply_to(case, "--temperature", 0, "--max-tokens", case["max_new_tokens"], *flags)


def test_any_number_of_drafts_gives_the_expected_tokens(probed, device):
    for case, result in probed:
        assert result["prompt_ids"] == case["prompt_ids"], case["name"]
        plain, *drafted = (reply["output_ids"] for reply in result["replies"])
        assert_same_tokens(plain, case, device)
        assert drafted == [plain] * 8, case["name"]


def test_the_first_logits(probed, device):
    for case, result in probed:
        logits = [result["logits"][token] for token in case["first_top_ids"]]
        tolerance = 1e-3 if device == "cpu" else CLOSE_MARGIN
        assert logits == pytest.approx(case["first_top_logits"], abs=tolerance), case["name"]


def test_six_drafts_take_about_as_many_passes_as_the_reference(probed, device):
    replies = [(case, result["replies"][6]) for case, result in probed]
    whole = [(case, reply) for case, reply in replies if reply["output_ids"] == case["output_ids"]]
    passes = sum(reply["verify_steps"] for _, reply in whole)
    assert passes == pytest.approx(sum(case["verify_steps_k6"] for case, _ in whole), rel=0.1)
    assert device != "cpu" or passes <= 150


def test_the_cheap_draft_head_costs_few_passes(build, tiny_model, cases, probed, device):
    if device == "cpu":
        pytest.skip("the CPU drafts with the model's own head")
    exact = probe(build, tiny_model, cases, device, "exact-draft-head")
    cheap, own = ([result["replies"][6] for _, result in results] for results in (probed, exact))
    assert [reply["output_ids"] for reply in cheap] == [reply["output_ids"] for reply in own]
    passes = [sum(reply["verify_steps"] for reply in replies) for replies in (cheap, own)]
    print(f"verify passes with the cheap head and the exact one: {passes}")
    assert passes[0] <= 1.05 * passes[1]


def test_the_command_gives_the_same(ratoon, tiny_model, probed, device):
    speaker = Speaker(ratoon, tiny_model, device)
    # A start takes seconds on a GPU.
    for index, (case, known) in enumerate(probed if device == "cpu" else probed[4:6]):
        for drafts in {6, index % 9} if device == "cpu" else {6}:
            result = greedy(speaker, case, "--draft-tokens", drafts, "--max-context", 2048)
            assert (result["prompt_ids"], result["drafter"]) == (case["prompt_ids"], "mtp")
            assert_same_tokens(result["output_ids"], case, device)
            if device == "cpu":
                text, end, _ = case["output_text"].partition("<|im_end|>")
                assert (result["text"], result["finish_reason"]) == (text, "stop" if end else "length")
                assert result["verify_steps"] == known["replies"][drafts]["verify_steps"]


def test_streamed_text_has_whole_characters(tiny):
    text = "café 你好 🚀 привет 🦊 done"
    run = tiny.run("generate", "--prompt", f"Repeat: {text}", "--no-thinking", "--temperature", 0)
    assert run.stdout == text + "\n"


def test_a_seed_gives_one_reply_for_any_number_of_drafts(ratoon, tiny_model, device):
    speaker = Speaker(ratoon, tiny_model, device)
    flags = ["--prompt", "Write some Python.", "--max-tokens", 40, "--temperature", 1, "--no-warmup"]
    plain, drafted, other = (
        speaker.generate(*flags, "--seed", seed, "--draft-tokens", drafts)["output_ids"]
        for seed, drafts in [(7, 0), (7, 5), (8, 5)]
    )
    assert plain == drafted != other


def test_an_mtp_head_from_another_file(ratoon, tiny, cases, tmp_path):
    from safetensors.torch import load_file, save_file

    trunk = {}
    for file in tiny.model.iterdir():
        if file.suffix == ".safetensors":
            trunk |= load_file(file)
        elif "safetensors" not in file.name:
            (tmp_path / file.name).symlink_to(file.resolve())
    head = {name: trunk.pop(name) for name in list(trunk) if name.startswith("mtp.")}
    save_file(trunk, tmp_path / "model.safetensors")
    save_file(head, tmp_path / "head.safetensors")

    case = cases["count-thinking"]
    wanted = greedy(tiny, case, "--draft-tokens", 6)["verify_steps"]
    for path in (None, tmp_path / "head.safetensors", tiny.model):
        result = greedy(
            Speaker(ratoon, tmp_path), case, "--draft-tokens", 6, *(["--mtp", path] if path else [])
        )
        assert (result["output_ids"], result["drafter"]) == (case["output_ids"], "mtp" if path else "ngram")
        assert (result["verify_steps"] == wanted) == bool(path)


def test_a_dense_model_with_drafts_from_its_context(ratoon, real_checkpoint):
    import torch
    from transformers import AutoTokenizer

    messages = turns("Repeat this sentence: The quick worker reads every file twice, then closes it.")
    prompt = AutoTokenizer.from_pretrained(real_checkpoint).apply_chat_template(
        messages, add_generation_prompt=True, return_dict=False
    )
    wanted = load(real_checkpoint).generate(torch.tensor([prompt]), max_new_tokens=16, do_sample=False)
    result = Speaker(ratoon, real_checkpoint).reply_to(
        {"messages": messages}, "--max-tokens", 16, "--draft-tokens", 4
    )
    assert (result["prompt_ids"], result["output_ids"]) == (prompt, wanted[0, len(prompt) :].tolist())
    assert result["accepted_tokens"] > 0
