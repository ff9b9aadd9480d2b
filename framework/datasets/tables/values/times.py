"""Cells as dates, in days since 1970, and as durations, in days."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from framework.datasets.tables.values.arrays import SECONDS_A_DAY, in_days, is_among, matches
from framework.datasets.tables.values.numbers import GAP_MARKS, Numbers

Order = Literal["day first", "month first"]  # Of a date such as 1/2/2024.

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_NAME = "(?:jan|feb)(?:r?uary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sept?|(?:sept|nov|dec)ember"
_NAME += "|oct(?:ober)?|nov|dec"
_YEAR = r"(?P<year>\d{4})"
_MONTH = r"(?P<month>0?[1-9]|1[0-2])"
_PADDED_MONTH = r"(?P<month>0[1-9]|1[0-2])"
_NAMED_MONTH = rf"(?P<month>{_NAME})\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
# Which of `first` and `second` is the month depends on who wrote it.
_EITHER_ORDER = rf"(?P<first>\d\d?)[-/](?P<second>\d\d?)[-/]{_YEAR}"
_DATES = [
    rf"{_YEAR}[-/.]{_MONTH}[-/.]{_DAY}(?:/\d{{4}}-\d\d-\d\d)?",  # pandas writes a week with its last day.
    rf"{_DAY}\. ?{_MONTH}\. ?{_YEAR}",  # No country writes the month first with points.
    _EITHER_ORDER,
    rf"{_WEEKDAY}{_DAY}\.?[-/ ]?{_NAMED_MONTH},?[-/ ]?{_YEAR}",
    rf"{_WEEKDAY}{_NAMED_MONTH}[-/ ]{_DAY},?[-/ ]{_YEAR}",
    rf"{_YEAR}[-/ ]{_NAMED_MONTH}(?:[-/ ]{_DAY})?",
    rf"{_NAMED_MONTH},?[-/ ]{_YEAR}",
    rf"{_YEAR}[-/m]{_PADDED_MONTH}",
    rf"{_PADDED_MONTH}[-/]{_YEAR}",
    rf"{_YEAR}[- ]?q(?P<quarter>[1-4])",
    rf"q(?P<quarter>[1-4])[-/ ]{_YEAR}",
]
# These are numbers, unless the column is known to hold dates.
_DIGITS_ALONE = rf"{_YEAR}(?:{_PADDED_MONTH}(?P<day>\d\d))?"
# These are dates, but they do not say which part is the year, or of which century.
_SHORT_YEAR = rf"\d\d?[-/](?:\d\d?|{_NAME})[-/]\d\d|\d\d\.\d\d\.\d\d|(?:{_NAME})-\d\d"
_USUAL_FORMATS = ["%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d-%b-%y", "%d.%m.%y", "%b-%y"]
_CLOCK = r"(?P<hour>\d+):(?P<minute>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:[.,]\d+)?))?(?: ?(?P<half>[ap])\.?m\.?)?"
_ZONE = r"(?: ?(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<zone_hour>\d\d)(?::?(?P<zone_minute>\d\d))?)?)"
_TIME = rf"(?:(?:t|,? +){_CLOCK}{_ZONE})?"
_DURATIONS = [
    rf"(?:(?P<days>-?\d+) days?,? \+?)?{_CLOCK}",
    r"(?P<days>-?\d+) days",
    r"p(?P<days>-?\d+)dt(?P<hour>\d+)h(?P<minute>\d+)m(?P<seconds>\d+(?:\.\d+)?)s",
]


def _any_of(patterns: list[str], ending: str = "") -> str:
    """One pattern for Arrow, which takes no group's name twice."""
    return re.sub(r"\?P<\w+>", "?:", f"(?i)^(?:{'|'.join(patterns)}){ending}$")


LOOKS_LIKE_DATE = _any_of([*_DATES, _SHORT_YEAR], _TIME)
LOOKS_LIKE_DURATION = _any_of([_DURATIONS[0], _DURATIONS[2]])
_DATE_READERS = [re.compile(pattern + _TIME, re.IGNORECASE) for pattern in [*_DATES, _DIGITS_ALONE]]
_ENDS_IN_ZONE = r"(?i):\d\d[\d.,apm ]*(?:z|utc|gmt|(?:utc|gmt)?[-+]\d\d(?::?\d\d)?)$"
_ZONE_READERS = [re.compile(f".*?{_ZONE}", re.IGNORECASE)]
_DURATION_READERS = [re.compile(pattern, re.IGNORECASE) for pattern in _DURATIONS]


def as_dates(text: pa.Array, form: str | None, order: Order | None) -> Numbers:
    """Dates in any spelling that has one reading, or in the `form` of `strptime`. A time of day is a fraction."""
    if form is None and (dates := _iso_dates(text)):
        return dates
    return _read_each(text, lambda word: _date(word, form, order))


def format_like(word: str) -> str:
    """A format for an error to suggest: one that reads this word, if a usual one does."""
    for form in _USUAL_FORMATS:
        with suppress(ValueError):
            datetime.strptime(word, form)
            return form
    return _USUAL_FORMATS[0]


def as_durations(text: pa.Array) -> Numbers:
    """Durations as pandas, Python and spreadsheets write them, and times of day as the time since midnight."""
    return _read_each(text, _duration)


def has_either_order(text: pa.Array) -> np.ndarray:
    """Which cells are written like 1/2/2024."""
    return matches(text, _any_of([_EITHER_ORDER], _TIME))


def order_shown_by(text: pa.Array) -> Order | None:
    """The order of the first date, such as 1/19/2024, that can have only one."""
    for word in pc.unique(text.filter(has_either_order(text))).to_pylist():
        first, second = map(int, re.split("[-/]", word)[:2])
        if max(first, second) > 12:
            return "day first" if first > 12 else "month first"
    return None


def zone_offsets(text: pa.Array) -> np.ndarray:
    """How many seconds each cell says that it is ahead of UTC, or NaN where it does not say."""
    offsets = np.full(len(text), np.nan)
    has_zone = matches(text, _ENDS_IN_ZONE)
    coded = text.filter(has_zone).dictionary_encode()
    zones = [_parts(word, _ZONE_READERS) or {} for word in coded.dictionary.to_pylist()]
    offsets[has_zone] = np.array([-_seconds(zone) for zone in zones])[coded.indices.to_numpy()]
    return offsets


def _iso_dates(text: pa.Array) -> Numbers | None:
    """Arrow reads ISO 8601 many times faster than Python. None unless every cell is empty or of that form."""
    filled = pc.if_else(pc.equal(text, ""), None, text)
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            filled[:16].cast(pa.timestamp("us", zone))  # A cast that fails is slow, so a few cells are tried first.
            days = in_days(filled.cast(pa.timestamp("us", zone)))
            return Numbers(days, np.isnan(days), False)
    return None


def _read_each(text: pa.Array, read: Callable[[str], float]) -> Numbers:
    coded = text.dictionary_encode()
    positions = coded.indices.to_numpy()
    days = np.array([read(word) for word in coded.dictionary.to_pylist()], "float64")
    return Numbers(days[positions], is_among(coded.dictionary, GAP_MARKS)[positions], False)


def _date(word: str, form: str | None, order: Order | None) -> float:
    """NaN if the word is no date. The forms with one reading count beside `form`, since frames are saved in them."""
    if form is not None:
        with suppress(ValueError):
            time = datetime.strptime(word, form)
            return time.replace(tzinfo=time.tzinfo or UTC).timestamp() / SECONDS_A_DAY
    parts = _parts(" ".join(word.split()), _DATE_READERS)
    if parts is None or int(parts.get("hour", 0)) > 24:
        return math.nan
    if "first" in parts:
        if order is None:
            return math.nan
        is_day_first = order == "day first"
        parts["day"] = parts["first" if is_day_first else "second"]
        parts["month"] = parts["second" if is_day_first else "first"]
    try:
        midnight = datetime(int(parts["year"]), _month(parts), int(parts.get("day", 1)), tzinfo=UTC)
    except ValueError:
        return math.nan
    return (midnight.timestamp() + _seconds(parts)) / SECONDS_A_DAY


def _duration(word: str) -> float:
    parts = _parts(word, _DURATION_READERS)
    if parts is None:
        return math.nan
    return (int(parts.get("days", 0)) * SECONDS_A_DAY + _seconds(parts)) / SECONDS_A_DAY


def _parts(word: str, readers: list[re.Pattern[str]]) -> dict[str, str] | None:
    """The named groups of the first pattern that fits."""
    for reader in readers:
        if match := reader.fullmatch(word):
            return {name: part.lower() for name, part in match.groupdict().items() if part is not None}
    return None


def _month(parts: dict[str, str]) -> int:
    if "quarter" in parts:
        return 3 * int(parts["quarter"]) - 2
    month = parts.get("month", "1")
    return int(month) if month.isdigit() else _MONTHS.index(month[:3]) + 1


def _seconds(parts: dict[str, str]) -> float:
    """Since midnight in UTC."""
    hour = int(parts.get("hour", 0))
    if "half" in parts:
        hour = hour % 12 + (12 if parts["half"] == "p" else 0)
    zone = 60 * int(parts.get("zone_hour", 0)) + int(parts.get("zone_minute", 0))
    minutes = 60 * hour + int(parts.get("minute", 0)) + (zone if parts.get("sign") == "-" else -zone)
    return 60 * minutes + float(parts.get("seconds", "0").replace(",", "."))
