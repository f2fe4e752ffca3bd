"""A running program's memory, as the kernel counts it."""

import re
from pathlib import Path


def memory_kib(process):
    """Sizes by the kernel's names, such as VmRSS. Empty once the process has ended."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return {name: int(size) for name, size in re.findall(r"(\w+):\s+(\d+) kB", status)}
