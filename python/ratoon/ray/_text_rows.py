"""Rows of CSV and JSON Lines. Ray's readers guess types block by block, and stop at the first bad row."""

import csv
import itertools
import json
import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from ratoon import InputError
from ratoon.ray._columns import as_text, unused

# A row's cells by column, and why it is bad, if it is.
Row = tuple[dict[str, Any], str | None]

_MAX_CELL = 16 << 20
_SAMPLED_LINES = 1000
# What decoding makes of a byte that is not UTF-8, and JSON of half a pair. Arrow refuses them.
_SURROGATE = re.compile("[\ud800-\udfff]")


def _repaired(cells: dict[str, Any], error: str | None, line: int) -> Row:
    for name, cell in cells.items():
        if isinstance(cell, str) and _SURROGATE.search(cell):
            cells[name] = _SURROGATE.sub("\ufffd", cell)
            error = error or "the text is not UTF-8"
    return cells, error and f"line {line}: {error}"


class Csv:
    """Every cell is text."""

    def __init__(self, lines: Iterable[str]) -> None:
        rest = itertools.dropwhile(str.isspace, lines)
        first = next(rest, "")
        bare = re.sub('"[^"]*"', "", first)
        # The first wins if the header has none: a lone column's commas are text.
        self._delimiter = max("\0,;\t|", key=bare.count)
        _, header, error = next(self._records(itertools.chain([first], rest)))
        if error or not "".join(header).strip() or "\0" in first or _SURROGATE.search("".join(header)):
            raise InputError("must start with a header, in UTF-8")
        names: list[str] = []
        for number, cell in enumerate(header, 1):
            name = cell.strip() or f"column_{number}"
            spellings = itertools.chain([name], (f"{name}_{use}" for use in itertools.count(2)))
            names.append(next(it for it in spellings if it not in names))
        self.schema = pa.schema([(name, pa.string()) for name in names])

    def rows(self, lines: Iterable[str]) -> Iterator[Row]:
        names = self.schema.names
        records = (record for record in self._records(lines) if record[2] or "".join(record[1]).strip())
        for line, cells, error in itertools.islice(records, 1, None):
            if not error and (len(cells) < len(names) or any(cells[len(names) :])):
                error = f"has {len(cells)} cells, but the header has {len(names)}"
            if error and len(cells) > len(names):
                error += f"; it also has {json.dumps(cells[len(names) :])}"
            yield _repaired(dict(zip(names, cells, strict=False)), error, line)

    def _records(self, lines: Iterable[str]) -> Iterator[tuple[int, list[str], str | None]]:
        """A record with a stray quote is one line long, or it would swallow the rows after it."""
        csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL))
        numbered = enumerate(lines, 1)
        again: deque[tuple[int, str]] = deque()
        taken: list[tuple[int, str]] = []

        def feed() -> Iterator[str]:
            while line := again.popleft() if again else next(numbered, None):
                taken.append(line)
                yield line[1]

        while True:
            try:
                for cells in csv.reader(feed(), delimiter=self._delimiter, strict=True):
                    yield taken[0][0], cells, None
                    taken.clear()
                return
            except csv.Error:
                number, line = taken[0]
                again.extendleft(reversed(taken[1:]))
                taken.clear()
                yield number, line.rstrip("\n").split(self._delimiter), "a quote does not close its cell"


class JsonLines:
    """The first lines settle the columns. What does not fit them later goes to `other_fields`."""

    def __init__(self, lines: Iterable[str]) -> None:
        kinds: dict[str, set[type]] = {}
        for line in itertools.islice(filter(str.strip, lines), _SAMPLED_LINES):
            for name, value in (_fields(line) or {}).items():
                if not _SURROGATE.search(name):
                    kinds.setdefault(name, set()).update([] if value is None else [_kind(value)])
        if not kinds:
            raise InputError("must have a JSON object on each line")
        self._kinds = {name: _common(found) for name, found in kinds.items()}
        self.others = unused("other_fields", kinds)
        types = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}
        columns = self._kinds | {self.others: str}
        self.schema = pa.schema([(name, types[kind]) for name, kind in columns.items()])

    def rows(self, lines: Iterable[str]) -> Iterator[Row]:
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            fields = _fields(line)
            cells: dict[str, Any] = {}
            others = {"raw_line": line.rstrip("\n")} if fields is None else {}
            for name, value in (fields or {}).items():
                kind = self._kinds.get(name)
                if kind is str and value is not None:
                    cells[name] = as_text(value)
                elif kind and (value is None or kind is _kind(value)):
                    cells[name] = value
                elif kind is float and _kind(value) is int and float(value) == value:
                    cells[name] = float(value)
                else:
                    others[name] = value
            if others:
                cells[self.others] = as_text(others)
            yield _repaired(cells, "is not a JSON object or string" if fields is None else None, number)


def _fields(line: str) -> dict[str, Any] | None:
    try:
        value = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return {"text": value} if isinstance(value, str) else value if isinstance(value, dict) else None


def _kind(value: object) -> type:
    """What no other type of column can hold is kept as its JSON."""
    if isinstance(value, bool | float) or (isinstance(value, int) and -(1 << 63) <= value < 1 << 63):
        return type(value)
    return str


def _common(kinds: set[type]) -> type:
    return next(iter(kinds)) if len(kinds) == 1 else float if kinds == {int, float} else str
