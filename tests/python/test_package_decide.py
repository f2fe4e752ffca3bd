"""Decisions from Python, against the program's."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from decide_fixtures import CONTEXT, EXAMPLES, POSITIONS, QUESTIONS, json_lines, table
from package_fixtures import ON_CPU, python
from ratoon import Answer, Choice, Decision, DecisionEngine, Error, InputError, Noul, Score, Workflow
from ratoon._options import DecisionEngineOptions

pytest_plugins = ["decide_fixtures", "package_fixtures"]

TOO_LONG = "~ " * POSITIONS


def untimed(result):
    return result | {
        "metadata": {key: value for key, value in result["metadata"].items() if key[-3:] != "_ms"}
    }


@pytest.mark.parametrize(
    ("options", "flags"),
    [
        ({}, ""),
        (
            {
                "shared_attention": "off",
                "specialize_short": False,
                "length_aware": False,
                "branch_batch_size": 2,
            },
            "--shared-attention off --no-short-attention --no-length-grouping --branch-batch-size 2",
        ),
        ({"mode": "independent", "show_prompts": True}, "--mode independent --show-prompts"),
        (
            {"prompt_format": "json", "answer_encoding": "labels"},
            "--prompt-format json --answer-encoding labels",
        ),
        (
            {"layout": "questions-first", "debias": True, "max_rotations": 2, "label_mass": True},
            "--layout questions-first --debias --max-rotations 2 --label-mass",
        ),
    ],
)
def test_options_mean_what_the_flags_do(desk, engine, workflow, options, flags):
    printed = untimed(desk.decide(*flags.split()))
    assert untimed(workflow.run(engine, context=CONTEXT, **options)) == printed
    with_defaults = DecisionEngine.from_pretrained(desk.model, **ON_CPU, **options)
    assert untimed(workflow.run(with_defaults, CONTEXT)) == printed
    assert set(printed) == set(Decision.__annotations__)
    assert all(set(answer) <= set(Answer.__annotations__) for answer in printed["answers"].values())


def test_load_options_mean_what_the_flags_do(desk, workflow):
    engine = DecisionEngine.from_pretrained(
        desk.model, **ON_CPU, weights="int8", kv_cache="fp8", max_context=999
    )
    printed = desk.decide("--weights", "int8", "--kv-cache", "fp8", "--max-context", 999)
    assert untimed(workflow.run(engine, CONTEXT)) == untimed(printed)
    assert engine.max_context == 999


def test_a_calibration_applies_until_a_call_takes_it_away(desk, engine, workflow):
    desk.ask(refund=QUESTIONS["refund"])
    rows = [[f"Ticket {i}", "yes" if i % 3 else "no"] for i in range(90)]
    batch = desk.write("gold.csv", table(["text", "refund"], rows))
    fitted = desk.ratoon(
        "calibrate", *desk.command("--batch", batch, "--output", "fit.json")[1:], cwd=desk.folder
    )
    assert fitted.returncode == 0, fitted.stderr
    one = Workflow.load(desk.folder / "workflow.json")
    calibrated = DecisionEngine.from_pretrained(desk.model, **ON_CPU, calibration=desk.folder / "fit.json")
    wanted = desk.decide("--calibration", "fit.json")["answers"]
    assert one.run(calibrated, CONTEXT)["answers"] == wanted != one.run(engine, CONTEXT)["answers"]
    assert one.run_many(calibrated, [CONTEXT])[0]["answers"] == wanted
    assert one.run(calibrated, CONTEXT, calibration=None)["answers"] == one.run(engine, CONTEXT)["answers"]
    with pytest.raises(InputError, match=r"fit\.json"):
        workflow.run_many(calibrated, [CONTEXT])


def test_a_request_means_what_its_file_does(desk, engine, workflow):
    request = json.loads((EXAMPLES / "request.json").read_text())
    printed = desk.result("--request", EXAMPLES / "request.json")
    assert workflow.run(engine, **request)["answers"] == printed["answers"]
    asked = Workflow({"q": Noul(None)}).run(engine, CONTEXT, prompt="Is it?")
    assert asked["answers"] == Workflow({"q": Noul("Is it?")}).run(engine, CONTEXT)["answers"]


def test_a_workflow_survives_being_taken_apart(engine, workflow):
    assert workflow.questions == {
        "team": Choice(QUESTIONS["team"]["instructions"], QUESTIONS["team"]["criteria"]),
        "refund": Noul(QUESTIONS["refund"]["instructions"]),
        "urgency": Score(QUESTIONS["urgency"]["instructions"], QUESTIONS["urgency"]["criteria"]),
    }
    wanted = json.dumps(workflow.run(engine, CONTEXT)["answers"])
    for copy in (Workflow(workflow.questions), pickle.loads(pickle.dumps(workflow))):
        assert json.dumps(copy.run(engine, CONTEXT)["answers"]) == wanted


@pytest.mark.parametrize("layout", ["context-first", "questions-first"])
def test_many_contexts_get_the_answers_that_each_has_alone(either_model, workflow, layout):
    engine = DecisionEngine.from_pretrained(either_model, **ON_CPU, layout=layout, shared_attention="off")
    contexts = [f"{CONTEXT * (i % 5)} Ticket {i}, é\n" for i in range(70)]
    outcomes = workflow.run_many(engine, iter(contexts))
    alone = (workflow.run(engine, context) for context in contexts)
    assert outcomes == [{key: one[key] for key in ("answers", "probability_status")} for one in alone]


def test_a_bad_context_spoils_no_other(desk, engine, workflow):
    contexts = [" ", CONTEXT, None, TOO_LONG, "\ud800", float("nan"), CONTEXT]
    blank, first, none, long, surrogate, nan, last = workflow.run_many(engine, contexts)
    assert first == last == workflow.run_many(engine, np.array([CONTEXT]))[0]
    assert blank == {"error": 'context: must not be blank, got " "'}
    assert [none, nan] == [
        {"error": f"context: must be a string, not {kind}"} for kind in ("NoneType", "float")
    ]
    assert long["error"].startswith("too long") and "UTF-8" in surrogate["error"]
    assert workflow.run_many(engine, []) == []

    batch = desk.write("long.csv", table(["text"], [[TOO_LONG]]))
    (line,) = json_lines(desk.run("--batch", batch, "--truncate", "--max-input-tokens", 700).stdout)
    (cut,) = workflow.run_many(engine, [TOO_LONG], truncate=True, max_input_tokens=700)
    assert cut == {key: line[key] for key in ("answers", "probability_status", "truncated")}


def test_threads_that_share_an_engine_get_their_own_answers(engine, workflow):
    def ask(i):
        context = f"{CONTEXT * (i % 7)} {i}"
        return (workflow.run(engine, context) if i % 2 else workflow.run_many(engine, [context])[0])[
            "answers"
        ]

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(ask, range(48))) == list(map(ask, range(48)))


@pytest.mark.parametrize("name", DecisionEngineOptions.__annotations__)
def test_every_option_is_read_and_checked_before_loading(name):
    with pytest.raises(TypeError, match=f"^{name} must be .*, not object$"):
        DecisionEngine.from_pretrained("/nowhere", **{name: object()})


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda w, e: w.run(e, " "), InputError, "context: must not be blank"),
        (lambda w, e: w.run(e, TOO_LONG), InputError, "too long"),
        (lambda w, e: w.run(e, "\udc80"), InputError, "UTF-8"),
        (lambda w, e: w.run(e, None), TypeError, "context must be a string, not NoneType"),
        (lambda w, e: w.run(CONTEXT), TypeError, "engine must be a DecisionEngine, not str"),
        (lambda w, e: w.run(e, CONTEXT, debais=True), TypeError, "did you mean 'debias'"),
        (lambda w, e: w.run(e, CONTEXT, device="cpu"), TypeError, "unexpected keyword argument 'device'"),
        (
            lambda w, e: w.run(e, CONTEXT, layout="last"),
            InputError,
            "one of 'context-first', 'questions-first'",
        ),
        (lambda w, e: w.run(e, CONTEXT, max_rotations=2**40), InputError, "max_rotations must be from"),
        (lambda w, e: w.run(e, CONTEXT, temperature=0), InputError, "temperature: must be from"),
        (
            lambda w, e: w.run(e, messages=[{"role": "cat", "content": ""}]),
            InputError,
            r"messages\[0\]\.role",
        ),
        (lambda w, e: w.run(e, CONTEXT, prompts={"x": "?"}), InputError, "no question of this name"),
        (lambda w, e: w.run_many(e, CONTEXT), TypeError, "contexts must be a list of strings"),
        (
            lambda w, e: w.run_many(e, [CONTEXT], mode="independent"),
            TypeError,
            "unexpected keyword argument 'mode'",
        ),
        (
            lambda w, e: Workflow({"q": Choice("?", {"a": "A"})}),
            InputError,
            r"q\.criteria: must have 2 to 255",
        ),
        (lambda w, e: Workflow({"q": Score("?", "ab")}), InputError, "a score takes an array"),
        (lambda w, e: Workflow([Noul("?")]), TypeError, "questions must map names"),
        (lambda w, e: Workflow.load("/nowhere/\udcff.json"), InputError, "/nowhere/"),
        (lambda w, e: DecisionEngine.from_pretrained("/nowhere"), InputError, "/nowhere"),
        (lambda w, e: DecisionEngine("model"), TypeError, "from_pretrained"),
    ],
)
def test_bad_input_is_named_and_the_engine_goes_on(engine, workflow, call, error, message):
    wanted = workflow.run(engine, CONTEXT)["answers"]
    with pytest.raises(error, match=message):
        call(workflow, engine)
    assert workflow.run(engine, CONTEXT)["answers"] == wanted


def test_errors_cross_processes_and_are_caught_as_pythons_own():
    error = pickle.loads(pickle.dumps(InputError("why")))
    assert isinstance(error, InputError) and isinstance(error, ValueError) and isinstance(error, Error)


def test_the_example_agrees_with_the_command(desk):
    printed = dict(
        line.split() for line in python(EXAMPLES / "refund.py", desk.model, CONTEXT).stdout.splitlines()
    )
    answers = desk.decide("--device", "auto")["answers"]
    assert printed["team"] == answers["team"]["choice"]
    assert float(printed["refund"]) == pytest.approx(answers["refund"]["noul"], rel=1e-5)
