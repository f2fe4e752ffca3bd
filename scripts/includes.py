"""Finds the missing includes that a unity build hides, by parsing each of its files alone.

A file starts from a precompiled header only if it includes that header anyway.
"""

import argparse
import functools
import re
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tidy import ADDITIVE, ROOT, read_flags, run, sources_of

FOLDERS = [ROOT / name for name in ("include", "src", "tests")]
# A file takes the first of these sets whose headers it all includes.
PRECOMPILED = [
    ("gmock/gmock.h", "nlohmann/json.hpp"),
    ("gmock/gmock.h",),
    ("nlohmann/json.hpp",),
    ("device/device.h",),
    ("text/jinja/value.h",),
]
CLANG = ("clang++-19", "-w", "-std=c++20")


@functools.cache
def included(file: Path) -> set[str]:
    """What a file names in its includes, and what those of our headers do."""
    names = set(re.findall(r'^#include [<"](.*?)[>"]', file.read_text(), re.MULTILINE))
    ours = [folder / name for name in names for folder in FOLDERS if (folder / name).is_file()]
    return names.union(*map(included, ours))


def precompile(headers: tuple[str, ...], source: Path) -> Path:
    source.write_text("".join(f"#include <{header}>\n" for header in headers))
    output = source.with_suffix(".pch")
    folders = [f"-I{folder}" for folder in FOLDERS]
    print(run(*CLANG, "-fpch-instantiate-templates", *folders, source, "-o", output).stdout, end="")
    return output


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("build", type=Path, help="a folder that was configured with RATOON_UNITY")
    args = parser.parse_args()
    flags = read_flags(args.build)
    united = [file for unit in args.build.glob("**/Unity/*.cxx") for file in sources_of(unit) if file in flags]

    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(args.jobs) as pool:
        starts = {headers: precompile(headers, Path(scratch, f"{i}.hpp")) for i, headers in enumerate(PRECOMPILED)}

        def parse(file: Path) -> bool:
            usable = [start for headers, start in starts.items() if included(file).issuperset(headers)]
            start: list[str | Path] = ["-include-pch", usable[0]] if usable else []
            searched = [flag for flag in flags[file] if flag.startswith(ADDITIVE)]
            parsed = run(*CLANG, "-fsyntax-only", *searched, *start, file)
            print(parsed.stdout, end="", flush=True)
            return parsed.returncode == 0

        return 0 if all(list(pool.map(parse, sorted(set(united))))) else 1


if __name__ == "__main__":
    sys.exit(main())
