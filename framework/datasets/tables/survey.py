"""One pass over a table that learns its schema: which columns are numbers, and the categories of the others."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from framework.datasets.schema import Schema, in_order
from framework.datasets.tables import cells, dates
from framework.datasets.tables.options import listed
from framework.datasets.tables.table import Column, Table, folded
from framework.datasets.tables.totals import Totals

_MOST_CATEGORIES = 1000  # Unless the caller names the column as categorical.
_FEW_CATEGORIES = 20  # So many are accepted however short the table is.
_EXACT_IN_FLOAT32 = 2**24
_TOLERABLE_MERGING = 0.1  # The share of a column's distinct values that rounding may merge unannounced.
_STARTS_AS_NUMBER = r"^[-+(<>=~\x{2212}'\" ]*(\p{Sc}|[A-Z]{3} )?[-+ ]*[.,]?\d"


@dataclass
class _Tally:
    """What has been seen of one column."""

    name: str
    declared: bool  # As categorical.
    date_format: str | None = None
    is_pooled: bool = False  # Whether only its commonest categories are to be kept, so that all must be counted.
    is_text: bool = False
    earliest: float = math.inf
    numbers: int = 0
    total: float = 0.0
    integers: bool = True
    width: int | None = None
    words: int = 0
    all_start_as_numbers: bool = True
    has_gaps: bool = False
    first_number: tuple[str, int] | None = None  # With its line or row.
    categories: dict[str, int] = field(default_factory=dict)  # Each with the line or row where it first came.
    counts: Counter[str] = field(default_factory=Counter)  # Of the categories.
    merged: dict[str, str] = field(default_factory=dict)  # For each dtype that would merge some values, which.

    def add(self, column: Column, decimal: str, is_label: bool, totals: Totals) -> None:
        values = column.cells
        self.is_text |= cells.is_text(values)
        if self.declared:
            text = cells.as_text(values)
            empty = cells.matches(text, "^$")
            self._add_words(column, ~empty)
            self.has_gaps |= bool(empty.any())
            totals.add_words(column, text.dictionary_encode())
        elif self.date_format or dates.has_date_type(values):
            self._add_dates(column)
        elif cells.is_list(values) and cells.is_numeric(values.type.value_type):
            self.width = self.width or next((len(row) for row in values if row.is_valid), None)
            numbers = cells.as_numbers(values.flatten(), decimal)
            self.integers &= numbers.integers
            self._find_merged(numbers.values[~numbers.missing])
        elif cells.is_text(values) or cells.is_numeric(values.type):
            self._add_cells(column, decimal, is_label, totals)
        else:
            raise ValueError(
                f"{column.table.label}: column {self.name!r} holds {values.type!s:.100}, which is not numbers, "
                f"text, dates or flat lists of numbers. Convert it, or pass drop=[{self.name!r}]."
            )

    def _add_cells(self, column: Column, decimal: str, is_label: bool, totals: Totals) -> None:
        values = column.cells
        read = cells.as_numbers(values, decimal)
        words = read.invalid & cells.is_text(values)
        if is_label and cells.is_text(values):
            words |= cells.matches(cells.as_text(values), "(?i)^(true|false)$")
        good = np.isfinite(read.values) & ~words
        if words.any():
            text = cells.as_text(values)
            is_first = not (self.words or self.numbers or good.any())
            if is_first and dates.look_like_dates(text.filter(words)):
                self._add_dates(column)
                return
            self._add_words(column, words)
            totals.add_words(column, text.dictionary_encode())
        self.has_gaps |= bool(read.missing.any())
        if not good.any():
            self.integers &= read.integers
            return
        if not self.first_number:
            self.first_number = (str(values[good.argmax()].as_py()), column.places[good.argmax()])
        numbers = read.values[good]
        self.numbers += len(numbers)
        self.total += numbers.sum()
        self.integers &= read.integers
        totals.add_numbers(column, read.values)
        if read.integers and abs(numbers).max() >= cells.EXACT_IN_FLOAT64:
            self.integers &= cells.as_integers(values.filter(good), decimal) is not None
            self.merged = dict.fromkeys(["float32", "float64"], "integers of 16 digits or more")
        self._find_merged(numbers)

    def _add_dates(self, column: Column) -> None:
        self.date_format, self.integers = self.date_format or dates.ISO, False
        read = dates.as_days(column, self.date_format)
        self.has_gaps |= bool(read.missing.any())
        if (days := read.values[~read.missing]).size:
            self.numbers += len(days)
            self.total += days.sum()
            self.earliest = min(self.earliest, days.min())
            self._find_merged(days - math.floor(self.earliest))

    def _find_merged(self, numbers: np.ndarray) -> None:
        """Any long column has a few values that float32 merges. It matters for whole numbers, or if many are."""
        if self.merged:
            return
        distinct = np.unique(numbers)
        with np.errstate(over="ignore"):
            rounded = distinct.astype("float32")
        merges = np.flatnonzero((rounded[1:] == rounded[:-1]) & np.isfinite(rounded[1:]))
        if not merges.size:
            return
        lower, upper = distinct[merges], distinct[merges + 1]
        are_whole = abs(upper).max() >= _EXACT_IN_FLOAT32 and (distinct == np.round(distinct)).all()
        is_real = ~np.isclose(lower, upper, rtol=1e-13, atol=1e-30)  # Unlike 0.3 and 0.1 + 0.2.
        if are_whole or is_real.sum() > _TOLERABLE_MERGING * len(distinct):
            example = is_real.argmax()
            self.merged["float32"] = "times" if self.date_format else f"{lower[example]} and {upper[example]}"

    def _add_words(self, column: Column, chosen: np.ndarray) -> None:
        text, places = cells.as_text(column.cells).filter(chosen), column.places[chosen]
        self.words += len(text)
        self.all_start_as_numbers &= bool(cells.matches(text, _STARTS_AS_NUMBER).all())
        if self.declared or self.is_pooled or len(self.categories) <= _MOST_CATEGORIES:
            coded = text.dictionary_encode()
            _, firsts, counts = np.unique(coded.indices.to_numpy(), return_index=True, return_counts=True)
            words = map(cells.canonical, coded.dictionary.to_pylist())
            for word, place, count in zip(words, places[firsts], counts, strict=True):
                self.categories.setdefault(word, place)
                self.counts[word] += count

    def commonest(self, most: int) -> list[str]:
        """All the categories if there are no more than `most`; else the commonest of those that come again."""
        if len(self.counts) <= most:
            return list(self.counts)
        repeated = [word for word, count in self.counts.items() if count > 1]
        return sorted(repeated, key=lambda word: (-self.counts[word], word))[:most]

    def check_is_categorical(self, table: Table, is_target: bool) -> None:
        """Text is taken for categories only where it can hardly be anything else."""
        remedy, most = f"pass categorical=[{self.name!r}]", _MOST_CATEGORIES
        if not is_target:
            remedy += f" or drop=[{self.name!r}]"
            most = min(max(self.words // 2, _FEW_CATEGORIES), most)
        if self.first_number and self.numbers < self.words:
            number, place = self.first_number
            problem = f"{number!r} is a number, but most of the column is text. Mend the cell, or {remedy}."
            raise table.error(place, self.name, problem)
        word, place = next(iter(self.categories.items()))
        if self.first_number or self.all_start_as_numbers:
            mark = " If the decimal mark was misread, pass decimal=." if table.delimiter else ""
            if not self.first_number:
                mark += f" For dates, give their format, as in dates={{{self.name!r}: '%d/%m/%Y'}}."
            raise table.error(place, self.name, f"{word!r} is not a number. Make it one, or {remedy}.{mark}")
        if (count := len(self.categories)) > most:
            problem = f"{word!r} is one of {count} or more values, like names or ids. To go on, {remedy}."
            raise table.error(place, self.name, problem)
        spellings: dict[str, str] = {}
        for word, place in self.categories.items():
            if (other := spellings.setdefault(folded(word).rstrip(".,;"), word)) != word:
                problem = f"{word!r} and {other!r} look like one value. Spell them alike, or {remedy}."
                raise table.error(place, self.name, problem)


def survey(
    table: Table,
    plan: Schema,
    categorical: Collection[str],
    date_formats: Mapping[str, str],
    missing: float | str | None,
    decimal: str,
    max_categories: int | None,
) -> Schema:
    """Complete `plan`, which gives each column its role, with what the cells show."""
    targets, inputs = set(listed(plan["target"])), set(plan["columns"])
    pooled = inputs if max_categories else set()
    tallies, totals = _count(table, plan, categorical, pooled, date_formats, decimal)
    if (place := totals.certain()) is not None:
        table.skipped = [*table.skipped, place]
        notice = f"{table.unit} {place} is a row of totals, and was left out. Pass skip={table.skipped} to confirm it."
        table.note("totals", notice)
        tallies, totals = _count(table, plan, categorical, pooled, date_formats, decimal)
    if mixed := {name: tally for name, tally in tallies.items() if name in pooled and tally.words and tally.numbers}:
        tallies, totals = _count(table, plan, {*categorical, *mixed}, pooled, date_formats, decimal)
    totals.note_doubts()
    schema: Schema = plan | {"categories": {}, "widths": {}, "integers": [], "fill": {}, "dates": {}}
    if missing not in (None, "drop"):
        schema["missing"] = missing if isinstance(missing, str) else float(missing or 0)
    if missing == "flag":
        schema["flagged"] = []
    for name, tally in tallies.items():
        filled = missing not in (None, "drop") and name not in targets
        origin = math.floor(tally.earliest) if tally.date_format and tally.numbers else 0
        if tally.date_format:
            schema["dates"][name] = {"format": tally.date_format, "origin": origin}
        is_empty_text = tally.is_text and not (tally.words or tally.numbers or tally.date_format)
        if max_categories and name in pooled and (tally.words or is_empty_text):
            kept = tally.commonest(max_categories)
            schema["categories"][name] = in_order([*kept, *([""] if filled and tally.has_gaps else [])])
            if len(kept) < len(tally.counts):
                schema.setdefault("pooled", []).append(name)
            if name not in categorical:
                _note_doubtful_categories(table, mixed.get(name, tally), len(tally.counts), kept)
        elif tally.words:
            if not tally.declared:
                tally.check_is_categorical(table, name in targets)
            _note_twins(table, tally)
            if name == plan["target"]:
                schema["classes"] = in_order(tally.categories)
            elif name in targets:
                raise ValueError(f"{table.label}: several targets must all be numbers, but {name!r} holds categories.")
            else:
                gap = [""] if filled and tally.has_gaps else []
                schema["categories"][name] = in_order([*tally.categories, *gap])
        elif tally.width:
            schema["widths"][name] = tally.width
        elif filled and not isinstance(missing, str):
            schema["fill"][name] = float(missing or 0)
        elif filled and tally.numbers:
            schema["fill"][name] = float(tally.total / tally.numbers - origin)
        elif filled and missing == "flag":
            schema["fill"][name] = 0.0
        if missing == "flag" and tally.has_gaps and name in inputs and name in schema["fill"]:
            schema["flagged"].append(name)
        fill = float(schema["fill"].get(name, 0))
        whole = (fill.is_integer() and abs(fill) < cells.EXACT_IN_FLOAT64) or not tally.has_gaps
        if not tally.words and tally.integers and whole and name not in inputs:
            schema["integers"].append(name)
    exact = set(schema["integers"])
    if not targets <= exact:
        exact -= targets  # Several targets share one dtype.
    for name, tally in tallies.items():
        if name not in exact:
            _note_merged(table, tally, plan["dtype"])
    _note_header(table, tallies)
    return schema


def _count(
    table: Table,
    plan: Schema,
    categorical: Collection[str],
    pooled: Collection[str],
    date_formats: Mapping[str, str],
    decimal: str,
) -> tuple[dict[str, _Tally], Totals]:
    names = [*plan["columns"], *plan["separate"], *listed(plan["target"])]
    tallies = {name: _Tally(name, name in categorical, date_formats.get(name), name in pooled) for name in names}
    totals = Totals(table)
    for chunk in table.chunks(names):
        for name, tally in tallies.items():
            if len(chunk[name].cells):
                tally.add(chunk[name], decimal, name == plan["target"], totals)
    return tallies, totals


def _note_doubtful_categories(table: Table, tally: _Tally, count: int, kept: list[str]) -> None:
    """Of text that `max_categories` has made categories of, but that is likely to be something else."""
    if not tally.words:
        return
    word, place = next(iter(tally.categories.items()))
    if (tally.numbers > tally.words or tally.all_start_as_numbers) and count > _FEW_CATEGORIES:
        problem = f"is read as {count} categories, because {word!r} in {table.unit} {place} is no number or plain date"
    elif not kept:
        problem = "adds nothing, because none of its values comes twice"
    else:
        return
    remedy = f"Convert it, leave it out, or pass categorical=[{tally.name!r}]"
    table.note(f"categories {tally.name}", f"column {tally.name!r} {problem}. {remedy}.")


def _note_merged(table: Table, tally: _Tally, dtype: str) -> None:
    if merged := tally.merged.get(dtype):
        name, wider = tally.name, "" if "float64" in tally.merged else "dtype='float64' for a float64 model, "
        table.note(
            f"merged {name}",
            f"{dtype} cannot tell {merged} apart in column {name!r}. Subtract a large offset first, or pass "
            f"{wider}drop=[{name!r}], or for ids separate=[{name!r}] or categorical=[{name!r}].",
        )


def _note_header(table: Table, tallies: dict[str, _Tally]) -> None:
    """A frame that was read from joined files has their second header as a row."""
    place, *others = {tally.categories.get(name) for name, tally in tallies.items()}
    if len(tallies) > 1 and place is not None and not others:
        table.note("header", f"{table.unit} {place} repeats the header. To leave it out, pass skip=[{place}].")


def _note_twins(table: Table, tally: _Tally) -> None:
    for word in tally.categories:
        if (code := cells.whole_number(word)) != word and code in tally.categories:
            notice = (
                f"{code!r} and {word!r} are two categories of column {tally.name!r}. If they are one, spell them alike."
            )
            table.note(f"twins {tally.name}", notice)
