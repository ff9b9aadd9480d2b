"""Counting what the cells of a column look like, for the survey to choose its kind."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from framework.datasets.tables.origins import origin_of
from framework.datasets.tables.table import Cells
from framework.datasets.tables.values import arrays, times
from framework.datasets.tables.values.numbers import EXACT_IN_FLOAT64, Numbers, as_integers, as_numbers
from framework.datasets.tables.values.spellings import canonical

MOST_WORDS = 1000  # More distinct values than these are not kept, and make no categories unless the caller says so.
_MOST_UNITS = 10
_SAMPLE = 256
_STARTS_AS_NUMBER = r"^[-+(<>=~\x{2212}'\" ]*(\p{Sc}|[A-Z]{3} )?[-+ ]*[.,]?\d"


class Example(NamedTuple):
    text: str
    place: int


@dataclass
class Tally:
    """What has been seen of one column."""

    is_label: bool  # Of the only target, whose true and false are classes.
    is_declared: bool  # As categorical, so that only its spellings are of interest.

    # How many cells are of each sort. Gaps are of none.
    numbers: int = 0
    dates: int = 0
    durations: int = 0
    words: int = 0

    has_gaps: bool = False
    length: int | None = None  # Of the first list.
    are_integers: bool = True  # As they are written.
    has_fractions: bool = False
    has_long_integers: bool = False
    needs_origin: bool = False
    low: float = np.inf
    high: float = -np.inf
    rounded: Example | None = None  # An integer that is too long for float64, in a column that is not constant.
    has_either_order: bool = False  # Whether some date is written like 1/2/2024.
    all_start_as_numbers: bool = True  # Of the cells that are no numbers.
    units: dict[str, Example] = field(default_factory=dict)  # "" is that of a bare number.
    # Each with the place where it first came: all the cells of text, and those of them that are no numbers or gaps.
    spellings: dict[str, int] = field(default_factory=dict)
    distinct_words: dict[str, int] = field(default_factory=dict)

    @property
    def first_word(self) -> Example:
        return Example(*next(iter(self.distinct_words.items())))

    @property
    def plain_words(self) -> list[str]:
        """The distinct words that are no dates or durations."""
        words = pa.array(list(self.distinct_words), pa.string())
        is_time = arrays.matches(words, times.LOOKS_LIKE_DATE) | arrays.matches(words, times.LOOKS_LIKE_DURATION)
        return list(words.filter(~is_time).to_pylist())

    def add(self, cells: Cells, decimal: str) -> None:
        array = cells.array
        if arrays.is_text(array):
            text = arrays.stripped(array)
            _add_distinct(self.spellings, text, cells.places)
            if not self.is_declared:
                self._add_text(cells._replace(array=text), decimal)
        elif self.is_declared:
            return
        elif arrays.is_empty(array):
            self.has_gaps = True
        elif pa.types.is_timestamp(array.type):
            self.dates += len(array) - array.null_count
        elif pa.types.is_duration(array.type):
            self.durations += len(array) - array.null_count
        elif arrays.is_numeric(array.type):
            self._add_numbers(cells, as_numbers(array, decimal), decimal)
        elif arrays.is_list(array) and arrays.is_numeric(array.type.value_type):
            self._add_lists(cells, decimal)
        else:
            raise cells.refuse_type("numbers, text, dates or flat lists of numbers")

    def _add_text(self, cells: Cells, decimal: str) -> None:
        numbers = as_numbers(cells.array, decimal)
        is_word = numbers.invalid
        if self.is_label:
            is_word |= arrays.is_among(cells.array, ["true", "false"])
        if is_word.any():
            self._add_words(cells.array.filter(is_word), cells.places[is_word])
            numbers = numbers._replace(values=np.where(is_word, np.nan, numbers.values))
        self._add_numbers(cells, numbers, decimal)

    def _add_words(self, text: pa.Array, places: np.ndarray) -> None:
        _add_distinct(self.distinct_words, text, places)
        self.all_start_as_numbers = self.all_start_as_numbers and bool(arrays.matches(text, _STARTS_AS_NUMBER).all())
        dates = durations = 0
        if self.words <= self.dates + self.durations + MOST_WORDS:  # Past that, it is no column of times.
            dates = int(arrays.matches(text, times.LOOKS_LIKE_DATE).sum())
            durations = 0 if dates else int(arrays.matches(text, times.LOOKS_LIKE_DURATION).sum())
        if dates and not self.has_either_order:
            self.has_either_order = bool(times.has_either_order(text).any())
        self.dates += dates
        self.durations += durations
        self.words += len(text) - dates - durations

    def _add_numbers(self, cells: Cells, numbers: Numbers, decimal: str) -> None:
        self.has_gaps |= bool(numbers.missing.any())
        is_number = ~np.isnan(numbers.values)
        if not is_number.any():
            return
        values = numbers.values if is_number.all() else numbers.values[is_number]
        self.numbers += len(values)
        self.are_integers &= numbers.are_integers
        self.has_fractions = self.has_fractions or (not numbers.are_integers and bool((values != values.round()).any()))
        if self.are_integers and abs(values).max() >= EXACT_IN_FLOAT64:
            self.has_long_integers = True
            self.are_integers = as_integers(cells.array.filter(is_number), decimal) is not None
        self.low = min(self.low, values.min())
        self.high = max(self.high, values.max())
        if numbers.are_integers and not self.rounded and max(-self.low, self.high) >= EXACT_IN_FLOAT64:
            written = cells.array.filter(is_number)
            if len(written.unique()) > 1:
                self.rounded = Example(str(written[0].as_py()), int(cells.places[is_number][0]))
        self._look_for_origin(values)
        # Zero is the same in any unit, and is often written without one.
        counts = is_number if numbers.units is None else is_number & (numbers.values != 0)
        if numbers.units is None:
            firsts = {"": counts.argmax()}
        else:
            rows = np.flatnonzero(counts)
            firsts = {}
            _add_distinct(firsts, numbers.units.take(rows), rows, _MOST_UNITS)
        for unit, row in firsts.items():
            self.units.setdefault(unit, Example(str(cells.array[row].as_py()), int(cells.places[row])))

    def _add_lists(self, cells: Cells, decimal: str) -> None:
        array = cells.array
        self.length = self.length or next((len(row) for row in array if row.is_valid), None)
        numbers = as_numbers(array.flatten(), decimal)
        self.numbers += len(array) - array.null_count
        self.has_gaps |= bool(array.null_count or numbers.missing.any())
        self.are_integers &= numbers.are_integers
        self.has_long_integers |= bool((abs(numbers.values) >= EXACT_IN_FLOAT64).any())
        # Lists of other lengths are refused when they are parsed.
        if self.length and len(numbers.values) % self.length == 0 and array.type.value_type != pa.float32():
            for entry in numbers.values.reshape(-1, self.length).T:
                self._look_for_origin(entry)

    def _look_for_origin(self, values: np.ndarray) -> None:
        self.needs_origin = self.needs_origin or origin_of(values[:: max(len(values) // _SAMPLE, 1)]) != 0


def _add_distinct(seen: dict[str, int], text: pa.Array, places: np.ndarray, most: int = MOST_WORDS) -> None:
    """Add the words that are new, each with its place, until there are more than `most`."""
    if len(seen) > most:
        return
    coded = text.dictionary_encode()
    words = [canonical(word) for word in coded.dictionary[: 2 * most].to_pylist()]
    if not seen.keys() >= set(words):
        # Arrow numbers the words in the order in which they first come.
        firsts = np.searchsorted(np.maximum.accumulate(coded.indices.to_numpy()), np.arange(len(words)))
        for word, place in zip(words, places[firsts].tolist(), strict=True):
            seen.setdefault(word, place)
