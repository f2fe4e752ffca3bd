"""Accuracy, calibration and order effects on samples of PolyAI's BANKING77 and NLU++.

DATA holds banking77/test.csv and categories.json, and nlupp/banking.jsonl (fold, text, intents) and
questions.json (each intent's question). Answers are kept, so a second run with more rows computes only those.
"""

import argparse
import csv
import json
import random
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

from workloads import PROGRAM

Row = dict[str, Any]
# Of each intent's 40 rows, and of NLU++'s 20 folds. The rest are for reporting.
CHOOSING_ROWS, CHOOSING_FOLDS = 10, 4
# Debiasing itself tries the reversed order, but not the interleaved one.
REORDERINGS: dict[str, Callable[[list[Any]], list[Any]]] = {
    "reverse": lambda options: options[::-1],
    "interleave": lambda options: options[::2] + options[1::2],
}


def banking(data: Path, choosing: bool, intents: int) -> tuple[Row, list[Row]]:
    """The first so many intents. Rows come in rounds that have each intent once."""
    with (data / "banking77/test.csv").open(newline="") as file:
        table = list(csv.DictReader(file))
    chance = random.Random(0)
    texts = {}
    for category in json.loads((data / "banking77/categories.json").read_text())[:intents]:
        own = [row["text"] for row in table if row["category"] == category]
        chance.shuffle(own)
        label = category.lower().replace("_", " ").rstrip("?")
        texts[label] = own[:CHOOSING_ROWS] if choosing else own[CHOOSING_ROWS:]
    rows = []
    for round_ in zip(*texts.values(), strict=True):
        some = [{"text": text, "intent": label} for label, text in zip(texts, round_, strict=True)]
        rows += chance.sample(some, len(some))
    criteria = {label: label for label in texts}
    question = {"type": "choice", "instructions": "What is the customer asking about?", "criteria": criteria}
    return {"intent": question}, rows


def nlupp(data: Path, choosing: bool) -> tuple[Row, list[Row]]:
    wording = json.loads((data / "nlupp/questions.json").read_text())
    lines = map(json.loads, (data / "nlupp/banking.jsonl").read_text().splitlines())
    rows = [
        {"text": line["text"]} | {name: name in line["intents"] for name in wording}
        for line in lines
        if (line["fold"] < CHOOSING_FOLDS) == choosing
    ]
    random.Random(0).shuffle(rows)
    return {name: {"type": "noul", "instructions": text} for name, text in wording.items()}, rows


def decide(program: Path, folder: Path, questions: Row, rows: list[Row], flags: list[str]) -> list[str]:
    """Returns the flags that name the workflow and its answers."""
    folder.mkdir(parents=True, exist_ok=True)
    workflow, answers = str(folder / "workflow.json"), str(folder / "answers.jsonl")
    Path(workflow).write_text(json.dumps({"questions": questions}))
    command = [
        str(program),
        "decide",
        "--workflow",
        workflow,
        "--batch",
        "-",
        "--output",
        answers,
        "--resume",
    ]
    lines = "".join(json.dumps(row) + "\n" for row in rows)
    subprocess.run([*command, *flags], input=lines, text=True, check=True)
    return ["--workflow", workflow, "--answers", answers]


def choices(folder: Path) -> list[str]:
    lines = (folder / "answers.jsonl").read_text().splitlines()
    return [json.loads(line)["answers"]["intent"]["choice"] for line in lines]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `ratoon decide`.")
    parser.add_argument("data", type=Path)
    parser.add_argument("task", choices=["banking77", "banking4", "nlupp"])
    parser.add_argument("split", choices=["choose", "report"])
    parser.add_argument("rows", type=int)
    parser.add_argument("--then", choices=["eval", "calibrate", *REORDERINGS], default="eval")
    parser.add_argument("--program", type=Path, default=PROGRAM)
    parser.add_argument("--keep", type=Path, default=PROGRAM.with_name("accuracy"))
    arguments, flags = parser.parse_known_args()
    choosing = arguments.split == "choose"
    if arguments.task == "nlupp":
        questions, rows = nlupp(arguments.data, choosing)
    else:
        questions, rows = banking(arguments.data, choosing, int(arguments.task.removeprefix("banking")))
    rows = rows[: arguments.rows]
    folder = arguments.keep / "_".join([arguments.task, arguments.split, *flags]).replace("/", "_")
    saved = decide(arguments.program, folder, questions, rows, flags)

    if arguments.then in REORDERINGS:
        options = list(questions["intent"]["criteria"].items())
        questions["intent"]["criteria"] = dict(REORDERINGS[arguments.then](options))
        decide(arguments.program, folder / arguments.then, questions, rows, flags)
        pairs = list(zip(choices(folder), choices(folder / arguments.then), strict=True))
        print(json.dumps({"rows": len(pairs), "changed": sum(a != b for a, b in pairs)}))
        return
    outputs = ["--output", folder / f"{arguments.then}.json", "--report", folder / f"{arguments.then}.html"]
    subprocess.run(
        [arguments.program, arguments.then, *saved, *outputs], stdout=subprocess.DEVNULL, check=True
    )


if __name__ == "__main__":
    main()
