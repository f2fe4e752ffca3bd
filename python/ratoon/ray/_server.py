"""`ratoon serve` as a child process."""

import os
import re
import subprocess
import sys
import threading
from collections import deque
from concurrent.futures import Future
from pathlib import Path

from ratoon import Error, InputError

KEY_VARIABLE = "RATOON_API_KEY"

_COMMAND = [sys.executable, "-m", "ratoon", "serve"]
_READY = "listening on "


def server_flags(options: dict[str, object]) -> list[str]:
    """Turns keywords into flags, and has the program check them."""
    flags = []
    known = _run_help([])
    for name, value in options.items():
        word = name.replace("_", "-")
        declared = re.search(rf"^ +--(\[no-\])?{re.escape(word)}(?![\w-])", known, re.MULTILINE)
        if not declared:
            raise TypeError(f"unknown option {name!r}; see `ratoon serve --help`")
        if value is True:
            flags.append(f"--{word}")
        elif value is False:
            flags += [f"--no-{word}"] if declared[1] else []
        elif name == "fused_kernels" and value in ([], ()):
            flags.append(f"--{word}=none")
        elif isinstance(value, list | tuple):
            flags += [f"--{word}={item}" for item in value]
        elif isinstance(value, str | int | float | os.PathLike):
            flags.append(f"--{word}={value}")
        elif value is not None:
            raise TypeError(f"{name}: must be a path, text, a number or a list, got {type(value).__name__}")
    _run_help(flags)
    return flags


def _run_help(flags: list[str]) -> str:
    result = subprocess.run([*_COMMAND, *flags, "--help"], capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise InputError(result.stderr.strip().removeprefix("ratoon: "))
    return result.stdout


class Server:
    """Listens on loopback, and cannot outlive this process."""

    def __init__(self, flags: list[str], api_key: str | None) -> None:
        tether = [sys.executable, "-I", "-S", str(Path(__file__).with_name("_tether.py")), str(os.getpid())]
        command = [*tether, *_COMMAND, *flags, "--host=127.0.0.1", "--port=0"]
        # Other users can read a command line.
        environment = os.environ | ({KEY_VARIABLE: api_key} if api_key else {})
        self._last_lines: deque[str] = deque(maxlen=5)
        ready: Future[str] = Future()
        self._thread = threading.Thread(target=self._run, args=(command, environment, ready), daemon=True)
        self._thread.start()
        self.url = ready.result()

    def _run(self, command: list[str], environment: dict[str, str], ready: Future[str]) -> None:
        """The tether is to this thread, so it lasts for as long as the server does."""
        try:
            with subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
            ) as self._process:
                for line in self._process.stdout or []:
                    if line.startswith(_READY) and not ready.done():
                        ready.set_result(line.removeprefix(_READY).strip())
                    self._last_lines.append(line)
                    sys.stderr.write(line)
            raise self._ending()
        except Exception as error:
            if not ready.done():
                ready.set_exception(error)

    def _ending(self) -> Error:
        return Error(f"the server ended with status {self._process.returncode}:\n{''.join(self._last_lines)}")

    def check_running(self) -> None:
        if not self._thread.is_alive():
            raise self._ending()

    def stop(self) -> None:
        """The server bounds the time that this takes."""
        self._process.terminate()
        self._thread.join()
