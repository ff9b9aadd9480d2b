"""What every kind of table gives to the code that encodes it: named columns, a chunk at a time."""

import os
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from framework._support.extras import require
from framework._support.files import PathLike

_CHUNK_CELLS = 1 << 20
_LEAST_ROWS = 1024


def arrow(module: str = "") -> ModuleType:
    return require(f"pyarrow.{module}".rstrip("."), "Reading tables")


def folded(name: str) -> str:
    """A column's name as people compare it: without regard to letter case or spacing."""
    if not name.isascii():
        name = unicodedata.normalize("NFKC", "".join(c for c in name if unicodedata.category(c) != "Cf"))
    return " ".join(name.casefold().split())


class Chunk(NamedTuple):
    columns: dict[str, Any]  # Arrow arrays.
    places: np.ndarray  # Each row's line or row number.


class Table(ABC):
    label: str  # For errors.
    unit = "row"
    names: list[str]
    unnamed: Sequence[str] = ()  # The made-up names of columns that have none.
    decimal: str | None = "."
    usual_decimal: str | None = "."  # How to read 1.234 when nothing else in the table tells.

    @abstractmethod
    def chunks(self, names: Sequence[str]) -> Iterator[Chunk]:
        """These columns from the first row on."""

    def error(self, place: int, column: str, problem: str) -> ValueError:
        return ValueError(f"{self.label}, {self.unit} {place}, column {column!r}: {problem}")

    def find(self, name: str) -> str | None:
        """The column that `name` means."""
        name = str(name)
        if name in self.names:
            return name
        matches = [column for column in self.names if folded(column) == folded(name)]
        if len(matches) > 1:
            raise ValueError(f"{self.label}: {name!r} could mean any of {matches}. Spell it as the table does.")
        return matches[0] if matches else None

    def _check_names(self, remedy: str) -> None:
        if len(set(self.names)) < len(self.names):
            twice = next(name for name in self.names if self.names.count(name) > 1)
            raise ValueError(f"{self.label} has several columns named {twice!r}. {remedy}")


class Frame(Table):
    label = "The frame"

    def __init__(self, frame: Any) -> None:
        if not hasattr(frame, "columns"):
            raise TypeError(f"from_frame takes a pandas DataFrame or an Arrow table, not a {type(frame).__name__}.")
        self.frame, self.size = frame, len(frame)
        self.keys = list(getattr(frame, "column_names", None) or frame.columns)
        self.names = [str(key) for key in self.keys]
        self._check_names("Rename them.")

    def chunks(self, names: Sequence[str]) -> Iterator[Chunk]:
        step, keys = _chunk_rows(names), dict(zip(self.names, self.keys, strict=True))
        for start in range(0, self.size, step):
            part = getattr(self.frame, "iloc", self.frame)[start : start + step]
            yield Chunk({name: _to_arrow(part[keys[name]]) for name in names}, np.arange(start, start + len(part)))


class Parquet(Table):
    def __init__(self, path: PathLike) -> None:
        self.path, self.label = os.fspath(path), str(path)
        with open(path, "rb") as file:
            schema = self._guarded(lambda: arrow("parquet").ParquetFile(file).schema_arrow)
        index = (schema.pandas_metadata or {}).get("index_columns", ())
        self.names = [name for name in schema.names if name not in index]  # As in from_frame, an index is no column.
        self._check_names("Rename them.")

    def chunks(self, names: Sequence[str]) -> Iterator[Chunk]:
        with open(self.path, "rb") as file:
            reader = arrow("parquet").ParquetFile(file, pre_buffer=False, buffer_size=1 << 16)
            batches, start = reader.iter_batches(min(_chunk_rows(names), 8192), columns=list(names)), 0
            while (batch := self._guarded(lambda: next(batches, None))) is not None:
                yield Chunk({name: batch[name] for name in names}, np.arange(start, start + len(batch)))
                start += len(batch)

    def _guarded(self, read: Any) -> Any:
        try:
            return read()
        except (arrow().ArrowException, OSError) as error:
            raise ValueError(f"Cannot read {self.path} as Parquet: {error}") from error


def _chunk_rows(names: Sequence[str]) -> int:
    return max(_CHUNK_CELLS // max(len(names), 1), _LEAST_ROWS)


def _to_arrow(column: Any) -> Any:
    pa = arrow()
    try:
        array = column if isinstance(column, pa.Array | pa.ChunkedArray) else pa.array(column)
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        # Numbers mixed with text. As text they get the same checks as in a CSV file.
        array = pa.array([None if value is None else str(value) for value in column], pa.string())
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
