"""`serve` with a workflow, a calibration and the prompt flags, against `ratoon decide`."""

import json
import math
import socket

import pytest
import typesafe_sdk
from decide_fixtures import CONTEXT, QUESTIONS, choice, noul
from servers import DEVICE, serving
from workflow_fixtures import CORRECTIONS, KEY, SAME, SMALL, WORKFLOW, calibrate, decided, send

pytest_plugins = ["decide_fixtures", "workflow_fixtures"]

RAW = "uncalibrated_answer_token_probabilities"


def odds(answer):
    if answer["type"] == "noul":
        return [1 - answer["noul"], answer["noul"]]
    return list(answer["probabilities"].values())


def assert_same(served, expected):
    assert served["probability_status"] == expected["probability_status"]
    assert list(served["answers"]) == list(expected["answers"])
    for ours, theirs in zip(served["answers"].values(), expected["answers"].values(), strict=True):
        assert odds(ours) == pytest.approx(odds(theirs), abs=SAME)
        assert ours.get("score", 0) == pytest.approx(theirs.get("score", 0), abs=SAME)
        for key in ["type", "legend", "needs_review", *["choice"] * (DEVICE == "cpu")]:
            assert ours.get(key) == theirs.get(key)


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--layout questions-first",
        "--debias --max-rotations 3",
        "--answer-encoding labels --prompt-format json",
        "--debias --layout questions-first --answer-encoding auto",
    ],
)
def test_answers_are_those_of_the_command_line(build, desk, flags):
    questions = QUESTIONS | {"many": choice(*map(str, range(30, 0, -1)))}
    desk.ask(**questions)
    expected = desk.decide(*flags.split())
    with serving(
        build, desk.model, *SMALL, "--workflow", desk.folder / "workflow.json", *flags.split()
    ) as server:
        for body in [{}, {"questions": None}, {"questions": questions}, {"calibrate": False}]:
            assert_same(decided(server, state=CONTEXT, **body), expected)
        assert list(decided(server, state=CONTEXT, questions={"own": noul()})["answers"]) == ["own"]
        status, saved = send(server, "/v1/workflow")
        assert (status, json.dumps(saved)) == (200, json.dumps({"questions": questions, "calibrated": False}))


def test_calibrated_answers_are_those_of_the_command_line(calibrated_server, desk, refund_calibration):
    assert_same(decided(calibrated_server, state=CONTEXT), desk.decide("--calibration", refund_calibration))
    assert_same(decided(calibrated_server, state=CONTEXT, calibrate=False), desk.decide())


def test_a_calibration_with_other_flags_and_a_part_of_its_workflow(build, ratoon, desk):
    flags = ["--debias", "--max-rotations", 2, "--layout", "questions-first"]
    flags += ["--calibration", calibrate(ratoon, desk.model, desk.folder, *flags)]
    desk.ask(soon=QUESTIONS["urgency"])
    with serving(build, desk.model, *SMALL, "--workflow", desk.folder / "workflow.json", *flags) as server:
        assert_same(decided(server, state=CONTEXT), desk.decide(*flags))


def test_every_figure_comes_from_the_calibrated_values(calibrated_server):
    raw = decided(calibrated_server, state=CONTEXT, calibrate=False)
    reply = decided(calibrated_server, state=CONTEXT, calibrate=True)
    assert (raw["probability_status"], reply["probability_status"]) == (RAW, RAW.removeprefix("un"))
    for name, correction in CORRECTIONS.items():
        pairs = zip(odds(raw["answers"][name]), correction["biases"].values(), strict=True)
        weights = [p ** (1 / correction["temperature"]) * math.exp(bias) for p, bias in pairs]
        assert odds(reply["answers"][name]) == pytest.approx([w / sum(weights) for w in weights], abs=SAME)
        assert "needs_review" not in raw["answers"][name]

    team, _, urgency = reply["answers"].values()
    assert [answer["needs_review"] for answer in reply["answers"].values()] == [True, False, True]
    assert team["choice"] == "technical" != raw["answers"]["team"]["choice"]
    assert team["confidence"] == pytest.approx((max(odds(team)) - 1 / 4) / (3 / 4))
    assert urgency["score"] == pytest.approx(odds(urgency)[1] + 2 * odds(urgency)[2])


def test_a_request_may_bring_calibrated_questions_under_any_name(calibrated_server):
    saved = decided(calibrated_server, state=CONTEXT)["answers"]
    with typesafe_sdk.TypeSafeClient(base_url=calibrated_server.url, api_key=KEY, timeout=120) as client:
        response = client.system_one(CONTEXT, {"team": QUESTIONS["refund"], "when": QUESTIONS["urgency"]})
    assert response.nouls["team"].noul == pytest.approx(saved["refund"]["noul"], abs=SAME)
    assert response.scores["when"].score == pytest.approx(saved["urgency"]["score"], abs=SAME)


@pytest.mark.parametrize(
    "change", [{"instructions": "Who?"}, {"criteria": dict(reversed(QUESTIONS["team"]["criteria"].items()))}]
)
def test_other_questions_get_only_raw_probabilities(calibrated_server, refund_calibration, change):
    body = {"state": CONTEXT, "questions": QUESTIONS | {"team": QUESTIONS["team"] | change}}
    status, error = send(calibrated_server, "/v1/systemone", body)
    message = error["detail"]["message"]
    assert (status, error["detail"]["error_type"]) == (400, "api_usage_error")
    assert 'question "team" is not calibrated' in message and '"calibrate": false' in message
    assert refund_calibration.name not in message
    assert decided(calibrated_server, **body, calibrate=False)["probability_status"] == RAW


@pytest.mark.parametrize(("key", "value"), [("calibrate", "no"), ("questions", {}), ("questions", [])])
def test_a_broken_rule_does_not_fall_back_on_the_saved_settings(calibrated_server, key, value):
    status, error = send(calibrated_server, "/v1/systemone", {"state": CONTEXT, key: value})
    assert (status, error["detail"][0]["loc"]) == (422, ["body", key])


def test_the_saved_workflow_needs_the_key(calibrated_server):
    assert send(calibrated_server, "/v1/workflow") == (200, {"questions": QUESTIONS, "calibrated": True})
    assert send(calibrated_server, "/v1/workflow", key="wrong")[0] == 401


def test_a_server_without_a_workflow(plain_server):
    body = {"state": CONTEXT, "questions": {"q": noul()}}
    reply = decided(plain_server, **body)
    assert (list(reply), list(reply["answers"]["q"])) == (["model", "answers", "usage"], ["type", "noul"])
    assert send(plain_server, "/v1/workflow")[0] == 404
    assert send(plain_server, "/v1/systemone", {"state": CONTEXT})[0] == 422
    status, error = send(plain_server, "/v1/systemone", body | {"calibrate": True})
    assert status == 400 and "without --calibration" in error["detail"]["message"]


def test_a_question_that_comes_first_is_computed_once(build, desk):
    desk.ask(team=QUESTIONS["team"])
    flags = ["--workflow", desk.folder / "workflow.json", "--layout", "questions-first"]
    with serving(build, desk.model, *SMALL, *flags) as server:
        decided(server, state="Another text")
        reply = decided(server, state=CONTEXT)
    assert_same(reply, desk.decide(*flags[2:]))
    # No token is shorter than a byte. The rest of a prompt is the context, and under 100 bytes of wording.
    assert reply["usage"]["input_tokens"] - reply["usage"]["x_cached_tokens"] < len(CONTEXT) + 100


def test_every_order_counts_towards_the_limit_on_prompts(build, desk_model):
    body = {"state": "7" * 6000, "questions": {str(i): choice(*"abcdefgh") for i in range(1024)}}
    with serving(build, desk_model, *SMALL, "--debias") as server:
        status, error = send(server, "/v1/systemone", body)
    assert (status, error["detail"]["error_type"]) == (400, "max_tokens_exceeded")
    assert "in every order" in error["detail"]["message"]


def refusal(desk, *flags):
    run = desk.ratoon("serve", "--model", desk.model, "--device", "cpu", *flags, cwd=desk.folder)
    assert (run.returncode, run.stdout) == (2, ""), run.stderr
    return run.stderr


def test_bad_files_are_refused_before_the_port_or_the_model(desk, refund_calibration):
    desk.model = desk.folder / "no model"
    desk.write("broken.json", '{"questions": ')
    desk.write("mute.json", {"questions": {"q": {"type": "noul"}}})
    desk.ask(refund=noul())
    calibrated = ["--calibration", refund_calibration]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for flags, words in [
            (["--workflow", "absent.json"], "absent.json"),
            (["--workflow", "broken.json"], "broken.json: invalid JSON"),
            (["--workflow", "mute.json"], "mute.json: questions.q.instructions: is required"),
            (["--calibration", WORKFLOW], "is another kind of file"),
            ([*calibrated, "--workflow", "workflow.json"], 'question "refund" has other instructions'),
            ([*calibrated, "--debias"], "this run has --debias on"),
            ([*calibrated, "--weights", "int8"], "this run has --weights int8"),
        ]:
            assert words in refusal(desk, "--port", taken.getsockname()[1], *flags)


def test_a_calibration_of_another_model_is_refused(desk, refund_calibration):
    weights = desk.own_model() / "model.safetensors"
    whole = weights.read_bytes()
    weights.write_bytes(whole[:-100_000] + bytes(100_000))
    assert "made for another model" in refusal(desk, "--port", 0, "--calibration", refund_calibration)


def test_a_workflow_that_cannot_be_asked_is_refused_before_the_weights(desk):
    (desk.own_model() / "model.safetensors").unlink()
    flags = ["--port", 0, "--workflow", "workflow.json"]
    assert "workflow.json: questions.team: takes " in refusal(desk, *flags, "--max-input-tokens", 20)
    assert "--max-label-tokens" in refusal(
        desk, *flags, "--answer-encoding", "labels", "--max-label-tokens", 1
    )
