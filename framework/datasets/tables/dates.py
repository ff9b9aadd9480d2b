"""Reading a column's cells as dates, in days since 1970."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa

from framework.datasets.tables import cells
from framework.datasets.tables.table import SECONDS_A_DAY, TICKS_A_SECOND, Column

ISO = "iso"  # Stands for the forms that can be read in only one way. Any other format is one of `strptime`'s.
_YEAR_FIRST = r"^\d{4}(-\d\d-|/\d\d/)\d\d([T ]\d\d:\d\d.*)?$"
_DAY_FIRST = r"^(\d\d?)\.(\d\d?)\.(\d{4})( \d\d:\d\d.*)?$"  # No country writes the month first with points.
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_NAMED = rf"^(\d\d?[ -]{_MONTH}|{_MONTH} \d\d?),?[ -]\d{{4}}$"
_NAMED_FORMS = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")


def has_date_type(values: pa.Array) -> bool:
    return bool(pa.types.is_timestamp(values.type) or pa.types.is_date(values.type))


def look_like_dates(text: pa.Array) -> bool:
    return bool(cells.matches(text, f"{_YEAR_FIRST}|{_DAY_FIRST}|{_NAMED}").all())


def as_days(column: Column, form: str) -> cells.Numbers:
    """A time of day is a fraction. A time with no zone counts as UTC."""
    if has_date_type(column.cells):
        times = column.cells if pa.types.is_timestamp(column.cells.type) else column.cells.cast(pa.timestamp("ms"))
        ticks = np.asarray(times.cast(pa.int64()).cast(pa.float64(), safe=False))
        days = ticks / TICKS_A_SECOND[times.type.unit] / SECONDS_A_DAY
        return cells.Numbers(days, np.isnan(days), False)
    coded = cells.as_text(column.cells).dictionary_encode()
    words, positions = coded.dictionary.to_pylist(), coded.indices.to_numpy()
    days = np.array([_days(word, form) for word in words])
    missing = cells.says_missing(coded.dictionary) | cells.matches(coded.dictionary, "^NaT$")
    read = cells.Numbers(days[positions], missing[positions], False)
    wanted = "such as 2024-12-31" if form == ISO else f"of the form {form!r}"
    column.refuse(
        read.invalid, f"is not a date {wanted}. Mend it, or give its format as dates={{{column.name!r}: ...}}."
    )
    return read


def _days(word: str, form: str) -> float:
    """NaN if the word is no date. ISO 8601 is understood whatever the format, since frames are saved in it."""
    if form != ISO:
        with suppress(ValueError):
            return _since_1970(datetime.strptime(word, form))
    for named in _NAMED_FORMS if re.match(_NAMED, word) else ():
        with suppress(ValueError):
            return _since_1970(datetime.strptime(word.replace(",", "").replace("-", " "), named))
    if parts := re.match(_DAY_FIRST, word):
        day, month, year, time = parts.groups("")
        word = f"{year}-{month:0>2}-{day:0>2}{time}"
    with suppress(ValueError):
        return _since_1970(datetime.fromisoformat(word.replace("/", "-").removesuffix(" UTC")))
    return math.nan


def _since_1970(time: datetime) -> float:
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp() / SECONDS_A_DAY
