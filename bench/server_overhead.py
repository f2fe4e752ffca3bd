"""What the server adds to a request: the client's round trip, less the time of the model's passes."""

import argparse
import json
import random
import statistics
import time
from pathlib import Path
from typing import Any

from serving import Client, listening
from workloads import PROGRAM

SOURCE = Path(__file__).resolve().parents[1] / "src"
TOOL = {"name": "read_file", "parameters": {"type": "object", "properties": {"path": {"type": "string"}}}}


def agent_request(characters: int) -> dict[str, Any]:
    """Sixty messages, in which a tool returns this project's source."""
    text = "".join(path.read_text() for path in sorted(SOURCE.rglob("*.cpp")))
    messages: list[dict[str, Any]] = [
        {"role": "system", "content": "You are a coding agent."},
        {"role": "user", "content": "Read the code."},
    ]
    for turn in range(29):
        call = {"name": "read_file", "arguments": json.dumps({"path": f"{turn}.cpp"})}
        calls = [{"id": f"call_{turn}", "type": "function", "function": call}]
        content = text[turn * characters : (turn + 1) * characters]
        messages.append({"role": "assistant", "reasoning_content": "The next file.", "tool_calls": calls})
        messages.append({"role": "tool", "tool_call_id": f"call_{turn}", "content": content})
    return {"messages": messages, "tools": [{"type": "function", "function": TOOL}]}


def long_request(client: Client, tokens: int) -> dict[str, Any]:
    """The shortest that has so many tokens in the files alone."""
    characters = 100
    while True:
        results = [m["content"] for m in agent_request(characters)["messages"] if m["role"] == "tool"]
        counted = {"model": "any", "messages": [{"role": "user", "content": "".join(results)}]}
        count = json.load(client.post("/v1/messages/count_tokens", counted))["input_tokens"]
        if count >= tokens:
            return agent_request(characters)
        characters = characters * tokens // count + 1


def report(client: Client, name: str, path: str, request: dict[str, Any], runs: int) -> None:
    body = json.dumps(request | {"model": "any", "max_tokens": 1}).encode()
    client.post(path, body).read()
    reply = client.post(path, body).read()
    trips, added = [], []
    for _ in range(runs):
        before = client.metric("engine_seconds_total")
        # Requests find the server idle.
        time.sleep(random.uniform(0.002, 0.004))
        trips.append(1e3 * client.time_post(path, body))
        added.append(trips[-1] - 1e3 * (client.metric("engine_seconds_total") - before))
    times = {
        "round_trip_ms": statistics.median(trips),
        "added_ms": statistics.median(added),
        "added_p99_ms": statistics.quantiles(added, n=100)[-1],
    }
    print(json.dumps({"request": name, "bytes": len(body), **times, "usage": json.loads(reply)["usage"]}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `ratoon serve`.")
    parser.add_argument("--program", type=Path, default=PROGRAM)
    parser.add_argument("--tokens", type=int, default=30000)
    parser.add_argument("--runs", type=int, default=200)
    arguments, flags = parser.parse_known_args()
    with listening([arguments.program, "serve", "--port", 0, *flags]) as port:
        client = Client(port)
        chat = {"messages": [{"role": "user", "content": "Name three rivers."}]}
        question = {"type": "noul", "instructions": "Is this about money?"}
        decision = {"state": "I was charged twice.", "questions": {"money": question}}
        report(client, "small chat", "/v1/chat/completions", chat, arguments.runs)
        report(client, "small decision", "/v1/systemone", decision, arguments.runs)
        long = long_request(client, arguments.tokens)
        report(client, "cached agent turn", "/v1/chat/completions", long, arguments.runs)


if __name__ == "__main__":
    main()
