"""What every kind of table gives to the code that encodes it: named columns, a chunk of rows at a time."""

import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from framework._support.files import PathLike
from framework.datasets.sources.files import opened

_CHUNK_CELLS = 1 << 20
_LEAST_ROWS = 1024
_MOST_PARQUET_ROWS = 8192  # One cell of a Parquet file may be a long list.


def folded(name: str) -> str:
    """A column's name as people compare it: without regard to letter case or spacing."""
    if not name.isascii():
        name = unicodedata.normalize("NFKC", "".join(c for c in name if unicodedata.category(c) != "Cf"))
    return " ".join(name.casefold().split())


class Column(NamedTuple):
    """One chunk of one column, with what an error needs to name a cell."""

    table: "Table"
    name: str
    cells: pa.Array
    places: np.ndarray  # Each cell's line or row number.

    def refuse(self, wrong: np.ndarray, problem: str) -> None:
        """Raise for the first cell that `wrong` marks, if any. `problem` continues a sentence that starts with it."""
        if wrong.any():
            row = wrong.argmax()
            raise self.table.error(self.places[row], self.name, f"{self.cells[row].as_py()!r} {problem}")


class Table(ABC):
    """Named columns that can be read several times, from the first row on."""

    label: str  # For errors.
    unit = "row"
    names: list[str]
    unnamed: Sequence[str] = ()  # The made-up names of columns that have none.
    decimal: str | None = "."
    usual_decimal: str | None = "."  # How to read 1.234 when nothing else in the table tells.

    @abstractmethod
    def chunks(self, names: Sequence[str]) -> Iterator[dict[str, Column]]:
        """These columns by name, a chunk of rows at a time."""

    def error(self, place: int, column: str, problem: str) -> ValueError:
        return ValueError(f"{self.label}, {self.unit} {place}, column {column!r}: {problem}")

    def find(self, name: str) -> str | None:
        """The column that `name` means, if there is one."""
        if name in self.names:
            return name
        matches = [column for column in self.names if folded(column) == folded(name)]
        if len(matches) > 1:
            raise ValueError(f"{self.label}: {name!r} could mean any of {matches}. Spell it as the table does.")
        return matches[0] if matches else None

    def require(self, name: str, option: str) -> str:
        """The column that `name` means. `option` is the argument that named it."""
        if (found := self.find(name)) is None:
            raise ValueError(f"{self.label} has no column {name!r}, which {option}= names. It has {self.names}.")
        return found

    def _set_names(self, names: list[str], remedy: str = "Rename them.") -> None:
        self.names = names
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"{self.label} has several columns named {twice[0]!r}. {remedy}")


class Frame(Table):
    """A pandas DataFrame, or any table with Arrow's stream interface, such as pyarrow's or Polars'."""

    label = "The frame"

    def __init__(self, frame: Any) -> None:
        # pandas would export its index too, and would fail on a column of mixed types even if drop= names it.
        if hasattr(frame, "iloc") and hasattr(frame, "columns"):
            columns = [(str(name), series.iloc) for name, series in frame.items()]
        elif hasattr(frame, "__arrow_c_stream__") and not hasattr(frame, "dtype"):
            frame = pa.table(frame)
            columns = list(zip(frame.column_names, frame.columns, strict=True))
        else:
            raise TypeError(f"from_frame takes a pandas DataFrame or an Arrow table, not a {type(frame).__name__}.")
        self._set_names([name for name, _ in columns])
        self.columns, self.size = dict(columns), len(frame)

    def chunks(self, names: Sequence[str]) -> Iterator[dict[str, Column]]:
        step = _chunk_rows(names)
        for start in range(0, self.size, step):
            rows = np.arange(start, min(start + step, self.size))
            yield {name: Column(self, name, _plain(self.columns[name][start : start + step]), rows) for name in names}


class Parquet(Table):
    """A Parquet file. As in a frame, a saved pandas index is no column."""

    def __init__(self, path: PathLike) -> None:
        self.path, self.label = path, str(path)
        with opened(path, "Parquet", pa.ArrowException, OSError) as file:
            schema = pq.ParquetFile(file).schema_arrow
        index = (schema.pandas_metadata or {}).get("index_columns", ())
        self._set_names([name for name in schema.names if name not in index])

    def chunks(self, names: Sequence[str]) -> Iterator[dict[str, Column]]:
        with opened(self.path, "Parquet", pa.ArrowException, OSError) as file:
            reader, start = pq.ParquetFile(file, pre_buffer=False, buffer_size=1 << 16), 0
            for batch in reader.iter_batches(min(_chunk_rows(names), _MOST_PARQUET_ROWS), columns=list(names)):
                rows = np.arange(start, start + len(batch))
                yield {name: Column(self, name, _plain(batch[name]), rows) for name in names}
                start += len(batch)


def _chunk_rows(names: Sequence[str]) -> int:
    return max(_CHUNK_CELLS // max(len(names), 1), _LEAST_ROWS)


def _plain(values: Any) -> pa.Array:
    """Arrow's or pandas' values as one Arrow array, without dictionary encoding and with one type for all text."""
    try:
        cells = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values)
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        # Numbers mixed with text. As text they get the same checks as in a CSV file.
        cells = pa.array([None if value is None else str(value) for value in values], pa.string())
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.combine_chunks()
    if pa.types.is_dictionary(cells.type):
        cells = _plain(cells.dictionary).take(cells.indices)
    is_text = cells.type in (pa.large_string(), pa.string_view(), pa.null())
    return cells.cast(pa.string()) if is_text else cells
