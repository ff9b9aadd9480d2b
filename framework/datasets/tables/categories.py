"""Turning a column of categories into their numbers."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from framework.datasets.schema import brief
from framework.datasets.tables import cells
from framework.datasets.tables.table import Column, Table, folded

_MOST_NAMED = 5  # Of one column's new categories, in a warning.


class Coder:
    """Codes the chunks of one column.

    Args:
        categories: The schema's, among which "" stands for a missing cell.
        is_input: Whether the column is part of "x", where a cell can have none of the categories.
        ignore_unknown: Whether a new category gets none of them, and is no error.
        match_numbers: Whether 2.0 is the category 2.
    """

    def __init__(self, categories: list[str], is_input: bool, ignore_unknown: bool, match_numbers: bool) -> None:
        self.categories, self.is_input, self.ignore_unknown = categories, is_input, is_input and ignore_unknown
        exact = {category: code for code, category in enumerate(categories)}
        # A frame's booleans come as "true", where a file may have said True or TRUE.
        self.codes = {word.lower(): code for word, code in exact.items() if word.lower() in ("true", "false")} | exact
        self.by_number = {cells.whole_number(word): code for word, code in exact.items()} if match_numbers else {}
        self.by_likeness = {_likeness(word): word for word in categories} if self.ignore_unknown else {}
        self.gap_spellings: set[str] = set()  # How the missing cells so far were written.
        self.ignored: dict[str, str | None] = {}  # The first new categories, each with a known one that it resembles.

    def encode(self, column: Column, coded: pa.DictionaryArray) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's number among the categories (-1 for none), and which cells are missing and have none."""
        words, positions = coded.dictionary.to_pylist(), coded.indices.to_numpy()
        codes = np.array([self._code(cells.canonical(word)) for word in words], np.int64)
        blank = cells.says_missing(coded.dictionary) & (codes < 0)
        unknown = (codes < 0) & ~blank
        if self.ignore_unknown:
            self._keep_ignored([words[place] for place in np.flatnonzero(unknown)])
        elif unknown.any():
            remedy = ", or pass unknown='ignore' to give it none of them" if self.is_input else ""
            problem = f"is not among the training data's {brief(self.categories[:100])}. Mend it{remedy}."
            column.refuse(unknown[positions], problem)
        self.gap_spellings.update(word for word, is_blank in zip(words, blank, strict=True) if is_blank or not word)
        codes[blank] = self.codes.get("", -1)
        return codes[positions], (blank & (codes < 0))[positions]

    def word_taken_for_gap(self) -> str | None:
        """A spelling of a missing cell that may have been meant as a category, as NA is for Namibia."""
        return min((word for word in self.gap_spellings if word not in ("", "?", "NaN", "#N/A", "<NA>")), default=None)

    def _code(self, word: str) -> int:
        return self.codes[word] if word in self.codes else self.by_number.get(cells.whole_number(word), -1)

    def _keep_ignored(self, words: list[str]) -> None:
        for word in words:
            known = self.by_likeness.get(_likeness(word))
            if len(self.ignored) < _MOST_NAMED or (known and not any(self.ignored.values())):
                self.ignored[word] = known


def note_lookalikes(table: Table, coders: Mapping[str, Coder]) -> None:
    """Warn of the new categories that may be known ones, misspelt."""
    for name, coder in coders.items():
        for word, known in coder.ignored.items():
            if known:
                table.note(
                    f"likeness {name}",
                    f"{word!r} in column {name!r} was ignored as unknown, but looks like the training data's "
                    f"{known!r}. If it is that, spell it so.",
                )


def note_unknown(table: Table, coders: Mapping[str, Coder]) -> None:
    """One warning for the new categories of all these columns."""

    def named(coder: Coder) -> str:
        pairs = coder.ignored.items()
        return ", ".join(brief(word) + (f" (is it {brief(known)}?)" if known else "") for word, known in pairs)

    if found := [f"{named(coder)} in column {name!r}" for name, coder in coders.items() if coder.ignored]:
        table.note(
            "unknown",
            f"categories that the training data lacked count as none of the known ones, such as {'; '.join(found)}.",
        )


def _likeness(word: str) -> str:
    return folded(cells.whole_number(word)).lstrip("0") or "0"
