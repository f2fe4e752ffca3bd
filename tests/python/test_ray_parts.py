"""The parts of `ratoon.ray` that need no cluster."""

import asyncio
import json

import pyarrow as pa
import pytest


def fitted(path, text):
    from ratoon import _native
    from ratoon.ray._layout import Layout

    path.write_text(text)
    source = _native.Table(path, [], "auto", "", "auto")
    rows = list(iter(source.next, None))
    layout = Layout(source, [row[1] for row in rows[:2]], in_folder=False)
    table = pa.Table.from_pylist([layout.fit(path, *row) for row in rows], layout.schema)
    return table.rename_columns([*layout.columns, "context", "error"])


def test_json_lines_lose_nothing_that_their_columns_cannot_hold(tmp_path):
    lines = [
        {"text": "a", "id": 1, "cost": 1, "tags": [1], "big": (1 << 64) - 1},
        {"text": "b", "cost": 0.5, "tags": "a"},
        {"Text": "c", "id": "007", "cost": 2, "new": None},
    ]
    table = fitted(tmp_path / "in.jsonl", "\n".join(map(json.dumps, lines)))
    assert table.drop_columns("error").to_pydict() == {
        "row": [1, 2, 3],
        "text": ["a", "b", None],
        "id": [1, None, None],
        "cost": [1.0, 0.5, 2.0],
        "tags": ["[1]", "a", None],
        "big": ["18446744073709551615", None, None],
        "other_fields": [None, None, '{"Text":"c","id":"007","new":null}'],
        "context": ["a", "b", "c"],
    }


def test_a_tables_surplus_cells_follow_its_error(tmp_path):
    table = fitted(tmp_path / "in.csv", "row,text\n007,a\n2,b\n3,c,d\n")
    assert table["ratoon_row"].to_pylist() == [1, 2, 3] and table["row"].to_pylist() == ["007", "2", "3"]
    assert table["error"][2].as_py().endswith('; it also has {"column_3":"d"}')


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
