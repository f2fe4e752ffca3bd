"""Replies that are hard to stream, recited in tokens that part their characters, tags and stop strings."""

import json
import signal
import time
from itertools import islice

import pytest
from dialects import Chat, Messages, Responses, anthropic_client, openai_client
from scripted import TEMPLATES, scripted_checkpoint
from servers import ENDLESS_CALL, serving

CUTS = 4
CONTEXT = 2048
TYPES = {"text": {"type": "string"}, "digits": {"type": "string"}, "line": {"type": "integer"}}
TOOLS = [
    {"function": {"name": "edit", "description": "", "parameters": {"type": "object", "properties": TYPES}}}
]
FIRST, SECOND = {"text": "\n  if a < b: 🦊\t \n\n"}, {"digits": "12", "line": 12}
TEXT = "你好 <tool <thin 🚀 EN-END é"


def xml_call(arguments):
    parameters = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
    return f"<tool_call>\n<function=edit>\n{parameters}</function>\n</tool_call>"


def json_call(arguments):
    call = json.dumps({"name": "edit", "arguments": arguments}, ensure_ascii=False)
    return f"<tool_call>\n{call}\n</tool_call>"


@pytest.fixture(scope="module", params=TEMPLATES)
def reciter(request, build, tmp_path_factory):
    opening, gap, call = ("", "\n\n", xml_call) if request.param == "xml" else ("<think>\n", "\n", json_call)
    replies = [
        f"{opening}Ça va 🦊\n</think>\n\n{TEXT}{gap}{call(FIRST)}\n{call(SECOND)}",
        f"{opening}At once.\n{call(SECOND)}",
    ]
    folder = tmp_path_factory.mktemp("scripted")
    scripted_checkpoint(folder, replies * CUTS, TEMPLATES[request.param])
    with serving(build, folder, "--max-context", CONTEXT, "--cache-mb", 8, "--threads", 1) as server:
        yield server


@pytest.fixture(params=[Chat, Responses, Messages])
def recite(request, reciter):
    def answer(number, **settings):
        """What every cut of the reply gives, streamed and not."""
        answers = [
            request.param(reciter, [{"role": "user", "content": str(each)}], stream=stream, tools=TOOLS).ask(
                max_tokens=500, **settings
            )
            for each in range(number, 2 * CUTS, 2)
            for stream in (False, True)
        ]
        said = [(each.reasoning, each.content, each.calls, each.finish) for each in answers]
        assert said == said[:1] * len(said)
        return said[0]

    return answer


def test_text_and_calls_arrive_exactly(recite):
    assert recite(0) == ("Ça va 🦊", TEXT, [("edit", FIRST), ("edit", SECOND)], "tool_calls")


def test_a_call_inside_the_think_block_is_a_call(recite):
    assert recite(1) == ("At once.", "", [("edit", SECOND)], "tool_calls")


def test_a_stop_string_ends_the_content_and_nothing_else(recite):
    assert recite(0, stop=["va", "🚀 EN!", "END"]) == ("Ça va 🦊", "你好 <tool <thin 🚀 EN-", [], "stop")


def test_no_limit_lets_markup_out(reciter):
    for limit in range(1, 500):
        answer = Chat(reciter, [{"role": "user", "content": "0"}], tools=TOOLS).ask(max_tokens=limit)
        if answer.finish != "length":
            break
        assert answer.output_tokens == limit
        assert "Ça va 🦊".startswith(answer.reasoning.rstrip("\ufffd\n"))
        assert TEXT.startswith(answer.content.rstrip("\ufffd\n"))
        assert answer.calls == [("edit", FIRST), ("edit", SECOND)][: len(answer.calls)]
    assert answer.finish == "tool_calls"


@pytest.mark.parametrize("dialect", [Chat, Responses, Messages])
def test_a_reply_ends_where_the_context_does(reciter, dialect):
    answer = dialect(reciter, [{"role": "user", "content": "a" * (CONTEXT - 40)}]).ask(max_tokens=32000)
    assert (answer.finish, answer.prompt_tokens + answer.output_tokens) == ("length", CONTEXT)


def test_the_sdks_see_events_while_a_call_is_written(scripted_server):
    client, messages = openai_client(scripted_server), [{"role": "user", "content": str(ENDLESS_CALL)}]
    common = {"model": "any", "stream": True, "timeout": 60}
    tools = [{"type": "function", "name": "f"}]
    with (
        client.chat.completions.create(messages=messages, tools=tools, **common) as chunks,
        client.responses.create(input=messages, tools=tools, **common) as responses,
        anthropic_client(scripted_server).messages.create(
            messages=messages, tools=[{"name": "f"}], max_tokens=10**6, **common
        ) as events,
    ):
        # The silence passes without the work of filling it.
        scripted_server.process.send_signal(signal.SIGSTOP)
        time.sleep(5)
        scripted_server.process.send_signal(signal.SIGCONT)
        assert any(not chunk.choices[0].delta.to_dict() for chunk in islice(chunks, 20))
        assert any(e.type == "response.in_progress" and e.sequence_number > 1 for e in islice(responses, 20))
        assert any(e.type == "content_block_delta" and not e.delta.thinking for e in islice(events, 20))
