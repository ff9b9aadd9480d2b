"""A Parquet file, or a folder of them, as chunks of columns."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.dataset as pds
import pyarrow.parquet as pq

from framework._support.files import PathLike
from framework.datasets.sources.files import opened
from framework.datasets.tables.table import Cells, Table, chunk_rows
from framework.datasets.tables.values.arrays import plain, starts_of_periods
from framework.errors import TableError

_MOST_ROWS = 8192  # In a chunk. One cell may be a long list.
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# These keep the files of earlier versions beside the present ones, and only their logs tell which are which.
_LOGS = {"_delta_log": "a Delta", ".hoodie": "a Hudi", "metadata/*.metadata.json": "an Iceberg"}


class Parquet(Table):
    """The rows of all the files in turn. A subfolder such as `site=east` gives its files one more column.

    As in a frame, a saved pandas index is no column.
    """

    def __init__(self, path: PathLike) -> None:
        self.label = str(path)
        folder = Path(path).expanduser()
        self.files = _partitions(folder) if folder.is_dir() else {path: {}}
        columns: dict[PathLike, list[str]] = {}
        categorical = set()
        for file, keys in self.files.items():
            with _reader(file) as reader:
                schema = reader.schema_arrow
            saved = schema.pandas_metadata or {}
            own = [name for name in schema.names if name not in saved.get("index_columns", ())]
            columns[file] = own + [name for name in keys if name not in own]
            categorical |= {field.name for field in schema if pa.types.is_dictionary(field.type)}
            categorical |= {
                one["field_name"] for one in saved.get("columns", ()) if one["pandas_type"] == "categorical"
            }
        (first, names), *others = columns.items()
        for file, own in others:
            if differing := sorted(set(own) ^ set(names)):
                raise TableError(f"Only one of {first} and {file} has the column {differing[0]!r}. Save them alike.")
        self._set_names(names)
        self._stored_names = dict(zip(self.names, names, strict=True))
        self.categorical = categorical

    def chunks(self, names: Sequence[str]) -> Iterator[dict[str, Cells]]:
        wanted = {name: self._stored_names[name] for name in names}
        start = 0
        for file, keys in self.files.items():
            for batch in _batches(file, list(wanted.values())):
                arrays = {name: _column(batch, stored, keys) for name, stored in wanted.items()}
                yield from self._chunk(arrays, np.arange(start, start + len(batch)))
                start += len(batch)


def _batches(file: PathLike, names: list[str]) -> Iterator[pa.RecordBatch]:
    with _reader(file) as reader:
        stored = set(reader.schema_arrow.names)
        columns = [name for name in names if name in stored]
        yield from reader.iter_batches(min(chunk_rows(names), _MOST_ROWS), columns=columns)


def _column(batch: pa.RecordBatch, name: str, keys: dict[str, str]) -> pa.Array:
    position = batch.schema.get_field_index(name)
    if position < 0:
        return pa.repeat(keys[name], len(batch))
    # Until pandas has told Arrow of its types, a column of Periods comes as their bare numbers.
    metadata = batch.schema.field(position).metadata or {}
    if metadata.get(b"ARROW:extension:name") == b"pandas.period":
        return starts_of_periods(batch[position], metadata[b"ARROW:extension:metadata"])
    return plain(batch[position])


@contextmanager
def _reader(path: PathLike) -> Iterator[pq.ParquetFile]:
    with opened(path, "Parquet", pa.ArrowException, OSError) as file:
        yield pq.ParquetFile(file, pre_buffer=False, buffer_size=1 << 16)


def _partitions(folder: Path) -> dict[PathLike, dict[str, str]]:
    """Each file with the values that its subfolders' names give. part-2 comes before part-10."""
    _refuse_versioned(folder, {folder, *folder.absolute().parents})
    try:
        paths = pds.dataset(folder, format="parquet").files
    except (pa.ArrowException, OSError) as error:
        raise TableError(f"Cannot read {folder} as a folder of Parquet files: {error}") from error
    if not paths:
        raise TableError(f"The dataset is empty: {folder} holds no file.")
    paths.sort(key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path))
    inner = {path: Path(path).absolute().relative_to(folder.absolute()) for path in paths}
    _refuse_versioned(folder, {folder / parent for path in inner.values() for parent in path.parents})
    return {path: _keys(relative.parent) for path, relative in inner.items()}


def _keys(subfolder: Path) -> dict[str, str]:
    """As text, so that a postcode keeps its zeros. They are then read like the cells of a CSV file."""
    pairs = sorted(part.split("=", 1) for part in subfolder.parts if "=" in part)
    return {unquote(name): "" if value == _NO_PARTITION else unquote(value) for name, value in pairs}


def _refuse_versioned(folder: Path, places: set[Path]) -> None:
    for place in places:
        for log, kind in _LOGS.items():
            if any(place.glob(log)):
                raise TableError(
                    f"{folder} holds the files of {kind} table, among which may be rows that were deleted or replaced. "
                    "Read the table with its own library, and pass the frame that it gives."
                )
