"""The parts of `ratoon.ray` that need no cluster."""

import asyncio
import json

import pytest
from ratoon import InputError


def read(kind, text):
    from ratoon.ray import _text_rows

    lines = text.splitlines(keepends=True)
    reader = getattr(_text_rows, kind)(lines)
    return reader.schema, list(reader.rows(lines))


def test_a_bad_csv_row_takes_no_other_with_it():
    lines = ["id,text", "", '1,"open', "2,plain", '3,"two', 'lines"', "4,a,b", "5", ",", "6,\udcff", '7,"end']
    _, rows = read("Csv", "\n".join(lines))
    assert rows == [
        ({"id": "1", "text": '"open'}, "line 3: a quote does not close its cell"),
        ({"id": "2", "text": "plain"}, None),
        ({"id": "3", "text": "two\nlines"}, None),
        ({"id": "4", "text": "a"}, 'line 7: has 3 cells, but the header has 2; it also has ["b"]'),
        ({"id": "5"}, "line 8: has 1 cells, but the header has 2"),
        ({"id": "6", "text": "\ufffd"}, "line 10: the text is not UTF-8"),
        ({"id": "7", "text": '"end'}, "line 11: a quote does not close its cell"),
    ]


@pytest.mark.parametrize(
    ("text", "cells"),
    [
        ("text\nLate, and; lost\n", {"text": "Late, and; lost"}),
        ('id\t"a, b, c"\n007\t5" disk\n', {"id": "007", "a, b, c": '5" disk'}),
        ("a,,a\n1,2,3,,\n", {"a": "1", "column_2": "2", "a_2": "3"}),
        ('id,"two\nlines"\n1,2\n', {"id": "1", "two\nlines": "2"}),
        (f"id,text\n1,{'x' * 200000}", {"id": "1", "text": "x" * 200000}),
    ],
    ids=["one column", "tabs", "names", "a break in a name", "a long cell"],
)
def test_csv_dialects(text, cells):
    assert read("Csv", text)[1] == [(cells, None)]


@pytest.mark.parametrize("text", ["", '"id,text\n1,2\n', "\udcff\udcfet\0e\0"])
def test_a_csv_needs_a_header(text):
    with pytest.raises(InputError, match="header"):
        read("Csv", text)


def test_json_lines_lose_nothing_that_their_columns_cannot_hold():
    first = '{"id": 1, "cost": 1, "tags": [1], "big": 18446744073709551616}\n{"cost": 0.5, "tags": "a"}\n'
    last = '{"id": "007", "cost": 2, "new": null}\n[1]\n{"tags": "\\ud83d"}'
    schema, rows = read("JsonLines", first * 500 + last)
    assert list(map(str, schema.types)) == ["int64", "double", "string", "string", "string"]
    assert rows[0] == ({"id": 1, "cost": 1.0, "tags": "[1]", "big": "18446744073709551616"}, None)
    assert rows[1000:] == [
        ({"cost": 2.0, "other_fields": '{"id":"007","new":null}'}, None),
        ({"other_fields": '{"raw_line":"[1]"}'}, "line 1002: is not a JSON object or string"),
        ({"tags": "\ufffd"}, "line 1003: the text is not UTF-8"),
    ]


def key(route, **body):
    from ratoon.ray._affinity import prefix_key

    return prefix_key(f"/v1/{route}", json.dumps(body).encode(), "", 32 << 20)


def turn(role, content):
    return {"role": role, "content": content}


def test_a_conversation_has_one_key_in_every_turn_and_dialect():
    opening = [turn("user", "The project."), turn("user", "The task.")]
    first = key("chat/completions", messages=[turn("system", "Be brief."), *opening])
    call = {"type": "function_call", "name": "look"}
    assert key("responses", instructions="Be brief.", input=[*opening, call, turn("user", "Go on.")]) == first
    system = [{"type": "text", "text": text} for text in ["x-anthropic-billing-header: 81", "Be brief."]]
    marked = turn("user", [{"type": "text", "text": "The task.", "cache_control": {"type": "ephemeral"}}])
    assert key("messages", system=system, messages=[opening[0], marked, turn("assistant", "Done.")]) == first
    assert key("responses", instructions="Be brief.", input="The project.\nThe task.") == first
    assert key("messages", system=system, messages=[opening[0], turn("user", "Another.")]) not in (
        first,
        None,
    )
    assert key("messages", system=system, messages=opening, cache_salt="other") not in (first, None)


@pytest.mark.parametrize("start", ["word " * 300, list(range(300))], ids=["text", "tokens"])
def test_a_completion_keeps_its_key_as_it_grows(start):
    assert key("completions", prompt=start) == key("completions", prompt=[start + start])
    assert key("completions", prompt=start) != key("completions", prompt=start[1:])


def test_a_body_of_very_many_values_is_not_parsed():
    assert key("systemone", state=[[]] * (1 << 20)) is None


def gateway_status(address, *, has_key):
    """Of a request that arrived at this address, and whose body never does."""
    from ratoon.ray._gateway import Gateway
    from starlette.requests import Request

    scope = {"type": "http", "method": "POST", "raw_path": b"/", "root_path": "", "headers": []}
    request = Request(scope | {"server": (address, 8000)}, lambda: asyncio.Future())
    return asyncio.run(Gateway(None, has_key, 1 << 20, 0.01)(request)).status_code


def test_only_loopback_is_served_without_a_key_and_no_body_is_awaited_for_ever():
    assert gateway_status("192.0.2.1", has_key=False) == 403
    assert gateway_status("192.0.2.1", has_key=True) == 408
    for address in ["127.0.0.1", "::1", "::ffff:127.0.0.1"]:
        assert gateway_status(address, has_key=False) == 408


def test_metrics_keep_each_family_together():
    from ratoon.ray._metrics import merged

    page = '# HELP a A\n# TYPE a counter\na{route="/"} 1\n# HELP b B\n# TYPE b gauge\nb 2\n'
    assert merged([("x", page), ("y", page)]).splitlines() == [
        *["# HELP a A", "# TYPE a counter", 'a{replica="x",route="/"} 1', 'a{replica="y",route="/"} 1'],
        *["# HELP b B", "# TYPE b gauge", 'b{replica="x"} 2', 'b{replica="y"} 2'],
    ]
