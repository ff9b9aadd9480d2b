"""One pass over a table that learns its schema: which columns are numbers, and the categories of the others."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from framework.datasets.schema import Schema, in_order
from framework.datasets.tables import cells
from framework.datasets.tables.options import listed
from framework.datasets.tables.table import Column, Table, folded

_MOST_CATEGORIES = 1000  # Unless the caller names the column as categorical.
_FEW_CATEGORIES = 20  # So many are accepted however short the table is.
_STARTS_AS_NUMBER = r"^[-+(<>=~\x{2212}'\" ]*(\p{Sc}|[A-Z]{3} )?[-+ ]*[.,]?\d"


@dataclass
class _Tally:
    """What has been seen of one column."""

    name: str
    declared: bool  # As categorical.
    numbers: int = 0
    total: float = 0.0
    integers: bool = True
    width: int | None = None
    words: int = 0
    all_start_as_numbers: bool = True
    has_gaps: bool = False
    first_number: tuple[str, int] | None = None  # With its line or row.
    categories: dict[str, int] = field(default_factory=dict)  # Each with the line or row where it first came.

    def add(self, column: Column, decimal: str, is_label: bool) -> None:
        values = column.cells
        if self.declared:
            empty = cells.matches(cells.as_text(values), "^$")
            self._add_words(column, ~empty)
            self.has_gaps |= bool(empty.any())
        elif cells.is_list(values) and cells.is_numeric(values.type.value_type):
            self.width = self.width or next((len(row) for row in values if row.is_valid), None)
            self.integers &= cells.as_numbers(values.flatten(), decimal).integers
        elif cells.is_text(values) or cells.is_numeric(values.type):
            read = cells.as_numbers(values, decimal)
            words = read.invalid & cells.is_text(values)
            if is_label and cells.is_text(values):
                words |= cells.matches(cells.as_text(values), "(?i)^(true|false)$")
            good = np.isfinite(read.values) & ~words
            if good.any() and not self.first_number:
                self.first_number = (str(values[good.argmax()].as_py()), column.places[good.argmax()])
            self.numbers += good.sum()
            self.total += read.values[good].sum()
            self.integers &= read.integers and bool((abs(read.values[good]) < 2**53).all())
            self.has_gaps |= bool(read.missing.any())
            if words.any():
                self._add_words(column, words)
        else:
            raise ValueError(
                f"{column.table.label}: column {self.name!r} holds {values.type}, which is not numbers, text or "
                f"flat lists of numbers. Convert it, or pass drop=[{self.name!r}]."
            )

    def _add_words(self, column: Column, chosen: np.ndarray) -> None:
        text, places = cells.as_text(column.cells).filter(chosen), column.places[chosen]
        self.words += len(text)
        self.all_start_as_numbers &= bool(cells.matches(text, _STARTS_AS_NUMBER).all())
        if self.declared or len(self.categories) <= _MOST_CATEGORIES:
            coded = text.dictionary_encode()
            firsts = places[np.unique(coded.indices.to_numpy(), return_index=True)[1]]
            for word, place in zip(coded.dictionary.to_pylist(), firsts, strict=True):
                self.categories.setdefault(cells.canonical(word), place)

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
            mark = " If the decimal mark was misread, pass decimal=." if table.unit == "line" else ""
            raise table.error(place, self.name, f"{word!r} is not a number. Make it one, or {remedy}.{mark}")
        if (count := len(self.categories)) > most:
            problem = f"{word!r} is one of {count} or more values, like names or ids. To go on, {remedy}."
            raise table.error(place, self.name, problem)
        spellings: dict[str, str] = {}
        for word, place in self.categories.items():
            if (other := spellings.setdefault(folded(word).rstrip(".,;"), word)) != word:
                problem = f"{word!r} and {other!r} look like one value. Spell them alike, or {remedy}."
                raise table.error(place, self.name, problem)


def survey(table: Table, plan: Schema, categorical: Sequence[str], missing: float | str | None, decimal: str) -> Schema:
    """Complete `plan`, which gives each column its role, with what the cells show."""
    targets = listed(plan["target"])
    tallies = {name: _Tally(name, name in categorical) for name in [*plan["columns"], *plan["separate"], *targets]}
    for chunk in table.chunks(list(tallies)):
        for name, tally in tallies.items():
            tally.add(chunk[name], decimal, name == plan["target"])
    schema: Schema = plan | {"categories": {}, "widths": {}, "integers": [], "fill": {}}
    for name, tally in tallies.items():
        filled = missing not in (None, "drop") and name not in targets
        if tally.words:
            if not tally.declared:
                tally.check_is_categorical(table, name in targets)
            if name == plan["target"]:
                schema["classes"] = in_order(tally.categories)
            elif name in targets:
                raise ValueError(f"{table.label}: several targets must all be numbers, but {name!r} holds categories.")
            else:
                gap = [""] if filled and tally.has_gaps else []
                schema["categories"][name] = in_order([*tally.categories, *gap])
        elif tally.width:
            schema["widths"][name] = tally.width
        elif filled and missing != "mean":
            schema["fill"][name] = float(missing or 0)
        elif filled and tally.numbers:
            schema["fill"][name] = float(tally.total / tally.numbers)
        whole = float(schema["fill"].get(name, 0)).is_integer() or not tally.has_gaps
        if not tally.words and tally.integers and whole and name not in plan["columns"]:
            schema["integers"].append(name)
    return schema
