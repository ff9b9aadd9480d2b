"""One pass over a table that learns its schema: which columns are numbers, and the categories of the others."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from framework.datasets.schema import Schema, in_order
from framework.datasets.tables import cells
from framework.datasets.tables.table import Table, folded

_MOST_CATEGORIES = 1000  # Unless the caller names the column as categorical.
_STARTS_AS_NUMBER = r"^[-+(<>=~\x{2212}'\" ]*(\p{Sc}|[A-Z]{3} )?[-+ ]*[.,]?\d"

Cell = tuple[int, str]


@dataclass
class _Column:
    """What has been seen of one column."""

    name: str
    declared: bool  # As categorical.
    numbers: int = 0
    total: Any = 0.0
    integers: bool = True
    width: int | None = None
    words: int = 0
    all_start_as_numbers: bool = True
    has_gaps: bool = False
    first_word: Cell | None = None
    first_number: Cell | None = None
    categories: dict[str, int] = field(default_factory=dict)  # Each with the place where it first came.

    def see(self, table: Table, column: Any, places: np.ndarray, decimal: str, is_target: bool) -> None:
        if self.declared:
            text = cells.as_text(column)
            empty = cells.matches(text, "^$")
            self._see_words(text, ~empty, places)
            self.has_gaps |= bool(empty.any())
        elif cells.is_list(column) and cells.is_numeric(column.type.value_type):
            self.width = self.width or next((len(row) for row in column if row.is_valid), None)
            self.integers &= cells.as_numbers(column.flatten(), decimal).integers
        elif cells.is_text(column) or cells.is_numeric(column.type):
            read = cells.as_numbers(column, decimal)
            words = read.invalid if cells.is_text(column) else np.zeros(len(column), bool)
            if is_target and cells.is_text(column):
                words = words | cells.matches(cells.as_text(column), "(?i)^(true|false)$")
            good = np.isfinite(read.values) & ~words
            if good.any() and not self.first_number:
                self.first_number = (places[good.argmax()], str(column[good.argmax()].as_py()))
            self.numbers, self.total = self.numbers + good.sum(), self.total + read.values[good].sum()
            self.integers &= read.integers and bool((abs(read.values[good]) < 2**53).all())
            self.has_gaps |= bool(read.missing.any())
            if words.any():
                self._see_words(cells.as_text(column), words, places)
        else:
            raise ValueError(
                f"{table.label}: column {self.name!r} holds {column.type}, which is not numbers, text or flat lists "
                f"of numbers. Convert it, or pass drop=[{self.name!r}]."
            )

    def _see_words(self, text: Any, chosen: np.ndarray, places: np.ndarray) -> None:
        text, places = text.filter(chosen), places[chosen]
        if len(text) and not self.first_word:
            self.first_word = (places[0], text[0].as_py())
        self.words += len(text)
        self.all_start_as_numbers &= bool(cells.matches(text, _STARTS_AS_NUMBER).all())
        if self.declared or len(self.categories) <= _MOST_CATEGORIES:
            coded = text.dictionary_encode()
            firsts = places[np.unique(coded.indices.to_numpy(), return_index=True)[1]]
            for word, place in zip(coded.dictionary.to_pylist(), firsts, strict=True):
                self.categories.setdefault(cells.canonical(word), place)

    def check_is_categorical(self, table: Table, is_target: bool) -> None:
        """Text is taken for categories only where it can hardly be anything else."""
        assert self.first_word
        remedy = f"pass categorical=[{self.name!r}]" + ("" if is_target else f" or drop=[{self.name!r}]")
        place, word = self.first_word
        if self.first_number and self.numbers < self.words:
            place, word = self.first_number
            problem = f"{word!r} is a number, but most of the column is text. Mend the cell, or {remedy}."
        elif self.first_number or self.all_start_as_numbers:
            mark = " If the decimal mark was misread, pass decimal=." if table.unit == "line" else ""
            problem = f"{word!r} is not a number. Make it one, or {remedy}.{mark}"
        elif len(self.categories) > (
            _MOST_CATEGORIES if is_target else min(max(self.words // 2, 20), _MOST_CATEGORIES)
        ):
            problem = (
                f"{word!r} is one of {len(self.categories)} or more values, like names or ids. To go on, {remedy}."
            )
        else:
            spellings: dict[str, str] = {}
            for word, place in self.categories.items():
                if (other := spellings.setdefault(folded(word).rstrip(".,;"), word)) != word:
                    problem = f"{word!r} and {other!r} look like one value. Spell them alike, or {remedy}."
                    raise table.error(place, self.name, problem)
            return
        raise table.error(place, self.name, problem)


def survey(table: Table, plan: Schema, categorical: Sequence[str], missing: float | str | None, decimal: str) -> Schema:
    """Complete `plan`, which gives each column its role, with what the cells show."""
    targets = target_names(plan)
    columns = [_Column(name, name in categorical) for name in [*plan["columns"], *plan["separate"], *targets]]
    for chunk, places in table.chunks([column.name for column in columns]):
        for column in columns:
            column.see(table, cells.plain(chunk[column.name]), places, decimal, column.name == plan["target"])
    schema: Schema = plan | {"categories": {}, "widths": {}, "integers": [], "fill": {}}
    for column in columns:
        name, is_target = column.name, column.name in targets
        filled = missing not in (None, "drop") and not is_target
        if column.words:
            if not column.declared:
                column.check_is_categorical(table, is_target)
            if name == plan["target"]:
                schema["classes"] = in_order(column.categories)
            elif is_target:
                raise ValueError(f"{table.label}: several targets must all be numbers, but {name!r} holds categories.")
            else:
                schema["categories"][name] = in_order([*column.categories, *[""] * bool(filled and column.has_gaps)])
        elif column.width:
            schema["widths"][name] = column.width
        elif filled and missing != "mean":
            schema["fill"][name] = float(missing or 0)
        elif filled and column.numbers:
            schema["fill"][name] = float(column.total / column.numbers)
        whole = float(schema["fill"].get(name, 0)).is_integer() or not column.has_gaps
        if not column.words and column.integers and whole and name not in plan["columns"]:
            schema["integers"].append(name)
    return schema


def target_names(schema: Schema) -> list[str]:
    target = schema["target"]
    return [target] if isinstance(target, str) else list(target or ())
