"""A file, or a folder of them, as a Dataset.

Ray's own readers of text guess types block by block, and stop at the first bad row.
"""

import functools
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import ray.data
from ray.data.block import BlockMetadata

from ratoon import InputError, _native
from ratoon.ray._columns import ContextColumns
from ratoon.ray._layout import READ_CONTEXT, Layout

_SAMPLED_ROWS = 1000
_ROWS_AT_ONCE = 1024


class Reading(NamedTuple):
    """How to read a text file."""

    columns: list[str]
    format: str = "auto"
    delimiter: str = ""
    encoding: str = "auto"

    def require_no_text(self, what: str) -> None:
        if self != Reading(self.columns):
            raise InputError(f"input_format, delimiter and input_encoding are for text files, not {what}")


def read(location: Path, reading: Reading) -> tuple[ray.data.Dataset, list[str], ContextColumns]:
    """The rows, their columns, and which of those hold the context."""
    location = location.absolute()
    files = _list(location)
    kinds = {_is_parquet(file): file for file in files}
    if len(kinds) > 1:
        raise InputError(
            f"{location}: must hold one kind of file, but {kinds[True]} is Parquet and {kinds[False]} is not"
        )
    if True in kinds:
        reading.require_no_text("Parquet")
        dataset = ray.data.read_parquet(list(map(str, files)), file_extensions=None)
        columns = dataset.columns() or []
        return dataset, columns, ContextColumns(reading.columns, columns)

    first = _open(files[0], reading)
    for file in files[1:]:
        other = _open(file, reading)
        if _shape(other) != _shape(first):
            raise InputError(f"{file}: must have the same format and columns as {files[0]}")
    sample = (
        cells for _, cells, _, error in itertools.islice(iter(first.next, None), _SAMPLED_ROWS) if not error
    )
    layout = Layout(first, sample, in_folder=location.is_dir())
    dataset = ray.data.read_datasource(_Tables(files, reading, layout), override_num_blocks=len(files))
    return dataset, layout.columns, ContextColumns([], [READ_CONTEXT])


def _list(location: Path) -> list[Path]:
    if not location.is_dir():
        if not location.is_file():
            why = "is not a regular file" if location.exists() else "does not exist"
            raise InputError(f"{location}: {why}; for data that is no local file, pass a Dataset")
        return [location]
    # Spark and others leave their own notes under such names.
    paths = [
        path
        for path in sorted(location.rglob("*"))
        if not any(part.startswith((".", "_")) for part in path.relative_to(location).parts)
    ]
    for path in paths:
        if path.is_symlink() and not path.is_file():
            raise InputError(f"{path}: is a link that leads to no file, and its rows would be lost")
    files = [path for path in paths if path.is_file() and path.stat().st_size > 0]
    if not files:
        raise InputError(f"{location}: has no files, or only empty ones")
    return files


def _is_parquet(file: Path) -> bool:
    """Hive and Athena give theirs no suffix."""
    if file.suffix.lower() == ".parquet":
        return True
    try:
        with file.open("rb") as stream:
            return stream.read(5) == b"PAR1\x15"
    except OSError:
        return False  # the reader of text says why


def _with_keywords(message: str) -> str:
    flag = r"--(column|delimiter|input-format|input-encoding)\b"
    return re.sub(flag, lambda found: found[1].replace("-", "_") + "=", message)


def _open(file: Path, reading: Reading) -> _native.Table:
    try:
        return _native.Table(file, *reading)
    except InputError as error:
        raise InputError(_with_keywords(str(error))) from None


def _shape(table: _native.Table) -> tuple[set[str] | None, list[str]]:
    return None if table.is_json_lines() else set(table.columns()), table.context_columns()


def _blocks(file: Path, reading: Reading, layout: Layout) -> Iterator[pa.Table]:
    rows = (
        layout.fit(file, number, cells, context, error and _with_keywords(error))
        for number, cells, context, error in iter(_open(file, reading).next, None)
    )
    while some := list(itertools.islice(rows, _ROWS_AT_ONCE)):
        yield pa.Table.from_pylist(some, layout.schema)


class _Tables(ray.data.Datasource):
    def __init__(self, files: list[Path], reading: Reading, layout: Layout) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._sizes = {file: file.stat().st_size for file in files}
        self._reading, self._layout = reading, layout

    def estimate_inmemory_data_size(self) -> int:
        return sum(self._sizes.values())

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[ray.data.ReadTask]:
        return [
            ray.data.ReadTask(
                functools.partial(_blocks, file, self._reading, self._layout),
                BlockMetadata(num_rows=None, size_bytes=size, exec_stats=None, input_files=(str(file),)),
            )
            for file, size in self._sizes.items()
        ]
