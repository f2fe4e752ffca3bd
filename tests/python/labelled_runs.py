"""Made-up answers with gold labels, and the probe that evaluates them."""

import json
import subprocess
from dataclasses import dataclass, field

import numpy as np
from scipy.special import softmax


@dataclass
class Answers:
    """One question's probabilities, for `rows` or else for the first rows."""

    gold: np.ndarray
    probabilities: np.ndarray
    type: str = "choice"
    rows: np.ndarray | None = None
    labels: list[str] = field(default_factory=list)
    instructions: str = "Which is it?"

    def question(self):
        labels = self.labels or [f"option_{i}" for i in range(self.probabilities.shape[1])]
        criteria = {
            "noul": {},
            "score": {"criteria": labels},
            "choice": {"criteria": dict.fromkeys(labels, "It")},
        }
        return {"type": self.type, "instructions": self.instructions, **criteria[self.type]}

    def pairs(self):
        rows = np.arange(len(self.gold)) if self.rows is None else self.rows
        return np.column_stack([rows, self.gold]).tolist()

    def part(self, rows):
        return Answers(self.gold[rows], self.probabilities[rows], self.type)


def drawn(seed, rows, options, *, signal=2.0, prior=0.0, temperature=1.0, biases=0.0, type="choice"):
    """Labels drawn from true probabilities, and raw ones that the temperature and biases would mend."""
    random = np.random.default_rng(seed)
    logits = signal * random.standard_normal((rows, options)) + prior
    gold = (logits + random.gumbel(size=logits.shape)).argmax(1)
    return Answers(gold, softmax((logits - biases) * temperature, axis=1), type)


class Probe:
    def __init__(self, build, folder):
        self.program, self.folder = build / "evaluate_probe", folder

    def run(self, questions, *, hashes=None, texts=None, name=b"tickets.csv", **settings):
        """A row's number in the file is its index + 2, and its hash its index unless given."""
        observations = {key: answers.pairs() for key, answers in questions.items()}
        count = 1 + max((row for pairs in observations.values() for row, _ in pairs), default=-1)
        rows = [
            [i + 2, list(texts[i % len(texts)]) if texts else [], i if hashes is None else int(hashes[i])]
            for i in range(count)
        ]
        workflow = {"questions": {key: answers.question() for key, answers in questions.items()}}
        run = {"name": list(name), "workflow": workflow, "rows": rows, "observations": observations}
        files = [self.folder / "run.json", self.folder / "numbers"]
        files[0].write_text(json.dumps({**run, "target_error": 0.05, "bad_rows": 0, **settings}))
        files[1].write_bytes(
            b"".join(one.probabilities.astype(float).tobytes() for one in questions.values())
        )
        return subprocess.run(
            [self.program, *files], capture_output=True, text=True, timeout=600, check=False
        )

    def __call__(self, questions, **settings):
        result = self.run(questions, **settings)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)
