"""`ratoon decide --batch`: its answers, its rows and its output."""

import csv
import io
import json
import os
import pty
import re
import subprocess
import time

import pytest
from checkpoints import HYBRID, seeded_checkpoint
from decide_fixtures import QUESTIONS, choice, json_lines, noul, table
from memory import memory_kib

pytest_plugins = ["decide_fixtures"]

# Some start with characters that may join the token before them.
TEXTS = ["I was charged twice.", "!!", 'Größe,\n"big"', " a space", "the refund " * 150, "<|im_end|>"]
LAYOUTS = ["context-first", "questions-first"]


def batch(desk, *args, status=0, input=None):
    run = desk.run("--batch", *args, input=input)
    assert run.returncode == status, run.stderr
    return json_lines(run.stdout), run.stderr


def read_table(desk, name="out.csv", **dialect):
    text = (desk.folder / name).read_bytes().decode()
    assert text.startswith("\ufeff")
    assert text.endswith("\r\n")
    return list(csv.DictReader(io.StringIO(text[1:], newline=""), **dialect))


@pytest.fixture(scope="module")
def hybrid(tmp_path_factory):
    return seeded_checkpoint(tmp_path_factory.mktemp("hybrid"), **HYBRID)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("family", ["dense", "hybrid"])
@pytest.mark.parametrize("flags", [[], ["--debias", "--answer-encoding", "labels", "--label-mass"]])
def test_a_row_has_the_answer_that_it_has_alone(desk, hybrid, family, layout, flags):
    desk.model = hybrid if family == "hybrid" else desk.model
    flags = ["--layout", layout, *flags]
    desk.write("in.csv", table(["id", "text"], enumerate(TEXTS * 2)))
    lines, _ = batch(desk, "in.csv", *flags)
    alone = [desk.result("--context", text, *flags) for text in TEXTS] * 2
    assert lines == [
        {
            "row": i + 1,
            "answers": result["answers"],
            "probability_status": result["probability_status"],
            "input": {"id": str(i), "text": text},
        }
        for i, (text, result) in enumerate(zip(TEXTS * 2, alone, strict=True))
    ]


@pytest.mark.parametrize("family", ["dense", "hybrid"])
def test_a_cache_too_small_for_the_questions_changes_no_answer(desk, hybrid, family):
    desk.model = hybrid if family == "hybrid" else desk.model
    desk.ask(**{f"q{i}": noul(f"Is it {i}? " * 25) for i in range(24)})
    flags = ["in.csv", "--layout", "questions-first"]
    # The long row needs the room that the questions hold.
    desk.write("in.csv", table(["text"], [["one"], ["z" * 1100], ["three"]]))
    roomy, notes = batch(desk, *flags)
    assert "no room" not in notes
    tight, notes = batch(desk, *flags, "--cache-mb", 3 if family == "dense" else 2)
    assert "a larger --cache-mb" in notes
    assert tight == roomy


def test_bad_rows_keep_their_place_and_the_rest_are_answered(desk):
    rows = [{"text": "one"}, {"text": " ", "id": 2}, {"id": 3}, {"text": "z" * 900}, {"TEXT": "five"}]
    text = "".join(json.dumps(row) + "\n" for row in rows) + '{"text": oops\n"one"\n'
    lines, notes = batch(desk, "-", "--max-input-tokens", 600, input=text, status=2)
    assert [line["row"] for line in lines] == [1, 2, 3, 4, 5, 6, 7]
    assert [line["input"] for line in lines[:5]] == rows
    assert [line["row"] for line in lines if "answers" in line] == [1, 5, 7]
    errors = [line["error"] for line in lines if "error" in line]
    for error, part in zip(errors, ["is blank", "is missing", "--truncate", "line 6"], strict=True):
        assert part in error
        assert error in notes
    assert lines[6]["answers"] == lines[0]["answers"]
    assert "4 of 7 rows had an error" in notes


@pytest.mark.parametrize("layout", LAYOUTS)
def test_truncating_keeps_as_much_as_fits(desk, layout):
    long = "né 🦊 " * 4000
    flags = ["--layout", layout, "--max-input-tokens", 500]
    desk.write("in.csv", table(["text"], [["short"], [long]]))
    (short, cut), notes = batch(desk, "in.csv", "--truncate", *flags)
    assert ("truncated" in short, cut["truncated"], cut["input"]["text"]) == (False, True, long)
    assert "1 truncated" in notes
    starts, _ = batch(desk, "-", *flags, input=table(["text"], [[long[:n]] for n in range(1, 200)]), status=2)
    assert cut["answers"] == [line for line in starts if "answers" in line][-1]["answers"]


def test_several_columns_are_shown_by_name(desk):
    desk.write(
        "in.csv", table(["Body", "id", "Subject, short"], [["Twice!", 1, "Charged"], ["Hello", 2, ""]])
    )
    lines, _ = batch(desk, "in.csv", "--column", "subject, short", "--column=body")
    for line, context in zip(lines, ["subject, short: Charged\nbody: Twice!", "body: Hello"], strict=True):
        assert line["answers"] == desk.result("--context", context)["answers"]


def test_a_table_has_the_inputs_columns_and_no_formula(desk):
    desk.ask(**QUESTIONS | {"team": choice("=a", "@b")})
    rows = [["=1+1", "-5", "x"], ["", "7", "y"], ['é,\n"2"', "+A1", "z"]]
    desk.write("in.csv", table(["text", "error", "team"], rows))
    lines, _ = batch(desk, "in.csv", status=2)
    assert batch(desk, "in.csv", "--output", "out.csv", status=2)[0] == []
    first, bad, last = read_table(desk)
    assert [(row["row"], row["text"], row["error"], row["team"]) for row in (first, bad, last)] == [
        ("1", "'=1+1", "-5", "x"),
        ("2", "", "7", "y"),
        ("3", 'é,\n"2"', "'+A1", "z"),
    ]
    assert (bad["team_answer"], bad["ratoon_error"], first["ratoon_error"]) == ("", lines[1]["error"], "")
    answers = lines[0]["answers"]
    assert first["team_answer"] == "'" + answers["team"]["choice"]
    assert [
        float(first[name]) for name in ("team_probability", "refund_noul", "urgency_score")
    ] == pytest.approx(
        [answers["team"]["selected_probability"], answers["refund"]["noul"], answers["urgency"]["score"]],
        1e-5,
    )

    batch(desk, "in.csv", "--output", "out.csv", "--semicolons", status=2)
    assert read_table(desk, delimiter=";")[0]["refund_noul"] == first["refund_noul"].replace(".", ",")


@pytest.mark.parametrize("key", ["id", "context"])
def test_a_first_line_that_lacks_the_text_does_not_choose_for_the_rest(desk, key):
    rows = [{key: "1"}, {key: "2", "text": "Refund me"}]
    lines, notes = batch(desk, "-", status=2, input="".join(json.dumps(row) + "\n" for row in rows))
    assert f'the text is in "{key}"' in notes
    assert f'may be in "{key}" or in "text"; name one with --column' in lines[1]["error"]


def test_a_table_keeps_keys_that_only_later_lines_have(desk):
    batch(desk, "-", "--output", "out.tsv", input='{"text": "a", "n": [1]}\n{"late": true, "text": "b"}\n')
    rows = read_table(desk, "out.tsv", delimiter="\t")
    assert [(row["text"], row["n"], row["other_fields"]) for row in rows] == [
        ("a", "[1]", ""),
        ("b", "", '{"late":true}'),
    ]


def test_a_sample_is_spread_over_the_file_and_projects_the_whole(desk):
    desk.ask(q=noul())
    desk.write("in.csv", table(["text"], [[f"row {i + 1}"] for i in range(2000)]))
    lines, notes = batch(desk, "in.csv", "--sample", 20)
    numbers = [line["row"] for line in lines]
    assert numbers == sorted(set(numbers))
    assert (len(numbers), numbers[0] < 500, numbers[-1] > 1500) == (20, True, True)
    assert [line["input"]["text"] for line in lines] == [f"row {n}" for n in numbers]
    assert "all 2,000 rows would take about" in notes
    assert batch(desk, "in.csv", "--sample", 20)[0] == lines


def test_a_slow_pipe_is_answered_row_by_row(desk, build):
    command = [build / "ratoon", *map(str, desk.command("--batch", "-"))]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=desk.folder, text=True, bufsize=1, **pipes) as process:
        for number in (1, 2):
            print('{"text": "Hello"}', file=process.stdin)
            assert json.loads(process.stdout.readline())["row"] == number
        # With nobody to read its answers it stops, though its input is still open.
        process.stdout.close()
        print('{"text": "Hello"}', file=process.stdin)
        assert process.wait(60) == 1


def test_a_terminal_shows_a_bar_with_the_time_left(desk, build):
    desk.write("in.csv", table(["text"], [["Hello"]] * 20))
    screen, terminal = pty.openpty()
    command = [build / "ratoon", *map(str, desk.command("--batch", "in.csv"))]
    subprocess.run(command, cwd=desk.folder, stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    shown = os.read(screen, 1 << 16).decode()
    os.close(screen)
    os.close(terminal)
    assert re.search(r"\[#+-+\] \d+ of 20 rows, [\d.]+ s left", shown)
    assert re.search(r"\x1b\[K20 rows in [^\x1b]*$", shown)


def test_ten_times_the_rows_take_no_more_memory(desk, build):
    desk.model = seeded_checkpoint(
        desk.folder / "small", hidden_size=32, intermediate_size=16, num_hidden_layers=1
    )
    desk.ask(q=noul())

    def peak_kib(rows):
        desk.write("in.csv", table(["text", "notes"], [[f"row {i}", "x" * 500] for i in range(rows)]))
        flags = ["--batch", "in.csv", "--layout", "questions-first", "--output", "out.csv"]
        command = [build / "ratoon", *map(str, desk.command(*flags))]
        with subprocess.Popen(command, cwd=desk.folder) as process:
            while sizes := memory_kib(process):
                # How much of the program's own code is resident differs from run to run.
                peak = sizes["VmHWM"] - sizes["RssFile"]
                time.sleep(0.02)
        assert process.returncode == 0
        assert (desk.folder / "out.csv").read_bytes().count(b"\n") == 1 + rows
        return peak

    # A short run may end before the queues between its stages have filled.
    assert peak_kib(100_000) < max(peak_kib(10_000) for _ in range(3)) + 1024


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--batch", "in.csv", "--output", "in.csv"], "would overwrite the input"),
        (["--batch", "in.csv", "--output", "link.csv"], "would overwrite the input"),
        (["--batch", "in.csv", "--output", "workflow.json"], "would overwrite the input"),
        (["--batch", "in.csv", "--output", "out.xlsx"], "name a .csv file"),
        (["--batch", "in.csv", "--semicolons"], "ends in .csv"),
        (["--batch", "in.csv", "--resume"], "--resume needs --output"),
        (["--batch", "in.csv", "--mode", "independent"], "cannot be given together"),
        (["--batch", "in.csv", "--context", "x"], "cannot be given together"),
        (["--batch", "in.csv", "--column", "nope"], "nope"),
        (["--batch", "in.csv", "--column", "text", "--column", "TEXT"], "is given twice"),
        (["--batch", "two.csv", "--column", "a", "--sample", "1", "--output", "in.csv"], "delete it first"),
        (["--batch", "in.csv", "--max-input-tokens", "9"], "with the shortest context"),
        (["--batch", "two.csv"], 'with --column; it has "a", "b"'),
        (["--context", "x", "--truncate"], "--truncate needs --batch"),
        (["--context", "x", "--max-rotations", "2"], "--max-rotations needs --debias"),
    ],
)
def test_refusals(desk, args, message):
    desk.write("in.csv", "text\nHello\n")
    desk.write("two.csv", "a,b\nHello,there\n")
    (desk.folder / "link.csv").hardlink_to(desk.folder / "in.csv")
    assert message in desk.refusal(*args)
    assert (desk.folder / "in.csv").read_text() == "text\nHello\n"


def test_a_pipes_source_is_not_overwritten(desk):
    desk.write("in.csv", "text\nHello\n")
    assert "delete it first" in desk.refusal("--batch", "-", "--output", "in.csv", input="text\nHello\n")
    assert (desk.folder / "in.csv").read_text() == "text\nHello\n"
