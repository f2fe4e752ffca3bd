"""`decide --batch --resume`, after a run was stopped at any point."""

import fcntl
import json
import signal
import subprocess
import time

import pytest
from checkpoints import seeded_checkpoint
from decide_fixtures import noul, table

pytest_plugins = ["decide_fixtures"]

# Every fiftieth has no text.
ROWS = [[i, f'Row {i},\n"quoted"' if i % 50 != 3 else ""] for i in range(400)]
FLAGS = ["--batch", "in.csv", "--output", "out.csv"]


def record(desk, output):
    path = desk.folder / f"{output}.progress"
    return json.loads(path.read_text()) if path.exists() else {"rows": 0}


def kill_after_progress(desk, build, *args):
    output = args[args.index("--output") + 1]
    done = record(desk, output)["rows"]
    command = [build / "ratoon", *map(str, desk.command(*args))]
    with subprocess.Popen(
        command, cwd=desk.folder, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        if "-" in args:
            process.stdin.write(table(["id", "text"], ROWS[: done + 60]).encode())
            process.stdin.flush()
        while record(desk, output)["rows"] == done and process.poll() is None:
            process.send_signal(signal.SIGCONT)
            time.sleep(0.002)
            # Holding it still keeps a fast machine from finishing meanwhile.
            process.send_signal(signal.SIGSTOP)
        process.kill()
    assert done < record(desk, output)["rows"] < len(ROWS)


@pytest.fixture
def stopped(desk, build):
    desk.write("in.csv", table(["id", "text"], ROWS))
    kill_after_progress(desk, build, *FLAGS)
    return desk


@pytest.mark.parametrize(
    ("output", "source"), [("out.csv", "in.csv"), ("out.jsonl", "in.csv"), ("out.csv", "-")]
)
def test_no_row_is_lost_or_repeated(desk, build, output, source):
    desk.ask(q=noul())
    text = table(["id", "text"], ROWS)
    desk.write("in.csv", text)
    assert desk.run("--batch", "in.csv", "--output", f"whole.{output}").returncode == 2
    flags = ["--batch", source, "--output", output, "--resume"]
    kill_after_progress(desk, build, *flags)
    with (desk.folder / output).open("ab") as file:
        file.write(b'7,"half a row\xc3')

    for _ in range(2):
        run = desk.run(*flags, input=text)
        assert run.returncode == 2
        assert "8 of 400 rows had an error" in run.stderr
        assert (desk.folder / output).read_bytes() == (desk.folder / f"whole.{output}").read_bytes()


def test_any_change_is_refused_and_costs_nothing(stopped):
    desk = stopped
    files = {path: path.read_bytes() for path in desk.folder.iterdir()}

    def refused(message, *args, input=None):
        before = (desk.folder / "out.csv").read_bytes()
        assert message in desk.refusal(*args, input=input)
        assert (desk.folder / "out.csv").read_bytes() == before
        for path, content in files.items():
            path.write_bytes(content)

    resume = [*FLAGS, "--resume"]
    refused("add --resume", *FLAGS)
    desk.write("in.csv", table(["id", "text"], [*ROWS[:-1], [0, "Another last row"]]))
    refused("the input has changed", *resume)
    refused("the input has changed", "--batch", "-", *resume[2:], input=table(["id", "text"], ROWS[1:]))
    desk.ask(q=noul())
    refused("the workflow has changed", *resume)
    refused("--column has changed", *resume, "--column", "id")
    refused("--truncate", *resume, "--truncate")
    refused("has --layout questions-first", *resume, "--layout", "questions-first")
    other = seeded_checkpoint(desk.folder / "other", intermediate_size=64)
    refused("another model", *resume, "--model", other)
    desk.write("out.csv", files[desk.folder / "out.csv"].replace(b"Row 0", b"Row X"))
    refused("the output itself has changed", *resume)
    desk.write("out.csv.progress", record(desk, "out.csv") | {"version": 2})
    refused("use a newer Ratoon", *resume)
    (desk.folder / "out.csv.progress").unlink()
    refused("has no out.csv.progress", *resume)

    # The same rows saved another way, and the same model in another folder.
    desk.write("in.csv", table(["id", "text"], ROWS).encode("utf-16"))
    desk.own_model()
    assert "had been done" in desk.run(*resume).stderr
    assert "already has all 400 rows" in desk.run(*resume).stderr
    assert "a sample must not replace" in desk.refusal(*FLAGS, "--sample", 3)


def test_a_pipe_that_continues_a_file_must_finish_it(stopped):
    short = table(["id", "text"], ROWS[:-1])
    assert "may lack" in stopped.run("--batch", "-", *FLAGS[2:], "--resume", input=short).stderr
    assert not record(stopped, "out.csv")["finished"]
    assert "8 of 400 rows" in stopped.run(*FLAGS, "--resume").stderr


def test_rows_are_cut_at_one_length_throughout(desk):
    desk.ask(q=noul())
    desk.write("in.csv", "text\nHello\n")
    assert desk.run(*FLAGS, "--truncate").returncode == 0
    resume = [*FLAGS, "--truncate", "--resume", "--max-input-tokens", 400]
    assert "--max-input-tokens or --max-context has changed" in desk.refusal(*resume)
    without = {key: value for key, value in record(desk, "out.csv").items() if key != "limits"}
    desk.write("out.csv.progress", without)
    assert "already has all" in desk.run(*resume).stderr


def test_a_pipe_or_a_sample_replaces_neither_its_source_nor_edits(desk):
    desk.ask(q=noul())
    text, output = "text\nHello\nGoodbye\n", desk.folder / "out.csv"
    desk.write("in.csv", text)
    piped = ["--batch", "-", *FLAGS[2:], "--column", "text"]
    for _ in range(2):
        assert desk.run(*piped, input=text).returncode == 0
    assert "may be its source" in desk.refusal(*piped, input=output.read_bytes())

    output.unlink()
    assert desk.run(*FLAGS, "--sample", 1).returncode == 0
    labelled = output.read_bytes() + b"yes"
    output.write_bytes(labelled)
    assert "has been edited" in desk.refusal(*FLAGS, "--sample", 2)
    assert "has been edited" in desk.refusal(*piped, input=text)
    assert output.read_bytes() == labelled


def test_two_runs_cannot_write_one_output(stopped):
    with (stopped.folder / "out.csv").open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert "another run is writing" in stopped.refusal(*FLAGS, "--resume")


def test_an_input_that_grows_meanwhile_is_noticed(desk, build):
    desk.ask(q=noul())
    desk.write("in.csv", table(["text", "notes"], [["Hello", "x" * 200]] * 2000))
    command = [build / "ratoon", *map(str, desk.command(*FLAGS, "--layout", "questions-first"))]
    with subprocess.Popen(command, cwd=desk.folder, stderr=subprocess.PIPE, text=True) as process:
        assert " on cpu " in next(line for line in process.stderr if "GPU" not in line)
        with (desk.folder / "in.csv").open("a") as file:
            file.write("Late,x\n")
        assert "changed while it was read" in process.stderr.read()
    assert process.returncode == 2
