"""Rotations of the options, and the layout that puts them first."""

import json

import numpy as np
import pytest
from decide_fixtures import CONTEXT, choice, noul, shown

pytest_plugins = ["decide_fixtures"]


@pytest.mark.parametrize("encoding", ["letters", "labels"])
@pytest.mark.parametrize(("most", "firsts"), [(8, [0, 1, 2, 3, 4]), (2, [0, 2]), (1, [0])])
def test_debiasing_is_the_mean_over_rotated_workflows(desk, encoding, most, firsts):
    labels = ["yes", "no", "refund", "billing twice", "billing"]
    flags = ["--answer-encoding", encoding]
    desk.ask(**{f"from {first}": choice(*labels[first:], *labels[:first]) for first in firsts})
    rotated = [answer["probabilities"] for answer in desk.decide(*flags)["answers"].values()]
    desk.ask(before=noul(), q=choice(*labels))
    result = desk.decide(*flags, "--debias", "--max-rotations", most)
    probabilities = result["answers"]["q"]["probabilities"]
    assert list(probabilities) == labels
    assert probabilities == pytest.approx({x: np.mean([p[x] for p in rotated]) for x in labels}, abs=1e-12)
    metadata = result["metadata"]
    assert metadata["rotations"] == {"before": min(most, 2), "q": len(firsts)}
    assert (metadata["forward_calls"], metadata["shared_prefix_tokens"] > len(CONTEXT)) == (1, True)


def test_a_score_keeps_its_levels_and_a_noul_its_meanings(desk):
    levels = ["Low", "Middle", "High"]
    score = {"type": "score", "instructions": "How?"}
    desk.ask(**{str(i): score | {"criteria": levels[i:] + levels[:i]} for i in range(3)})
    rotated = [list(a["probabilities"].values()) for a in desk.decide()["answers"].values()]
    mean = np.mean([np.roll(p, i) for i, p in enumerate(rotated)], axis=0)
    desk.ask(s=score | {"criteria": levels}, n=noul())
    result = desk.decide("--debias", "--show-prompts")
    assert result["answers"]["s"]["score"] == pytest.approx(mean @ [0, 1, 2], abs=1e-12)
    prompt = result["metadata"]["prompts"]["n"]
    (other,) = prompt["other_rotations"]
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
