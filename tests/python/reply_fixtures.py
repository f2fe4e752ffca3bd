"""What the tests of `ratoon generate` and `ratoon chat` share.

Tests import this before pytest loads it as a plugin, hence PYTEST_DONT_REWRITE.
"""

import json
import os
import shutil
from pathlib import Path

import pytest


def turns(*contents):
    """Messages of the user and the assistant in turn."""
    return [{"role": ["user", "assistant"][i % 2], "content": text} for i, text in enumerate(contents)]


class Speaker:
    """Runs `generate` and `chat` on one model."""

    def __init__(self, ratoon, model, device="cpu"):
        self.ratoon, self.model, self.device = ratoon, model, device

    def command(self, name, *args):
        return [name, "--model", self.model, "--device", self.device, "--threads", "1", *args]

    def run(self, name, *args, input=None):
        run = self.ratoon(*self.command(name, *args), input=input)
        assert run.returncode == 0, run.stderr
        return run

    def generate(self, *args, input=None):
        return json.loads(self.run("generate", "--json", *args, input=input).stdout)

    def reply_to(self, conversation, *args):
        return self.generate("--messages", "-", *args, input=json.dumps(conversation))

    def refusal(self, name, *args, input=None):
        """The message with which bad input is refused. No start-up line comes before it."""
        run = self.ratoon(*self.command(name, *args), input=input)
        assert (run.returncode, run.stdout) == (2, ""), run.stderr
        assert run.stderr.startswith("ratoon: "), run.stderr
        return run.stderr

    def write(self, name, content):
        (self.model / name).write_text(content if isinstance(content, str) else json.dumps(content))

    def amend(self, name, **changes):
        self.write(name, json.loads((self.model / name).read_text()) | changes)


@pytest.fixture
def seeded(ratoon, desk_model, tmp_path):
    """Speaks with a seeded dense model, whose files the test may change."""
    return Speaker(ratoon, shutil.copytree(desk_model, tmp_path / "model"))


@pytest.fixture(scope="session")
def tiny_model(request):
    """A small trained hybrid model, with Transformers' greedy replies in its expected.json."""
    if "RATOON_TINY_MODEL" in os.environ:
        return Path(os.environ["RATOON_TINY_MODEL"])
    return request.getfixturevalue("shared") / "models/tiny-qwen36"


@pytest.fixture
def tiny(ratoon, tiny_model):
    return Speaker(ratoon, tiny_model)
