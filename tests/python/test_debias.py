"""Rotations of the options, and the layout that puts them first."""

import json
from itertools import permutations

import numpy as np
import pytest
from decide_fixtures import CONTEXT, choice, noul, shown

pytest_plugins = ["decide_fixtures"]


@pytest.mark.parametrize("encoding", ["letters", "labels"])
@pytest.mark.parametrize(("most", "firsts"), [(8, [0, 1, 2, 3, 4]), (2, [0, 2]), (1, [0])])
def test_debiasing_is_the_mean_over_reordered_workflows(desk, encoding, most, firsts):
    labels = ["yes", "no", "refund", "billing twice", "billing"]
    flags = ["--answer-encoding", encoding]
    orders = [(labels[first:] + labels[:first])[::step] for first in firsts for step in (1, -1)]
    desk.ask(**{str(i): choice(*order) for i, order in enumerate(orders)})
    rotated = [answer["probabilities"] for answer in desk.decide(*flags)["answers"].values()]
    desk.ask(before=noul(), q=choice(*labels))
    result = desk.decide(*flags, "--debias", "--max-rotations", most)
    probabilities = result["answers"]["q"]["probabilities"]
    assert list(probabilities) == labels
    assert probabilities == pytest.approx({x: np.mean([p[x] for p in rotated]) for x in labels}, abs=1e-12)
    metadata = result["metadata"]
    assert metadata["orders"] == {"before": 2, "q": len(orders)}
    assert (metadata["forward_calls"], metadata["shared_prefix_tokens"] > len(CONTEXT)) == (1, True)


@pytest.mark.parametrize("count", [2, 4, 7])
def test_with_every_rotation_reversing_the_options_changes_nothing(desk, count):
    labels = list("abcdefg"[:count])
    desk.ask(forwards=choice(*labels), backwards=choice(*reversed(labels)))

    def gap(*flags):
        first, second = (answer["probabilities"] for answer in desk.decide(*flags)["answers"].values())
        return max(abs(first[label] - second[label]) for label in labels)

    assert gap("--debias") < 1e-12 < 1e-4 < gap()


def test_a_score_keeps_its_levels_and_a_noul_its_meanings(desk):
    levels = ["Low", "Middle", "High"]
    score = {"type": "score", "instructions": "How?"}
    orders = list(permutations(range(3)))
    desk.ask(**{str(order): score | {"criteria": [levels[i] for i in order]} for order in orders})
    by_place = [list(a["probabilities"].values()) for a in desk.decide()["answers"].values()]
    mean = np.mean([np.take(p, np.argsort(order)) for p, order in zip(by_place, orders, strict=True)], axis=0)
    desk.ask(s=score | {"criteria": levels}, n=noul())
    result = desk.decide("--debias", "--show-prompts")
    assert result["answers"]["s"]["score"] == pytest.approx(mean @ [0, 1, 2], abs=1e-12)
    prompt = result["metadata"]["prompts"]["n"]
    (other,) = prompt["other_orders"]
    assert other["candidate_ids"] == prompt["candidate_ids"]
    assert other["token_ids"] != prompt["token_ids"]


def test_questions_first_puts_the_context_last(desk):
    desk.ask(q=choice("a", "x"))
    delimited, readable, as_json = (
        shown(desk, "--context", "Hi", "--layout", "questions-first", "--prompt-format", form)["q"][0]
        for form in ("delimited", "readable", "json")
    )
    first = "user\nQuestion: Which?\nOptions:\nA. a: x\nB. x\n\n"
    assert first + '<context>"Hi"</context>\nAnswer with' in delimited
    assert first + 'Context: "Hi"\nAnswer with' in readable
    assert list(json.JSONDecoder().raw_decode(as_json, as_json.index("{"))[0].items()) == [
        ("question", "Which?"),
        ("options", {"A": "a: x", "B": "x"}),
        ("context", "Hi"),
    ]
