"""Fixtures that every Python test can use."""

import atexit
import os
import subprocess
import sys
from pathlib import Path

import pytest
from servers import scripted_model, scripted_server, tiny_server  # noqa: F401

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("RATOON_BUILD", "build")
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# The package under test, for this process and those that it starts.
sys.path.insert(0, str(BUILD / "python"))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [sys.path[0], os.environ.get("PYTHONPATH")]))

finished_sessions = []


def pytest_sessionfinish(session):
    finished_sessions.append(session)


@atexit.register
def exit_before_rays_destructors():
    """Threads of Ray's outlive its shutdown, and crash if they log once C++ has destroyed their logger."""
    if "ray" in sys.modules and finished_sessions:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(finished_sessions[-1].exitstatus)


@pytest.fixture(scope="session")
def build():
    """The folder that holds the programs under test."""
    return BUILD


@pytest.fixture(scope="session")
def shared():
    """Reference data kept beside the checkout."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip(f"no reference data at {folder}")
    return folder


@pytest.fixture(scope="session")
def real_checkpoint():
    """A small instruction-tuned model, fetched by the reference client."""
    from huggingface_hub import snapshot_download

    try:
        folder = Path(snapshot_download(REAL_MODEL, allow_patterns=["*.json", "*.safetensors"]))
    except Exception as error:  # the client raises unrelated types for a refusal and for no network
        pytest.skip(f"{REAL_MODEL} cannot be downloaded: {error}")
    if not (folder / "model.safetensors").exists():
        pytest.skip(f"the weights of {REAL_MODEL} are not cached, and the hub cannot be reached")
    return folder


@pytest.fixture(scope="session")
def ratoon(build):
    """Runs the program. `env` adds to the environment; `input` is text or bytes."""

    def run(*args, input=None, env=None, cwd=None):
        result = subprocess.run(
            [build / "ratoon", *map(str, args)],
            input=input.encode() if isinstance(input, str) else input or b"",
            env=os.environ | {name: str(value) for name, value in (env or {}).items()},
            cwd=cwd,
            capture_output=True,
            timeout=600,
            check=False,
        )
        result.stdout = result.stdout.decode()
        result.stderr = result.stderr.decode(errors="backslashreplace")
        return result

    return run
