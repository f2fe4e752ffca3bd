"""Two types of one name link without complaint, and then run each other's destructors."""

import re
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def test_no_two_files_define_a_type_of_the_same_name():
    places = defaultdict(list)
    for path in [*ROOT.glob("include/**/*.h"), *ROOT.glob("src/**/*.*")]:
        scopes = []
        for line in path.read_text().splitlines():
            if opened := re.match(r"namespace ([\w:]*) ?\{", line):
                scopes.append(opened[1])
            elif line.startswith("}  // namespace"):
                scopes.pop()
            elif (defined := re.match(r"(?:class|struct|enum class) (\w+)(?: final)? [:{]", line)) and all(
                scopes
            ):
                places["::".join([*scopes, defined[1]])].append(path.name)
    assert "ratoon::Session" in places
    assert {name: files for name, files in places.items() if len(files) > 1} == {}
