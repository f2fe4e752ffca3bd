"""One Arrow schema for all rows of a table or of JSON Lines, with nothing lost."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa

from ratoon import _native
from ratoon.ray._columns import as_text, unused

# These carry what the reader made of a row to the stage that answers it.
READ_CONTEXT = "__ratoon_context"
READ_ERROR = "__ratoon_read_error"

_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}


class Layout:
    """A table's cells are text. In JSON Lines a sample settles the columns; the rest is `other_fields`."""

    def __init__(self, table: _native.Table, sample: Iterable[dict[str, Any]], *, in_folder: bool) -> None:
        found: dict[str, set[type]] = {name: set() for name in table.columns()}
        for cells in sample:
            for name, value in cells.items():
                found.setdefault(name, set()).update([] if value is None else [_kind(value)])
        self._kinds = {name: _common(kinds) for name, kinds in found.items()}

        # Ray keeps no order, so each row says where it came from.
        self._file = unused("file", found) if in_folder else None
        self._row = unused("row", found)
        self._others = unused("other_fields", found) if table.is_json_lines() else None
        kinds = [(self._file, str), (self._row, int), *self._kinds.items(), (self._others, str)]
        kinds += [(READ_CONTEXT, str), (READ_ERROR, str)]
        self.schema = pa.schema([(name, _TYPES[kind]) for name, kind in kinds if name is not None])
        self.columns: list[str] = self.schema.names[:-2]

    def fit(
        self, file: Path, number: int, cells: dict[str, Any], context: str, error: str
    ) -> dict[str | None, Any]:
        row: dict[str | None, Any] = {self._file: str(file), self._row: number}
        others = {}
        for name, value in cells.items():
            kind = self._kinds.get(name)
            if kind is str and value is not None:
                row[name] = as_text(value)
            elif kind and (value is None or kind is _kind(value)):
                row[name] = value
            elif kind is float and _kind(value) is int and float(value) == value:
                row[name] = float(value)
            else:
                others[name] = value
        if others and self._others:
            row[self._others] = as_text(others)
        elif others:
            error += f"; it also has {as_text(others)}"
        return row | {READ_CONTEXT: context, READ_ERROR: error}


def _kind(value: object) -> type:
    """What no other type of column can hold is kept as its JSON."""
    if isinstance(value, bool | float) or (isinstance(value, int) and -(1 << 63) <= value < 1 << 63):
        return type(value)
    return str


def _common(kinds: set[type]) -> type:
    return next(iter(kinds)) if len(kinds) == 1 else float if kinds == {int, float} else str
