"""A long table, read and checked: its rows by series and then by time, and the clock that they are on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from framework.datasets import read_columns
from framework.errors import TableError
from framework.forecasting import clock as clocks
from framework.forecasting.clock import Clock
from framework.forecasting.frames import Columns, Style, is_whole_number, style_of

USUAL_ID = "unique_id"  # The one name of a column of ids that a table may lack.

_LEAST_REGULAR = 1 / 3  # Of all rows, the share that must come one step after the last for a frequency to be clear.
_TELLING_ROWS = 6  # So many rows of a series, none a step after the last, show that it has another frequency.
# Gaps take memory as values do. The steps may be so many, or so many times the rows.
_AMPLE_STEPS = 10_000_000
_MOST_STEPS_A_ROW = 20
_LARGEST = 1e100  # Of a target, so that sums of squares stay finite.


@dataclass(frozen=True)
class Rows:
    """Rows in order, by series and time.

    Attributes:
        style: That of the table.
        ids: The series' names, in order. A table without ids has the one name "".
        series: Each row's place in `ids`.
        times: Each row's time, as a `Clock` takes it.
        values: The other columns.
    """

    style: Style
    ids: list[str]
    series: np.ndarray
    times: np.ndarray
    values: pa.Table

    @property
    def firsts(self) -> np.ndarray:
        """The first row of each series."""
        return np.searchsorted(self.series, np.arange(len(self.ids)))

    @property
    def follows(self) -> np.ndarray:
        """For each row but the first, whether it is of the same series as the one before."""
        return self.series[1:] == self.series[:-1]

    def label(self, series: int | np.integer) -> str:
        return label_of(self.ids[series])


@dataclass(frozen=True)
class Observations(Rows):
    """Rows on a clock.

    Attributes:
        clock: The clock.
        anchors: Each series' anchor on it.
        ticks: Each row's tick.
        y: Each row's target, or NaN.
    """

    clock: Clock
    anchors: np.ndarray
    ticks: np.ndarray
    y: np.ndarray

    @property
    def ends(self) -> np.ndarray:
        """The last tick of each series."""
        return self.ticks[np.append(self.firsts[1:], len(self.ticks)) - 1]

    def until(self, ends: np.ndarray) -> Self:
        """What had been observed by a tick for each series, of the series that had a value."""
        is_past = self.ticks <= ends[self.series]
        has_value = np.bincount(self.series[is_past & ~np.isnan(self.y)], minlength=len(self.ids)) > 0
        kept = is_past & has_value[self.series]
        return replace(
            self,
            ids=[name for name, stays in zip(self.ids, has_value, strict=True) if stays],
            series=(np.cumsum(has_value) - 1)[self.series[kept]],
            times=self.times[kept],
            values=self.values.filter(kept),
            anchors=self.anchors[has_value],
            ticks=self.ticks[kept],
            y=self.y[kept],
        )


def label_of(name: str) -> str:
    """A series as an error names it."""
    return f"series {name!r:.100}" if name else "the series"


def read_rows(
    data: Any, columns: Columns, kinds: dict[str, str], options: dict[str, Any], *, may_lack_ids: bool = False
) -> Rows:
    """The ids, the times and the columns of `kinds`. Two rows for one series and time are refused."""
    kinds = {columns.id: "key", columns.time: "time"} | kinds
    table = read_columns(data, kinds, optional=[columns.id if may_lack_ids else USUAL_ID], **options)
    style = style_of(data, table, columns)
    ids, series = _coded(table[columns.id]) if style.id else ([""], np.zeros(len(table), "int32"))
    times = table[columns.time].cast(pa.int64()).to_numpy()
    order = np.lexsort((times, series))
    others = [name for name in table.column_names if name not in (columns.id, columns.time)]
    rows = Rows(style, ids, series[order], times[order], table.select(others).take(order))
    if (is_twice := rows.follows & (np.diff(rows.times) == 0)).any():
        row = is_twice.argmax()
        remedy = "Keep one, or add them up" if style.id else "If there are several series, name their column by id="
        raise TableError(
            f"There are two rows for {rows.label(rows.series[row])} at {style.shown(rows.times[row])}. {remedy}."
        )
    return rows


def read_observations(
    data: Any, columns: Columns, freq: Clock | str | int | None, options: dict[str, Any], *, takes_sparse: bool = False
) -> Observations:
    """`freq` is the clock that the rows must be on, a name for it, or None to find it.

    Series that are mostly gaps are refused, unless the frequency is named or the caller `takes_sparse` ones.
    """
    rows = read_rows(data, columns, {columns.target: "number"} | dict.fromkeys(columns.covariates, "any"), options)
    y = rows.values[columns.target].to_numpy()
    if (is_empty := np.logical_and.reduceat(np.isnan(y), rows.firsts)).any():
        raise TableError(f"Column {columns.target!r} has no value for {rows.label(is_empty.argmax())}. Leave it out.")
    if (is_huge := abs(y) > _LARGEST).any():
        series = rows.label(rows.series[is_huge.argmax()])
        raise TableError(f"Column {columns.target!r} is beyond {_LARGEST:g} in {series}. Leave a gap, or rescale it.")
    clock, anchors, ticks = _placed(rows, _candidates(rows, freq))
    observations = Observations(**vars(rows), clock=clock, anchors=anchors, ticks=ticks, y=y)
    if isinstance(freq, Clock | None) and not takes_sparse:
        _check_regular(observations, is_inferred=freq is None)
    _check_size(observations)
    return observations


def _coded(keys: pa.ChunkedArray) -> tuple[list[str], np.ndarray]:
    """The distinct ids in order, numbers by their value, and each row's place among them."""
    coded = keys.combine_chunks()
    words = coded.dictionary.to_pylist()
    ids = sorted(set(words), key=lambda word: (0, int(word), "") if is_whole_number(word) else (1, 0, word))
    places = {word: place for place, word in enumerate(ids)}
    return ids, np.array([places[word] for word in words], "int32")[coded.indices.to_numpy()]


def _candidates(rows: Rows, freq: Clock | str | int | None) -> Sequence[Clock]:
    are_dates = rows.style.time_unit != "number"
    zone = rows.style.zone
    if freq is None:
        if not rows.follows.any():
            raise TableError("No series has two rows, so the frequency cannot be inferred. Pass freq=.")
        if not are_dates:
            _refuse_numbered_periods(rows)
        return clocks.likely(rows.times, rows.follows, zone, are_dates=are_dates)
    candidates = clocks.alike(freq, zone) if isinstance(freq, Clock) else clocks.named(freq, zone)
    if are_dates == (candidates[0].unit == "number"):
        held = "dates" if are_dates else "whole numbers"
        raise TableError(
            f"Column {rows.style.time!r} holds {held}, which do not fit a frequency of {candidates[0]}. "
            "Dates take a frequency such as 'D', and numbers a step such as 1."
        )
    return candidates


def _refuse_numbered_periods(rows: Rows) -> None:
    """Counted as steps, 202452 and 202501 would have 48 gaps between them, and 202453 would be forecast."""
    for period, base, most in ("week", 100, 53), ("quarter", 10, 4):
        if 1800 * base < rows.times.min() and rows.times.max() < 2200 * base:
            years, places = np.divmod(rows.times, base)
            if np.ptp(years) and places.min() == 1 and most - 1 <= places.max() <= most:
                raise TableError(
                    f"Column {rows.style.time!r} seems to hold a year and a {period}, as in {rows.times[0]}. "
                    "Convert it to dates, or number the steps. If they are numbered already, pass freq=1."
                )


def _placed(rows: Rows, candidates: Sequence[Clock]) -> tuple[Clock, np.ndarray, np.ndarray]:
    """The first clock that gives every row's time back from its tick, with the anchors and the ticks."""
    failures: list[tuple[int, int, int]] = []
    for clock in candidates:
        anchors = clock.anchors(rows.times, rows.firsts)
        ticks = clock.counted(rows.times) // clock.step
        is_off = clock.times(ticks, anchors, rows.series) != rows.times
        if not is_off.any():
            return clock, anchors, ticks
        failures.append((int(is_off.sum()), len(failures), int(is_off.argmax())))
    _, closest, row = min(failures)
    time = rows.style.shown(rows.times[row])
    raise TableError(
        f"There is no clear frequency: {rows.label(rows.series[row])} has a row at {time}, "
        f"which is off its steps of {candidates[closest]}. Mend the time, resample the series, or pass another freq=."
    )


def _check_regular(observations: Observations, *, is_inferred: bool) -> None:
    """Refuse times that lie on the clock only because it is fine enough, as any dates lie on one of days."""
    follows = observations.follows
    owners = observations.series[1:][follows]
    rows = np.bincount(owners, minlength=len(observations.ids))
    regular = np.bincount(owners, np.diff(observations.ticks)[follows] == 1, minlength=len(rows))
    is_other = (rows + 1 >= _TELLING_ROWS) & (regular == 0)
    if is_other.any() or (is_inferred and regular.sum() < _LEAST_REGULAR * rows.sum()):
        series = is_other.argmax() if is_other.any() else (rows - regular).argmax()
        raise TableError(
            f"There is no clear frequency: few or no rows of {observations.label(series)} are a step of "
            f"{observations.clock} apart. Resample it, or fit with freq= to take the steps between as gaps."
        )


def _check_size(observations: Observations) -> None:
    spans = observations.ends - observations.ticks[observations.firsts] + 1.0
    if spans.sum() > max(_AMPLE_STEPS, _MOST_STEPS_A_ROW * len(observations.y)):
        series = spans.argmax()
        start = observations.style.shown(observations.times[observations.firsts[series]])
        raise TableError(
            f"With steps of {observations.clock}, nearly all would be gaps: {observations.label(series)} spans "
            f"{spans[series]:.0f} of them, from {start}. Look for a mistyped time, or resample the series."
        )
