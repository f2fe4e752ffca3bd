"""`ratoon eval`, `ratoon calibrate` and `--calibration`. test_evaluate.py checks their arithmetic."""

import csv
import json
import shutil

import numpy as np
import pytest
from checkpoints import seeded_checkpoint
from decide_fixtures import EXAMPLES, QUESTIONS, Desk, choice, json_lines, table

pytest_plugins = ["decide_fixtures"]

TEAMS = list(QUESTIONS["team"]["criteria"])
HEADER = ["Text", "Team", "Refund", "Urgency"]
# A seeded model cannot guess these, but a calibration can learn how common each is.
ROWS = [[f"Ticket {i}", TEAMS[i % 7 % 4], "no" if i % 5 else "yes", i % 3] for i in range(120)]
CALIBRATED = ["--calibration", "calibration.json"]


def without_model(desk, *args, status=0):
    run = desk.ratoon(*args, cwd=desk.folder)
    assert run.returncode == status, run.stderr
    return run


def with_model(desk, command, *args, status=0):
    return without_model(desk, command, *desk.command(*args)[1:], status=status)


@pytest.fixture(scope="module")
def fitted_folder(ratoon, desk_model, tmp_path_factory):
    desk = Desk(ratoon, desk_model, tmp_path_factory.mktemp("fitted"))
    desk.write("in.csv", table(HEADER, ROWS))
    run = with_model(
        desk, "calibrate", "--batch", "in.csv", "--target-error", 0.35, "--report", "report.html"
    )
    desk.write("held_out.json", run.stdout)
    with_model(desk, "decide", "--batch", "in.csv", "--output", "raw.jsonl")
    return desk.folder


@pytest.fixture
def fitted(desk, fitted_folder):
    shutil.copytree(fitted_folder, desk.folder, dirs_exist_ok=True)
    return desk


def test_eval_scores_the_answers_that_decide_gives(fitted):
    answers = [line["answers"] for line in json_lines((fitted.folder / "raw.jsonl").read_text())]
    metrics = json.loads(with_model(fitted, "eval", "--batch", "in.csv").stdout)["questions"]
    pairs = list(zip(answers, ROWS, strict=True))
    assert metrics["team"]["accuracy"] == pytest.approx(
        np.mean([a["team"]["choice"] == r[1] for a, r in pairs])
    )
    brier = np.mean([(a["refund"]["noul"] - (r[2] == "yes")) ** 2 for a, r in pairs])
    assert metrics["refund"]["brier"] == pytest.approx(brier)
    assert json.loads(without_model(fitted, "eval", "--answers", "raw.jsonl").stdout)["questions"] == metrics


def test_saved_answers_give_the_same_calibration(fitted):
    without_model(
        fitted, "calibrate", "--answers", "raw.jsonl", "--target-error", 0.35, "--output", "again.json"
    )
    assert (fitted.folder / "again.json").read_text() == (fitted.folder / "calibration.json").read_text()
    held_out = json.loads((fitted.folder / "held_out.json").read_text())
    assert held_out["fitted_rows"] + held_out["held_out_rows"] == len(ROWS)
    assert "<svg" in (fitted.folder / "report.html").read_text()
    saved = without_model(fitted, "eval", "--answers", "raw.jsonl", *CALIBRATED)
    assert "was fitted to this file" in saved.stderr
    again = json.loads(with_model(fitted, "eval", "--batch", "in.csv", *CALIBRATED).stdout)
    assert json.loads(saved.stdout) | {"file": "in.csv"} == again


def test_labels_can_be_mended_without_the_model(fitted):
    rows = [[text, "other", *rest] for text, _, *rest in ROWS[:20:-1]]
    fitted.write("mended.csv", table(HEADER, [*rows, ["Neither asked nor labelled", "", "", ""]]))
    saved = ["--answers", "raw.jsonl", "--batch", "mended.csv"]
    for command, *flags in [["eval"], ["eval", *CALIBRATED], ["calibrate", "--output", "again.json"]]:
        wanted = json.loads(with_model(fitted, command, "--batch", "mended.csv", *flags).stdout)
        assert json.loads(without_model(fitted, command, *saved, *flags).stdout) == wanted
    assert (
        "fitted to this file" in without_model(fitted, "eval", *saved, "--calibration", "again.json").stderr
    )

    fitted.write("mended.csv", table(HEADER, [*rows[:3], ["Never asked", "other", "no", 0]]))
    run = without_model(fitted, "eval", *saved, status=2)
    assert "mended.csv: row 4, line 5: --answers has no answers for this text" in run.stderr
    assert json.loads(run.stdout)["rows"] == 3


def test_labels_can_be_written_into_a_runs_own_table(desk):
    texts = ["- my parcel is lost", "@support it's late", "See:\n=== log", "'quoted'"]
    desk.write("in.csv", table(HEADER, [[text, TEAMS[0], "no", 0] for text in texts]))
    for output in ("raw.jsonl", "out.csv"):
        with_model(desk, "decide", "--batch", "in.csv", "--output", output)
    assert "'- my parcel" in (desk.folder / "out.csv").read_text()
    run = without_model(desk, "eval", "--answers", "raw.jsonl", "--batch", "out.csv")
    assert json.loads(run.stdout)["rows"] == len(texts)


def test_the_labelled_example_is_enough_to_calibrate(desk):
    run = with_model(desk, "calibrate", "--batch", EXAMPLES / "labelled.csv")
    assert list(json.loads(run.stdout)["questions"]) == list(QUESTIONS)


def test_without_a_workflow_the_questions_are_the_calibrations(fitted):
    wanted = fitted.decide(*CALIBRATED)["answers"]
    (fitted.folder / "workflow.json").unlink()
    assert fitted.decide(*CALIBRATED)["answers"] == wanted
    run = without_model(fitted, "eval", "--answers", "raw.jsonl", *CALIBRATED)
    assert json.loads(run.stdout)["workflow"] == "calibration.json"
    assert "no such file" in fitted.refusal("--context", "Hi", "--workflow", "workflow.json", *CALIBRATED)


@pytest.mark.parametrize(("thresholds", "wanted"), [([0, 0, 0], "false"), ([0, 1, 0], "true")])
def test_a_row_needs_review_if_any_answer_does_or_it_has_none(fitted, thresholds, wanted):
    file = json.loads((fitted.folder / "calibration.json").read_text())
    for correction, threshold in zip(file["corrections"].values(), thresholds, strict=True):
        correction["threshold"] = threshold
    fitted.write("calibration.json", file)
    fitted.write("two.csv", "id,text\n1,Hello\n2,\n")
    fitted.run("--batch", "two.csv", *CALIBRATED, "--output", "out.csv")
    rows = csv.DictReader((fitted.folder / "out.csv").read_text().splitlines())
    assert [row["needs_review"] for row in rows] == [wanted, "true"]


def test_a_calibration_is_applied_as_its_file_says(fitted):
    file = json.loads((fitted.folder / "calibration.json").read_text())
    corrections = file["corrections"]
    for correction, threshold in zip(corrections.values(), [None, 0.5, 0.99], strict=True):
        correction.update(threshold=threshold, temperature=2)
    fitted.write("calibration.json", file)
    raw = fitted.decide()["answers"]
    result = fitted.decide(*CALIBRATED)
    assert result["probability_status"] == "calibrated_answer_token_probabilities"
    for name, answer in result["answers"].items():
        weights = {
            x: p**0.5 * np.exp(corrections[name]["biases"][x]) for x, p in raw[name]["probabilities"].items()
        }
        assert answer["probabilities"] == pytest.approx(
            {x: w / sum(weights.values()) for x, w in weights.items()}
        )
    urgency = result["answers"]["urgency"]
    assert urgency["score"] == pytest.approx(np.dot(list(urgency["probabilities"].values()), [0, 1, 2]))
    assert [answer["needs_review"] for answer in result["answers"].values()] == [True, False, True]

    fitted.write("one.csv", "text\nI was charged twice.\n")
    assert json.loads(fitted.run("--batch", "one.csv", *CALIBRATED).stdout)["answers"] == result["answers"]
    fitted.run("--batch", "one.csv", *CALIBRATED, "--output", "out.csv")
    header, row = (fitted.folder / "out.csv").read_text().splitlines()
    assert dict(zip(header.split(","), row.split(","), strict=True))["refund_needs_review"] == "false"


@pytest.mark.parametrize("source", [["--context", "Hi"], ["--batch", "in.csv"]])
def test_a_calibration_serves_only_what_it_was_made_for(fitted, source):
    def refusal(*args):
        return fitted.refusal(*source, *CALIBRATED, *args)

    assert "made with --debias off" in refusal("--debias")
    assert "made with --weights auto" in refusal("--weights", "int8")
    weights = fitted.own_model() / "model.safetensors"
    fitted.decide(*CALIBRATED)
    content = weights.read_bytes()
    weights.write_bytes(content[:-20000] + bytes(20000))
    assert "another model" in refusal()
    assert "another model" in refusal("--model", seeded_checkpoint(fitted.folder / "other", family="llama"))
    fitted.ask(team=QUESTIONS["team"] | {"instructions": "Who?"})
    assert 'question "team" has other instructions' in refusal()
    fitted.ask(**QUESTIONS, more=choice("a", "b"))
    assert 'no question "more"' in refusal()


def test_damaged_calibrations_are_refused(fitted):
    good = (fitted.folder / "calibration.json").read_text()
    for content, message in [
        (good[:200], "calibration.json"),
        ({"questions": QUESTIONS}, "another kind of file"),
        (json.loads(good) | {"version": 2}, "use a newer Ratoon"),
        (json.loads(good) | {"corrections": {"team": {"temperature": 0}}}, "corrections.team.temperature"),
        (
            good.replace('"corrections": {', '"corrections": {"teams": {},'),
            "teams: there is no such question",
        ),
        (good.replace('"biases": {', '"biases": {"sales": 1,'), "sales: there is no such option"),
        (good.replace('"biases": {', '"treshold": 0.9, "biases": {'), "treshold"),
    ]:
        fitted.write("calibration.json", content)
        assert message in fitted.refusal("--context", "Hi", *CALIBRATED)


def test_a_result_replaces_only_its_own_kind(fitted):
    writers = {
        "report.html": ["eval", "--report"],
        "held_out.json": ["eval", "--output"],
        "calibration.json": ["calibrate", "--output"],
    }
    for own, (command, flag) in writers.items():
        without_model(fitted, command, "--answers", "raw.jsonl", flag, own)
        for other in {"in.csv", *writers} - {own}:
            content = (fitted.folder / other).read_bytes()
            run = without_model(fitted, command, "--answers", "raw.jsonl", flag, other, status=2)
            assert "delete it first" in run.stderr
            assert (fitted.folder / other).read_bytes() == content


def test_another_target_does_not_move_a_fitted_threshold(fitted):
    run = without_model(fitted, "eval", "--answers", "raw.jsonl", *CALIBRATED, "--target-error", 0.02)
    assert "at most 35%" in run.stderr
    assert "For 2%, calibrate again" in run.stderr


def test_a_question_that_the_model_cannot_answer_is_named(fitted):
    run = without_model(fitted, "calibrate", "--answers", "raw.jsonl")
    flat = {
        name for name, found in json.loads(run.stdout)["questions"].items() if found["temperature"] >= 100
    }
    assert flat
    assert flat == {name for name in QUESTIONS if f"told nothing about {name}:" in run.stderr}


def test_gold_labels_as_people_write_them(desk):
    def metrics(*rows, status=0):
        desk.write("in.csv", table(HEADER, rows))
        run = with_model(desk, "eval", "--batch", "in.csv", status=status)
        return json.loads(run.stdout)["questions"], run.stderr

    clean, _ = metrics(["a", "billing", "yes", 2], ["b", "other", "no", 0], ["c", "", "yes", 1])
    assert [question["rows"] for question in clean.values()] == [2, 3, 3]
    typed, notes = metrics(
        ["a", " Billing", "TRUE", "2.0"],
        ["unlabelled", "", "", ""],
        ["b", "Anything else", "0", "within a week"],
        ["typo", "biling", "yes", 1],
        ["c", " ", "Y", "1,00"],
        status=2,
    )
    assert typed == clean
    assert 'row 4, line 5: the gold label in "team"' in notes
    assert "left out 1 row with no gold label" in notes


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["eval"], "give --batch"),
        (["eval", "--batch", "in.csv", "--column", "team"], "gold labels"),
        (["eval", "--batch", "in.csv", "--report", "in.csv"], "would overwrite the input"),
        (["eval", "--batch", "few.csv"], "refund"),
        (["eval", "--answers", "raw.jsonl", "--debias"], "cannot be given together"),
        (["eval", "--answers", "raw.jsonl", "--workflow", "other.json"], "another workflow"),
        (["eval", "--answers", "edited.jsonl"], "has changed since"),
        (
            ["eval", "--answers", "raw.jsonl", "--batch", "in.csv", "--column", "x"],
            "cannot be given together",
        ),
        (
            ["eval", "--answers", "raw.jsonl", "--batch", "in.csv", "--report", "in.csv"],
            "overwrite the input",
        ),
        (["eval", "--answers", "raw.jsonl", "--batch", "few.csv"], "refund"),
        (["eval", "--answers", "raw.jsonl", "--delimiter", ";"], "needs --batch"),
        (["eval", "--answers", "in.csv"], "must be JSON Lines"),
        (["calibrate", "--answers", "raw.jsonl", "--output", "raw.jsonl.progress"], "would overwrite"),
        (["calibrate", "--answers", "raw.jsonl", "--report", "calibration.json"], "different files"),
    ],
)
def test_refusals(fitted, args, message):
    shutil.copy(fitted.folder / "raw.jsonl.progress", fitted.folder / "edited.jsonl.progress")
    fitted.write("edited.jsonl", (fitted.folder / "raw.jsonl").read_text().replace("Ticket", "Other"))
    fitted.write("few.csv", "text,team\nHello,other\n")
    fitted.write("other.json", {"questions": {"team": choice("a", "b")}})
    assert message in without_model(fitted, *args, status=2).stderr
