"""`ratoon.ray.decide` on two nodes, with one process as the reference."""

import csv
import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from checkpoints import seeded_checkpoint
from ratoon import DecisionEngine, InputError, Workflow
from ray_cluster import eventually, running

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
WORKFLOW = EXAMPLES / "refund.json"
TEXTS = [f"Order {number} was charged {'twice and ' * (number % 7)}late." for number in range(96)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return seeded_checkpoint(tmp_path_factory.mktemp("model"), num_hidden_layers=1)


@pytest.fixture(scope="module")
def cluster(model):
    with running(3, 3) as cluster:
        yield cluster


@pytest.fixture
def decide(cluster, model):
    from ratoon.ray import decide

    return lambda data, workflow=WORKFLOW, **options: decide(data, workflow, **{"model": model} | options)


def collect(dataset):
    """The rows, whose blocks must all have one schema."""
    tables = list(dataset.iter_batches(batch_size=None, batch_format="pyarrow"))
    assert all(table.schema == tables[0].schema for table in tables)
    return [row for table in tables for row in table.to_pylist()]


def write_csv(path, rows, **dialect):
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


def single_process(ratoon, model, source, *flags):
    output = source.with_name("answers.csv")
    arguments = ["--model", model, "--workflow", WORKFLOW, "--batch", source, "--output", output]
    result = ratoon("decide", *arguments, "--device", "cpu", *flags)
    assert output.exists(), result.stderr
    with output.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def assert_same(rows, expected):
    assert sorted(row["id"] for row in rows) == [row["id"] for row in expected]
    for row, cells in zip(sorted(rows, key=lambda row: row["id"]), expected, strict=True):
        assert list(row) == list(cells)
        for name, value in row.items():
            is_json = isinstance(value, float | int)
            assert (json.loads(cells[name]) if is_json else cells[name]) == ("" if value is None else value)


def watched(folder, on_batch):
    """A workflow that leaves a file for each node it runs on, and waits for the second."""
    import ray

    class Watched(Workflow):
        def run_many(self, engine, contexts, **options):
            node = ray.get_runtime_context().get_node_id()
            (folder / f"{node}.node").touch()
            while len(list(folder.glob("*.node"))) < 2:
                time.sleep(0.1)
            results = super().run_many(engine, contexts, **options)
            on_batch(node, contexts)
            return results

    return Watched.load(WORKFLOW)


def test_two_nodes_match_one_process_although_a_worker_is_killed(decide, ratoon, model, tmp_path):
    source = write_csv(tmp_path / "in.csv", [("id", "text"), *((f"{i:03}", t) for i, t in enumerate(TEXTS))])
    killed = tmp_path / "killed"

    def die_once(node, contexts):
        if TEXTS[50] in contexts and not killed.exists():
            killed.touch()
            os.kill(os.getpid(), signal.SIGKILL)

    # A node has room for one such actor.
    answers = decide(source, watched(tmp_path, die_once), actors=2, num_cpus=2, threads=1, batch_size=7)
    with ThreadPoolExecutor() as pool:
        run = pool.submit(collect, answers)
        try:
            eventually(run.done)
        finally:
            nodes = list(tmp_path.glob("*.node"))
            (tmp_path / "give-up.node").touch()

    assert killed.exists() and len(nodes) == 2
    expected = single_process(ratoon, model, source)
    assert len({row["refund_noul"] for row in expected}) == len(TEXTS)
    assert_same(run.result(), expected)


def test_every_column_is_the_programs(decide, ratoon, model, tmp_path):
    calibration = tmp_path / "calibration.json"
    arguments = ["--workflow", WORKFLOW, "--batch", EXAMPLES / "labelled.csv", "--output", calibration]
    fitted = ratoon("calibrate", "--model", model, "--device", "cpu", *arguments)
    assert fitted.returncode == 0, fitted.stderr
    rows = [
        ("id", "Subject", "text", "Error", "team_answer"),
        ("001", "", " ", "1e5", "true"),
        ("002", "", "", "NA", "null"),
        ("003", "Refund; now", 'Two lines,\r\nand a "quote".\n', "2024-01-01", "1.50"),
        ("004", "", "Très long. " * 400, "", ""),
        ("007", "Only a subject", "", "", ""),
    ]
    source = write_csv(tmp_path / "in.csv", rows, delimiter=";")
    options = {"label_mass": True, "truncate": True, "max_input_tokens": 1000, "calibration": calibration}
    found = collect(decide(source, None, column=["subject", "text"], batch_size=2, **options))
    with pytest.warns(UserWarning, match="pass it as calibration="):
        decide(source, calibration, column="text")
    uncalibrated = ratoon("decide", "--model", model, "--workflow", calibration, "--context", "Late.")
    assert "name it as --calibration" in uncalibrated.stderr

    flags = ["--label-mass", "--truncate", "--max-input-tokens", 1000, "--calibration", calibration]
    expected = single_process(ratoon, model, source, "--column", "subject", "--column", "text", *flags)
    assert [bool(row["ratoon_error"]) for row in expected] == [True, True, False, False, False]
    assert expected[3]["truncated"] == "true"
    assert_same(found, expected)


def test_bad_rows_of_json_lines_get_an_error(decide, tmp_path):
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "0.jsonl").touch()
    (tmp_path / "a.jsonl").write_text('{"id": 1, "text": "Late."}\n{"id": 2, "te\n{"id": 3}\n')
    long = json.dumps({"id": 4, "text": "word " * 5000})
    (tmp_path / "b.jsonl").write_text(f'{long}\n{{"id": 5, "text": "Late."}}')
    rows = {row["id"]: row for row in collect(decide(tmp_path, batch_size=1))}

    assert rows[None]["error"].startswith("line 2: ") and "raw_line" in rows[None]["other_fields"]
    assert "missing" in rows[3]["error"] and "tokens" in rows[4]["error"]
    assert rows[4]["team_answer"] is None
    assert rows[1]["error"] is None and rows[5] == rows[1] | {
        "id": 5,
        "file": str(tmp_path / "b.jsonl"),
        "row": 2,
    }


def test_parquet_keeps_its_types(decide, model, tmp_path, monkeypatch):
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pa.table({"id": pa.array([1, 2], pa.int16()), "tags": [["a"], []], "body": [TEXTS[0], None]})
    pq.write_table(table, tmp_path / "000_0")
    monkeypatch.chdir(tmp_path)  # which the workers do not follow
    decide("000_0", model=os.path.relpath(model), column="body").write_parquet(tmp_path / "out")

    written = pq.read_table(tmp_path / "out").sort_by("id")
    assert written.select(table.column_names) == table
    decision = Workflow.load(WORKFLOW).run(DecisionEngine.from_pretrained(model, device="cpu"), TEXTS[0])
    assert written["urgency_score"].to_pylist() == [decision["answers"]["urgency"]["score"], None]


def test_a_text_file_is_read_as_told(decide, tmp_path):
    source = tmp_path / "in.dat"
    source.write_bytes("id!text\n1!返金して, すぐ\n".encode("shift_jis"))
    rows = collect(decide(source, input_format="csv", delimiter="!", input_encoding="shift_jis"))
    assert [(row["text"], row["error"]) for row in rows] == [("返金して, すぐ", None)]


def test_a_model_that_does_not_load_ends_the_run(decide, tmp_path):
    import ray

    with pytest.raises(ray.exceptions.RayError, match=r"config\.json"):
        decide(ray.data.from_items([{"text": "Late."}]), model=tmp_path).take_all()


@pytest.mark.parametrize(
    ("arguments", "kind", "words"),
    [
        ({"column": "body"}, InputError, '"body"'),
        ({"column": ["text", "Text"]}, InputError, "each once"),
        ({"delimiter": "ab"}, InputError, "delimiter=: must be"),
        ({"input_encoding": 8}, TypeError, "input_encoding"),
        ({"workflow": None}, TypeError, "Workflow"),
        ({"column": 2}, TypeError, "column"),
        ({"workflow": EXAMPLES / "request.json"}, InputError, "questions"),
        ({"workflow": {}}, TypeError, "Workflow"),
        ({"wieghts": "int8"}, TypeError, "wieghts"),
        ({"weights": "int3"}, InputError, "int3"),
        ({"calibration": "absent.json"}, InputError, "absent.json"),
        ({"device": "cuda"}, InputError, "num_gpus"),
        ({"num_gpus": 2}, InputError, "num_gpus"),
        ({"actors": 0}, InputError, "actors"),
        ({"data": EXAMPLES / "absent.csv"}, InputError, "absent.csv: does not exist"),
        ({"data": EXAMPLES / "refund.json"}, InputError, "refund.json"),
        ({"data": ["Late."]}, TypeError, "Dataset"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(decide, arguments, kind, words):
    with pytest.raises(kind) as raised:
        decide(**{"data": EXAMPLES / "tickets.csv"} | arguments)
    assert words in str(raised.value)


def test_the_files_of_a_folder_must_agree(decide, tmp_path):
    write_csv(tmp_path / "a.csv", [("id", "text")])
    write_csv(tmp_path / "b.csv", [("text", "name")])
    with pytest.raises(InputError, match=r"b\.csv: must have the same format and columns"):
        decide(tmp_path)
    (tmp_path / "c.parquet").write_bytes(b"PAR1")
    with pytest.raises(InputError, match=r"c\.parquet is Parquet and .*b\.csv is not"):
        decide(tmp_path)
    with pytest.raises(InputError, match="are for text files, not Parquet"):
        decide(tmp_path / "c.parquet", delimiter=";")
