"""Noticing the rows that sum up other rows, which spreadsheets put at the head or the foot of a table or a group.

A label alone proves nothing: "Total" is also a brand of petrol. The numbers have to add up.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from framework.datasets.tables.table import Table
from framework.datasets.tables.values.arrays import matches
from framework.errors import TableError

_WORDS = "total(s|e|es|t)?|totaal|sum(me|a|ma)?|somme|gesamt(summe)?|insgesamt|итого|合計|合计"
_SUBTOTAL = r"^(sub[ -]?total|zwischensumme|sous-total)"
_AVERAGE = r"^(average|avg|mean|mittelwert|durchschnitt|moyenne)\s*:?$"
_LABEL = rf"(?i)^({_WORDS})(\s*:?$| )| (totals?|summe):?$|^(all|overall)$|{_SUBTOTAL}|{_AVERAGE}"
_MOST_LABELLED = 1000  # Rows that are looked at.
_ROUNDING = 1e-3  # A sheet adds up more digits than it shows.
_UNLABELLED_ROUNDING = 1e-4
_CONVINCING_TERMS = 6  # One column's value may be the sum of fewer by chance.


class _Row(NamedTuple):
    place: int
    label: str
    values: np.ndarray  # One for each column of numbers.
    before: np.ndarray  # The running sums of the rows above it that have no label.
    is_kept: bool  # A row that is left out for its gaps needs no error.


class Totals:
    """Watches the chunks of a table go by.

    Running sums are arrays of (4, columns): the sum, and how many values there are in all, other than 0 and below 0.
    """

    def __init__(self, table: Table) -> None:
        self._table = table
        self._sums: np.ndarray = np.zeros((4, 1))
        self._largest: np.ndarray = np.zeros(1)
        self._labelled: list[_Row] = []
        self._edges: list[_Row] = []  # The first row and the last.

    def add(
        self, numbers: Sequence[np.ndarray], words: Sequence[pa.DictionaryArray], places: np.ndarray, kept: np.ndarray
    ) -> None:
        """Take in a chunk: its columns of numbers, with NaN for gaps, and those that may hold a label."""
        if not numbers:
            return
        labels = _labels(words, _MOST_LABELLED - len(self._labelled))

        def row(position: int) -> _Row:
            values = np.array([column[position] for column in numbers])
            return _Row(int(places[position]), labels.get(position, ""), values, self._sums, bool(kept[position]))

        self._edges = [self._edges[0] if self._edges else row(0), row(len(places) - 1)]
        start = 0
        for position in sorted(labels):
            self._add_rows(numbers, slice(start, position))
            self._labelled.append(row(position))
            start = position + 1
        self._add_rows(numbers, slice(start, None))

    def _add_rows(self, numbers: Sequence[np.ndarray], rows: slice) -> None:
        sums = []
        largest = []
        for column in numbers:
            values = column[rows]
            if np.isnan(total := values.sum()):
                values = values[~np.isnan(values)]
                total = values.sum()
            sums.append((total, len(values), np.count_nonzero(values != 0), np.count_nonzero(values < 0)))
            largest.append(abs(values).max(initial=0))
        self._sums = self._sums + np.array(sums).T
        self._largest = np.maximum(self._largest, largest)

    def check(self) -> None:
        """Once all is read: refuse the rows that sum up others."""
        found = [row for row in [*self._labelled_sums(), *self._edge_summaries()] if row.is_kept]
        if not found:
            return
        first = min(found, key=lambda row: row.place)
        what = "averages" if re.search(_AVERAGE, first.label, re.IGNORECASE) else "sums"
        labelled = f", labelled {first.label!r}," if first.label else ""
        raise TableError(
            f"{self._table.label}: {self._table.unit} {first.place}{labelled} holds the {what} of other rows. A row of "
            "totals is no example: take it out, with any others like it.",
            skip=self._table.skipping(*{row.place for row in found}),
            totals="totals='keep' if it is an example",
        )

    def _labelled_sums(self) -> list[_Row]:
        """Among the many rows of a category some add up by chance, so at least half of a label's rows must."""
        rows = self._labelled
        bounds = [np.zeros_like(self._sums), *(row.before for row in rows), self._sums]
        adding_up = []
        for row, previous, following in zip(rows, bounds, bounds[2:], strict=False):
            above = row.before
            groups = [above - previous, following - above, above, self._sums - above, self._sums]
            least_terms = 1 if re.search(_SUBTOTAL, row.label, re.IGNORECASE) else 2
            if any(self._is_sum(row, group, least_terms) for group in groups):
                adding_up.append(row)
        all_counts = Counter(row.label for row in rows)
        counts = Counter(row.label for row in adding_up)
        return [row for row in adding_up if 2 * counts[row.label] >= all_counts[row.label]]

    def _is_sum(self, row: _Row, group: np.ndarray, least_terms: int) -> bool:
        total, _, terms, negatives = group
        is_sum = (abs(total - row.values) <= _ROUNDING * abs(row.values)) & (terms >= least_terms)
        is_alone_at_edge = self._is_alone(row) and row.place in [edge.place for edge in self._edges]
        # The foot of a table may have sums in some columns, and rates or averages in the others.
        fits = _holds_for_most(row, is_sum) or bool(is_alone_at_edge and (is_sum & (terms > 2)).any())
        # Values of both signs have a sum as small as one of them, so one such column among others often fits by chance.
        has_both_signs = (negatives > 0) & (negatives < terms)
        is_chance = is_sum.sum() == 1 and has_both_signs[is_sum].all() and np.nan_to_num(row.values[~is_sum]).any()
        return fits and not is_chance

    def _edge_summaries(self) -> Iterator[_Row]:
        """The first or last row if it has no label and holds sums, or is the only "Average" and holds averages."""
        total, count, terms, _ = self._sums
        for row in self._edges:
            size = abs(row.values)
            if not row.label:
                # Whole numbers add up exactly. Where values have both signs, a small one is often the sum by chance.
                tolerance = np.where(row.values % 1 == 0, 1e-12, _UNLABELLED_ROUNDING) * size
                is_sum = (abs(total - 2 * row.values) <= tolerance) & (size == self._largest) & (terms > 3)
                is_convincing = is_sum.sum() > 1 or (terms[is_sum] > _CONVINCING_TERMS).any()
                if is_convincing and _holds_for_most(row, is_sum):
                    yield row
            elif re.search(_AVERAGE, row.label, re.IGNORECASE) and self._is_alone(row):
                error = abs(total / count.clip(1) - row.values)
                if _holds_for_most(row, (error <= _last_digit(row.values) / 2 + _ROUNDING * size) & (count > 1)):
                    yield row

    def _is_alone(self, row: _Row) -> bool:
        return sum(other.label == row.label for other in self._labelled) == 1


def _labels(words: Sequence[pa.DictionaryArray], most: int) -> dict[int, str]:
    """The first rows that have a cell such as "Total", by position, each with that cell."""
    labels = {}
    for column in words:
        if (is_label := matches(column.dictionary, _LABEL)).any():
            for position in np.flatnonzero(is_label[column.indices.to_numpy()])[:most].tolist():
                labels[position] = column[position].as_py()
    return {position: labels[position] for position in sorted(labels)[:most]}


def _holds_for_most(row: _Row, holds: np.ndarray) -> bool:
    """Whether something holds for at least half of the row's values that are neither gaps nor 0."""
    counts = np.nan_to_num(row.values) != 0
    return bool(counts.any() and 2 * (holds & counts).sum() >= counts.sum())


def _last_digit(values: np.ndarray) -> np.ndarray:
    """The size of the last digit that each was written with, down to thousandths."""
    steps = [1, 0.1, 0.01]
    return np.select([np.isclose(values / step, np.round(values / step), 0, 1e-6) for step in steps], steps, 0.001)


def is_total(word: str) -> bool:
    return re.fullmatch(f"(grand )?({_WORDS}):?", word, re.IGNORECASE) is not None
