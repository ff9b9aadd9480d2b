"""A frame in memory as chunks of columns."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import narwhals
import numpy as np
import pyarrow as pa

from framework._support.frames import is_frame
from framework.datasets.sources.source import common_length
from framework.datasets.tables.formats.held import HeldTable
from framework.datasets.tables.table import Cells, Table, chunk_rows
from framework.datasets.tables.values.arrays import plain


class Frame(Table):
    """A frame of pandas, Polars or Arrow, or a dict of columns."""

    label = "The frame"
    is_file = False

    def __init__(self, frame: Any) -> None:
        columns: list[tuple[Any, Any]]
        categorical = []
        if isinstance(frame, Mapping):
            columns = [(name, list(values)) for name, values in frame.items()]
            self.size = common_length({name: len(values) for name, values in columns})
        elif not is_frame(frame):
            raise TypeError(f"Expected a frame of pandas, Polars or Arrow, not a {type(frame).__name__}.")
        elif narwhals.dependencies.is_pandas_like_dataframe(frame):
            # As a whole, pandas would export its index too, and would fail on a column of mixed types.
            columns = [(name, series.iloc) for name, series in frame.items()]
            categorical = [name for name, dtype in frame.dtypes.items() if dtype.name == "category"]
            self.size = len(frame)
        else:
            table = pa.table(frame.collect() if narwhals.dependencies.is_polars_lazyframe(frame) else frame)
            columns = list(zip(table.column_names, table.columns, strict=True))
            categorical = [field.name for field in table.schema if pa.types.is_dictionary(field.type)]
            self.size = len(table)
        self._set_names([str(name) for name, _ in columns])
        self._columns = {name: values for name, (_, values) in zip(self.names, columns, strict=True)}
        self.categorical = set(map(str, categorical))

    @property
    def places(self) -> np.ndarray:
        return np.arange(self.size)

    def chunks(self, names: Sequence[str]) -> Iterator[dict[str, Cells]]:
        step = chunk_rows(names)
        for start in range(0, self.size, step):
            arrays = {name: plain(self._columns[name][start : start + step]) for name in names}
            yield from self._chunk(arrays, np.arange(start, min(start + step, self.size)))


def table_of(frame: Any) -> Frame | HeldTable:
    """A table of the reader's own, on which it may set what it likes."""
    return copy.copy(frame) if isinstance(frame, HeldTable) else Frame(frame)
