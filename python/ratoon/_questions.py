"""The three kinds of question, and their form in a workflow file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Choice:
    """One of 2 to 255 options. `criteria` maps each label to what it means."""

    instructions: str | None
    criteria: Mapping[str, str]


@dataclass(frozen=True)
class Noul:
    """Yes or no."""

    instructions: str | None


@dataclass(frozen=True)
class Score:
    """A level on a scale. `criteria` describes 2 to 255 of them, lowest first."""

    instructions: str | None
    criteria: Sequence[str]


Question = Choice | Noul | Score
KINDS: dict[str, type[Question]] = {"choice": Choice, "noul": Noul, "score": Score}


def written(question: object) -> object:
    """Anything but a question is left for the workflow's reader to judge."""
    if isinstance(question, Choice) and isinstance(question.criteria, Mapping):
        # JSON would respell it, and the answer would have a label that was never given.
        for label in question.criteria:
            if not isinstance(label, str):
                raise TypeError(f"a choice's labels must be strings, not {label!r}")
    for name, kind in KINDS.items():
        if isinstance(question, kind):
            fields = {"instructions": question.instructions, "criteria": getattr(question, "criteria", None)}
            return {"type": name} | {key: value for key, value in fields.items() if value is not None}
    return question


def read(fields: dict[str, Any]) -> Question:
    kind = KINDS[fields.pop("type")]
    return kind(fields.pop("instructions", None), **fields)
