"""What only one dialect has, and bad requests."""

import copy
import http.client
import json

import pytest
import typesafe_sdk
from dialects import Chat, Messages, Responses, anthropic_client, openai_client
from hypothesis import given, settings
from hypothesis import strategies as st

PLAIN = {"temperature": 0, "chat_template_kwargs": {"enable_thinking": False}}
OSLO = {"role": "user", "content": "What is the weather in Oslo?"}
HELLO = {"role": "user", "content": "Hello"}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "get_weather", "description": "Get the weather in a city.", "parameters": SCHEMA}


def post(server, route, body):
    """The status and the text of the response."""
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=120)
    try:
        connection.request("POST", f"/v1/{route}", json.dumps(body), {"Content-Type": "application/json"})
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def test_one_list_of_models_suits_three_clients(tiny_server):
    (model,) = openai_client(tiny_server).models.list()
    assert model.id.endswith("tiny-qwen36") and model.max_model_len == 4096
    for client in [openai_client(tiny_server), anthropic_client(tiny_server)]:
        assert (
            [each.id for each in client.models.list()]
            == [client.models.retrieve("any/name").id]
            == [model.id]
        )
    listed = typesafe_sdk.TypeSafeClient(base_url=tiny_server.url, api_key="none").models.list()
    assert [each.name for each in listed.models] == [model.id]


def test_logprobs_agree_between_dialects(tiny_server, shared):
    cases = json.loads((shared / "models/tiny-qwen36/expected.json").read_text())
    case = next(case for case in cases if case["name"] == "split-characters")
    client, common = openai_client(tiny_server), {"model": "any", "extra_body": PLAIN}
    request = {"messages": case["messages"], "logprobs": True, "top_logprobs": 2, **common}
    choice = client.chat.completions.create(**request).choices[0]
    tokens = choice.logprobs.content
    assert b"".join(bytes(token.bytes) for token in tokens).decode() == choice.message.content
    margins = [token.logprob - token.top_logprobs[1].logprob for token in tokens]
    assert margins == pytest.approx(case["margins"][:-1], abs=0.25)

    chunks = [chunk.choices[0] for chunk in client.chat.completions.create(**request, stream=True)]
    streamed = [token for chunk in chunks if chunk.logprobs for token in chunk.logprobs.content]
    reply = client.responses.create(
        input=case["messages"], include=["message.output_text.logprobs"], top_logprobs=2, **common
    )
    for others in [streamed, reply.output[0].content[0].logprobs]:
        assert [(t.bytes, len(t.top_logprobs)) for t in others] == [(t.bytes, 2) for t in tokens]
    text = client.completions.create(prompt=case["prompt_ids"], logprobs=2, max_tokens=99, **common).choices[
        0
    ]
    assert (text.text, text.logprobs.tokens) == (choice.message.content, [token.token for token in tokens])
    assert text.logprobs.token_logprobs == pytest.approx([token.logprob for token in tokens], abs=0.01)
    assert text.logprobs.text_offset[-1] == len(text.text) - len(tokens[-1].token)


def test_a_completion_continues_its_prompt(tiny_server):
    prompt = (
        "<|im_start|>user\nCount from 7 to 40.<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n7, 8,"
    )
    create = openai_client(tiny_server).completions.create
    whole = create(model="any", prompt=[prompt], temperature=0)
    assert whole.choices[0].text.startswith(" 9, 10, 11")
    assert (whole.choices[0].finish_reason, whole.usage.completion_tokens) == ("length", 16)
    # The client's type wrongly requires a finish_reason of every chunk.
    _, stream = post(tiny_server, "completions", {"prompt": prompt, "temperature": 0, "stream": True})
    *chunks, last = [line.removeprefix("data: ") for line in stream.splitlines() if line]
    assert "".join(json.loads(chunk)["choices"][0]["text"] for chunk in chunks) == whole.choices[0].text
    assert last == "[DONE]"


@pytest.mark.parametrize(("dialect", "mark"), [(Messages, {}), (Chat, {"prefix": True})])
def test_a_begun_reply_is_continued(tiny_server, dialect, mark):
    messages = [
        {"role": "user", "content": "Count from 3 to 9."},
        {"role": "assistant", "content": "3, 4, 5", **mark},
    ]
    assert dialect(tiny_server, messages).ask().content == ", 6, 7, 8, 9"


def test_the_billing_header_does_not_break_reuse(tiny_server):
    def ask(*texts):
        return Messages(tiny_server, [HELLO]).ask(
            system=[{"type": "text", "text": t} for t in texts], max_tokens=1
        )

    rules = "Answer with care, and count well. " * 20
    first, second = (
        ask(f"x-anthropic-billing-header: cc_version=2.1; cch={n};", rules) for n in ("a1f", "07c3e")
    )
    assert first == second == ask(rules)
    assert second.cached_tokens >= second.prompt_tokens - 8


def test_counted_tokens_are_the_prompts(tiny_server):
    count = anthropic_client(tiny_server).beta.messages.count_tokens
    tools = [{"name": WEATHER["name"], "description": WEATHER["description"], "input_schema": SCHEMA}]
    hosted = {"type": "web_search_20250305", "name": "web_search"}
    counted = count(model="any", messages=[OSLO], tools=[*tools, hosted], thinking={"type": "disabled"})
    assert (
        counted.input_tokens
        == Messages(tiny_server, [OSLO], tools=[{"function": WEATHER}]).ask().prompt_tokens
    )
    assert count(model="any", messages=[{"role": "user", "content": "fox 1 " * 4000}]).input_tokens > 4096


@pytest.mark.parametrize(
    ("dialect", "image"),
    [
        (Chat, {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}),
        (Responses, {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}),
        (
            Messages,
            {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}},
        ),
    ],
)
def test_an_image_becomes_a_placeholder(tiny_server, dialect, image):
    def ask(content):
        chat = dialect(tiny_server, [OSLO], tools=[{"function": WEATHER}])
        chat.give([(chat.ask().call_ids[0], content)])
        chat.history.append({"role": "user", "content": content})
        return chat.ask(max_tokens=4)

    assert ask([image]) == ask("[image omitted: this model reads only text]")


def test_a_free_form_tool_takes_and_returns_text(tiny_server):
    create = openai_client(tiny_server).responses.create
    tools = [
        {"type": "web_search"},
        {"type": "custom", "name": "get_weather", "description": WEATHER["description"]},
    ]
    (call,) = create(model="any", input=[OSLO], tools=tools, extra_body=PLAIN).output
    assert (call.type, call.name, call.input) == ("custom_tool_call", "get_weather", "Oslo")
    result = {"type": "custom_tool_call_output", "call_id": call.call_id, "output": "sunny"}
    assert (
        create(model="any", input=[OSLO, call, result], tools=tools, extra_body=PLAIN).output_text
        == "Result: sunny"
    )


def test_a_streamed_overflow_is_a_failed_response(tiny_server):
    status, stream = post(tiny_server, "responses", {"input": "fox 1 " * 4000, "stream": True})
    last = json.loads(stream.rsplit("data: ", 1)[1])
    assert (status, last["type"]) == (200, "response.failed")
    assert last["response"]["error"]["code"] == "context_length_exceeded"


def test_json_object_gives_an_object(tiny_server):
    answer = Chat(tiny_server, [HELLO]).ask(response_format={"type": "json_object"}, max_tokens=8)
    assert answer.content.lstrip().startswith("{")


def test_broken_arguments_in_the_history_are_no_error(tiny_server):
    call = {"id": "a", "type": "function", "function": {"name": "get_weather", "arguments": '{"city": "Os'}}
    chat = Chat(
        tiny_server, [OSLO, {"role": "assistant", "tool_calls": [call]}], tools=[{"function": WEATHER}]
    )
    chat.give([("a", "sunny")])
    assert chat.ask().content == "Result: sunny"


@pytest.mark.parametrize(
    ("route", "body", "words"),
    [
        ("chat/completions", {"messages": [HELLO], "n": 2}, "n: is not supported"),
        ("chat/completions", {"messages": [HELLO], "logit_bias": {"5": 1}}, "logit_bias: is not supported"),
        ("chat/completions", {"messages": [HELLO, {"role": "cat"}]}, "messages[1].role: must be system,"),
        (
            "chat/completions",
            {"messages": [HELLO], "max_tokens": 0.5},
            "max_tokens: must be an integer of at least 1",
        ),
        (
            "chat/completions",
            {"messages": [HELLO], "temperature": -1, "stream": True},
            "temperature must be from 0",
        ),
        ("chat/completions", {"messages": [HELLO], "tool_choice": "required"}, "tool_choice"),
        ("chat/completions", {"messages": [{"role": "user", "text": "a"}]}, "[0].content: is required"),
        ("responses", {"input": [{"role": "user", "text": "a"}]}, "input[0].content: is required"),
        ("chat/completions", [], "request: must be an object, got []"),
        ("completions", {"prompt": "a", "echo": True}, "echo: is not supported"),
        ("completions", {"prompt": ["a", "b"]}, "prompt: must be one prompt"),
        (
            "responses",
            {"input": "a", "previous_response_id": "resp_1"},
            "previous_response_id: is not supported",
        ),
        ("responses", {"input": [{"type": "item_reference", "id": "a"}]}, "input[0]: is not supported"),
        ("messages", {"messages": [HELLO], "tools": [{"type": "function"}]}, "tools[0]: is in OpenAI's form"),
        (
            "chat/completions",
            {"messages": [HELLO], "tools": [{"name": "f", "input_schema": SCHEMA}]},
            "tools[0].input_schema",
        ),
        ("messages", {"max_tokens": 5}, "messages: is required"),
        (
            "messages",
            {"messages": [{"role": "user", "content": [{"type": "text"}]}]},
            "content[0].text: is required",
        ),
    ],
)
def test_a_refusal_names_the_field(scripted_server, route, body, words):
    status, text = post(scripted_server, route, body)
    body = json.loads(text)
    assert (status, body["error"]["type"]) == (400, "invalid_request_error")
    assert words in body["error"]["message"]
    assert body.get("type") == ("error" if route == "messages" else None)


def test_half_an_emoji_is_a_replacement_character(scripted_server):
    def count(text):
        return post(
            scripted_server, "messages/count_tokens", {"messages": [{"role": "user", "content": text}]}
        )

    assert (
        count("a\ud83d b\ude80 \ud83d🚀")
        == count("a\ufffd b\ufffd \ufffd🚀")
        != count("a\ufffd b\ufffd \ufffd")
    )
    assert count(r"\ud83d")[0] == 200


COMMON = {
    "model": "any",
    "stream": False,
    "temperature": 0,
    "top_k": 5,
    "seed": 1,
    "n": 1,
    "logit_bias": {},
    "new": 1,
}
COMMON |= {"cache_salt": "", "chat_template_kwargs": {"enable_thinking": False}, "stop": ["x"]}
FORMAT = {"type": "json_schema", "schema": SCHEMA}
PARTS = [{"type": "text", "text": "a"}, {"type": "document", "source": {"type": "text", "data": "b"}}]
CALL = {"name": "f", "arguments": "{}"}
GOOD = {
    "completions": {
        "prompt": [[5, 6]],
        "logprobs": 1,
        "echo": False,
        "stream_options": {"include_usage": True},
    },
    "chat/completions": {
        "messages": [
            {"role": "user", "content": PARTS},
            {"role": "assistant", "reasoning": "r", "tool_calls": [{"id": "a", "function": CALL}]},
            {"role": "tool", "tool_call_id": "a", "content": "c"},
        ],
        "tools": [{"type": "function", "function": WEATHER}],
        "tool_choice": {"type": "function", "function": {"name": "get_weather"}},
        "response_format": {"type": "json_schema", "json_schema": FORMAT},
        "top_logprobs": 2,
    },
    "responses": {
        "instructions": "i",
        "input": [
            {"role": "user", "content": PARTS},
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "r"}]},
            {"type": "function_call", "call_id": "a", **CALL},
            {"type": "function_call_output", "call_id": "a", "output": PARTS},
        ],
        "tools": [
            {"type": "namespace", "name": "n", "tools": [{"type": "custom", "name": "f", "format": {}}]}
        ],
        "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [{"name": "f", "namespace": "n"}]},
        "text": {"format": FORMAT},
        "reasoning": {"effort": "low"},
    },
    "messages": {
        "system": PARTS,
        "messages": [
            HELLO,
            {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "f", "input": {}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": PARTS}]},
        ],
        "tools": [{"name": "f", "input_schema": SCHEMA}],
        "tool_choice": {"type": "tool", "name": "f"},
        "output_config": {"effort": "low", "format": FORMAT},
        "thinking": {"type": "enabled", "budget_tokens": 1024},
    },
}
ODD = st.sampled_from(
    [None, True, 0, -1, 1.5, 2**31, 2**64, -1e308, "", "\0", "auto", [], [[]], [None], {}, {"": {}}]
)


def places(value):
    """Each container within a value, with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []:
        yield value, key
        yield from places(value[key])


@pytest.mark.parametrize("route", GOOD)
@pytest.mark.parametrize("name", ["scripted_server", "tiny_server"])
def test_no_change_to_a_good_body_gets_a_5xx(request, name, route):
    server = request.getfixturevalue(name)
    short = {"max_tokens": 1, "max_output_tokens": 1}
    assert post(server, route, COMMON | GOOD[route] | short)[0] == 200

    @settings(max_examples=100, deadline=None, derandomize=True, database=None)
    @given(st.data())
    def check(data):
        body = json.loads(json.dumps(COMMON | GOOD[route]))
        for _ in range(data.draw(st.integers(1, 3))):
            spots = list(places(body))
            index = st.integers(0, len(spots) - 1)
            (container, key), (donor, gift) = spots[data.draw(index)], spots[data.draw(index)]
            container[key] = copy.deepcopy(data.draw(ODD | st.just(donor[gift])))
        status, text = post(server, route, body | short)
        assert status in {200, 400}, text

    check()
