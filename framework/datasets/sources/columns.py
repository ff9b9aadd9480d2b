"""A source made of one array-like for each field: arrays, memory maps, HDF5 datasets, sparse matrices."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from framework.datasets.sources.source import Batch, Source, common_length, conform, field_of, row_bytes

Column = Any  # Anything with a length and rows. Other libraries' arrays share no base class.

_BLOCK_BYTES = 256 << 10  # A read this long costs a disk about as much as the seek before it.
_GAP_BYTES = 64 << 10  # Wanted rows that lie no further apart are read in one slice,
_SLICE_BYTES = 8 << 20  # which is no longer than this.


class Columns(Source):
    """Fields by name. Those that may be larger than memory stay where they are."""

    def __init__(self, columns: Mapping[str, Column]) -> None:
        self.columns = {name: _as_column(name, column) for name, column in columns.items()}
        self.size = common_length({name: _length(column) for name, column in self.columns.items()})
        self.fields = {}
        for name, column in self.columns.items():
            sample = column if is_array(column) else np.array([column[0]] if self.size else [])
            self.fields[name] = field_of(name, sample)
        # An object that gives one row at a time runs code of its own, which may augment the row at random.
        self.repeatable = all(map(is_array, self.columns.values()))
        self.overlap_bytes = sum(map(_overlap_bytes, self.columns.values()))
        if chunked := [name for name, column in self.columns.items() if _is_chunked(column)]:
            self.block = self._block(max(chunked, key=self._row_bytes))

    def read(self, rows: np.ndarray) -> Batch:
        return {name: np.asarray(self._read(name, rows), field.dtype) for name, field in self.fields.items()}

    def narrowed(self, *names: str) -> Source:
        return Columns({name: self.columns[name] for name in names})

    def _read(self, name: str, rows: np.ndarray) -> np.ndarray:
        column = self.columns[name]
        if isinstance(column, np.ndarray):
            are_consecutive = rows[-1] - rows[0] == len(rows) - 1
            return column[rows[0] : rows[-1] + 1] if are_consecutive else column[rows]
        if _is_sparse(column):
            return column[rows].toarray()
        if _is_chunked(column):
            return np.concatenate([column[run[0] : run[-1] + 1][run - run[0]] for run in self._runs(name, rows)])
        return np.concatenate([conform(name, [column[row]], self.fields[name], f"Row {row}") for row in rows.tolist()])

    def _row_bytes(self, name: str) -> int:
        return row_bytes({name: self.fields[name]})

    def _chunk_rows(self, name: str) -> int:
        chunks = self.columns[name].chunks
        return chunks[0] if chunks else 1

    def _block(self, name: str) -> int:
        """The rows in the fewest whole chunks that are worth a seek."""
        chunk_rows = self._chunk_rows(name)
        return chunk_rows * math.ceil(_BLOCK_BYTES / self._row_bytes(name) / chunk_rows)

    def _runs(self, name: str, rows: np.ndarray) -> list[np.ndarray]:
        """Cut ascending rows into groups that lie close enough together to be read as one short slice."""
        widest_gap = max(_GAP_BYTES // self._row_bytes(name), self._chunk_rows(name))
        slices = rows // max(_SLICE_BYTES // self._row_bytes(name), 1)
        is_cut = (np.diff(rows) > widest_gap) | (np.diff(slices) > 0)
        return np.split(rows, np.flatnonzero(is_cut) + 1)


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
    is_in_memory = isinstance(column, list | tuple | range) or hasattr(column, "__array__")
    if _is_chunked(column) or not is_in_memory:
        return column
    try:
        array = np.asarray(column)
        if array.dtype == object and not any(isinstance(value, str) for value in array.flat):
            array = np.asarray(array.tolist())  # numbers or rows that were held as objects
    except ValueError as error:
        problem = f"The rows of field {name!r} differ in shape. To pad and mask sequences, use Dataset.from_sequences."
        raise ValueError(problem) from error
    return array


def _length(column: Column) -> int:
    return column.shape[0] if is_array(column) else len(column)


def _overlap_bytes(column: Column) -> int:
    """The bytes that a view repeats, as sliding windows and broadcast arrays do."""
    if not isinstance(column, np.ndarray):
        return 0
    low, high = np.lib.array_utils.byte_bounds(column)
    return max(column.nbytes - (high - low), 0)


def is_array(column: Column) -> bool:
    """Whether it has a dtype and a shape and gives many rows at once, unlike an object with only `[i]`."""
    return isinstance(column, np.ndarray) or _is_sparse(column) or _is_chunked(column)


def _is_sparse(column: Column) -> bool:
    return hasattr(column, "tocsr")


def _is_chunked(column: Column) -> bool:
    """Whether this is an HDF5 dataset or its like, for which slices are fast and scattered rows slow."""
    chunks = getattr(column, "chunks", False)
    has_chunk_shape = isinstance(chunks, tuple) and all(isinstance(length, int) for length in chunks)
    return hasattr(column, "dtype") and (chunks is None or has_chunk_shape)
