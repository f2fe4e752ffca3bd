"""Sessions from Python."""

import copy
import gc
import json
import subprocess
from unittest.mock import Mock

import numpy as np
import pytest
from decide_fixtures import EXAMPLES
from package_fixtures import ON_CPU, python
from ratoon import CapacityError, InputError, LanguageModel
from ratoon._options import Sampling

pytest_plugins = ["decide_fixtures", "package_fixtures"]

MESSAGES = [{"role": "user", "content": "Hello, hello, hello"}]
SAMPLED = {"temperature": 2, "seed": 7, "presence_penalty": 0.5, "end_tokens": []}


def started(model):
    session = model.new_session()
    session.prefill_empty(model.encode_chat(MESSAGES))
    return session


def test_a_reply_is_the_commands(ratoon, either_model, model):
    flags = ["--device", "cpu", "--json", "--max-tokens", "20", "--temperature", "1", "--seed", "3"]
    printed = json.loads(
        ratoon("generate", "--model", either_model, "--prompt", MESSAGES[0]["content"], *flags).stdout
    )
    prompt = model.encode_chat(MESSAGES)
    reply = model.new_session().generate(prompt, max_tokens=20, temperature=1, seed=3)
    assert (prompt, reply.tokens, reply.text) == (
        printed["prompt_ids"],
        printed["output_ids"],
        printed["text"],
    )
    assert (reply.finish_reason, reply.read_tokens) == (printed["finish_reason"], len(prompt))


@pytest.mark.parametrize("drafts", [0, 6, None])
def test_chunks_add_up_to_the_reply_and_split_no_character(model, drafts):
    session = started(model)
    prompt = session.tokens
    whole = model.new_session().generate(prompt, max_tokens=600, draft_tokens=0, **SAMPLED)
    assert any(127 < ord(character) < 0xFFFD for character in whole.text)
    chunks = []
    for chunk in session.decode_spec_stream(600, drafts, session.boundary, **SAMPLED):
        chunks.append(chunk)
        assert session.tokens == prompt + [token for one in chunks for token in one.tokens]
        assert chunk.boundary.position == len(session.tokens)
    assert session.tokens == prompt + whole.tokens
    assert "".join(chunk.text for chunk in chunks) == whole.text
    assert [chunk.finish_reason for chunk in chunks] == [None] * (len(chunks) - 1) + ["length"]


def test_an_end_token_is_held_but_not_spoken(model):
    session = started(model)
    tokens = session.fork().generate(session.tokens, max_tokens=9, **SAMPLED).tokens
    kept = tokens[: tokens.index(tokens[-1]) + 1]
    chunks = list(
        session.decode_spec_stream(None, 4, session.boundary, **SAMPLED | {"end_tokens": kept[-1:]})
    )
    assert (session.tokens[-len(kept) :], chunks[-1].finish_reason) == (kept, "stop")
    assert "".join(chunk.text for chunk in chunks) == model.decode(kept[:-1])


def test_streams_of_one_model_can_take_turns(model):
    first, second = started(model), started(model)
    wanted = first.fork().generate(first.tokens, max_tokens=30, **SAMPLED).tokens
    streams = [one.decode_spec_stream(30, 0, one.boundary, **SAMPLED) for one in (first, second)]
    assert [(a.tokens, b.tokens) for a, b in zip(*streams, strict=True)] == [([one], [one]) for one in wanted]


def test_append_and_cut_back_equal_a_cold_run(model):
    session, cold = started(model), model.new_session()
    stream = session.decode_spec_stream(None, 4, session.boundary, **SAMPLED)
    boundary = [next(stream) for _ in range(3)][-1].boundary
    session.prefill_append(np.array([5, 6, 7]), boundary.position, boundary)
    cold.prefill_empty(session.tokens)
    assert session.logits() == cold.logits()
    with pytest.raises(InputError, match="stale"):
        next(stream)

    assert session.truncate_or_restore(11).position == 11
    cold.prefill_empty(session.tokens)
    assert session.logits() == cold.logits()


def test_a_stream_keeps_its_session_and_its_model(either_model):
    session = started(LanguageModel.from_pretrained(either_model, **ON_CPU))
    stream = session.decode_spec_stream(5, 0, session.boundary, **SAMPLED)
    del session
    gc.collect()
    assert len(list(stream)) == 5


def test_a_full_cache_has_room_again_when_a_session_goes(either_model):
    model = LanguageModel.from_pretrained(either_model, **ON_CPU, max_context=64)
    sessions = []
    with pytest.raises(CapacityError):
        for _ in range(1000):
            sessions.append(model.new_session())
            sessions[-1].prefill_empty([1] * 64)
    del sessions[0]
    assert sessions[-1].prefill_empty([1] * 64).position == 64
    with sessions[0] as closed:
        stream = closed.decode_spec_stream(None, 0, closed.truncate_or_restore(60))
    assert model.new_session().prefill_empty([1] * 64).position == 64
    with pytest.raises(InputError, match="closed"):
        next(stream)


def test_a_copy_is_a_fork_and_boundaries_are_values(model):
    session = started(model)
    twin = copy.copy(session)
    assert twin.tokens == session.tokens
    assert len({session.boundary, session.boundary, twin.boundary}) == 2


def test_ctrl_c_after_a_pass_leaves_no_token_that_was_not_yielded(model, monkeypatch):
    session = started(model)
    stream = session.decode_spec_stream(None, 4, session.boundary, **SAMPLED)
    wanted = session.tokens + next(stream).tokens
    monkeypatch.setattr("ratoon._chat.DecodeChunk", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        next(stream)
    assert session.tokens == wanted


def test_bad_input_is_named_and_leaves_the_session_as_it_was(model):
    session = started(model)
    tokens, now = session.tokens, session.boundary
    for call, error, message in [
        (lambda: session.prefill_empty("text"), TypeError, "input_ids must be a list, not str"),
        (lambda: session.prefill_empty([1.5]), TypeError, "each of input_ids must be an integer, not float"),
        (lambda: session.prefill_empty([10**6]), InputError, "1000000"),
        (lambda: session.prefill_empty([2**40]), InputError, "each of input_ids must be from"),
        (lambda: session.prefill_append([1], 0, now), InputError, "start_pos"),
        (lambda: session.prefill_append([1], 0, 0), TypeError, "boundary must be a Boundary, not int"),
        (lambda: session.decode_spec_stream(1, 9, now), InputError, "9"),
        (lambda: session.decode_spec_stream(1, 0, started(model).boundary), InputError, "another session"),
        (lambda: session.generate(tokens, topk=1), TypeError, "did you mean 'top_k'"),
        (lambda: session.truncate_or_restore(-1), InputError, "position must be from 0"),
        (lambda: model.encode("\ud800"), InputError, "UTF-8"),
        (lambda: model.encode_chat([{"role": "user", "content": 1}]), InputError, "content"),
        *[
            (lambda name=name: session.generate(tokens, **{name: object()}), TypeError, name)
            for name in Sampling.__annotations__
        ],
    ]:
        with pytest.raises(error, match=message):
            call()
    assert session.tokens == tokens
    assert session.prefill_append([1], now.position, now).position == len(tokens) + 1


def test_the_example_says_what_the_cpp_one_does(build, desk_model):
    wanted = subprocess.run(
        [build / "two_endings_example", desk_model], capture_output=True, text=True, check=True
    )
    assert python(EXAMPLES / "two_endings.py", desk_model).stdout == wanted.stdout
