"""The columns of any library as Arrow arrays of a few types, and tests on arrays of text."""

import datetime
import json
import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from framework._support.extras import require

SECONDS_A_DAY = 86400
GAP_WORDS = ["", "na", "n/a", "nan", "nat", "null", "#n/a", "<na>", "?"]  # In any letter case.
_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_TEXT_TYPES = (pa.large_string(), pa.string_view(), pa.null())
_BYTES_TYPES = (pa.binary(), pa.large_binary(), pa.binary_view())
# Arrow converts these to and from other types in silence: True to 1.0, 5 to a date, and a date with a time to a day.
_NOT_TO_BE_MIXED = (bool, np.bool_, datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)


def plain(values: Any) -> pa.Array:
    """A column of Arrow, pandas or NumPy, or a list, as one array with no dictionary encoding.

    All text gets one type. So do dates and timestamps, and so do durations and times of day.
    """
    array = values if isinstance(values, pa.Array | pa.ChunkedArray) else _converted(values)
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    kind = array.type
    if pa.types.is_dictionary(kind):
        return plain(array.dictionary).take(array.indices)
    if isinstance(kind, pa.BaseExtensionType):
        return _from_extension(array)
    if pa.types.is_date(kind):
        return array.cast(pa.timestamp("ms"))
    if pa.types.is_time(kind):
        ticks = array.view(pa.int64() if kind.bit_width == 64 else pa.int32())
        return ticks.cast(pa.int64()).cast(pa.duration(kind.unit))
    if kind in _BYTES_TYPES:
        try:
            return array.cast(pa.string())
        except pa.ArrowInvalid:
            return array  # It is not UTF-8, and is refused if the column is used.
    return array.cast(pa.string()) if kind in _TEXT_TYPES else array


def _converted(values: Any) -> pa.Array:
    """Values of several types become text, so that each is read as it would be alone, or in a CSV file."""
    if isinstance(values, list) or values.dtype == object:
        types = set(map(type, values)) - {type(None)}
        if len(types) > 1 and any(issubclass(kind, _NOT_TO_BE_MIXED) for kind in types):
            return _written(values)
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError):
        return _written(values)


def _written(values: Any) -> pa.Array:
    return pa.array(map(written, values), pa.string(), size=len(values))


def written(value: Any) -> str:
    """One value as a cell of text that reads back as that value."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float | np.floating):
        text = written_number(value)
        # With exactly three decimals it could be taken for thousands.
        return f"{text}0" if text[-4:-3] == "." else text
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    # None, and the NA and NaT of pandas.
    return "" if str(value) in ("None", "<NA>", "NaT") else str(value)


def written_number(value: float | np.floating) -> str:
    """The shortest digits of a float, with no exponent and no ".0". So a code is the same as a float or an integer."""
    return "" if math.isnan(value) else np.format_float_positional(value, trim="-")


def _from_extension(array: pa.ExtensionArray) -> pa.Array:
    name = array.type.extension_name
    if name == "pandas.interval":  # The categories that pandas.cut makes.
        intervals = array.storage.to_pylist()
        return pa.array([ends and f"{ends['left']} to {ends['right']}" for ends in intervals], pa.string())
    if name == "pandas.period":
        return starts_of_periods(array.storage, array.type.__arrow_ext_serialize__())
    return plain(array.storage)


def starts_of_periods(ordinals: pa.Array, metadata: bytes) -> pa.Array:
    """pandas' Periods, as Arrow stores them, as the times at which they start."""
    pandas = require("pandas", "Reading a column of Periods")
    numbers = ordinals.fill_null(pandas.NaT.value).to_numpy()
    return pa.array(pandas.PeriodIndex.from_ordinals(numbers, freq=json.loads(metadata)["freq"]).start_time)


def is_text(array: pa.Array) -> bool:
    return bool(array.type == pa.string())


def is_numeric(kind: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(kind) for test in tests)


def is_list(array: pa.Array) -> bool:
    return isinstance(array.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_empty(array: pa.Array) -> bool:
    """Whether all cells are missing. The type of such a column says nothing."""
    return bool(pc.all(array.is_null(nan_is_null=True)).as_py())


def in_days(array: pa.Array) -> np.ndarray:
    """Durations in days, or timestamps in days since 1970. A time with no zone counts as UTC."""
    ticks = np.asarray(array.cast(pa.int64()).cast(pa.float64(), safe=False))
    return ticks / _TICKS_A_SECOND[array.type.unit] / SECONDS_A_DAY


def stripped(array: pa.Array) -> pa.Array:
    """Cells as text with no spaces around it, and with "" for none."""
    text = array if is_text(array) else array.cast(pa.string())
    return pc.utf8_trim_whitespace(text.fill_null("") if text.null_count else text)


def is_among(text: pa.Array, words: list[str]) -> np.ndarray:
    """Which cells are one of these words, in any letter case."""
    return np.asarray(pc.is_in(pc.ascii_lower(text), pa.array(words)))


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(text, pattern))


def holds_any(text: pa.Array, characters: bytes) -> bool:
    """For text that is no slice of a longer array. Searching its bytes is many times faster than a pattern."""
    content = bytes(text.buffers()[2] or b"")
    return any(character in content for character in characters)


def any_in_row(marks: np.ndarray) -> np.ndarray:
    """One mark for each cell, from a mark for each number in a cell."""
    return marks if marks.ndim == 1 else np.asarray(marks.any(axis=1))
