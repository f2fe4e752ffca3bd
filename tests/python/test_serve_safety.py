"""The server's guards, limits, log and metrics, as its flags set them."""

import contextlib
import gzip
import http.client
import json
import re
import socket
import time

import anthropic
import openai
import pytest
import zstandard
from dialects import Chat
from scripted import POSITIONS, cue
from servers import ENDLESS_CALL, serving

KEY = "sesame"
ORIGIN = "https://app.example"
SMALL = ["--cache-mb", 128, "--threads", 1]
CHAT = {"model": "any", "max_tokens": 4, "messages": [{"role": "user", "content": "Repeat: private words"}]}
ENDLESS = {"model": "any", "prompt": cue(ENDLESS_CALL), "max_tokens": POSITIONS, "stream": True}
ROUTES = [
    *("GET /metrics", "GET /v1/models", "GET /v1/models/any", "GET /nowhere", "POST /v1/systemone"),
    *("POST /v1/chat/completions", "POST /v1/completions", "POST /v1/responses", "POST /v1/messages"),
    "POST /v1/messages/count_tokens",
]


@pytest.fixture(scope="module")
def guarded(build, scripted_model):
    flags = ["--allow-origin", ORIGIN, "--max-body-mb", 1, "--header-timeout", 0.5, *SMALL]
    with serving(build, scripted_model, *flags, env={"RATOON_API_KEY": KEY}) as server:
        yield server


def begin(server, route, body=None, headers=None, key=KEY):
    """The response, of which only the head has been read."""
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=60)
    headers = {"Connection": "close"} | ({"x-api-key": key} if key else {}) | (headers or {})
    connection.request(*route.split(), json.dumps(body) if isinstance(body, dict) else body, headers)
    return connection.getresponse()


def ask(*arguments, **options):
    response = begin(*arguments, **options)
    response.text = response.read().decode()
    return response


def log_line(server, response):
    [line] = [line for line in server.log().splitlines() if response.headers["x-request-id"] in line]
    return line


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_only_health_needs_no_key(guarded):
    assert json.loads(ask(guarded, "GET /health?probe=1", key=None).text) == {"status": "ok"}
    for route in ROUTES:
        for key in (None, KEY + "x"):
            response = ask(guarded, route, key=key)
            assert (response.status, response.headers["WWW-Authenticate"]) == (401, "Bearer"), route
    assert "detail" in json.loads(ask(guarded, "POST /v1/systemone", key=None).text)


def test_the_sdks_send_the_key_and_understand_its_refusal(guarded):
    assert openai.OpenAI(base_url=guarded.url + "/v1", api_key=KEY).models.list().data
    assert anthropic.Anthropic(base_url=guarded.url, api_key=KEY).models.list().data
    with pytest.raises(openai.AuthenticationError) as refusal:
        openai.OpenAI(base_url=guarded.url + "/v1", api_key="wrong").chat.completions.create(**CHAT)
    assert refusal.value.code == "invalid_api_key"
    assert f"id={refusal.value.request_id} " in guarded.log()
    with pytest.raises(anthropic.AuthenticationError) as refusal:
        anthropic.Anthropic(base_url=guarded.url, api_key="wrong").messages.create(**CHAT)
    assert refusal.value.body["error"]["type"] == "authentication_error"
    assert f"id={refusal.value.request_id} " in guarded.log()


def test_browsers_need_an_allowed_origin(guarded):
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "x-api-key"}
    preflight = ask(guarded, "OPTIONS /v1/messages", headers={"Origin": ORIGIN} | asking, key=None)
    assert (preflight.status, preflight.headers["Access-Control-Allow-Headers"]) == (204, "x-api-key")
    stream = ask(guarded, "POST /v1/messages", CHAT | {"stream": True}, {"Origin": ORIGIN})
    refused = ask(guarded, "POST /v1/messages", CHAT, {"Origin": ORIGIN}, key=None)
    assert (stream.status, refused.status) == (200, 401)
    for response in (preflight, stream, refused):
        assert response.headers["Access-Control-Allow-Origin"] == ORIGIN

    for route in ("OPTIONS /v1/messages", *ROUTES):
        response = ask(guarded, route, headers={"Origin": "https://other.example"} | asking)
        assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (403, None)


def test_the_defaults_are_loopback_and_no_other_site(scripted_server):
    assert scripted_server.url.startswith("http://127.0.0.1:")
    assert "warning" not in scripted_server.log()
    assert ask(scripted_server, "GET /v1/models", headers={"Origin": scripted_server.url}).status == 200
    assert ask(scripted_server, "GET /v1/models", headers={"Origin": ORIGIN}).status == 403
    assert ask(scripted_server, "GET /v1/models", headers={"Host": "rebound.example"}).status == 403


def test_unknown_paths_and_methods(guarded):
    assert "/v2/chat" in json.loads(ask(guarded, "POST /v2/chat", CHAT).text)["error"]["message"]
    response = ask(guarded, "GET /v1/messages")
    assert (response.status, response.headers["Allow"], json.loads(response.text)["type"]) == (
        405,
        "POST",
        "error",
    )
    assert ask(guarded, "HEAD /health").status == 200


@pytest.mark.parametrize(
    ("coding", "compress"), [("identity", bytes), ("gzip", gzip.compress), ("zstd", zstandard.compress)]
)
def test_a_body_may_be_compressed_and_chunked_within_the_limit(guarded, coding, compress):
    def status(size):
        body = compress(json.dumps(CHAT).encode().ljust(size))
        headers = {"Content-Encoding": coding}
        return {
            ask(guarded, "POST /v1/messages/count_tokens", form, headers).status
            for form in (body, [body[:9], body[9:]])
        }

    assert (status(1 << 20), status((1 << 20) + 1), status(16 << 20)) == ({200}, {413}, {413})


def test_bad_bytes_get_a_json_error(guarded):
    for status, body, headers in [
        (415, b"{}", {"Content-Encoding": b"\xff\xfe"}),
        (400, b"{}", {"Content-Encoding": "zstd"}),
        (400, b'{"model": "\xff"}', {}),
        (400, b"[" * 500_000, {}),
        (431, b"{}", {"Cookie": "x" * 70_000}),
    ]:
        response = ask(guarded, "POST /v1/chat/completions", body, headers)
        assert (response.status, json.loads(response.text)["error"]["type"]) == (
            status,
            "invalid_request_error",
        )


def test_headers_must_arrive_in_time(guarded):
    with socket.create_connection(("127.0.0.1", guarded.port), timeout=30) as client:
        client.sendall(b"GET /health HTTP/1.1\r\n")
        assert re.match(rb"HTTP/1.1 408 .*within 0.5 s", client.recv(4096), re.DOTALL)


def test_the_log_has_a_line_for_each_request_and_none_of_its_text(guarded):
    before = guarded.log().count("\n")
    answered = ask(guarded, "POST /v1/chat/completions?private=words", CHAT)
    refused = ask(guarded, "POST /v1/chat/completions", CHAT | {"temperature": "private words"})
    assert "private words" in refused.text
    assert guarded.log().count("\n") == before + 2
    assert not re.search(f"private|{KEY}", guarded.log())

    [request_id] = {
        answered.headers[name] for name in ("x-request-id", "request-id", "x-typesafe-request-id")
    }
    usage = json.loads(answered.text)["usage"]
    cached = usage["prompt_tokens_details"]["cached_tokens"]
    assert re.fullmatch(
        rf"\S+Z id={request_id} method=POST path=/v1/chat/completions status=200 "
        rf"prompt_tokens={usage['prompt_tokens']} cached_tokens={cached} "
        r"output_tokens=4 first_token_ms=[\d.]+ total_ms=[\d.]+",
        log_line(guarded, answered),
    )
    assert " status=400 " in log_line(guarded, refused)


def test_metrics_count_requests_and_tokens_under_few_labels(scripted_server):
    before = scripted_server.metrics()
    usages = [
        json.loads(ask(scripted_server, "POST /v1/chat/completions", CHAT).text)["usage"] for _ in range(2)
    ]
    for path in ("/made-up", "/v1/models/made-up"):
        ask(scripted_server, f"GET {path}")
    grown = {name: value - before.get(name, 0) for name, value in scripted_server.metrics().items()}

    route = 'route="/v1/chat/completions"'
    assert grown[f'ratoon_requests_total{{{route},status="200"}}'] == 2
    assert grown['ratoon_requests_total{route="none",status="404"}'] == 1
    assert not any("made-up" in name for name in grown)
    assert grown["ratoon_prompt_tokens_total"] == sum(usage["prompt_tokens"] for usage in usages)
    assert (
        grown["ratoon_cached_tokens_total"]
        == sum(usage["prompt_tokens_details"]["cached_tokens"] for usage in usages)
        > 0
    )
    assert grown["ratoon_output_tokens_total"] == 8
    assert grown["ratoon_passes_total"] >= 2
    for name in ("ratoon_request_duration_seconds", "ratoon_time_to_first_token_seconds"):
        buckets = [value for key, value in grown.items() if key.startswith(f"{name}_bucket{{{route}")]
        assert buckets == sorted(buckets)
        assert buckets[-1] == grown[f"{name}_count{{{route}}}"] == 2


def test_a_client_that_leaves_is_logged_and_frees_its_place(scripted_server):
    response = begin(scripted_server, "POST /v1/completions", ENDLESS)
    response.close()
    eventually(lambda: response.headers["x-request-id"] in scripted_server.log())
    assert re.search(
        r" status=499 prompt_tokens=\d+ .* output_tokens=[1-9]", log_line(scripted_server, response)
    )
    eventually(lambda: scripted_server.metrics()["ratoon_requests_running"] == 0)


def test_a_full_server_says_so_and_a_stopped_one_ends_its_streams(build, scripted_model):
    with serving(build, scripted_model, "--max-connections", 1, "--drain-timeout", 0.01, *SMALL) as server:
        stream = begin(server, "POST /v1/completions", ENDLESS)
        with pytest.raises(anthropic.RateLimitError) as refusal:
            anthropic.Anthropic(base_url=server.url, api_key=KEY, max_retries=0).messages.create(**CHAT)
        assert refusal.value.response.headers["Retry-After"] == "1"
        assert refusal.value.body["error"]["type"] == "rate_limit_error"

        server.process.terminate()
        assert "the server is shutting down" in stream.read().decode()
        assert server.process.wait(30) == 0
        assert " status=503 " in log_line(server, stream)


def test_a_full_queue_says_when_to_come_back(build, scripted_model):
    with serving(build, scripted_model, "--max-queue", 1, "--cache-mb", 32, "--threads", 1) as server:
        # The cache has room for one of these, and reading it outlasts the test.
        prompt = "a" * int(server.metrics()["ratoon_cache_capacity_tokens"] * 0.9)
        with contextlib.ExitStack() as stack:
            for state in ("running", "waiting"):
                connection = http.client.HTTPConnection("127.0.0.1", server.port)
                stack.callback(connection.close)
                connection.request(
                    "POST", "/v1/completions", json.dumps({"prompt": prompt, "cache_salt": state})
                )
                eventually(lambda state=state: server.metrics()[f"ratoon_requests_{state}"] == 1)
            with pytest.raises(openai.RateLimitError) as refusal:
                Chat(server, [{"role": "user", "content": prompt}]).ask()
        assert refusal.value.response.headers["Retry-After"] == "1"
        eventually(lambda: server.metrics()["ratoon_requests_waiting"] == 0)
        assert Chat(server, CHAT["messages"]).ask().content == "Hello."


def test_ipv6(build, scripted_model):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6")
    with serving(build, scripted_model, "--host", "::1", *SMALL) as server:
        assert server.url.startswith("http://[::1]:")
        assert ask(server, "GET /v1/models").status == 200
        assert "warning" not in server.log()


def test_bad_settings_are_refused_before_the_model_is_looked_for(ratoon):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for flags, env, status, words in [
            (["--api-key", ""], {}, 2, "--api-key: must not be empty"),
            ([], {"RATOON_API_KEY": ""}, 2, "RATOON_API_KEY: must not be empty"),
            ([], {"RATOON_API_KEY": KEY + "\n"}, 2, "RATOON_API_KEY: must be printable"),
            (["--allow-origin", "app.example"], {}, 2, 'got "app.example"'),
            (["--port", 65536], {}, 2, "--port: must be a whole number from 0 to 65535"),
            (["--drain-timeout", "nan"], {}, 2, "--drain-timeout: must be a number"),
            (["--snapshot-budget-mb", 1], {}, 2, "unknown flag"),
            (["--port", taken.getsockname()[1]], {}, 1, "Address already in use"),
        ]:
            result = ratoon("serve", "--model", "./absent", "--port", 0, *flags, env=env)
            assert (result.returncode, result.stdout) == (status, "")
            assert words in result.stderr


def test_a_head_that_the_model_cannot_use_is_refused(ratoon, scripted_model, shared):
    head = shared / "models/tiny-qwen36"
    result = ratoon("serve", "--model", scripted_model, "--port", 0, "--mtp", head, *SMALL)
    assert (result.returncode, result.stdout) == (2, "")
    assert "is not an MTP head that" in result.stderr
