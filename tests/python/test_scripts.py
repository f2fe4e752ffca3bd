"""The set-up scripts, run on a checkout whose program compiles in a moment."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

PROJECT = """
cmake_minimum_required(VERSION 3.24)
project(toy CXX)
option(RATOON_TESTS "" ON)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(ratoon ${sources})
"""

PROGRAM = """
#include <stdio.h>
#include <unistd.h>
int main(int, char** argv) {
  char folder[4096];
  printf("%s\\n%s\\n%c\\n%d\\n", argv[1], getcwd(folder, sizeof folder), getchar(), getpid());
  return 3;
}
"""


@pytest.fixture
def checkout(tmp_path):
    folder = tmp_path / "a checkout"
    shutil.copytree(ROOT / "scripts", folder / "scripts")
    shutil.copy(ROOT / ".clang-tidy", folder)
    (folder / "CMakeLists.txt").write_text(PROJECT)
    (folder / "main.cpp").write_text(PROGRAM)
    return folder


@pytest.fixture
def tools(tmp_path):
    """All of PATH, on a machine with no Python, no CUDA and no way to install anything."""
    folder = tmp_path / "bin"
    folder.mkdir()
    needed = "as bash c++ cmake dirname env flock ld mkdir ninja nproc realpath sed sh sort uname"
    for name in needed.split():
        (folder / name).symlink_to(shutil.which(name))
    return folder


@pytest.fixture
def run(checkout, tools, tmp_path):
    def run(*args):
        env = {name: os.environ[name] for name in ["CMAKE_PREFIX_PATH"] if name in os.environ}
        env |= {"PATH": tools, "CUDA_HOME": tmp_path}
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        child = subprocess.Popen([checkout / "scripts/run", *args], cwd=tmp_path, env=env, text=True, **pipes)
        return child, *child.communicate("x", timeout=300)

    return run


def add_gpu(tools):
    (tools / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: NVIDIA H100'\n")
    (tools / "nvidia-smi").chmod(0o755)


def test_run_builds_when_needed_and_becomes_the_program(run, checkout, tools, tmp_path):
    child, out, err = run("two words")
    assert (child.returncode, out.splitlines()) == (3, ["two words", str(tmp_path), "x", str(child.pid)])
    assert "Building" in err

    if not Path("/dev/nvidia0").exists():
        assert run("again")[2] == ""
    add_gpu(tools)
    assert "HAS AN NVIDIA GPU" in run("again")[2]

    (checkout / "broken.cpp").write_text("not C++")
    child, out, err = run("the old program must not run")
    assert (child.returncode, out) == (1, "")
    assert "broken.cpp" in err


def test_run_names_the_packages_that_it_cannot_install(run, tools):
    (tools / "cmake").unlink()
    (tools / "ninja").unlink()
    child, out, err = run("info")
    assert (child.returncode, out) == (1, "")
    assert "apt-get install cmake ninja-build\n" in err


@pytest.mark.skipif(not shutil.which("clang-tidy-19"), reason="clang-tidy-19 is not installed")
def test_tidy_checks_every_file_even_when_names_clash(checkout):
    (checkout / "src").mkdir()
    files = [checkout / "src" / f"{name}.cpp" for name in "abcd"]
    for file in files:
        file.write_text(f"static int same_{file.stem < 'd':d}() {{ return 1; }}\nint Bad_{file.stem}();\n")
    commands = [{"file": str(files[0]), "command": "c++ -std=c++20 -o a.o -c a.cpp"}]
    (checkout / "compile_commands.json").write_text(json.dumps(commands))

    def tidy():
        command = [sys.executable, checkout / "scripts/tidy.py", checkout, *files]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    result = tidy()
    assert result.returncode == 1
    assert [result.stdout.count(f"function 'Bad_{file.stem}'") for file in files] == [1, 1, 1, 1]
    for file in files:
        file.write_text(file.read_text().replace("Bad", "good"))
    assert tidy().returncode == 0
