"""DecisionEngine, through small programs that use only the public headers."""

import json
import shutil
import subprocess

import pytest
from decide_fixtures import CONTEXT, EXAMPLES, POSITIONS

pytest_plugins = ["decide_fixtures"]


def lines_of(*command):
    return subprocess.run(
        [*map(str, command)], capture_output=True, text=True, check=True
    ).stdout.splitlines()


@pytest.fixture
def from_threads(build, desk):
    return lambda *args: lines_of(build / "decide_from_threads", desk.model, EXAMPLES / "refund.json", *args)


def test_the_example_agrees_with_the_command(build, desk):
    printed = dict(line.split() for line in lines_of(build / "refund_example", desk.model, CONTEXT))
    answers = desk.decide("--device", "auto")["answers"]
    assert printed["team"] == answers["team"]["choice"]
    assert float(printed["refund"]) == pytest.approx(answers["refund"]["noul"], rel=1e-5)
    assert float(printed["urgency"]) == pytest.approx(answers["urgency"]["score"], rel=1e-5)


def test_threads_share_an_engine_that_outlives_refusals(from_threads, desk):
    contexts = [CONTEXT * count for count in range(1, 7)]
    blank, too_long, *results = from_threads(1, " ", "~ " * POSITIONS, *contexts)
    assert "request: context: must not be blank" in blank
    assert "request: context: too long" in too_long
    for context, result in zip(contexts, results, strict=True):
        assert json.loads(result)["answers"] == desk.result("--context", context)["answers"]


def test_temperature_divides_the_logits(from_threads):
    cold, warm = (json.loads(from_threads(temperature, CONTEXT)[0]) for temperature in (1, 2))
    roots = [p**0.5 for p in cold["answers"]["team"]["probabilities"].values()]
    expected = [root / sum(roots) for root in roots]
    assert list(warm["answers"]["team"]["probabilities"].values()) == pytest.approx(expected)
    assert warm["metadata"]["temperature"] == 2


@pytest.mark.parametrize("temperature", ["0", "-1", "nan", "inf", "1e-320", "1e300"])
def test_temperature_is_bounded(from_threads, temperature):
    assert "temperature: must be from 1e-6 to 1e6" in from_threads(temperature, CONTEXT)[0]


@pytest.mark.skipif(not shutil.which("cmake"), reason="cmake is not installed")
def test_a_parent_project_keeps_its_own_settings(tmp_path):
    (tmp_path / "app.cpp").touch()
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.24)
        project(parent CXX)
        add_subdirectory("{EXAMPLES.parent}" ratoon)
        add_executable(app app.cpp)
        target_link_libraries(app PRIVATE ratoon::ratoon)
    """)
    build = tmp_path / "build"
    lines_of(
        "cmake",
        "-GNinja",
        "-S",
        tmp_path,
        "-B",
        build,
        "-DRATOON_CUDA=OFF",
        "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON",
    )
    cache = (build / "CMakeCache.txt").read_text().splitlines()
    assert {"CMAKE_BUILD_TYPE:STRING=", "RATOON_TESTS:BOOL=OFF"} <= set(cache)
    for unit in json.loads((build / "compile_commands.json").read_text()):
        flags = {"-O2", "-Wall", "-DNDEBUG"} & set(unit["command"].split())
        assert flags == (set() if unit["file"].endswith("/app.cpp") else {"-O2", "-Wall"})
