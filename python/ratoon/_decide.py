"""Typed decisions."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Required, Self, TypedDict, Unpack, cast

from ratoon import _native, _questions
from ratoon._json import to_json
from ratoon._options import (
    DEFAULT_MODEL,
    AnswerOptions,
    DecideOptions,
    DecisionEngineOptions,
    Path,
    known,
    split_decision_options,
)
from ratoon._questions import Question

# json.loads first looks for blanks, which is slow just after a model has emptied the processor's caches.
read_json = json.JSONDecoder().raw_decode


class Answer(TypedDict, total=False):
    """One question's answer. Which of the keys it has depends on its type and on the options."""

    type: Required[Literal["choice", "noul", "score"]]
    probabilities: Required[dict[str, float]]
    choice: str
    selected_probability: float
    noul: float
    score: float
    legend: dict[str, str]
    label_mass: float
    needs_review: bool


class Decision(TypedDict):
    """What `ratoon decide` prints."""

    model: str
    answers: dict[str, Answer]
    probability_status: str
    metadata: dict[str, Any]


class Outcome(TypedDict, total=False):
    """The result for one among many contexts, which has `answers` or else `error`."""

    answers: dict[str, Answer]
    probability_status: str
    truncated: bool
    error: str


class DecisionEngine:
    """A language model that answers typed questions with probabilities. Threads may share one."""

    _engine: _native.DecisionEngine
    _defaults: _native.DecideOptions
    _defaults_for_many: _native.DecideOptions

    def __init__(self, *arguments: object, **keywords: object) -> None:
        raise TypeError("DecisionEngine.from_pretrained makes an engine")

    @classmethod
    def from_pretrained(cls, model: Path = DEFAULT_MODEL, **options: Unpack[DecisionEngineOptions]) -> Self:
        """Loads a folder or a Hugging Face id. The options of `Workflow.run` become its defaults."""
        self = cls.__new__(cls)
        engine, checkpoint, self._defaults = split_decision_options(options)
        for_many = {name: value for name, value in options.items() if name in AnswerOptions.__annotations__}
        self._defaults_for_many = _native.DecideOptions(for_many)
        self._engine = _native.DecisionEngine.load(model, engine, checkpoint)
        return self

    @property
    def max_context(self) -> int:
        """The most tokens that one question's prompt can have."""
        return self._engine.max_context()


def prepare(engine: DecisionEngine, options: Mapping[str, object], kind: type) -> _native.DecideOptions:
    if not isinstance(engine, DecisionEngine):
        raise TypeError(f"engine must be a DecisionEngine, not {type(engine).__name__}")
    defaults = engine._defaults if kind is DecideOptions else engine._defaults_for_many
    return defaults.replace(known(options, kind)) if options else defaults


class Workflow:
    """Up to 1,024 questions, by name, that are asked together."""

    def __init__(self, questions: Mapping[str, Question]) -> None:
        if not isinstance(questions, Mapping):
            raise TypeError(f"questions must map names to questions, not be a {type(questions).__name__}")
        written = {name: _questions.written(question) for name, question in questions.items()}
        self._workflow = _native.Workflow.parse(to_json(questions=written), "workflow")

    @classmethod
    def load(cls, path: Path) -> Self:
        """Reads a workflow.json."""
        self = cls.__new__(cls)
        self._workflow = _native.Workflow.load(path)
        return self

    @property
    def questions(self) -> dict[str, Question]:
        """A copy, in the workflow's order."""
        return {name: _questions.read(one) for name, one in self._workflow.questions().items()}

    def run(
        self,
        engine: DecisionEngine,
        context: str = "",
        *,
        messages: Sequence[Mapping[str, str]] | None = None,
        prompt: str | None = None,
        prompts: Mapping[str, str] | None = None,
        **options: Unpack[DecideOptions],
    ) -> Decision:
        """Answers every question about a text, a conversation or both.

        `prompt` replaces the instructions of a lone question, and `prompts` those of the ones it names.
        """
        rest = None
        if (messages, prompt, prompts) != (None, None, None):
            rest = to_json(context=context, messages=messages, prompt=prompt, prompts=prompts)
        settings = prepare(engine, options, DecideOptions)
        decision = engine._engine.decide(self._workflow, context, rest, settings)
        decision["metadata"] = read_json(decision["metadata"])[0]
        return cast(Decision, decision)

    def run_many(
        self,
        engine: DecisionEngine,
        contexts: Iterable[str],
        *,
        truncate: bool = False,
        **options: Unpack[AnswerOptions],
    ) -> list[Outcome]:
        """Answers the questions about each text, in shared passes. A bad one gets an error of its own.

        `truncate` keeps the start of a text that is too long.
        """
        # Each of these is iterable, but over its characters, keys or column names.
        if isinstance(contexts, str | bytes | Mapping) or getattr(contexts, "ndim", 1) != 1:
            raise TypeError(f"contexts must be a list of strings, not a {type(contexts).__name__}")
        given: list[object] = list(contexts)
        texts = [context for context in given if isinstance(context, str)]
        settings = prepare(engine, options, AnswerOptions)
        outcomes = iter(engine._engine.decide_many(self._workflow, texts, settings, truncate))
        return [
            next(outcomes)
            if isinstance(context, str)
            else Outcome(error=f"context: must be a string, not {type(context).__name__}")
            for context in given
        ]

    def __getstate__(self) -> dict[str, Any]:
        return {"version": 1, "questions": self._workflow.questions(), "source": self._workflow.source()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._workflow = _native.Workflow.parse(to_json(questions=state["questions"]), state["source"])

    def __repr__(self) -> str:
        return f"Workflow({self.questions!r})"
