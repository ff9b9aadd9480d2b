"""A source made of one array-like for each field: arrays, memory maps, HDF5 datasets."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from framework.datasets.source import Field, Source, common_length, conform, numeric_dtype

_BLOCK_BYTES = 256 << 10  # A read this long costs a disk about as much as the seek before it.
_SPAN_BYTES = 8 << 20
_GAP_BYTES = 64 << 10


class Columns(Source):
    def __init__(self, columns: Mapping[str, Any]) -> None:
        self.columns = {name: as_column(name, column) for name, column in columns.items()}
        self.size = common_length({name: len(column) for name, column in self.columns.items()})
        self.fields = {name: _field(name, column) for name, column in self.columns.items()}
        chunked = [column for column in self.columns.values() if _is_chunked(column)]
        if chunked:
            widest = max(chunked, key=_row_bytes)
            chunk = widest.chunks[0] if widest.chunks else 1
            self.block = chunk * math.ceil(_BLOCK_BYTES / _row_bytes(widest) / chunk)

    def read(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return {name: self._read(name, rows) for name in self.columns}

    def narrowed(self, name: str) -> Source:
        return Columns({name: self.columns[name]})

    def contents(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        contents, arrays = {}, {}
        for name, column in self.columns.items():
            if isinstance(column, _SparseRows):
                part = column.matrix[rows]
                contents[f"{name} lengths"] = np.diff(part.indptr).astype(np.int64)
                contents[f"{name} columns"] = part.indices.astype(np.int64)
                contents[name] = part.data
            elif isinstance(column, np.ndarray) or _is_chunked(column):
                arrays[name] = column
        return contents | Columns(arrays).take(rows)

    def _read(self, name: str, rows: np.ndarray) -> np.ndarray:
        column, field = self.columns[name], self.fields[name]
        if isinstance(column, np.ndarray):
            values = column[rows[0] : rows[-1] + 1] if rows[-1] - rows[0] == len(rows) - 1 else column[rows]
        elif _is_chunked(column):
            values = np.concatenate([column[run[0] : run[-1] + 1][run - run[0]] for run in _runs(rows, column)])
        else:
            values = np.concatenate([conform(name, [_row(column, row)], field, f"Row {row}") for row in rows.tolist()])
        return np.asarray(values, field.dtype)


def as_column(name: str, column: Any) -> Any:
    """Lists, series and tensors become arrays. What may be larger than memory stays as it is."""
    if isinstance(column, np.ma.MaskedArray) and np.ma.is_masked(column):
        raise ValueError(f"Field {name!r} has masked values, which would be read as numbers. Use its filled() method.")
    if isinstance(column, str | bytes | Mapping) or not (hasattr(column, "__len__") and hasattr(column, "__getitem__")):
        raise TypeError(
            f"Field {name!r} must have a length and rows, as an array does, but it is a {type(column).__name__}. "
            "To read a file, use Dataset.from_csv or one of its siblings."
        )
    if hasattr(column, "tocsr"):
        return _SparseRows(column.tocsr())
    if getattr(column, "shape", None) == ():
        raise TypeError(f"Field {name!r} is a single value, but it needs one row per example.")
    if _is_chunked(column) or not (isinstance(column, list | tuple | range) or hasattr(column, "__array__")):
        return column
    try:
        array = np.asarray(column)
        if array.dtype == object and not any(isinstance(value, str) for value in array.flat):
            array = np.asarray(array.tolist())
    except ValueError as error:
        raise ValueError(
            f"The rows of field {name!r} differ in shape. To pad and mask sequences, use Dataset.from_sequences."
        ) from error
    return array


class _SparseRows:
    """A SciPy sparse matrix, made dense only a row at a time."""

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix

    def __len__(self) -> int:
        return self.matrix.shape[0]

    def __getitem__(self, row: int) -> np.ndarray:
        span = slice(*self.matrix.indptr[row : row + 2])
        dense = np.zeros(self.matrix.shape[1], self.matrix.dtype)
        np.add.at(dense, self.matrix.indices[span], self.matrix.data[span])
        return dense


def _field(name: str, column: Any) -> Field:
    if isinstance(column, np.ndarray) or _is_chunked(column):
        return Field(numeric_dtype(name, column.dtype), tuple(column.shape[1:]))
    first = _row(column, 0) if len(column) else np.zeros(())
    return Field(numeric_dtype(name, first.dtype), first.shape)


def _row(column: Any, row: int) -> np.ndarray:
    return np.asarray(column[row])


def _is_chunked(column: Any) -> bool:
    """Whether this is an HDF5 dataset or its like, for which slices are fast and scattered rows slow."""
    return (
        hasattr(column, "dtype")
        and isinstance(chunks := getattr(column, "chunks", 0), tuple | None)
        and (chunks is None or all(isinstance(length, int) for length in chunks))
    )


def _row_bytes(column: Any) -> int:
    return max(np.dtype(column.dtype).itemsize * math.prod(column.shape[1:]), 1)


def _runs(rows: np.ndarray, column: Any) -> Iterator[np.ndarray]:
    """Cut ascending rows into groups that lie close enough together to be read as one short slice."""
    width = _row_bytes(column)
    gap = max(_GAP_BYTES // width, column.chunks[0] if column.chunks else 1)
    span = rows // max(_SPAN_BYTES // width, 1)
    yield from np.split(rows, np.flatnonzero((np.diff(rows) > gap) | (np.diff(span) > 0)) + 1)
