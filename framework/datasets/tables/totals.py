"""Noticing a row of totals, which spreadsheets put at the foot or the head of a table."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from framework.datasets.tables import cells
from framework.datasets.tables.table import Column, Table

_WORDS = "total(s|e|es|t)?|totaal|sum(me|a|ma)?|somme|gesamt(summe)?|insgesamt|итого|合計|合计"
_TOTAL = rf"(?i)^((grand|sub)[ -]?)?({_WORDS})\s*:?$"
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

    def is_sum_of_the_rest(self, value: float) -> bool:
        is_sum = abs(self.total - 2 * value) <= _ROUNDING * abs(value)
        return self.terms > 2 and abs(value) == self.largest and is_sum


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
        is_label = cells.matches(coded.dictionary, f"{_TOTAL}|{_AVERAGE}")
        for row in np.flatnonzero(is_label[coded.indices.to_numpy()])[-2:]:
            self.labelled[int(column.places[row])] = coded[row].as_py()

    def certain(self) -> int | None:
        """The first or last row, if it is the only one labelled as a total, and holds a column's sum."""
        if len(self.labelled) == 1:
            [place] = self.labelled
            return place if self._summed(place) else None
        return None

    def note_doubts(self) -> None:
        """Warn of a row that was kept although it may well be one of totals."""
        for place in (self.last_place, self.first_place or 0):
            summed = self._summed(place)
            is_unlikely_by_chance = len(summed) > 1 or any(sums.terms > _CONVINCING_TERMS for sums in summed)
            if is_unlikely_by_chance and 2 * len(summed) >= len(self.sums):
                self._note(place, "holds the sums of the other rows")
        # Where it is not at the foot, such a word is a category like any other.
        if self.sums and self.last_place in self.labelled:
            self._note(self.last_place, f"is labelled {self.labelled[self.last_place]!r}")

    def _add_places(self, column: Column) -> None:
        if self.first_place is None:
            self.first_place = int(column.places[0])
        self.last_place = int(column.places[-1])

    def _summed(self, place: int) -> list[_Sums]:
        """The columns whose sum this row holds. Only the first row and the last are known."""
        if place not in (self.first_place, self.last_place):
            return []
        is_last = place == self.last_place
        return [sums for sums in self.sums.values() if sums.is_sum_of_the_rest(sums.last if is_last else sums.first)]

    def _note(self, place: int, reason: str) -> None:
        self.table.note(
            "kept totals",
            f"{self.table.unit} {place} {reason}, but was read as an example. If it is a row of totals, pass "
            f"skip={sorted([*self.table.skipped, place])}, with any rows of subtotals.",
        )
