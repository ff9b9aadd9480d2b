"""Named columns of a table as Arrow arrays, for callers that need what the cells mean and not their features."""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import timedelta, timezone
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from framework.datasets.schema import brief
from framework.datasets.tables.formats.frame import Frame
from framework.datasets.tables.inputs import open_file
from framework.datasets.tables.kinds import Category, Column, Date, Number, Rules
from framework.datasets.tables.notation import Notation, notation_of
from framework.datasets.tables.survey import survey
from framework.datasets.tables.table import Cells, Table
from framework.datasets.tables.values.arrays import SECONDS_A_DAY
from framework.datasets.tables.values.times import zone_offsets
from framework.datasets.tables.values.words import as_words
from framework.errors import TableError

_KINDS = ("key", "time", "number", "any")
_RULES = Rules(missing="mean", max_categories=1, dtype="float64")  # Gaps are allowed, and so is any text.
_OPTIONS = ("dates", "decimal", "skip", "encoding", "delimiter", "header_line", "names", "sheet")
_MICROSECONDS = pa.timestamp("us")
_RESOLUTION = 10  # Microseconds. A number of days in float64 is no finer.
_YEAR_AND_MONTH = r"(1[89]|2[01])\d\d(0[1-9]|1[0-2])"
_DATE = rf"{_YEAR_AND_MONTH}(0[1-9]|[12]\d|3[01])"
_HOUR = r"([01]\d|2[0-3])"
# Counted as numbers, 202412 and 202501 would lie 89 steps apart.
_DATES_IN_DIGITS = {
    "%Y%m": rf"^{_YEAR_AND_MONTH}$",
    "%Y%m%d": rf"^{_DATE}$",
    "%Y%m%d%H": rf"^{_DATE}{_HOUR}$",
    "%Y%m%d%H%M": rf"^{_DATE}{_HOUR}[0-5]\d$",
    "%Y%m%d%H%M%S": rf"^{_DATE}{_HOUR}[0-5]\d[0-5]\d$",
}


def read(source: Any, kinds: Mapping[str, str], optional: Collection[str], options: dict[str, Any]) -> pa.Table:
    """As `read_columns`."""
    if strange := [name for name in options if name not in _OPTIONS]:
        raise TypeError(f"There is no option {strange[0]!r}. Files take: {', '.join(_OPTIONS)}.")
    if strange := [kind for kind in kinds.values() if kind not in _KINDS]:
        raise ValueError(f"A column's kind is one of {_KINDS}, not {strange[0]!r}.")
    layout = {name: value for name, value in options.items() if name not in ("dates", "decimal", "skip")}
    expected = [name for name in kinds if name not in optional]
    try:
        table = open_file(source, expected, **layout) if isinstance(source, str | os.PathLike) else Frame(source)
        table.skipped = list(options.get("skip", ()))
        names = {name: own for name in kinds if (own := table.find(name))}
        if absent := [name for name in expected if name not in names]:
            raise TableError(f"{table.label} has no column {absent[0]!r}. It has {brief(table.names)}.")
        arrays = _arrays(table, {own: kinds[name] for name, own in names.items()}, options)
    except TableError as error:
        raise error.advising(_OPTIONS) from None
    return pa.table({name: arrays[own] for name, own in names.items()})


def _arrays(table: Table, kinds: Mapping[str, str], options: dict[str, Any]) -> dict[str, pa.ChunkedArray]:
    formats = {table.require(name, "dates"): form for name, form in options.get("dates", {}).items()}
    categorical = [name for name, kind in kinds.items() if kind == "key" or name in table.categorical]
    categorical = [name for name in categorical if kinds[name] in ("key", "any")]
    may_be_numbers = [name for name in kinds if name not in categorical and name not in formats]
    notation = notation_of(table, may_be_numbers, options.get("decimal"), None)
    columns, _ = survey(notation, dict.fromkeys(kinds, "input"), None, categorical, formats, _RULES)
    for name, kind in kinds.items():
        columns[name] = _as_kind(columns[name], kind, table)

    chunks: dict[str, list[pa.Array]] = {name: [] for name in kinds}
    for chunk in table.chunks(list(kinds)):
        for name, kind in kinds.items():
            parse = {"key": _keys, "time": _times}.get(kind, _values)
            chunks[name].append(parse(columns[name], chunk[name], notation))
    arrays = {name: pa.chunked_array(own) for name, own in chunks.items()}
    for name, kind in kinds.items():
        if kind == "time" and pa.types.is_timestamp(arrays[name].type):
            arrays[name] = _in_their_zone(arrays[name], table, name)
    return arrays


def _in_their_zone(times: pa.ChunkedArray, table: Table, name: str) -> pa.ChunkedArray:
    """Times in UTC, in the zone that the table has them in. In UTC, midnight in Berlin is on the day before."""
    offsets = []
    for chunk in table.chunks([name]):
        cells = chunk[name]
        if pa.types.is_timestamp(cells.array.type):
            return times.cast(pa.timestamp("us", cells.array.type.tz))
        words = as_words(cells)
        offsets.append(zone_offsets(words.dictionary)[words.indices.to_numpy()])
        if np.isnan(offsets[0]).all():
            return times
    seconds = np.nan_to_num(np.concatenate(offsets)).astype("int64")
    on_the_wall = times.to_numpy() + seconds.astype("timedelta64[s]")
    # Offsets do not name the zone, so they cannot say when its clocks change. Dates need no zone.
    if (on_the_wall == on_the_wall.astype("datetime64[D]")).all():
        return pa.chunked_array([on_the_wall])
    offset = int(seconds[0]) if (seconds == seconds[0]).all() else 0
    return times.cast(pa.timestamp("us", timezone(timedelta(seconds=offset))))


def _as_kind(column: Column, kind: str, table: Table) -> Column:
    """The column as it must be read. If the survey found something else, parsing then names the first wrong cell."""
    if kind == "number":
        is_number = isinstance(column, Number) and not isinstance(column, Date) and column.length is None
        if not is_number:
            return Number(name=column.name, role="input", dtype="float64")
    if kind == "time" and not isinstance(column, Date):
        form = next((form for form, digits in _DATES_IN_DIGITS.items() if _all_match(table, column.name, digits)), None)
        if form or isinstance(column, Category):
            return Date(name=column.name, role="input", dtype="float64", format=form)
    return replace(column, takes_words=False) if isinstance(column, Number) else column


def _all_match(table: Table, name: str, pattern: str) -> bool:
    words = (as_words(chunk[name]).dictionary for chunk in table.chunks([name]))
    return all(pc.all(pc.match_substring_regex(own, pattern)).as_py() for own in words)


def _keys(column: Column, cells: Cells, notation: Notation) -> pa.Array:
    words = as_words(cells)
    _refuse_gaps(cells, np.asarray(pc.equal(words.dictionary, "").take(words.indices)))
    return words


def _times(column: Column, cells: Cells, notation: Notation) -> pa.Array:
    if pa.types.is_timestamp(cells.array.type):
        times = cells.array.cast(_MICROSECONDS, safe=False)
    elif pa.types.is_integer(cells.array.type) and not isinstance(column, Date):
        times = cells.array.cast(pa.int64())
    else:
        times = _values(column, cells, notation)
    _refuse_gaps(cells, np.asarray(times.is_null()))
    if pa.types.is_floating(times.type):
        numbers = np.asarray(times)
        cells.refuse(numbers % 1 != 0, "is neither a date nor a whole number. Give dates, or number the steps.")
        return pa.array(numbers.astype("int64"))
    return times


def _values(column: Column, cells: Cells, notation: Notation) -> pa.Array:
    values = column.parse(cells, notation)
    if isinstance(values, pa.Array):
        return values
    if values.ndim > 1:
        raise cells.refuse_type("single values")
    is_gap = np.isnan(values)
    if not isinstance(column, Date):
        return pa.array(values, pa.float64(), mask=is_gap)
    ticks = np.round(np.where(is_gap, 0, values) * (SECONDS_A_DAY * 1e6 / _RESOLUTION)).astype("int64")
    return pa.array(ticks * _RESOLUTION, _MICROSECONDS, mask=is_gap)


def _refuse_gaps(cells: Cells, is_gap: np.ndarray) -> None:
    skip = cells.table.skipping(cells.places[is_gap.argmax()])
    cells.refuse(is_gap, "is a missing value. Fill it in, or take the row out.", skip=skip)
