"""One pass over a training table that chooses the kind of each column."""

import math
import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from framework.datasets.tables.kinds import Category, Column, Date, Duration, Integer, Number, Role, Rules, Text
from framework.datasets.tables.notation import Notation
from framework.datasets.tables.table import folded
from framework.datasets.tables.tally import MOST_WORDS, Example, Tally
from framework.datasets.tables.values.arrays import GAP_WORDS, matches
from framework.datasets.tables.values.numbers import is_currency
from framework.datasets.tables.values.spellings import ZEROS, key
from framework.datasets.tables.values.words import split_words
from framework.errors import TableError

_FEW = 20  # So many distinct values may be categories, whatever they look like and however short the table is.
_VERY_FEW = 3
_SENTENCE = 3  # Words. Values that repeat and have fewer, such as New York, are names.
_MOSTLY = 0.9  # A column with this share of dates is one of dates, and its other cells are mistakes.
_LEAST_STEPS = 2048  # Of float64, across a column of long integers. With fewer, rounding would blur it.
_LABEL = re.compile(r'\d+(st|nd|rd|th|[A-JLN-Z]|-\d+|\+|" \w+)( .*)?')
_SMALL_TABLE = 1 << 20  # In cells.


class Survey(NamedTuple):
    columns: dict[str, Column]  # Not fitted yet.
    precise: set[str]  # Those whose values must stay in float64, since some part of the rows may need an origin.


def survey(
    notation: Notation,
    roles: Mapping[str, Role],
    label: str | None,
    categorical: Collection[str],
    date_formats: Mapping[str, str],
    rules: Rules,
    *,
    text: Collection[str] = (),
    may_be_text: Collection[str] = (),
) -> Survey:
    """Choose the kinds.

    Args:
        notation: With the table.
        roles: The columns to read.
        label: The target if there is just one, which alone may hold classes.
        categorical: The columns that the caller or the table says are categories.
        date_formats: The columns that the caller says are dates.
        rules: The reader's other options.
        text: The columns that the caller says are free text.
        may_be_text: Those that are free text if they hold sentences.
    """
    table = notation.table
    tallies = {name: Tally(is_label=name == label, is_declared=name in categorical or name in text) for name in roles}
    rows = 0
    for chunk in table.chunks(list(roles)):
        for name, cells in chunk.items():
            tallies[name].add(cells, notation.decimal)
        rows += len(cells.places)
    if not rows:
        raise TableError(f"The dataset is empty: {table.label} has no rows.")
    # A frame that was read from joined files has their second header as a row.
    place, *others = {tally.spellings.get(name) for name, tally in tallies.items()}
    has_words = any(name in tally.distinct_words or tally.is_declared for name, tally in tallies.items())
    if len(tallies) > 1 and place is not None and not others and has_words:
        raise TableError(
            f"{table.label}: {table.unit} {place} repeats the header. Take it out.", skip=table.skipping(place)
        )

    columns: dict[str, Column] = {}
    for name, role in roles.items():
        choice = _Choice(notation, name, role, tallies[name], rules)
        if name in text or (name in may_be_text and choice.holds_sentences(rows)):
            columns[name] = Text(name=name, role=role)
        elif name in date_formats:
            columns[name] = choice.dates(date_formats[name])
        else:
            columns[name] = choice.column()
        if role == "target" and name != label and isinstance(columns[name], Category):
            raise TableError(f"{table.label}: several targets must all be numbers, but {name!r} holds categories.")
    targets = [name for name, role in roles.items() if role == "target"]
    if not all(isinstance(columns[name], Integer) for name in targets):  # They share one dtype.
        for name in targets:
            if isinstance(columns[name], Integer):
                columns[name] = Number(name=name, role="target", length=tallies[name].length, dtype=rules.dtype)
    is_small = rows * len(roles) <= _SMALL_TABLE
    precise = {name for name in roles if is_small or tallies[name].needs_origin or isinstance(columns[name], Duration)}
    return Survey(columns, precise)


class _Choice:
    """The choice of one column's kind. Text is taken for categories only where it can hardly be anything else."""

    def __init__(self, notation: Notation, name: str, role: Role, tally: Tally, rules: Rules) -> None:
        self.notation = notation
        self.name = name
        self.role = role
        self.tally = tally
        self.rules = rules
        self.takes_any_text = role == "input" and rules.max_categories is not None

    def column(self) -> Column:
        tally = self.tally
        filled = tally.numbers + tally.dates + tally.durations + tally.words
        if tally.is_declared or (self.takes_any_text and not filled):
            return self._categories()
        if self._holds_times(tally.dates, filled):
            return self.dates(None)
        if self._holds_times(tally.durations, filled):
            return Duration(name=self.name, role=self.role, dtype=self.rules.dtype)
        if tally.numbers == filled and self._is_plainly_numeric():
            return self._numbers()
        if self.takes_any_text:
            self._refuse_stray_words(filled - tally.numbers)
        else:
            self._refuse_all_but_categories(filled - tally.numbers)
        self._refuse_doubtful_gaps()
        return self._categories()

    def _holds_times(self, times: int, filled: int) -> bool:
        """Whether so many dates or durations make the other cells mistakes, which are then refused."""
        if times > _MOSTLY * filled:
            return True
        # Of seasons such as 2011-12 and 2012-13, some look like months.
        if self.tally.all_start_as_numbers:
            return False
        return 2 * times > filled or (
            times > _FEW and len(self.tally.plain_words) <= _VERY_FEW and not self.tally.numbers
        )

    def holds_sentences(self, rows: int) -> bool:
        """Whether the cells have several words each, and are too various to be learned as categories."""
        tally = self.tally
        distinct = len(tally.spellings)
        filled = rows if tally.is_declared else tally.words  # Of a frame's categorical, only the spellings are known.
        if filled <= tally.numbers + tally.dates + tally.durations or distinct <= _FEW:
            return False
        cells, words = split_words(pa.array(list(tally.spellings), pa.string()))
        is_plain = ~matches(words, r"\pN")  # The parts of a code, such as A-113, are no words.
        usual_words = float(np.median(np.bincount(cells[is_plain], minlength=distinct)))
        if distinct > min(filled // 2, MOST_WORDS):  # Most values come only once.
            return usual_words >= 2
        return usual_words >= _SENTENCE and distinct > (self.rules.max_categories or MOST_WORDS)

    def dates(self, form: str | None) -> Date:
        order = self.notation.date_order(self.name) if self.tally.has_either_order and not form else None
        return Date(name=self.name, role=self.role, dtype=self.rules.dtype, format=form, order=order)

    def _categories(self) -> Category:
        return Category(name=self.name, role=self.role, is_declared=self.tally.is_declared)

    def _numbers(self) -> Number:
        tally = self.tally
        unit = next(filter(None, tally.units), "")
        missing = self.rules.missing
        has_whole_fill = not (self.rules.fills and tally.has_gaps) or self.role == "target"
        has_whole_fill |= not isinstance(missing, str) and float(missing or 0).is_integer()
        common = {"name": self.name, "role": self.role, "length": tally.length, "unit": unit, "dtype": self.rules.dtype}
        if self.role != "input" and tally.are_integers and has_whole_fill:
            return Integer(**common, is_long=tally.has_long_integers)  # type: ignore[arg-type]
        if tally.rounded and tally.high - tally.low < _LEAST_STEPS * math.ulp(tally.high):
            problem = "and the others differ only in digits that a float loses. Subtract the smallest from them all."
            raise self._error(tally.rounded, problem)
        may_be_codes = self.takes_any_text and self.rules.fills and self._has_few_codes()
        return Number(**common, takes_words=may_be_codes)  # type: ignore[arg-type]

    def _has_few_codes(self) -> bool:
        return 0 < len(self.tally.spellings) <= _FEW and not self.tally.has_fractions

    def _has_few_labels(self) -> bool:
        """For words that start with digits: 1st, 2D and 10-19 are labels, but 12K and <5 are numbers in disguise."""
        tally = self.tally
        words = tally.distinct_words
        return len(words) <= _FEW and not (tally.numbers or tally.dates) and all(map(_LABEL.fullmatch, words))

    def _is_plainly_numeric(self) -> bool:
        """For a column of nothing but numbers."""
        units = [unit for unit in self.tally.units if unit]
        if len(units) > 1 or self._padded_twins():
            return False
        if not units or is_currency(units[0]):
            return True
        if "" in self.tally.units:
            return False
        # "36 months" and "60 months" serve as well as categories, and a later "1 year" is then no error.
        return units == ["%"] or (self.role == "input" and not (self.takes_any_text and self._has_few_codes()))

    def _padded_twins(self) -> tuple[str, str] | None:
        """Two spellings such as 01 and 1. They are codes, which would become one as numbers."""
        spellings: dict[str, str] = {}
        for word in filter(str.isdecimal, self.tally.spellings):
            if (other := spellings.setdefault(key(word, [ZEROS]), word)) != word:
                return word, other
        return None

    def _refuse_stray_words(self, words: int) -> None:
        """Measurements with a few words among them do not become categories. A mixture of codes does."""
        tally = self.tally
        if not tally.numbers or self._has_few_codes():
            return
        if not words:
            if 1 < len(tally.units) <= _VERY_FEW:
                raise self._mixed_units()
            return
        has_many_numbers = len(tally.spellings) - len(tally.distinct_words) > _FEW
        if (has_many_numbers and len(tally.distinct_words) <= _FEW) or (tally.has_fractions and tally.numbers > words):
            raise self._not_a_number()

    def _refuse_all_but_categories(self, words: int) -> None:
        tally = self.tally
        if not words and (twins := self._padded_twins()):
            problem = f"and {twins[1]!r} are one number, but may be two codes. Spell the numbers alike."
            raise self._error(Example(twins[0], tally.spellings[twins[0]]), problem)
        if not words:
            raise self._mixed_units()
        bare_number = tally.units.get("")
        if bare_number and tally.numbers < words:
            raise self._error(bare_number, "is a number, but most of the column is text. Mend the cell.")
        if bare_number or tally.numbers > words or (tally.all_start_as_numbers and not self._has_few_labels()):
            raise self._not_a_number()
        most = MOST_WORDS if self.role == "target" else min(max(words // 2, _FEW), MOST_WORDS)
        if len(tally.distinct_words) > most:
            problem = f"is one of {len(tally.distinct_words)} or more values, like names or ids. Leave the column out."
            remedies = {"text": f"text=[{self.name!r}] to learn from its words"} if self.role == "input" else {}
            raise self._error(tally.first_word, problem, **remedies)
        spellings: dict[str, str] = {}
        for word, place in tally.distinct_words.items():
            if (other := spellings.setdefault(folded(word).rstrip(".,;"), word)) != word:
                raise self._error(Example(word, place), f"and {other!r} look like one value. Spell them alike.")

    def _refuse_doubtful_gaps(self) -> None:
        """Before rows are dropped for it: NA among DE and FR is Namibia, and so it may be where gaps are empty."""
        spellings = self.tally.spellings
        gap_words = [word for word in spellings if word.lower() in GAP_WORDS]
        has_codes = any(len(word) == 2 and word.isalpha() and word.isupper() for word in self.tally.distinct_words)
        if self.rules.missing == "drop" and "NA" in gap_words and (has_codes or "" in gap_words):
            problem = "could be a gap or a category. If it is a gap, leave such cells empty."
            raise self._error(Example("NA", spellings["NA"]), problem)

    def _mixed_units(self) -> TableError:
        *others, last = self.tally.units.values()
        if not others:
            return self._error(last, "is not a number. Make it one.")
        return self._error(last, f"has another unit than {others[0].text!r}. Give all the numbers one unit.")

    def _not_a_number(self) -> TableError:
        if self.tally.dates > self.tally.words and (words := self.tally.plain_words):
            stray = Example(words[0], self.tally.distinct_words[words[0]])
            return self._error(stray, "is not a date, as most of the column is. Mend it, or leave the cell empty.")
        remedies = {}
        if not self.tally.numbers:
            remedies["dates"] = f"dates={{{self.name!r}: '%d/%m/%Y'}} with the format of its dates"
        if self.notation.table.delimiter:
            remedies["decimal"] = "decimal= if the decimal mark was misread"
        return self._error(self.tally.first_word, "is not a number. Make it one, or leave the cell empty.", **remedies)

    def _error(self, example: Example, problem: str, **remedies: str) -> TableError:
        remedies = {"categorical": f"categorical=[{self.name!r}]"} | remedies
        if self.role != "target":
            remedies["drop"] = f"drop=[{self.name!r}]"
        return self.notation.table.error(example.place, self.name, f"{example.text!r:.300} {problem}", **remedies)
