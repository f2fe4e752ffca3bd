"""DecisionEngine, through small programs that use only the public headers."""

import json
import subprocess

import pytest
from decide_fixtures import CONTEXT, EXAMPLES, POSITIONS

pytest_plugins = ["decide_fixtures"]


def lines_of(*command):
    return subprocess.run(
        [*map(str, command)], capture_output=True, text=True, check=True
    ).stdout.splitlines()


@pytest.fixture
def from_threads(build, desk):
    return lambda *args: lines_of(build / "decide_from_threads", desk.model, EXAMPLES / "refund.json", *args)


def test_the_example_agrees_with_the_command(build, desk):
    printed = dict(line.split() for line in lines_of(build / "refund_example", desk.model, CONTEXT))
    answers = desk.decide("--device", "auto")["answers"]
    assert printed["team"] == answers["team"]["choice"]
    assert float(printed["refund"]) == pytest.approx(answers["refund"]["noul"], rel=1e-5)
    assert float(printed["urgency"]) == pytest.approx(answers["urgency"]["score"], rel=1e-5)


def test_threads_share_an_engine_that_outlives_refusals(from_threads, desk):
    contexts = [CONTEXT * count for count in range(1, 7)]
    blank, too_long, *results = from_threads(1, " ", "~ " * POSITIONS, *contexts)
    assert "request: context: must not be blank" in blank
    assert "request: context: too long" in too_long
    for context, result in zip(contexts, results, strict=True):
        assert json.loads(result)["answers"] == desk.result("--context", context)["answers"]


def test_temperature_divides_the_logits(from_threads):
    cold, warm = (json.loads(from_threads(temperature, CONTEXT)[0]) for temperature in (1, 2))
    roots = [p**0.5 for p in cold["answers"]["team"]["probabilities"].values()]
    expected = [root / sum(roots) for root in roots]
    assert list(warm["answers"]["team"]["probabilities"].values()) == pytest.approx(expected)
    assert warm["metadata"]["temperature"] == 2


@pytest.mark.parametrize("temperature", ["0", "-1", "nan", "inf"])
def test_temperature_must_be_positive(from_threads, temperature):
    assert "temperature: must be a positive number" in from_threads(temperature, CONTEXT)[0]
