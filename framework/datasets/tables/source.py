"""A table that has been read, as the source of a dataset.

It keeps what the cells mean, and makes features only of the rows that are asked for. So the same rows can be encoded
by a description that is fitted to a part of them, and one-hot columns take no memory until they are used.
"""

import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Self

import numpy as np
import pyarrow as pa

from framework._support.weighting import as_counts
from framework.datasets.schema import Schema, is_refitted
from framework.datasets.sources.files import Spool
from framework.datasets.sources.source import Batch, Source, allocate, field_of
from framework.datasets.tables.description import Description
from framework.datasets.tables.kinds import Rules, Values
from framework.datasets.tables.table import chunk_rows

WEIGHTS = "weights"  # The field that says how many times each row counts.
_CACHED_BYTES = 1 << 19  # Records are cut into columns so many at a time, which the processor's cache holds.
_LEAST_CACHED_ROWS = 2048


class Records:
    """The values of a table, as one record for each row: in memory up to `mem_size`, and else in a temporary file.

    Args:
        chunks: The values of each column, for some rows at a time. There is at least one row.
        mem_size: As for `Dataset`.
    """

    def __init__(self, chunks: Iterable[Mapping[str, Values]], mem_size: float | None) -> None:
        # A record holds a word as its position in the column's vocabulary.
        vocabularies: dict[str, list[pa.Array]] = {}
        with Spool(mem_size) as spool:
            for chunk in chunks:
                arrays = {}
                for name, values in chunk.items():
                    if isinstance(values, pa.DictionaryArray):
                        earlier = vocabularies.setdefault(name, [])
                        arrays[name] = values.indices.to_numpy() + np.int32(sum(map(len, earlier)))
                        earlier.append(values.dictionary.cast(pa.large_string()))
                    else:
                        arrays[name] = values
                self._keys = {name: f"f{position}" for position, name in enumerate(arrays)}
                dtype = np.dtype([(self._keys[name], array.dtype, array.shape[1:]) for name, array in arrays.items()])
                for records in _interleaved(list(arrays.values()), dtype):
                    spool.write(records.tobytes())
            self._records = spool.array(dtype, ())
        self._vocabularies = {name: pa.concat_arrays(parts) for name, parts in vocabularies.items()}
        pa.default_memory_pool().release_unused()  # Arrow would keep what the chunks took.

    def __len__(self) -> int:
        return len(self._records)

    def take(self, rows: np.ndarray, names: Iterable[str]) -> dict[str, Values]:
        """These columns of these rows."""
        is_run = bool((np.diff(rows) == 1).all())
        records = self._records[rows[0] : rows[-1] + 1] if is_run else self._records.take(rows)
        records = np.asarray(records)  # Slicing a memory map is slow.
        values = {}
        for name in names:
            array = np.ascontiguousarray(records[self._keys[name]])
            words = self._vocabularies.get(name)
            values[name] = array if words is None else pa.DictionaryArray.from_arrays(array, words, safe=False)
        return values


def _interleaved(arrays: list[np.ndarray], dtype: np.dtype) -> Iterator[np.ndarray]:
    rows = len(arrays[0])
    step = max(_CACHED_BYTES // dtype.itemsize, _LEAST_CACHED_ROWS)
    for start in range(0, rows, step):
        records = np.empty(min(step, rows - start), dtype)
        for key, array in zip(dtype.names or (), arrays, strict=True):
            records[key] = array[start : start + step]
        yield records


class TableSource(Source):
    """The rows of a table, under one description of its columns.

    Args:
        records: The values.
        description: The columns. With `rules`, they are fitted to all the rows.
        rules: How to fit the columns, or None if they come from another table's schema and are to stay as they are.
        schema: That other table's schema.
        weights: A number for each row, where the table has no column for the field "weights".
    """

    def __init__(
        self,
        records: Records,
        description: Description,
        rules: Rules | None,
        schema: Schema | None = None,
        weights: np.ndarray | None = None,
    ) -> None:
        self.records = records
        self.size = len(records)
        self.rules = rules
        self.weights = weights
        self.description = description
        self._describe(self._fitted(np.arange(self.size)) if rules else description, schema)

    def read(self, rows: np.ndarray) -> Batch:
        step = chunk_rows(list(self.description.columns))
        if len(rows) <= step:
            return self._encode(rows)
        batch = allocate(self.fields, len(rows))
        for start in range(0, len(rows), step):
            for name, values in self._encode(rows[start : start + step]).items():
                batch[name][start : start + step] = values
        return batch

    def narrowed(self, *names: str) -> Self:
        narrow = copy.copy(self)
        narrow.description = self.description.for_fields(names)
        narrow.weights = self.weights if WEIGHTS in names else None
        narrow.fields = {name: self.fields[name] for name in names}
        return narrow

    def fitted_to(self, rows: np.ndarray) -> Self:
        if self.rules is None:
            return self
        description = self._fitted(np.sort(rows))
        return self if description == self.description else self._with(description, self.rules)

    def encoded_by(self, schema: Schema) -> Self:
        assert self.schema is not None
        if not is_refitted(self.schema, schema):
            return self
        description = Description.from_schema(schema).for_fields(self.fields)
        unfilled = [column for column in description.columns.values() if not column.fills_gaps]
        for values, _ in self._pieces(np.arange(self.size)):
            if any(column.gaps(values[column.name]).any() for column in unfilled):
                return self
        return self._with(description, None, schema)

    def _with(self, description: Description, rules: Rules | None, schema: Schema | None = None) -> Self:
        other = copy.copy(self)
        other.rules = rules
        other._describe(description, schema)
        return other

    def _describe(self, description: Description, schema: Schema | None) -> None:
        self.description = description
        self.schema = schema or description.to_schema()
        self.fields = {name: field_of(name, values) for name, values in self._encode(np.arange(1)).items()}

    def _encode(self, rows: np.ndarray) -> Batch:
        batch = self.description.encode(self.records.take(rows, self.description.columns))
        return batch if self.weights is None else batch | {WEIGHTS: self.weights[rows]}

    def _fitted(self, rows: np.ndarray) -> Description:
        assert self.rules is not None
        return self.description.fitted(self._pieces(rows), self.rules)

    def _pieces(self, rows: np.ndarray) -> Iterator[tuple[dict[str, Values], np.ndarray]]:
        """The values of these rows, some at a time, and how many times each row counts."""
        counts = self._counts(rows)
        step = chunk_rows(list(self.description.columns))
        for start in range(0, len(rows), step):
            yield self.records.take(rows[start : start + step], self.description.columns), counts[start : start + step]

    def _counts(self, rows: np.ndarray) -> np.ndarray:
        column = self.description.columns.get(WEIGHTS)
        if self.weights is not None:
            return as_counts(self.weights[rows])
        if column is None or column.role != "separate":
            return np.ones(len(rows))
        values = self.records.take(rows, [WEIGHTS])[WEIGHTS]
        if not isinstance(values, np.ndarray) or values.ndim != 1:
            return np.ones(len(rows))
        # The column is not fitted yet. The Trainer refuses a weight below 0.
        return as_counts(np.where(column.gaps(values), 1, values).clip(0))
