"""Which columns make a row's context, and which hold its answers. Both are as in `decide --batch`."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from ratoon import InputError, Noul, Score, Workflow


def folded(name: str) -> str:
    return name.strip().casefold()


def unused(name: str, taken: Iterable[str]) -> str:
    others = set(map(folded, taken))
    while folded(name) in others:
        name = f"ratoon_{name}"
    return name


def as_text(cell: object) -> str:
    if isinstance(cell, bytes):
        return cell.decode()
    if isinstance(cell, dict | list | bool):
        return json.dumps(cell, ensure_ascii=False, separators=(",", ":"), default=str)
    return "" if cell is None else str(cell)


def wanted_columns(column: str | Sequence[str] | None) -> list[str]:
    names = [] if column is None else [column] if isinstance(column, str) else column
    if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"column: must be a name or a list of names, got {column!r}")
    if column is not None and not 0 < len(names) == len(set(map(folded, names))):
        raise InputError(f"column: must name one or more columns, each once, got {column!r}")
    return list(names)


class ContextColumns:
    def __init__(self, wanted: list[str], columns: Sequence[str]) -> None:
        listed = ", ".join(f'"{name}"' for name in columns)
        if not wanted:
            usual = [name for name in columns if folded(name) in ("text", "context")]
            if len(usual or columns) != 1:
                raise InputError(f"column: name the one that holds the text; the columns are {listed}")
            wanted = usual or list(columns)
        self._labels = wanted

        self.names: list[str] = []
        for label in self._labels:
            found = [label] if label in columns else [it for it in columns if folded(it) == folded(label)]
            if len(found) != 1:
                raise InputError(f'column: there is no column "{label}"; the columns are {listed}')
            self.names += found

    def context(self, row: Mapping[str, object]) -> str:
        try:
            texts = [as_text(row.get(name)).rstrip("\r\n") for name in self.names]
        except UnicodeDecodeError:
            raise InputError("the context is not UTF-8") from None
        parts = [(label, text) for label, text in zip(self._labels, texts, strict=True) if text.strip()]
        if not parts:
            listed = ", ".join(f'"{name}"' for name in self.names)
            verb = "is" if len(texts) == 1 else "are"
            raise InputError(f"there is nothing to decide about: {listed} {verb} blank")
        return parts[0][1] if len(texts) == 1 else "\n".join(f"{label}: {text}" for label, text in parts)


class AnswerColumns:
    """Their types are fixed, so that a block of bad rows has the schema of any other."""

    def __init__(
        self, workflow: Workflow, inputs: Sequence[str], *, label_mass: bool, calibrated: bool, truncate: bool
    ) -> None:
        self._parts: list[tuple[str | None, str]] = []  # a question, or None for the whole row
        for name, question in workflow.questions.items():
            parts = ["answer", "probability"]
            parts += ["noul"] * isinstance(question, Noul) + ["score"] * isinstance(question, Score)
            parts += ["label_mass"] * label_mass + ["needs_review"] * calibrated
            self._parts += [(name, part) for part in parts]
        parts = ["needs_review"] * calibrated + ["truncated"] * truncate + ["error"]
        self._parts += [(None, part) for part in parts]

        self._names: list[str] = []
        for owner, part in self._parts:
            self._names.append(unused(part if owner is None else f"{owner}_{part}", [*inputs, *self._names]))

    def append(self, table: pa.Table, results: Sequence[Mapping[str, Any]]) -> pa.Table:
        types = dict.fromkeys(["answer", "error"], pa.string())
        types |= dict.fromkeys(["needs_review", "truncated"], pa.bool_())
        for name, (question, part) in zip(self._names, self._parts, strict=True):
            values = [_value(result, question, part) for result in results]
            table = table.append_column(name, pa.array(values, types.get(part, pa.float64())))
        return table


def _value(result: Mapping[str, Any], question: str | None, part: str) -> object:
    if question is None:
        if part == "needs_review":
            return "error" in result or any(answer[part] for answer in result["answers"].values())
        return result.get(part, False if part == "truncated" else None)
    if "error" in result:
        return None
    answer = result["answers"][question]
    probabilities = answer["probabilities"]
    if part == "answer":
        return max(probabilities, key=probabilities.get)
    return max(probabilities.values()) if part == "probability" else answer[part]
