"""A Parquet file, or a folder of them, as chunks of columns."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.dataset as pds
import pyarrow.parquet as pq

from framework._support.files import PathLike
from framework.datasets.sources.files import opened
from framework.datasets.tables.table import Column, Table, chunk_rows, plain

_MOST_ROWS = 8192  # In a chunk. One cell may be a long list.


class Parquet(Table):
    """The rows of all the files in turn. A subfolder such as `site=east` gives its files one more column.

    As in a frame, a saved pandas index is no column.
    """

    def __init__(self, path: PathLike) -> None:
        self.label = str(path)
        self.files = _partitions(path) if Path(path).expanduser().is_dir() else {path: {}}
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
                kind["field_name"] for kind in saved.get("columns", ()) if kind["pandas_type"] == "categorical"
            }
        (first, names), *others = columns.items()
        for file, own in others:
            if differing := sorted(set(own) ^ set(names)):
                raise ValueError(f"Only one of {first} and {file} has the column {differing[0]!r}. Save them alike.")
        self._set_names(names)
        self.categorical = categorical

    def chunks(self, names: Sequence[str]) -> Iterator[dict[str, Column]]:
        start = 0
        for file, keys in self.files.items():
            with _reader(file) as reader:
                stored = set(reader.schema_arrow.names)
                for batch in reader.iter_batches(
                    min(chunk_rows(names), _MOST_ROWS), columns=[name for name in names if name in stored]
                ):
                    cells = {name: plain(pa.repeat(value, len(batch))) for name, value in keys.items()}
                    cells |= {name: plain(batch[name]) for name in batch.schema.names}
                    yield self._chunk(cells, names, np.arange(start, start + len(batch)))
                    start += len(batch)


@contextmanager
def _reader(path: PathLike) -> Iterator[pq.ParquetFile]:
    with opened(path, "Parquet", pa.ArrowException, OSError) as file:
        yield pq.ParquetFile(file, pre_buffer=False, buffer_size=1 << 16)


def _partitions(folder: PathLike) -> dict[PathLike, dict[str, object]]:
    """Each file with the values that its subfolders' names give. part-2 comes before part-10."""
    try:
        parts = list(pds.dataset(Path(folder).expanduser(), format="parquet", partitioning="hive").get_fragments())
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"Cannot read {folder} as a folder of Parquet files: {error}") from error
    if not parts:
        raise ValueError(f"The dataset is empty: {folder} holds no file.")
    parts.sort(key=lambda part: re.sub(r"\d+", lambda digits: digits[0].zfill(20), part.path))
    keys = {part.path: pds.get_partition_keys(part.partition_expression) for part in parts}
    return {path: dict(sorted(values.items())) for path, values in keys.items()}
