"""What the tests of `ratoon decide` share: a tiny model, and a folder to run in.

Tests import this before pytest loads it as a plugin, hence PYTEST_DONT_REWRITE.
"""

import csv
import io
import json
import shutil
from pathlib import Path

import pytest
from checkpoints import seeded_checkpoint
from mock_hub import MODEL, MockHub
from tokenizers import Tokenizer

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
CONTEXT = "I was charged twice."
POSITIONS = 8192
QUESTIONS = json.loads((EXAMPLES / "refund.json").read_text())["questions"]


def choice(*labels, instructions="Which?"):
    return {"type": "choice", "instructions": instructions, "criteria": dict.fromkeys(labels, "x")}


def noul(instructions="Is it?"):
    return {"type": "noul", "instructions": instructions}


def table(header, rows):
    text = io.StringIO()
    csv.writer(text).writerows([header, *rows])
    return text.getvalue()


def json_lines(text):
    return [json.loads(line) for line in text.split("\n")[:-1]]


def shown(desk, *args):
    """By question name, the text of its prompt and of each candidate."""
    tokenizer = Tokenizer.from_file(str(desk.model / "tokenizer.json"))
    prompts = desk.result("--show-prompts", *args)["metadata"]["prompts"]
    return {
        name: tokenizer.decode_batch(
            [prompt["token_ids"], *prompt["candidate_ids"]], skip_special_tokens=False
        )
        for name, prompt in prompts.items()
    }


class Desk:
    """Runs `ratoon decide` in a folder whose workflow.json starts as examples/refund.json."""

    def __init__(self, ratoon, model, folder):
        self.ratoon, self.model, self.folder = ratoon, model, folder
        shutil.copy(EXAMPLES / "refund.json", folder / "workflow.json")

    def write(self, name, content):
        """Writes bytes or text as they are, and anything else as JSON. Returns the name."""
        if not isinstance(content, bytes | str):
            content = json.dumps(content)
        (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    def ask(self, **questions):
        self.write("workflow.json", {"questions": questions})

    def own_model(self):
        """Takes a copy of the model, which the test may change."""
        self.model = shutil.copytree(self.model, self.folder / "model")
        return self.model

    def command(self, *args):
        return ["decide", "--model", self.model, "--device", "cpu", "--threads", "1", *args]

    def run(self, *args, input=None):
        return self.ratoon(*self.command(*args), input=input, cwd=self.folder)

    def result(self, *args, input=None):
        run = self.run(*args, input=input)
        assert run.returncode == 0, run.stderr
        return json.loads(run.stdout)

    def decide(self, *args):
        return self.result("--context", CONTEXT, *args)

    def refusal(self, *args, input=None):
        """The message with which bad input is refused. No start-up line comes before it."""
        run = self.run(*args, input=input)
        assert (run.returncode, run.stdout) == (2, ""), run.stderr
        assert run.stderr.startswith("ratoon: "), run.stderr
        return run.stderr


@pytest.fixture(scope="session")
def desk_model(tmp_path_factory):
    return seeded_checkpoint(tmp_path_factory.mktemp("model"), max_position_embeddings=POSITIONS)


@pytest.fixture
def desk(ratoon, desk_model, tmp_path):
    return Desk(ratoon, desk_model, tmp_path)


@pytest.fixture
def desk_hub(desk, monkeypatch):
    """Moves the desk's model to a hub, as revision v2."""
    hub = MockHub()
    hub.use(monkeypatch, desk.folder / "home", desk.folder / "cache")
    monkeypatch.setenv("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    hub.publish({file.name: file.read_bytes() for file in desk.model.iterdir()}, "v2")
    desk.model = MODEL
    yield hub
    hub.close()
