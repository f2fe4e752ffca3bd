"""What every chat dialect must do alike, streamed and not."""

import functools
import json

import anthropic
import openai
import pytest
from dialects import Chat, Messages, Responses

DIALECTS = [Chat, Responses, Messages]
CALLS = {
    "tool": [("get_weather", {"city": "Oslo"})],
    "two-tools-thinking": [("get_weather", {"city": "Paris"}), ("get_weather", {"city": "Lima"})],
    "tool-integers": [("add", {"a": 17, "b": 250})],
    "tool-digits-as-string": [("write_file", {"path": "notes.txt", "content": "123"})],
    "tool-array-boolean": [("set_tags", {"tags": ["fox", "owl"], "enabled": True})],
}


def user(text):
    return {"role": "user", "content": text}


@pytest.fixture(scope="module")
def cases(shared):
    return {
        case["name"]: case for case in json.loads((shared / "models/tiny-qwen36/expected.json").read_text())
    }


@pytest.fixture(params=[(dialect, stream) for dialect in DIALECTS for stream in (False, True)], ids=str)
def talk(request, tiny_server):
    dialect, stream = request.param
    return functools.partial(dialect, tiny_server, stream=stream)


@pytest.mark.parametrize("name", CALLS)
def test_a_tool_loop_is_the_same_in_every_dialect(tiny_server, cases, name):
    case, loops = cases[name], []
    for dialect in DIALECTS:
        for stream in (False, True):
            chat = dialect(
                tiny_server,
                case["messages"],
                stream=stream,
                tools=case["tools"],
                thinking=case["enable_thinking"],
            )
            first = chat.ask()
            assert len(set(first.call_ids)) == len(first.calls)
            chat.give(zip(first.call_ids, ["sunny", "rainy"], strict=False))
            loops.append((first, chat.ask()))
    assert loops == loops[:1] * 6
    first, second = loops[0]
    assert (first.content, first.calls, first.finish) == ("", CALLS[name], "tool_calls")
    assert first.reasoning == ("I should call get_weather." if case["enable_thinking"] else "")
    assert (first.prompt_tokens, first.output_tokens) == (len(case["prompt_ids"]), len(case["output_ids"]))
    assert second.content.startswith("Result: ") and second.finish == "stop"
    assert second.cached_tokens >= first.prompt_tokens
    if name == "tool":
        assert (second.prompt_tokens, second.content) == (
            len(cases["tool-result"]["prompt_ids"]),
            "Result: sunny",
        )


def test_reasoning_comes_apart(talk):
    answer = talk([user("Count from 3 to 9.")], thinking=True).ask()
    assert (answer.reasoning, answer.content) == ("I should count up to 9.", "3, 4, 5, 6, 7, 8, 9")


def test_template_arguments_outrank_the_effort(talk):
    answer = talk([user("Count from 3 to 9.")], thinking=True).ask(
        chat_template_kwargs={"enable_thinking": False}
    )
    assert (answer.reasoning, answer.content) == ("", "3, 4, 5, 6, 7, 8, 9")


def test_characters_of_several_tokens_come_whole(talk):
    text = "café 你好 🚀 привет 🦊 done"
    assert talk([user(f"Repeat: {text}")]).ask().content == text


def test_no_part_of_a_stop_string_leaks(talk):
    answer = talk([user("Count from 7 to 40.")]).ask(stop=["9, 11", "1, 12"])
    assert (answer.content, answer.finish) == ("7, 8, 9, 10, 1", "stop")


def test_the_limit_ends_a_reply_and_leaks_no_markup(talk, cases):
    answer = talk([user("Count from 7 to 40.")]).ask(max_tokens=5)
    assert (answer.finish, answer.output_tokens) == ("length", 5)
    answer = talk(cases["tool"]["messages"], tools=cases["tool"]["tools"]).ask(max_tokens=8)
    assert (answer.content, answer.calls, answer.finish) == ("", [], "length")


def test_a_limit_beyond_the_context_is_clamped(talk):
    assert talk([user("Hello")]).ask(max_tokens=10**12).content == "Hello! How can I help?"


@pytest.mark.parametrize("role", ["developer", "system"])
def test_a_late_system_message_is_shown_in_place(talk, role):
    start = [user("Remember: the door code is 4821."), {"role": "assistant", "content": "Noted."}]
    salt = f"{role} {talk.func} {talk.keywords}"
    before = talk([*start, user("What is the door code?")]).ask(cache_salt=salt)
    after = talk([*start, {"role": role, "content": "Be brief."}, user("What is the door code?")]).ask(
        cache_salt=salt
    )
    assert after.prompt_tokens > before.prompt_tokens
    assert before.cached_tokens == 0 < after.cached_tokens


def test_the_choice_of_tools_is_enforced(talk, cases):
    case = cases["two-tools-thinking"]

    def calls(text, **settings):
        return talk([user(text)], tools=case["tools"]).ask(**settings).calls

    assert calls("What is the weather in Oslo?", choice="none", max_tokens=20) == []
    assert calls("What is the weather in Paris and Lima?", parallel=False) == [
        ("get_weather", {"city": "Paris"})
    ]
    assert calls("Hello", choice="required")
    assert {name for name, _ in calls("What is the weather in Oslo?", choice="add")} == {"add"}


def test_a_schema_is_enforced(talk):
    schema = {"type": "object", "properties": {"pet": {"enum": ["fox", "owl"]}}, "required": ["pet"]}
    answer = talk([user("Hello")]).ask(schema=schema | {"additionalProperties": False})
    assert json.loads(answer.content) in [{"pet": "fox"}, {"pet": "owl"}]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_sampling_settings_arrive(tiny_server, dialect):
    def story(**sampling):
        return dialect(tiny_server, [user("Write some Python.")]).ask(max_tokens=12, **sampling).content

    greedy, wild = story(), {"temperature": 5, "top_k": -1, "top_p": 1}
    assert story(**wild, seed=1) == story(**wild, seed=1) != story(**wild, seed=2)
    assert all(story(**wild | narrow) == greedy for narrow in [{"top_k": 1}, {"min_p": 1}, {"top_p": 0}])
    assert story(repetition_penalty=100) != greedy


@pytest.mark.parametrize(
    ("dialect", "stream"),
    [(Chat, False), (Chat, True), (Responses, False), (Messages, False), (Messages, True)],
)
def test_an_overflow_has_a_status_and_the_words_that_agents_match(tiny_server, dialect, stream):
    words = (
        r"prompt is too long: \d+ tokens > 4095 maximum"
        if dialect is Messages
        else "context length is 4096 tokens"
    )
    with pytest.raises((openai.BadRequestError, anthropic.BadRequestError), match=words) as caught:
        dialect(tiny_server, [user("fox 1 " * 4000)], stream=stream).ask()
    assert caught.value.response.json()["error"]["code"] == "context_length_exceeded"
