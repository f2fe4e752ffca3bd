"""What an engine needs in order to run in a worker, away from the driver."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ratoon import InputError

_PATH_OPTIONS = {"calibration", "chat_template", "model", "mtp", "workflow"}


def require_count(name: str, value: object) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or value < 1:
        raise InputError(f"{name}: must be a whole number of 1 or more, got {value!r}")


def worker_options(options: Mapping[str, Any], num_cpus: int, num_gpus: float) -> dict[str, Any]:
    """Keeps the engine to what Ray reserves for it: by itself it would take every core and any GPU."""
    require_count("num_cpus", num_cpus)
    if not isinstance(num_gpus, int | float) or not 0 <= num_gpus <= 1:
        raise InputError(f"num_gpus: must be from 0 to 1, since an engine uses one GPU, got {num_gpus!r}")
    device = "cuda" if num_gpus else "cpu"
    if options.get("device", "auto") not in ("auto", device):
        raise InputError(f"device: with num_gpus={num_gpus} it must be {device!r}, got {options['device']!r}")
    options = {name: _absolute(value) if name in _PATH_OPTIONS else value for name, value in options.items()}
    threads = options.get("threads") or num_cpus
    return options | {"device": device, "threads": threads}


def _absolute(value: object) -> object:
    """A worker has another working folder. What is not here may be a hub id, or exist on the workers."""
    if not isinstance(value, str | os.PathLike) or value == "":
        return value
    return str(Path(value).absolute()) if Path(value).exists() else os.fspath(value)
