"""A file, or a folder of them, as a Dataset."""

import contextlib
import errno
import functools
import io
import itertools
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.fs
import ray.data
from ray.data.block import BlockMetadata

from ratoon import InputError
from ratoon.ray._text_rows import Csv, JsonLines

# Carries a reader's complaint about a row to the stage that writes the error column.
READ_ERROR = "__ratoon_read_error"

_TEXT_FORMATS: dict[str, type[Csv | JsonLines]] = {
    ".csv": Csv,
    ".tsv": Csv,
    ".jsonl": JsonLines,
    ".ndjson": JsonLines,
    ".json": JsonLines,  # as Ray's write_json names them
}
_COMPRESSIONS = {".gz", ".bz2", ".zst", ".lz4"}
_ROWS_AT_ONCE = 1024


def read(location: str | os.PathLike[str]) -> tuple[ray.data.Dataset, list[str]]:
    """Also gives the file's own columns."""
    location = os.fspath(location)
    if "://" in location:
        filesystem, root = pyarrow.fs.FileSystem.from_uri(location)
    else:
        filesystem, root = pyarrow.fs.LocalFileSystem(), str(Path(location).absolute())
    files = _list(filesystem, root)
    suffixes = {_suffix(file.path) for file in files}
    if suffixes == {".parquet"}:
        dataset = ray.data.read_parquet(root, filesystem=filesystem)
        return dataset, dataset.columns() or []
    if len(suffixes) != 1 or not suffixes <= _TEXT_FORMATS.keys():
        raise InputError(
            f"{location}: must be a .csv, .tsv, .jsonl or .parquet file, or a folder of one kind"
        )
    source = _TextFiles(filesystem, files, _TEXT_FORMATS[suffixes.pop()])
    return ray.data.read_datasource(source, override_num_blocks=len(files)), source.columns


def _list(filesystem: pyarrow.fs.FileSystem, root: str) -> list[pyarrow.fs.FileInfo]:
    info = filesystem.get_file_info(root)
    if info.type == pyarrow.fs.FileType.NotFound:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), root)
    if info.is_file:
        return [info]
    found = filesystem.get_file_info(pyarrow.fs.FileSelector(root, recursive=True))
    files = [
        file
        for file in found
        if file.is_file
        and not any(part.startswith((".", "_")) for part in PurePosixPath(file.path).relative_to(root).parts)
    ]
    return sorted(files, key=lambda file: file.path)


def _suffix(path: str) -> str:
    name = PurePosixPath(path.lower())
    return name.with_suffix("").suffix if name.suffix in _COMPRESSIONS else name.suffix


@contextlib.contextmanager
def _lines(filesystem: pyarrow.fs.FileSystem, path: str) -> Iterator[io.TextIOWrapper]:
    with filesystem.open_input_stream(path) as stream:
        yield io.TextIOWrapper(stream, encoding="utf-8-sig", errors="surrogateescape")


def _blocks(filesystem: pyarrow.fs.FileSystem, path: str, reader: Csv | JsonLines) -> Iterator[pa.Table]:
    schema = reader.schema.append(pa.field(READ_ERROR, pa.string()))
    with _lines(filesystem, path) as lines:
        rows = (cells | {READ_ERROR: error} for cells, error in reader.rows(lines))
        while some := list(itertools.islice(rows, _ROWS_AT_ONCE)):
            yield pa.Table.from_pylist(some, schema)


class _TextFiles(ray.data.Datasource):
    def __init__(
        self, filesystem: pyarrow.fs.FileSystem, files: list[pyarrow.fs.FileInfo], kind: type[Csv | JsonLines]
    ) -> None:
        super().__init__()
        self._filesystem = filesystem
        self._sizes = {file.path: file.size for file in files}
        first, *others = self._sizes
        self._reader = self._survey(first, kind)
        schema = self._reader.schema
        for path in others if kind is Csv else []:
            if vars(self._survey(path, kind)) != vars(self._reader):
                raise InputError(f"{path}: must have the same header as {first}")
        self.columns: list[str] = schema.names

    def _survey(self, path: str, kind: type[Csv | JsonLines]) -> Csv | JsonLines:
        with _lines(self._filesystem, path) as lines:
            try:
                return kind(lines)
            except InputError as error:
                raise InputError(f"{path}: {error}") from None

    def estimate_inmemory_data_size(self) -> int:
        return sum(self._sizes.values())

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[ray.data.ReadTask]:
        return [
            ray.data.ReadTask(
                functools.partial(_blocks, self._filesystem, path, self._reader),
                BlockMetadata(num_rows=None, size_bytes=size, exec_stats=None, input_files=(path,)),
            )
            for path, size in self._sizes.items()
        ]
