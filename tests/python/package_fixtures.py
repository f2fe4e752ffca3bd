"""What the tests of the Python package share.

Tests import this before pytest loads it as a plugin, hence PYTEST_DONT_REWRITE.
"""

import subprocess
import sys

import pytest
import ratoon
from checkpoints import HYBRID, seeded_checkpoint
from decide_fixtures import EXAMPLES

ON_CPU = {"device": "cpu", "threads": 1}


def python(*args, **options):
    return subprocess.run(
        [sys.executable, *map(str, args)], capture_output=True, text=True, timeout=300, check=False, **options
    )


@pytest.fixture(scope="session")
def engine(desk_model):
    return ratoon.DecisionEngine.from_pretrained(desk_model, **ON_CPU)


@pytest.fixture(scope="session")
def workflow():
    return ratoon.Workflow.load(EXAMPLES / "refund.json")


@pytest.fixture(scope="session", params=["dense", "hybrid"])
def either_model(request, desk_model, tmp_path_factory):
    if request.param == "dense":
        return desk_model
    return seeded_checkpoint(tmp_path_factory.mktemp("hybrid"), **HYBRID, max_position_embeddings=8192)


@pytest.fixture
def model(either_model):
    return ratoon.LanguageModel.from_pretrained(either_model, **ON_CPU)
