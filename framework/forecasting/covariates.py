"""Covariates as features, by the library's description of columns, and a panel of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from framework import Dataset
from framework.errors import TableError
from framework.forecasting.frames import Columns
from framework.forecasting.observations import Observations
from framework.forecasting.panel import Panel
from framework.model import storable

_MOST_CATEGORIES = 32  # Of a column. Rarer ones count as none.
_MOST_DEVIATIONS = 30.0
_ROWS_AT_ONCE = 100_000


@storable
@dataclass(frozen=True)
class Encoder:
    """Turns some columns into standardised features. A gap gets the mean, and an unknown category is none.

    Attributes:
        names: The columns. There may be none.
        schema: Their description.
        mean: Of each feature.
        deviation: Of each feature, or infinity for one that never varied and so has nothing to say.
    """

    names: tuple[str, ...]
    schema: dict[str, Any] | None
    mean: np.ndarray
    deviation: np.ndarray

    @classmethod
    def fitted(cls, table: pa.Table, names: tuple[str, ...]) -> Self:
        if not names:
            return cls(names, None, np.zeros(0), np.ones(0))
        options: Any = {"missing": "flag", "max_categories": _MOST_CATEGORIES, "totals": "keep", "dtype": "float64"}
        data = Dataset.from_frame(table.select(names), **options)
        lows, highs, sums = zip(*((x.min(axis=0), x.max(axis=0), x.sum(axis=0)) for x in _pieces(data)), strict=True)
        low = np.min(lows, axis=0)
        high = np.max(highs, axis=0)
        mean = np.sum(sums, axis=0) / len(data)
        squares = np.zeros_like(mean)
        is_binary = np.full(len(mean), True)
        for x in _pieces(data):
            squares += np.square(x - mean).sum(axis=0)
            is_binary &= ((x == low) | (x == high)).all(axis=0)
        # A rare category would be a huge input in units of its own deviation.
        deviation = np.where(is_binary, (high - low) / 2, np.sqrt(squares / len(data)))
        return cls(names, data.schema, mean, np.where(high > low, deviation, np.inf))

    @property
    def complete(self) -> list[str]:
        """The columns of numbers that had no gap, so that no feature would mark one."""
        kinds = self.schema["kinds"] if self.schema else {}
        return [name for name, kind in kinds.items() if kind["kind"] == "number" and not kind.get("flag")]

    def __call__(self, table: pa.Table, rows: int) -> np.ndarray:
        """(rows, features)."""
        if not self.names:
            return np.zeros((rows, 0), "float32")
        data = Dataset.from_frame(table.select(self.names), like=self.schema, unknown="ignore")
        scaled = ((x - self.mean) / self.deviation for x in _pieces(data))
        return np.concatenate([x.clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS).astype("float32") for x in scaled])


@storable
@dataclass(frozen=True)
class Covariates:
    """An encoder for each kind."""

    static: Encoder
    past: Encoder
    known: Encoder

    @classmethod
    def fitted(cls, observations: Observations, columns: Columns) -> Self:
        return cls(
            static=Encoder.fitted(_for_each_series(observations, columns.static), columns.static),
            past=Encoder.fitted(observations.values, columns.past),
            known=Encoder.fitted(observations.values, columns.known),
        )

    def panel(self, observations: Observations, ends: np.ndarray) -> Panel:
        """The series from their first rows to the ticks `ends`. A step with no row is a gap in every column."""
        starts = observations.ticks[observations.firsts]
        lengths = ends - starts + 1
        places = observations.ticks + (np.cumsum(lengths) - lengths - starts)[observations.series]

        def on_the_grid(values: np.ndarray, gap: float) -> np.ndarray:
            grid = np.full((lengths.sum(), *values.shape[1:]), gap, values.dtype)
            grid[places] = values
            return grid

        is_ever_negative = np.logical_or.reduceat(observations.y < 0, observations.firsts)
        return Panel(
            y=on_the_grid(observations.y, np.nan),
            past=on_the_grid(self.past(observations.values, len(places)), 0),
            known=on_the_grid(self.known(observations.values, len(places)), 0),
            static=self.static(_for_each_series(observations, self.static.names), len(starts)),
            lengths=lengths,
            starts=starts,
            floors=np.where(is_ever_negative, -np.inf, 0),
        )


def _pieces(data: Dataset) -> Iterator[np.ndarray]:
    """The features, some rows at a time, since they are in float64."""
    for start in range(0, len(data), _ROWS_AT_ONCE):
        yield data[start : start + _ROWS_AT_ONCE]["x"]


def _for_each_series(observations: Observations, names: tuple[str, ...]) -> pa.Table:
    """The one value that each series has in each of these columns. It need not stand in every row."""
    columns = {}
    for name in names:
        column = observations.values[name].combine_chunks()
        is_text = pa.types.is_dictionary(column.type)
        is_empty = np.array([word == "" for word in column.dictionary.to_pylist()]) if is_text else None
        is_gap = np.asarray(column.is_null()) if is_empty is None else is_empty[column.indices.to_numpy()]
        filled = np.flatnonzero(~is_gap)
        chosen = observations.firsts
        chosen[observations.series[filled]] = filled
        values = (column.indices if is_text else column).to_numpy(zero_copy_only=False)
        if (differs := values[filled] != values[chosen][observations.series[filled]]).any():
            series = observations.series[filled[differs.argmax()]]
            raise TableError(
                f"Column {name!r} is in static=, but changes within {observations.label(series)}. "
                "Move it to past= or known=."
            )
        columns[name] = column.take(chosen)
    return pa.table(columns)
