"""`ratoon generate` on a seeded model: its input, its defaults and its refusals."""

import json
import re
import subprocess

import pytest
from checkpoints import HYBRID, TINY, seeded_checkpoint
from decide_fixtures import EXAMPLES, POSITIONS
from reply_fixtures import Speaker, turns

pytest_plugins = ["decide_fixtures", "reply_fixtures"]

HELLO = ["--prompt", "Hello", "--max-tokens", 12]


@pytest.fixture
def weightless(seeded):
    """For what must be refused before the weights are opened."""
    seeded.write("model.safetensors", "not weights")
    return seeded


def called(arguments):
    call = {"type": "function", "function": {"name": "add", "arguments": arguments}}
    return {"messages": [*turns("Hi"), {"role": "assistant", "content": None, "tool_calls": [call]}]}


def test_every_form_of_a_prompt_gives_one_reply(seeded):
    wanted = seeded.generate(*HELLO, "--system", "Be brief.")
    assert (len(wanted["output_ids"]), wanted["finish_reason"]) == (12, "length")
    assert seeded.run("generate", *HELLO, "--system", "Be brief.").stdout == wanted["text"] + "\n"

    raw = (
        "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n"
    )
    results = [seeded.generate("--raw", "--prompt", raw, "--max-tokens", 12)]
    for content in ("Hello", [{"type": "text", "text": text} for text in ("Hel", "lo")]):
        messages = [{"role": "system", "content": "Be brief."}, *turns(content)]
        results.append(seeded.reply_to({"messages": messages, "model": "ignored"}, "--max-tokens", 12))
    for result in results:
        assert (result["prompt_ids"], result["output_ids"]) == (wanted["prompt_ids"], wanted["output_ids"])


def test_what_the_template_is_given(seeded):
    def shown(expression, conversation, *flags):
        seeded.write("chat_template.jinja", "{{ " + expression + " }}")
        return seeded.reply_to(conversation, "--max-tokens", 1, *flags)["prompt_ids"]

    def ids(text):
        return seeded.generate("--raw", "--prompt", text, "--max-tokens", 1)["prompt_ids"]

    for arguments in ({"a": 17}, '{"a": 17}'):
        assert shown("messages[1].tool_calls[0].function.arguments.a", called(arguments)) == ids("17")
    conversation = {"messages": turns("Hi"), "tools": [{"name": "add"}], "enable_thinking": True}
    assert shown("tools[0].name ~ enable_thinking", conversation) == ids("addTrue")
    assert shown("enable_thinking", conversation, "--no-thinking") == ids("False")
    assert shown("enable_thinking is defined", {"messages": turns("Hi")}) == ids("False")


def test_a_model_without_a_template_continues_raw_text(seeded):
    seeded.write("tokenizer_config.json", {})
    assert "no chat template" in seeded.refusal("generate", *HELLO)
    assert len(seeded.generate(*HELLO, "--raw")["output_ids"]) == 12


def test_sampling_defaults_come_from_the_checkpoint(seeded):
    def reply(*flags, **config):
        seeded.write("generation_config.json", config)
        return seeded.generate(*HELLO, *flags)["output_ids"]

    greedy, sampled = reply("--temperature", 0), reply("--temperature", 2, "--seed", 1)
    assert greedy != sampled != reply("--temperature", 2, "--seed", 2**64 - 1)
    assert reply(temperature=2) == reply(do_sample=True, top_k=1) == greedy
    assert reply("--seed", 1, do_sample=True, temperature=2, top_k=-1) == sampled
    assert reply("--seed", 1, "--top-k", 0, do_sample=True, temperature=2, top_k=1) == sampled
    for flag, value in [("--top-k", 1), ("--top-p", 1e-6), ("--min-p", 1)]:
        assert reply("--temperature", 2, flag, value) == greedy
    for name, value in [("repetition", 0.1), ("presence", -2), ("frequency", -2)]:
        assert reply(f"--{name}-penalty", value) == reply(**{f"{name}_penalty": value}) != greedy


@pytest.mark.parametrize("place", ["generation_config.json", "config.json", "tokenizer_config.json"])
def test_where_end_tokens_come_from(seeded, place):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(seeded.model / "tokenizer.json"))
    flags = [*HELLO, "--temperature", 1, "--seed", 1]
    tokens = seeded.generate(*flags)["output_ids"]
    end = next(token for token in tokens[1:] if re.fullmatch("[!-~]+", tokenizer.decode([token])))
    seeded.amend(place, eos_token_id=[end], eos_token=tokenizer.decode([end]))
    if place != "generation_config.json":
        (seeded.model / "generation_config.json").unlink()
    result = seeded.generate(*flags)
    assert (result["output_ids"], result["finish_reason"]) == (tokens[: tokens.index(end) + 1], "stop")
    assert result["text"] == tokenizer.decode(result["output_ids"][:-1], skip_special_tokens=False)


def test_a_reply_stops_at_the_end_of_the_context(seeded):
    length = len(seeded.generate(*HELLO)["prompt_ids"])
    assert "[3 tokens, " in (stderr := seeded.run("generate", *HELLO, "--max-context", length + 3).stderr)
    assert "stopped by a full context" in stderr
    assert "no room for a reply" in seeded.refusal("generate", *HELLO, "--max-context", length)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "give --prompt or --messages"),
        ("--prompt=", "--prompt: must not be blank"),
        ("--prompt a --messages b", "--prompt cannot be given together with --messages"),
        ("--prompt a --raw --no-thinking", "--raw cannot be given together with --thinking"),
        ("--messages missing.json", "missing.json: no such file"),
        ("--prompt a --draft-tokens 9", "--draft-tokens: must be a whole number from 0 to 8"),
        ("--prompt a --max-tokens 0", "--max-tokens: must be a whole number from 1"),
        ("--prompt a --temperature nan", "--temperature: must be a number from 0"),
        ("--prompt a --top-p 1,5", "--top-p: must be a number from"),
        ("--prompt a --seed -1", "--seed: must be a whole number from 0"),
        ("--prompt a --kv-cache int4", "--kv-cache: must be one of auto, fp8, tq4"),
        ("--prompt a --max-context 999999", f"--max-context: must be at most the model's {POSITIONS}"),
        ("--prompt a --mtp missing", "missing: no such file"),
    ],
)
def test_bad_usage(weightless, flags, message):
    assert message in weightless.refusal("generate", *flags.split())


@pytest.mark.parametrize(
    ("conversation", "message"),
    [
        (turns("Hi"), 'must be an object with "messages"'),
        ({}, "messages: is required"),
        ({"messages": []}, "messages: must be a non-empty array"),
        ({"messages": ["Hi"]}, "messages[0]: must be an object"),
        ({"messages": [{"role": "User", "content": "Hi"}]}, "messages[0].role: must be one of"),
        ({"messages": [{"role": "user"}]}, "messages[0].content: is required"),
        ({"messages": turns(7)}, "messages[0].content: must be a string, got 7"),
        ({"messages": turns([{"type": "image"}])}, 'messages[0].content[0].type: must be "text"'),
        ({"messages": turns("Hi"), "tools": {}}, "tools: must be an array"),
        ({"messages": turns("Hi"), "enable_thinking": "no"}, "enable_thinking: must be true or false"),
        (called("{"), "messages[1].tool_calls[0].function.arguments: invalid JSON"),
        (called("[]"), "messages[1].tool_calls[0].function.arguments: must be an object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_conversation(weightless, conversation, message):
    refusal = weightless.refusal("generate", "--messages", "-", input=json.dumps(conversation))
    assert f"standard input: {message}" in refusal


@pytest.mark.parametrize("change", [{"eos_token_id": "end"}, {"top_p": 7}, {"top_k": 1.5}, {"do_sample": 1}])
def test_a_bad_generation_config(weightless, change):
    weightless.write("generation_config.json", change)
    assert f"generation_config.json: {next(iter(change))}" in weightless.refusal("generate", *HELLO)


def test_an_mtp_head_that_is_not_one(seeded, tmp_path):
    for path in (seeded.model, seeded.model / "model.safetensors", tmp_path):
        assert 'has no tensors named "mtp.*"' in seeded.refusal("generate", *HELLO, "--mtp", path)


def test_an_mtp_file_must_hold_the_whole_head(ratoon, seeded, tmp_path):
    import numpy as np
    from safetensors.numpy import load_file, save_file

    hybrid = Speaker(ratoon, seeded_checkpoint(tmp_path / "hybrid", **HYBRID))
    trunk, width = load_file(hybrid.model / "model.safetensors"), TINY["hidden_size"]
    head = {"mtp.layers.0." + name.split(".3.")[1]: trunk[name] for name in trunk if ".layers.3." in name}
    for norm in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"):
        head[f"mtp.{norm}.weight"] = np.zeros(width, np.float32)
    head["mtp.fc.weight"] = np.eye(width, 2 * width, dtype=np.float32)
    file = tmp_path / "head.safetensors"
    flags = [*HELLO, "--mtp", file]
    save_file(head, file)
    assert hybrid.generate(*flags)["drafter"] == "mtp"
    assert "is not an MTP head that" in seeded.refusal("generate", *flags)

    save_file(trunk | head, hybrid.model / "model.safetensors")
    for missing in head:
        save_file({name: head[name] for name in head if name != missing}, file)
        assert hybrid.refusal("generate", *flags).endswith(f"lacks {missing}\n")
    hybrid.write("model.safetensors", "not weights")
    assert "lacks mtp.fc.weight" in hybrid.refusal("generate", *flags)


def test_decode_refuses_ids_outside_the_vocabulary(build, desk_model):
    size = TINY["vocab_size"]
    outside = [size, 999999, -1]
    command = [build / "decode_probe", desk_model, *map(str, [2, size - 1, *outside])]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    refusals = [f"token {token} is outside the model's vocabulary of {size}" for token in outside]
    assert lines == ["<|im_end|>", "", *refusals]


def test_the_example_agrees_with_the_command(build, seeded):
    printed = subprocess.run([build / "two_endings_example", seeded.model], capture_output=True, check=True)
    flags = ["--prompt", "Tell me a story about a fox.", "--max-tokens", 40, "--temperature", 0.8]
    texts = {seed: seeded.generate(*flags, "--device", "auto", "--seed", seed)["text"] for seed in (1, 2)}
    assert printed.stdout.decode() == "".join(f"{seed}: {text}\n" for seed, text in texts.items())


@pytest.mark.parametrize("command", ["generate", "chat"])
def test_the_manual_has_every_flag_of_the_help(ratoon, command):
    def flags_in(text):
        return set(re.findall(r"--(?:\[no-\])?[a-z][a-z-]+", text))

    manual = "".join((EXAMPLES.parent / "docs" / page).read_text() for page in ("chat.md", "decide.md"))
    assert flags_in(ratoon(command, "--help").stdout) - flags_in(manual) == set()
