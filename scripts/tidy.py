"""Runs clang-tidy on C++ files in batches.

clang-tidy spends nearly all its time on the standard library, JSON and GoogleTest headers. A batch is one
translation unit that includes many source files, so that cost is paid once. Files whose private names clash
with an earlier file's are found by a quick compile and moved to another batch.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# These flags only add to what a file can see, so a batch takes those of all its files.
ADDITIVE = ("-I", "-isystem", "-D")
IRRELEVANT = ("-O", "-g", "-W", "-fPI", "-fvect", "-o", "-c")


@dataclass(frozen=True)
class Batch:
    files: list[Path]
    flags: list[str]


def sources_of(file: Path) -> list[Path]:
    """The files that a unit of a unity build stands for, or else the file itself."""
    names = re.findall(r'#include "(.*)"', file.read_text()) if file.suffix == ".cxx" else [file]
    return [Path(name).resolve() for name in names]


def read_flags(build: Path) -> dict[Path, list[str]]:
    """Each file's compiler flags, with a flag and its value as one word."""
    flags: dict[Path, list[str]] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        if entry["file"].endswith((".cpp", ".cxx")):
            command = re.sub(r" (-isystem|-include|-o|-c) ", r" \1", entry["command"])
            words = [word for word in shlex.split(command)[1:] if not word.startswith(IRRELEVANT)]
            flags |= dict.fromkeys(sources_of(Path(entry["file"])), words)
    return flags


def nearest(file: Path, known: dict[Path, list[str]]) -> list[str]:
    """The flags of a file or, if this build leaves it out, of its closest neighbour."""
    for place in (file, *file.parents):
        for other, flags in known.items():
            if other.is_relative_to(place):
                return flags
    sys.exit("the build folder has no compile commands")


def first_batches(files: list[Path], known: dict[Path, list[str]]) -> list[Batch]:
    groups = defaultdict(list)
    for file in files:
        dialect = tuple(flag for flag in nearest(file, known) if not flag.startswith(ADDITIVE))
        # Highway has such a file include itself once for each instruction set.
        alone = "HWY_TARGET_INCLUDE" in file.read_text()
        groups[file if alone else file.relative_to(ROOT).parts[0], dialect].append(file)
    return [
        Batch(group, list(dict.fromkeys(flag for file in group for flag in nearest(file, known))))
        for group in groups.values()
    ]


def run(*command: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)


def split_at_errors(batch: Batch, unit: Path, log: str) -> list[Batch]:
    blamed, current = set(), None
    for line in log.splitlines():
        # The compiler names the including line only when it differs from that of the last message.
        if included := re.match(rf"In file included from {re.escape(str(unit))}:(\d+)", line):
            current = batch.files[int(included[1]) - 1]
        elif " error: " in line:
            blamed.add(current)
    moved = [file for file in batch.files if file in blamed]
    if len(moved) in (0, len(batch.files)):
        moved = batch.files[len(batch.files) // 2 :]
    kept = [file for file in batch.files if file not in moved]
    return [replace(batch, files=kept), replace(batch, files=moved)]


def check(batch: Batch) -> list[Batch] | str:
    """Returns smaller batches to check in its place, or else the findings, which are empty if it is clean."""
    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as scratch:
        unit = batch.files[0]
        if len(batch.files) > 1:
            unit = Path(scratch.name)
            unit.write_text("".join(f'#include "{file}"  // NOLINT\n' for file in batch.files))
            compiled = run("clang++-19", "-fsyntax-only", "-w", "-ferror-limit=0", *batch.flags, unit)
            if compiled.returncode != 0:
                return split_at_errors(batch, unit, compiled.stdout)
        tidied = run(
            "clang-tidy-19", "--quiet", f"--config-file={ROOT / '.clang-tidy'}", unit, "--", *batch.flags
        )
    if tidied.returncode == 0:
        return ""
    return tidied.stdout or f"clang-tidy ended with status {tidied.returncode} on {batch.files[0]}\n"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("build", type=Path, help="a folder that holds compile_commands.json")
    parser.add_argument("files", type=Path, nargs="+")
    args = parser.parse_args()

    known = read_flags(args.build)
    files = [file.resolve() for file in args.files]
    if not any(file.parent.name == "cuda" for file in known):
        for file in [file for file in files if "cuda" in file.relative_to(ROOT).parts and file not in known]:
            print(f"SKIPPED {file.relative_to(ROOT)}: this build has no CUDA toolkit")
            files.remove(file)

    status = 0
    with ThreadPoolExecutor(args.jobs) as pool:
        pending = {pool.submit(check, batch) for batch in first_batches(files, known)}
        while pending:
            done, pending = wait(pending, return_when=FIRST_COMPLETED)
            for outcome in (future.result() for future in done):
                if isinstance(outcome, list):
                    pending |= {pool.submit(check, batch) for batch in outcome}
                elif outcome:
                    print(outcome, end="", flush=True)
                    status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
