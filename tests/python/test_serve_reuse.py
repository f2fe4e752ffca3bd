"""Prefix reuse as the openai SDK sees it, with Transformers' prompts as the reference."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from checkpoints import seeded_checkpoint
from dialects import openai_client
from servers import serving

pytest_plugins = ["reply_fixtures"]

OPENING = 5  # tokens in "<|im_start|>assistant\n<think>\n"
TOOLS = [
    {
        "type": "function",
        "function": {"name": "add", "description": "Adds.", "parameters": {"type": "object"}},
    }
]


class Client:
    """One tenant of a server."""

    def __init__(self, server, tokenizer, hybrid, salt):
        self.sdk = openai_client(server)
        self.tokenizer, self.hybrid, self.salt = tokenizer, hybrid, salt
        [self.opener] = tokenizer.encode("<|im_start|>")
        self.sent = []

    def reply(self, messages, max_tokens=1, salt="", tools=None):
        return self.sdk.chat.completions.create(
            model="any",
            messages=messages,
            tools=tools or openai.omit,
            max_tokens=max_tokens,
            temperature=0,
            extra_body={"cache_salt": self.salt + salt},
        )

    def cached(self, messages, **options):
        return self.reply(messages, **options).usage.prompt_tokens_details.cached_tokens

    def check_reuse(self, messages, tools=None):
        """Sends the messages, and returns how many tokens were reused, which must be all that can be.

        A dense model goes on from the first changed token, a hybrid at least from the start of its message.
        """
        text = self.tokenizer.apply_chat_template(
            with_parsed_arguments(messages), tools=tools, add_generation_prompt=True, tokenize=False
        )
        tokens = self.tokenizer.encode(text)
        shared = max((shared_length(tokens[:-1], sent) for sent in self.sent), default=0)
        self.sent.append(tokens)

        usage = self.reply(messages, tools=tools).usage
        cached = usage.prompt_tokens_details.cached_tokens
        assert usage.prompt_tokens == len(tokens)
        if self.hybrid:
            turn = max((i for i in range(shared) if tokens[i] == self.opener), default=0)
            assert turn <= cached <= shared
        else:
            assert cached == shared
        return cached


def shared_length(a, b):
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def with_parsed_arguments(messages):
    messages = json.loads(json.dumps(messages))
    for call in (call for message in messages for call in message.get("tool_calls", [])):
        call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    return messages


def say(role, content):
    return {"role": role, "content": content}


def numbers(first, count):
    return " ".join(map(str, range(first, first + count)))


def tool_turn(i, reasoning):
    call = {
        "id": f"call_{i}",
        "type": "function",
        "function": {"name": "add", "arguments": json.dumps({"a": i})},
    }
    thought = {"reasoning_content": f"I should add {i}."} if reasoning else {}
    return [
        say("assistant", "") | {"tool_calls": [call]} | thought,
        say("tool", str(i)) | {"tool_call_id": call["id"]},
    ]


@pytest.fixture(scope="module")
def tokenizer(tiny_model):
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast(
        tokenizer_file=str(tiny_model / "tokenizer.json"),
        chat_template=(tiny_model / "chat_template.jinja").read_text(),
    )


@pytest.fixture(scope="module")
def dense_model(tiny_model, tokenizer, tmp_path_factory):
    """Random weights, with the hybrid's tokenizer and template."""
    folder = seeded_checkpoint(tmp_path_factory.mktemp("dense"), vocab_size=len(tokenizer))
    for name in ["tokenizer.json", "chat_template.jinja"]:
        shutil.copyfile(tiny_model / name, folder / name)
    return folder


@pytest.fixture(scope="module")
def dense_server(build, dense_model):
    with serving(build, dense_model, "--cache-mb", 64) as server:
        yield server


@pytest.fixture(params=["tiny_server", "dense_server"])
def client(request, tokenizer):
    server = request.getfixturevalue(request.param)
    return Client(server, tokenizer, hybrid=request.param == "tiny_server", salt=request.node.name)


@pytest.mark.parametrize("reasoning", [True, False])
@pytest.mark.parametrize("turn_by_turn", [True, False])
def test_a_new_query_recomputes_only_the_tool_loop_that_it_rewrites(client, turn_by_turn, reasoning):
    messages = [
        say("system", "Be brief."),
        say("user", "Hello"),
        say("assistant", "Hi."),
        say("user", "Add them."),
    ]
    for i in range(30):
        if turn_by_turn:
            client.check_reuse(messages, TOOLS)
        messages += tool_turn(i, reasoning)
    client.check_reuse(messages, TOOLS)

    cached = client.check_reuse([*messages, say("assistant", "Done."), say("user", "Again.")], TOOLS)
    # The template has dropped the loop's think blocks. The line end before the first of them is unchanged.
    before = client.tokenizer.decode(client.sent[-1][:cached])
    assert before.endswith("Add them.<|im_end|>\n" + ("" if client.hybrid else "<|im_start|>assistant\n"))


def test_a_system_message_is_shared(client):
    system = say("system", numbers(100, 80))
    length = len(client.tokenizer.encode(f"<|im_start|>system\n{system['content']}<|im_end|>\n"))
    assert length >= 300
    assert client.check_reuse([system, say("user", "Hello")]) == 0
    assert client.check_reuse([system, say("user", "Count from 1 to 5.")]) == length + (
        0 if client.hybrid else 3
    )


def test_alternating_conversations_both_stay_cached(client):
    conversations = [[say("system", numbers(first, 20))] for first in (100, 500)]
    for turn in range(4):
        for messages in conversations:
            messages.append(say("user", f"Remember: the code is {turn}."))
            cached = client.check_reuse(messages)
            if turn > 0:  # all of this conversation's last prompt but the reply's opening, or its "<think>\n"
                assert cached == len(client.sent[-3]) - (OPENING if client.hybrid else 2)
            messages.append(say("assistant", "Noted."))


def test_a_late_system_message_keeps_the_prefix(client):
    messages = [say("system", "Be brief."), say("user", "Add them."), *tool_turn(0, reasoning=True)]
    first = client.reply(messages).usage.prompt_tokens
    # It takes the place of the reply's opening. Both start with <|im_start|>.
    assert client.cached([*messages, say("developer", "Hurry.")]) == first - OPENING + (
        0 if client.hybrid else 1
    )


def test_a_salt_separates_tenants(client):
    messages = [say("user", numbers(100, 20))]
    length = client.reply(messages, salt="a").usage.prompt_tokens
    assert client.cached(messages, salt="b") == 0
    assert length - OPENING <= client.cached(messages, salt="a") < length


@pytest.mark.parametrize(("model", "megabytes"), [("tiny_model", 32), ("dense_model", 2)])
def test_the_least_recently_used_is_evicted(request, build, tokenizer, model, megabytes):
    with serving(
        build, request.getfixturevalue(model), "--cache-mb", megabytes, "--max-context", 512
    ) as server:
        client = Client(server, tokenizer, model == "tiny_model", salt="")
        messages = [say("user", numbers(100, 40))]
        length = client.reply(messages, salt="used").usage.prompt_tokens
        client.reply(messages, salt="unused")
        for i in range(30):
            client.reply(messages, salt=str(i))
            assert client.cached(messages, salt="used") >= length - OPENING
        assert client.cached(messages, salt="29") >= length - OPENING
        assert client.cached(messages, salt="unused") == 0


def test_greedy_replies_are_the_same_cold_cached_and_concurrent(client):
    questions = [
        "Tell me a story about a fox.",
        "Write some Python.",
        "Count from 3 to 30.",
        "Repeat: café 你好 🚀",
    ]

    def ask(question, salt):
        reply = client.reply([say("system", "Be brief."), say("user", question)], max_tokens=40, salt=salt)
        said = reply.choices[0].model_dump(), reply.usage.completion_tokens
        return said, reply.usage.prompt_tokens_details.cached_tokens

    cold, reused = zip(*(ask(question, question) for question in questions), strict=True)
    assert not any(reused)
    cached, reused = zip(*(ask(question, question) for question in questions), strict=True)
    assert all(reused)
    assert cached == cold
    # Some are cached, some cold, and some share a prefix that is still being computed.
    salts = [*questions, *map(str, range(4)), *["together"] * 8]
    with ThreadPoolExecutor(16) as pool:
        assert tuple(said for said, _ in pool.map(ask, questions * 4, salts)) == cold * 4
