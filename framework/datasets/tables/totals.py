"""Noticing a row of totals, which spreadsheets put at the foot or the head of a table."""

import re
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from framework.datasets.tables import cells
from framework.datasets.tables.table import Column, Table

_WORDS = "total(s|e|es|t)?|totaal|sum(me|a|ma)?|somme|gesamt(summe)?|insgesamt|итого|合計|合计"
_TOTAL = rf"(?i)^(grand )?({_WORDS})\s*:?$"
_SUBTOTAL = r"(?i)^(sub[ -]?total|zwischensumme|sous-total)"
_PHRASE = rf"(?i)^({_WORDS}) | total$"  # "Total sales", but also "total loss": it counts only beside a sum.
_AVERAGE = r"(?i)^(average|mean|mittelwert|moyenne)\s*:?$"
_ROUNDING = 1e-3  # A sheet adds up more digits than it shows.
_CONVINCING_TERMS = 5  # One column's value may be the sum of fewer by chance.


@dataclass
class _Sums:
    """Of one column of numbers."""

    first: float
    last: float = 0.0
    total: float = 0.0
    terms: int = 0
    largest: float = 0.0

    def is_sum_of_the_rest(self, value: float, is_labelled: bool) -> bool:
        """Where values have both signs, a small one is often the sum of the rest by chance."""
        is_sum = abs(self.total - 2 * value) <= _ROUNDING * abs(value)
        return self.terms > 2 and value != 0 and is_sum and (is_labelled or abs(value) == self.largest)


@dataclass
class Totals:
    """Watches a table's chunks go by. `labelled` has the rows with a cell such as "Total", and that cell."""

    table: Table
    sums: dict[str, _Sums] = field(default_factory=dict)
    labelled: dict[int, str] = field(default_factory=dict)
    first_place: int | None = None
    last_place: int = 0

    def add_numbers(self, column: Column, values: np.ndarray) -> None:
        if values.ndim == 1:
            self._add_places(column)
            present = values[np.isfinite(values)]
            sums = self.sums.setdefault(column.name, _Sums(first=values[0]))
            sums.last = values[-1]
            sums.total += present.sum()
            sums.terms += int(np.count_nonzero(present))
            sums.largest = max(sums.largest, abs(present).max(initial=0))

    def add_words(self, column: Column, coded: pa.DictionaryArray) -> None:
        self._add_places(column)
        is_label = cells.matches(coded.dictionary, "|".join([_TOTAL, _SUBTOTAL, _PHRASE, _AVERAGE]))
        for row in np.flatnonzero(is_label[coded.indices.to_numpy()])[-2:]:
            self.labelled[int(column.places[row])] = coded[row].as_py()

    def certain(self) -> int | None:
        """The first or last row, if it is the only one labelled as a total, and holds a column's sum."""
        if len(self.labelled) == 1:
            [place] = self.labelled
            is_average = re.search(_AVERAGE, self.labelled[place])
            return place if self._summed(place) and not is_average else None
        return None

    def note_doubts(self) -> None:
        """Warn of a row that was kept although it may well be one of totals."""
        for place in (self.last_place, self.first_place or 0):
            summed = self._summed(place)
            is_unlikely_by_chance = len(summed) > 1 or any(sums.terms > _CONVINCING_TERMS for sums in summed)
            if is_unlikely_by_chance and 2 * len(summed) >= len(self.sums):
                self._note(place, "holds the sums of the other rows")
        # Elsewhere than at the foot "Total" is a category like any other, and so is an "Average" that comes often.
        for place, label in self.labelled.items():
            is_summary = re.search(_TOTAL, label) or (re.search(_AVERAGE, label) and len(self.labelled) == 1)
            if self.sums and (re.search(_SUBTOTAL, label) or (is_summary and place == self.last_place)):
                self._note(place, f"is labelled {label!r}")

    def _add_places(self, column: Column) -> None:
        if self.first_place is None:
            self.first_place = int(column.places[0])
        self.last_place = int(column.places[-1])

    def _summed(self, place: int) -> list[_Sums]:
        """The columns whose sum this row holds. Only the first row and the last are known."""
        if place not in (self.first_place, self.last_place):
            return []
        is_last, is_labelled = place == self.last_place, place in self.labelled
        columns = self.sums.values()
        return [sums for sums in columns if sums.is_sum_of_the_rest(sums.last if is_last else sums.first, is_labelled)]

    def _note(self, place: int, reason: str) -> None:
        self.table.note(
            "kept totals",
            f"{self.table.unit} {place} {reason}, but was read as an example. If it is a row of totals, pass "
            f"skip={sorted([*self.table.skipped, place])}, with any rows of subtotals.",
        )
