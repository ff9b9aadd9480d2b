"""A source made of one array-like for each field: arrays, memory maps, HDF5 datasets, sparse matrices."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from framework.datasets.sources.source import Batch, Source, common_length, conform, field_of, row_bytes

Column = Any  # Anything with a length and rows. Other libraries' arrays share no base class.

_BLOCK_BYTES = 256 << 10  # A read this long costs a disk about as much as the seek before it.
_SPAN_BYTES = 8 << 20
_GAP_BYTES = 64 << 10


class Columns(Source):
    def __init__(self, columns: Mapping[str, Column]) -> None:
        self.columns = {name: _as_column(name, column) for name, column in columns.items()}
        lengths = {name: column.shape[0] if _is_array(column) else len(column) for name, column in self.columns.items()}
        self.size = common_length(lengths)
        self.fields = {}
        for name, column in self.columns.items():
            sample = column if _is_array(column) else np.array([column[0]] if self.size else [])
            self.fields[name] = field_of(name, sample)
        if chunked := [name for name, column in self.columns.items() if _is_chunked(column)]:
            width, chunk = max(map(self._chunking, chunked), key=lambda pair: pair[0])
            self.block = chunk * math.ceil(_BLOCK_BYTES / width / chunk)

    def read(self, rows: np.ndarray) -> Batch:
        return {name: np.asarray(self._read(name, rows), field.dtype) for name, field in self.fields.items()}

    def narrowed(self, name: str) -> Source:
        return Columns({name: self.columns[name]})

    def contents(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Sparse matrices stay sparse. An object that gives one row at a time may be slow or random: it is left out."""
        contents = {}
        for name, column in self.columns.items():
            if _is_sparse(column):
                part = column[rows]
                contents[f"{name} lengths"] = np.diff(part.indptr).astype(np.int64)
                contents[f"{name} columns"] = part.indices.astype(np.int64)
                contents[name] = part.data
            elif _is_array(column):
                contents |= self.narrowed(name).take(rows)
        return contents

    def _read(self, name: str, rows: np.ndarray) -> np.ndarray:
        column = self.columns[name]
        if isinstance(column, np.ndarray):
            consecutive = rows[-1] - rows[0] == len(rows) - 1
            return column[rows[0] : rows[-1] + 1] if consecutive else column[rows]
        if _is_sparse(column):
            return column[rows].toarray()
        if _is_chunked(column):
            return np.concatenate([column[run[0] : run[-1] + 1][run - run[0]] for run in self._runs(name, rows)])
        return np.concatenate([conform(name, [column[row]], self.fields[name], f"Row {row}") for row in rows.tolist()])

    def _chunking(self, name: str) -> tuple[int, int]:
        """The bytes in a row of this HDF5 dataset, and the rows in a chunk."""
        chunks = self.columns[name].chunks
        return row_bytes({name: self.fields[name]}), chunks[0] if chunks else 1

    def _runs(self, name: str, rows: np.ndarray) -> list[np.ndarray]:
        """Cut ascending rows into groups that lie close enough together to be read as one short slice."""
        width, chunk = self._chunking(name)
        gap = max(_GAP_BYTES // width, chunk)
        span = rows // max(_SPAN_BYTES // width, 1)
        return np.split(rows, np.flatnonzero((np.diff(rows) > gap) | (np.diff(span) > 0)) + 1)


def by_name(x: Column, y: Column) -> dict[str, Column]:
    """The fields that the arguments `(x, y)` or `(dict,)` stand for."""
    if not isinstance(x, Mapping):
        return {"x": x} if y is None else {"x": x, "y": y}
    if y is not None:
        raise TypeError("With a dict of fields, put the targets in the dict too, under 'y'.")
    return dict(x)


def _as_column(name: str, column: Column) -> Column:
    """Lists, series and tensors become arrays. What may be larger than memory stays as it is."""
    if isinstance(column, np.ma.MaskedArray) and np.ma.is_masked(column):
        raise ValueError(f"Field {name!r} has masked values, which would be read as numbers. Use its filled() method.")
    if _is_sparse(column):
        return column.tocsr()
    if isinstance(column, str | bytes | Mapping) or not (hasattr(column, "__len__") and hasattr(column, "__getitem__")):
        raise TypeError(
            f"Field {name!r} must have a length and rows, as an array does, but it is a {type(column).__name__}. "
            "To read a file, use Dataset.from_csv or one of its siblings."
        )
    if getattr(column, "shape", None) == ():
        raise TypeError(f"Field {name!r} is a single value, but it needs one row per example.")
    if _is_chunked(column) or not (isinstance(column, list | tuple | range) or hasattr(column, "__array__")):
        return column
    try:
        array = np.asarray(column)
        if array.dtype == object and not any(isinstance(value, str) for value in array.flat):
            array = np.asarray(array.tolist())
    except ValueError as error:
        problem = f"The rows of field {name!r} differ in shape. To pad and mask sequences, use Dataset.from_sequences."
        raise ValueError(problem) from error
    return array


def _is_array(column: Column) -> bool:
    """Whether it has a dtype and a shape and gives many rows at once, unlike an object with only `[i]`."""
    return isinstance(column, np.ndarray) or _is_sparse(column) or _is_chunked(column)


def _is_sparse(column: Column) -> bool:
    return hasattr(column, "tocsr")


def _is_chunked(column: Column) -> bool:
    """Whether this is an HDF5 dataset or its like, for which slices are fast and scattered rows slow."""
    chunks = getattr(column, "chunks", False)
    has_chunk_shape = isinstance(chunks, tuple) and all(isinstance(length, int) for length in chunks)
    return hasattr(column, "dtype") and (chunks is None or has_chunk_shape)
