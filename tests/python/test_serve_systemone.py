"""POST /v1/systemone, through TypeSafe's own client and the jevcompat conformance suite."""

import gzip
import json
import urllib.error
import urllib.request

import pytest
import typesafe_sdk
import zstandard
from checkpoints import HYBRID, seeded_checkpoint
from decide_fixtures import CONTEXT, POSITIONS, QUESTIONS, choice, noul
from jevcompat import runner
from servers import DEVICE, serving

pytest_plugins = ["decide_fixtures"]

KEY = "a-test-key"
LONG_STATE = "I was charged twice, and the refund is late. " * 12
SAME = 1e-4 if DEVICE == "cpu" else 2e-2  # a GPU's sums depend on what shares the pass


@pytest.fixture(scope="module")
def dense(build, desk_model):
    with serving(build, desk_model, "--threads", 1, "--cache-mb", 64) as server:
        yield server


@pytest.fixture(scope="module")
def hybrid(build, tmp_path_factory):
    model = seeded_checkpoint(tmp_path_factory.mktemp("hybrid"), **HYBRID, max_position_embeddings=16384)
    with serving(build, model, "--threads", 1, "--cache-mb", 64, "--api-key", KEY) as server:
        yield server


def post(server, body, headers=None):
    """The status and the JSON of the response."""
    request = urllib.request.Request(
        f"{server.url}/v1/systemone",
        body if isinstance(body, bytes) else json.dumps(body).encode(),
        {"Content-Type": "application/json", "Authorization": f"Bearer {KEY}"} | (headers or {}),
    )
    try:
        response = urllib.request.urlopen(request, timeout=120)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, json.load(response)


def ask(server, questions, state=CONTEXT, **more):
    status, body = post(server, {"model": "jev-latest", "state": state, "questions": questions, **more})
    assert status == 200, body
    return body


def odds(answer):
    return [answer["noul"]] if answer["type"] == "noul" else list(answer["probabilities"].values())


def all_odds(body):
    return [number for answer in body["answers"].values() for number in odds(answer)]


def sdk(server):
    return typesafe_sdk.TypeSafeClient(base_url=server.url, api_key=KEY, timeout=120)


def test_every_check_of_jevcompat_passes(hybrid, dense):
    report = runner.run(hybrid.url, key=KEY)
    assert [finding for result in report.results for finding in result.findings] == []
    assert report.verdict == "conformant"
    # The first needs a server without a key. The second is optional, and meets no such error.
    left = {result.id for result in report.results if result.status != "pass"}
    assert left == {"auth.ignored-when-off", "errors.shape"}
    keyless = {result.id: result.status for result in runner.run(dense.url, only={"auth"}).results}
    assert keyless["auth.ignored-when-off"] == "pass"


def test_the_sdk_reads_each_type_of_answer(dense):
    levels = ["Low", {"means": ["high"]}, None]
    questions = {
        " ": {"type": "choice", "criteria": {"": None, "b": ["x"], "c": "y"}},
        "only": {"type": "choice", "criteria": {"a": None}},
        "late": {"type": "noul", "criteria": {"true": "It is late"}},
        "size": {"type": "score", "instructions": None, "criteria": levels},
    }
    with sdk(dense) as client:
        response = client.system_one({"note": CONTEXT}, questions)
    three, only, size = response.choices[" "], response.choices["only"], response.scores["size"]
    assert list(three.probabilities) == ["", "b", "c"]
    assert three.confidence == pytest.approx((three.probabilities[three.choice] - 1 / 3) / (2 / 3))
    assert (only.choice, only.probabilities, only.confidence) == ("a", {"a": 1}, 1)
    assert 0 < response.nouls["late"].noul < 1
    assert size.legend == {0: "Low", 1: levels[1], 2: "2"}
    likeliest = max(size.probabilities, key=size.probabilities.get)
    spread = sum(p * abs(level - likeliest) for level, p in size.probabilities.items())
    assert size.confidence == pytest.approx(max(0, 1 - spread / (2 / 3)))
    assert (response.usage.input_tokens > 0, response.usage.output_tokens) == (True, 0)


def test_every_part_of_a_question_reaches_the_model(dense):
    criteria = [None, {"true": "x"}, {"false": "x"}, {"true": ["x"]}, {"true": {"x": 1}}]
    questions = {str(i): noul() | {"criteria": each} for i, each in enumerate(criteria)}
    assert len({round(p, 5) for p in all_odds(ask(dense, questions))}) == len(criteria)


@pytest.mark.skipif(DEVICE != "cpu", reason="the command line runs on the CPU here")
def test_answers_are_those_of_the_command_line(dense, desk):
    questions = QUESTIONS | {"many": choice(*map(str, range(30)))}
    desk.ask(**questions)
    chat = {"context": "Café", "messages": [{"role": "user", "content": 'Say "no"'}]}
    for state, file in [(CONTEXT + "\n", {"context": CONTEXT + "\n"}), (chat, chat)]:
        expected = desk.result("--request", desk.write("request.json", file))
        assert all_odds(ask(dense, questions, state)) == pytest.approx(all_odds(expected), abs=1e-6)


@pytest.mark.parametrize("name", ["dense", "hybrid"])
def test_other_questions_do_not_move_an_answer(request, name):
    server = request.getfixturevalue(name)
    crowd = {f"new {key}": QUESTIONS[key] for key in reversed(QUESTIONS)} | {"more": noul()}
    together = ask(server, crowd)["answers"]
    for key, question in QUESTIONS.items():
        alone = ask(server, {key: question}, cache_salt=key)
        assert all_odds(alone) == pytest.approx(odds(together[f"new {key}"]), abs=SAME)


@pytest.mark.parametrize("name", ["dense", "hybrid"])
@pytest.mark.parametrize("first", [QUESTIONS, {"one": noul()}], ids=["several", "one"])
def test_a_state_is_computed_once(request, name, first):
    server, salt = request.getfixturevalue(name), request.node.name
    other = {"other": choice("a", "b", instructions="Now which?")}
    assert ask(server, first, LONG_STATE, cache_salt=salt)["usage"]["x_cached_tokens"] == 0
    warm = ask(server, other, LONG_STATE, cache_salt=salt)
    cold = ask(server, other, LONG_STATE, cache_salt=f"not {salt}")
    assert cold["usage"] == warm["usage"] | {"x_cached_tokens": 0}
    assert all_odds(warm) == pytest.approx(all_odds(cold), abs=SAME)

    # Another state reuses the instructions, and this one all of its own tokens too.
    short = ask(server, other, "", cache_salt=salt)["usage"]
    assert short["x_cached_tokens"] > 50
    state_tokens = warm["usage"]["input_tokens"] - short["input_tokens"]
    assert warm["usage"]["x_cached_tokens"] >= short["x_cached_tokens"] + state_tokens


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("zstd", zstandard.compress)])
def test_a_compressed_body(dense, encoding, compress):
    body = json.dumps({"state": CONTEXT, "questions": QUESTIONS}).encode()
    status, answer = post(dense, compress(body), {"Content-Encoding": encoding})
    assert status == 200
    assert all_odds(answer) == pytest.approx(all_odds(ask(dense, QUESTIONS)), abs=SAME)
    status, error = post(dense, compress(body)[:-9], {"Content-Encoding": encoding})
    assert (status, error["detail"]["error_type"]) == (400, "api_usage_error")


@pytest.mark.parametrize(
    ("change", "location", "kind", "words"),
    [
        ({"state": None}, ["state"], "string_type", "got null"),
        ({"model": 4}, ["model"], "string_type", "got 4"),
        ({"cache_salt": []}, ["cache_salt"], "string_type", "got []"),
        ({"assets": {"a": {"type": "image"}}}, ["assets"], "extra_forbidden", "images"),
        ({"questions": {}}, ["questions"], "too_short", "1 to 1024"),
        ({"questions": dict.fromkeys(range(1025), noul())}, ["questions"], "too_long", "got 1025"),
        ({"questions": {"": noul()}}, ["questions", ""], "string_too_short", "id"),
        ({"questions": {"q": 1}}, ["questions", "q"], "dict_type", "got 1"),
    ]
    + [
        ({"questions": {"q": question}}, ["questions", "q", *location], kind, words)
        for question, location, kind, words in [
            ({}, ["type"], "missing", "choice, noul or score"),
            ({"type": "box"}, ["type"], "union_tag_invalid", "image"),
            (noul(" "), ["instructions"], "missing", "criteria"),
            (noul(True), ["instructions"], "string_type", "got true"),
            (noul() | {"criteria": {"yes": "x"}}, ["criteria", "yes"], "extra_forbidden", "true and false"),
            (choice(*range(256)), ["criteria"], "too_long", "got 256"),
            ({"type": "score", "criteria": ["a", 2]}, ["criteria", 1], "string_type", "got 2"),
        ]
    ],
)
def test_a_broken_rule_is_located(dense, change, location, kind, words):
    status, body = post(dense, {"state": CONTEXT, "questions": {"q": noul()}} | change)
    [detail] = body["detail"]
    assert (status, detail["loc"], detail["type"]) == (422, ["body", *location], kind)
    assert words in detail["msg"]


def test_a_body_that_is_no_json_object(dense):
    for body in [b"", b"[]", b'{"state": "\xff"}', b'{"state": "\\ud800"}', b"[" * 100000]:
        status, error = post(dense, body)
        assert (status, error["detail"][0]["loc"]) == (422, ["body"])


def test_an_image_is_refused(dense):
    status, body = post(dense, b"--x--\r\n", {"Content-Type": "multipart/form-data; boundary=x"})
    assert (status, body["detail"]["error_type"]) == (400, "api_usage_error")
    assert "images are not supported" in body["detail"]["message"]


@pytest.mark.parametrize(
    ("size", "count", "words"),
    [(POSITIONS, 1, f"over the limit of {POSITIONS};"), (40000, 1024, "ask fewer at a time")],
)
def test_too_much_text(dense, size, count, words):
    with sdk(dense) as client, pytest.raises(typesafe_sdk.TypeSafeBadRequestError, match=words) as caught:
        client.system_one("7" * size, {str(i): noul() for i in range(count)})
    assert caught.value.body["detail"]["error_type"] == "max_tokens_exceeded"
