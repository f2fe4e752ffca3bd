"""Thousands of mixed requests in a small cache, some of whose clients leave."""

import http.client
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

from memory import memory_kib
from servers import DEVICE, serving

REQUESTS = 5000
CLIENTS = 12
SCHEMA = {"type": "object", "properties": {"n": {"enum": [1, 2]}}, "required": ["n"]}


def make_requests():
    """Each is a path and a body. They share prefixes, and together outgrow the cache."""
    requests = []
    for n in range(24):
        system = f"You count, as helper {n % 3}."
        ask = {"role": "user", "content": f"Count from {n} to 90."}
        common = {"model": "any", "temperature": 0}
        chat = common | {"messages": [{"role": "system", "content": system}, ask], "max_tokens": 2 + n % 7}
        held = {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}}
        question = {"type": "noul", "instructions": "Is it even?"}
        requests += [
            ("/v1/chat/completions", chat),
            ("/v1/chat/completions", chat | {"response_format": held, "reasoning_effort": "none"}),
            ("/v1/messages", common | {"system": system, "messages": [ask], "max_tokens": 3}),
            ("/v1/responses", common | {"instructions": system, "input": [ask], "max_output_tokens": 4}),
            ("/v1/completions", common | {"prompt": f"{n}, {n + 1},", "max_tokens": 1 + n % 5}),
        ]
        if n % 4 == 0:
            requests.append(
                ("/v1/systemone", {"model": "any", "state": str(n), "questions": {"q": question}})
            )
    return requests


def substance(value):
    """A reply without what differs from one request to the next."""
    if isinstance(value, list):
        return [substance(item) for item in value]
    if not isinstance(value, dict):
        return value
    varying = {"id", "created", "created_at", "completed_at", "usage"}
    return {key: substance(item) for key, item in value.items() if key not in varying}


def send(server, path, body):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=300)
    connection.request("POST", path, json.dumps(body))
    return connection


def ask(server, path, body):
    connection = send(server, path, body)
    response = connection.getresponse()
    text = response.read()
    connection.close()
    assert response.status == 200, text
    return text


def test_no_reply_is_lost_and_memory_stays_flat(build, shared):
    requests = make_requests()
    flags = ["--cache-mb", 20, "--threads", 1, "--dtype", "float32"]
    with serving(build, shared / "models/tiny-qwen36", *flags) as server:
        wanted = [substance(json.loads(ask(server, *request))) for request in requests]

        def run(seed):
            chance = random.Random(seed)
            which = chance.randrange(len(requests))
            path, body = requests[which]
            # A salt keeps the tree changing, and changes no reply.
            body = body | ({"cache_salt": str(seed)} if chance.random() < 0.03 and "one" not in path else {})
            way = chance.random()
            if way < 0.2:
                endless = {"stream": way < 0.1, "max_tokens": 500, "max_output_tokens": 500}
                connection = send(server, path, body | endless)
                time.sleep(chance.uniform(0, 0.08))
                connection.close()
            elif way < 0.4 and "one" not in path:
                last = ask(server, path, body | {"stream": True}).strip().splitlines()[-1]
                assert any(end in last for end in (b"[DONE]", b"message_stop", b'"response.incomplete"')), (
                    last
                )
            else:
                assert substance(json.loads(ask(server, path, body))) == wanted[which]

        sizes = []
        with ThreadPoolExecutor(CLIENTS) as pool:
            for first in range(0, REQUESTS, REQUESTS // 5):
                list(pool.map(run, range(first, first + REQUESTS // 5)))
                sizes.append(memory_kib(server.process)["VmRSS"] / 1024)
        ask(server, *requests[0])
        metrics = server.metrics()
    print(f"{DEVICE}: resident MiB {sizes}")
    assert metrics["ratoon_requests_waiting"] == 0
    assert metrics["ratoon_evicted_tokens_total"] > metrics["ratoon_cache_capacity_tokens"]
    assert not [name for name in metrics if 'status="5' in name]
    assert sum(count for name, count in metrics.items() if 'status="499"' in name) > 100
    assert sizes[-1] < sizes[1] * 1.03
