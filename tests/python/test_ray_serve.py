"""`ratoon.ray.application` with two replicas on two nodes, through Ray's proxy."""

import contextlib
import gzip
import http.client
import json
import os
import re
import signal
from dataclasses import dataclass
from pathlib import Path

import pytest
import zstandard
from checkpoints import seeded_checkpoint
from dialects import STRICT, Chat, Messages, Responses
from ratoon import InputError
from ray_cluster import DEADLINE, eventually, free_port, own_servers, parent_of, running

KEY = STRICT["api_key"]
ORIGIN = "https://app.example"
WORKFLOW = Path(__file__).resolve().parents[2] / "examples/refund.json"
# Routing by chance would pass once in 2 ** 24 runs.
CONVERSATIONS = 24
CHAT = "/v1/chat/completions"


@dataclass(frozen=True)
class Proxy:
    port: int
    prefix: str = ""

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}{self.prefix}"

    @contextlib.contextmanager
    def open(self, path, body=None, key=KEY, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, DEADLINE)) as connection:
            connection.request(
                "GET" if body is None else "POST",
                self.prefix + path,
                json.dumps(body) if isinstance(body, dict) else body,
                headers | ({"x-api-key": key} if key else {}),
            )
            yield connection

    def send(self, *arguments, **headers):
        with self.open(*arguments, **headers) as connection:
            response = connection.getresponse()
            response.body = response.read()
            return response

    def json(self, *arguments, **headers):
        response = self.send(*arguments, **headers)
        assert response.status == 200, response.body
        return json.loads(response.body)

    def metric(self, name):
        """By replica."""
        samples = re.findall(
            rf'(?m)^ratoon_{name}{{replica="(\w+)"}} (.+)', self.send("/metrics").body.decode()
        )
        return {replica: float(value) for replica, value in samples}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """It has no end token, and a context that no reply can fill while a test waits."""
    folder = seeded_checkpoint(
        tmp_path_factory.mktemp("model"), num_hidden_layers=1, max_position_embeddings=1 << 19
    )
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": settings["chat_template"]}))
    return folder


@pytest.fixture(scope="module")
def port(model):
    with running(2, 1):
        from ray import serve

        port = free_port()
        serve.start(proxy_location="HeadOnly", http_options={"host": "127.0.0.1", "port": port})
        yield port
        servers = own_servers()
        serve.shutdown()
        eventually(lambda: not any(map(parent_of, servers)))


@pytest.fixture(scope="module")
def proxy(port, model):
    from ratoon.ray import application
    from ray import serve

    limits = {"cache_mb": 256, "max_body_mb": 1, "allow_origin": [ORIGIN]}
    serve.run(application(model=model, replicas=2, api_key=KEY, workflow=WORKFLOW, **limits))
    proxy = Proxy(port)
    eventually(lambda: len(proxy.metric("requests_running")) == 2)
    return proxy


def numbers_until_both_are_used(proxy):
    """Ray's ring is uneven, so a few keys may all land on one replica. Then more are asked for."""
    before = proxy.metric("prompt_tokens_total")
    for number in range(10 * CONVERSATIONS):
        if number >= CONVERSATIONS:
            after = proxy.metric("prompt_tokens_total")
            if len(after) == 2 and all(after[replica] > before[replica] for replica in after):
                return
        yield number
    pytest.fail("one replica had every request")


@pytest.mark.parametrize(("dialect", "stream"), [(Chat, True), (Responses, False), (Messages, True)])
def test_a_second_turn_finds_its_first_in_the_cache(proxy, dialect, stream):
    for number in numbers_until_both_are_used(proxy):
        opening = f"{dialect.__name__} {number} says that an order was charged twice."
        conversation = dialect(proxy, [{"role": "user", "content": opening}], stream=stream)
        first = conversation.ask(max_tokens=2)
        conversation.history.append({"role": "user", "content": "And then?"})
        assert first.cached_tokens < first.prompt_tokens - 20
        assert conversation.ask(max_tokens=1).cached_tokens >= first.prompt_tokens - 1


def test_a_state_is_cached_for_other_questions(proxy):
    def cached(state, instructions, compress, encoding):
        body = {"state": state, "questions": {"it": {"type": "noul", "instructions": instructions}}}
        reply = proxy.json("/v1/systemone", compress(json.dumps(body).encode()), content_encoding=encoding)
        return reply["usage"]["x_cached_tokens"]

    for number in numbers_until_both_are_used(proxy):
        state = {"ticket": f"{number} {'x' * 500}"}
        first = cached(state, "Is it late?", gzip.compress, "gzip")
        assert cached(state, "Is it lost?", zstandard.compress, "zstd") >= first + 500


@pytest.mark.parametrize("stream", [True, False])
def test_a_client_that_leaves_frees_its_place(proxy, stream):
    def running_requests():
        return sum(proxy.metric("requests_running").values())

    body = {"prompt": "Go on", "max_tokens": 1 << 19, "temperature": 1, "stream": stream}
    with proxy.open("/v1/completions", body) as connection:
        if stream:
            response = connection.getresponse()
            assert response.headers["content-type"].startswith("text/event-stream")
            assert all(response.readline().startswith((b"data: {", b"\n")) for _ in range(10))
        eventually(lambda: running_requests() == 1)
    eventually(lambda: running_requests() == 0)
    # The request was cancelled, and did not just end.
    cancelled = r'route="/v1/completions",status="499"} (\d+)'
    eventually(lambda: sum(map(int, re.findall(cancelled, proxy.send("/metrics").body.decode()))) >= 1)


def test_the_key_is_required(proxy):
    assert proxy.json("/health", key=None) == {"status": "ok"}
    assert b"<html" in proxy.send("/", key=None).body
    assert "team" in proxy.json("/v1/workflow", key=None, authorization=f"Bearer {KEY}")["questions"]
    for path, body in [("/metrics", None), ("/v1/models", None), (CHAT, {})]:
        assert proxy.send(path, body, key=None).status == proxy.send(path, body, key="wrong").status == 401
    # The body is never sent, so the refusal cannot have waited for it.
    refusal = proxy.send("/v1/systemone", b"", key="wrong", content_length=str(1 << 20))
    assert json.loads(refusal.body)["detail"]["error_type"] == "authentication_error"
    assert not any(b"--api-key" in Path(f"/proc/{pid}/cmdline").read_bytes() for pid in own_servers())


def test_origins_are_checked(proxy):
    body = {"state": "Late."}
    assert proxy.send("/v1/systemone", body, origin="https://other.example").status == 403
    assert proxy.send("/v1/systemone", body, origin=proxy.url).status == 200
    assert proxy.send("/v1/systemone", body, origin=ORIGIN).headers["access-control-allow-origin"] == ORIGIN


def test_bodies_are_limited(proxy):
    assert proxy.send(CHAT, b"", content_length=str(1 << 30)).status == 413
    unfinished = b"%x\r\n%b" % (1 << 30, b" " * ((1 << 20) + 1))
    assert proxy.send(CHAT, unfinished, transfer_encoding="chunked").status == 413
    assert proxy.send(CHAT, gzip.compress(b" " * (2 << 20)), content_encoding="gzip").status == 413
    assert proxy.json("/v1/systemone", iter([b'{"state": "Late."', b" " * (1 << 19), b"}"]))["answers"]


def test_the_server_explains_a_bad_request(proxy):
    for body in [b"", b"{", b"[]", b"[" * 5000, {"messages": [7]}]:
        assert json.loads(proxy.send(CHAT, body).body)["error"]["type"] == "invalid_request_error"
    assert proxy.send(CHAT, b"plain", content_encoding="zstd").status == 400
    assert proxy.send(CHAT).status == 405
    assert proxy.send("/absent").status == 404


def test_a_dead_server_is_replaced_and_none_outlives_its_replica(proxy):
    before = proxy.metric("requests_running").keys()
    first, second = own_servers()
    replicas = [parent_of(first), parent_of(second)]
    os.kill(first, signal.SIGKILL)
    os.kill(replicas[1], signal.SIGKILL)
    assert proxy.send("/health").status in (200, 503)

    eventually(lambda: not any(map(parent_of, [second, *replicas])))
    eventually(lambda: len(proxy.metric("requests_running").keys() - before) == 2)
    eventually(lambda: proxy.send("/v1/systemone", {"state": "Late."}).status == 200)


def test_without_a_key_other_names_are_refused(port, model):
    from ratoon.ray import application
    from ray import serve

    serve.run(application(model=model, cache_mb=16), name="open", route_prefix="/open")
    proxy = Proxy(port, "/open")
    eventually(lambda: proxy.send("/v1/models", key=None).status == 200)
    assert proxy.send("/v1/models", key=None, host="rebound.example").status == 403
    serve.delete("open")


def test_a_model_that_does_not_load_fails_the_deployment(port, tmp_path):
    from ratoon.ray import application
    from ray import serve

    with pytest.raises(RuntimeError, match="broken"):
        serve.run(application(model=tmp_path), name="broken", route_prefix="/broken")
    # Ray's exception does not always have the cause.
    eventually(lambda: "config.json" in serve.status().applications["broken"].deployments["Replica"].message)
    serve.delete("broken")


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"cache": 1}, TypeError, "cache"),
        ({"cache_mb": "much"}, InputError, "--cache-mb"),
        ({"workflow": {}}, TypeError, "workflow"),
        ({"host": "127.0.0.1"}, TypeError, "serve.start"),
        ({"api_key": ""}, InputError, "api_key"),
        ({"replicas": 0}, InputError, "replicas"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(model, options, kind, words):
    from ratoon.ray import application

    with pytest.raises(kind, match=words):
        application(model=model, **options)
