"""The wheel and the installed C++ library, used from outside the checkout."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from decide_fixtures import CONTEXT, EXAMPLES

pytest_plugins = ["decide_fixtures"]

ALONE = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
DECIDE = """
import json, sys, ratoon
engine = ratoon.DecisionEngine.from_pretrained(sys.argv[1], device="cpu")
answers = ratoon.Workflow.load("workflow.json").run(engine, context=sys.argv[2])["answers"]
print(json.dumps([answers, open("/proc/self/maps").read()]))
"""


def output(*command, cwd=None):
    run = subprocess.run(
        [*map(str, command)], env=ALONE, cwd=cwd, capture_output=True, text=True, check=False
    )
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    """A new environment that has the wheel and nothing else."""
    folder = tmp_path_factory.mktemp("wheel")
    wheel = output(EXAMPLES.parent / "scripts/wheel", folder).strip()
    output(sys.executable, "-m", "venv", folder / "venv")
    output(folder / "venv/bin/pip", "install", "--no-index", wheel)
    return folder / "venv"


def test_the_wheel_decides_with_its_own_libraries(venv, desk):
    answers, maps = json.loads(
        output(venv / "bin/python", "-c", DECIDE, desk.model, CONTEXT, cwd=desk.folder)
    )
    assert answers == desk.decide()["answers"]
    loaded = {Path(path) for path in re.findall(r"/.*\.so.*", maps)}
    outside = {path.name for path in loaded if not path.is_relative_to(venv.resolve())}
    everywhere = (
        r"(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|resolv|z|gcc_s|stdc\+\+|expat|python.*)|.*\.cpython.*)\.so"
    )
    assert {name for name in outside if not re.match(everywhere, name)} == set()


def test_the_wheels_command_decides_with_a_real_model(venv, desk, real_checkpoint):
    desk.model = real_checkpoint
    printed = output(venv / "bin/ratoon", *desk.command("--context", CONTEXT), cwd=desk.folder)
    assert json.loads(printed)["answers"] == desk.decide()["answers"]
    assert "--api-key" in output(venv / "bin/ratoon", "serve", "--help")


def test_the_wheel_has_its_types_and_licences(venv):
    site = next(venv.glob("lib/*/site-packages"))
    assert {"py.typed", "_native.pyi"} <= {file.name for file in (site / "ratoon").iterdir()}
    assert list(site.glob("ratoon-*/licenses/xgrammar/NOTICE"))


def test_another_cmake_project_finds_the_installed_library(build, desk, tmp_path):
    output("cmake", "--install", build, "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.24)
        project(app CXX)
        find_package(ratoon 0.1 REQUIRED)
        add_subdirectory("{EXAMPLES}" examples)
    """)
    output("cmake", "-GNinja", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    output("cmake", "--build", tmp_path / "build")
    assert output(prefix / "bin/ratoon", "--version") == output(build / "ratoon", "--version")
    for name, *args in [("refund_example", desk.model, CONTEXT), ("two_endings_example", desk.model)]:
        assert output(tmp_path / "build/examples" / name, *args) == output(build / name, *args)
    refused = subprocess.run(
        [tmp_path / "build/examples/refund_example", desk.model, " "], capture_output=True, check=False
    )
    assert (refused.returncode, refused.stderr) == (1, b'request: context: must not be blank, got " "\n')
