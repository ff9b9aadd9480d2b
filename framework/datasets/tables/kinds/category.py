"""Columns of categories."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa

from framework.datasets.schema import brief, in_order
from framework.datasets.tables.kinds.base import NOT_STORED, Column, Rules
from framework.datasets.tables.notation import Notation
from framework.datasets.tables.table import Cells
from framework.datasets.tables.values.arrays import GAP_WORDS
from framework.datasets.tables.values.spellings import CASE, POINT_ZERO, SPACE, ZEROS, harmless_to_ignore, key, pattern
from framework.datasets.tables.values.words import as_words, distinct_words

if TYPE_CHECKING:
    from framework.onnx import Builder, Value

_UNKNOWN = -1
_GAP = -2  # Where "" is no category.
_PATTERN_CHARACTERS = 50_000  # In one regular expression. RE2 limits the memory of each.


@dataclass(frozen=True, kw_only=True)
class Category(Column):
    """Its features are one-hot, and all 0 for a category that the training data lacked. As a field it is a code.

    Attributes:
        categories: In the order of their codes, or None before fitting. "" stands for a gap.
        ignores: The differences of spelling, from `values.spellings`, that do not make another category.
        is_declared: Whether the caller said that the column holds categories. A word such as NA is then one.
        is_pooled: Whether only the commonest categories were kept, so that an unknown one is to be expected.
        takes_gaps: Whether a gap counts as an unknown category, where "" is none of the categories.
    """

    kind = "category"
    categories: list[str] | None = None
    ignores: Sequence[str] = ()
    is_declared: bool = field(default=False, metadata=NOT_STORED)
    is_pooled: bool = False
    takes_gaps: bool = False

    def parse(self, cells: Cells, notation: Notation) -> pa.DictionaryArray:
        return as_words(cells)

    def gaps(self, values: pa.DictionaryArray) -> np.ndarray:
        if self.categories is not None:
            return self._codes(values) == _GAP
        spellings, positions = distinct_words(values)
        return np.array([self._is_gap_in_training(word) for word in spellings], bool)[positions]

    def _is_gap_in_training(self, word: str) -> bool:
        return not word if self.is_declared else word.lower() in GAP_WORDS

    def check(self, cells: Cells, values: pa.DictionaryArray, *, takes_unknown: bool) -> None:
        is_input = self.role == "input"
        if self.categories is None or (is_input and (takes_unknown or self.is_pooled)):
            return
        remedies = {"unknown": "unknown='ignore' to give it none of them"} if is_input else {}
        problem = f"is not among the training data's {brief(self.categories[:100])}. Mend it."
        cells.refuse(self._codes(values) == _UNKNOWN, problem, **remedies)

    def summarise(self, values: pa.DictionaryArray, weights: np.ndarray) -> dict[str, float]:
        """The weight of each spelling."""
        spellings, positions = distinct_words(values)
        totals: dict[str, float] = defaultdict(float)
        for word, weight in zip(spellings, np.bincount(positions, weights).tolist(), strict=True):
            # Labels and ids have no code for an unknown one, so those of rows with no weight count too.
            if weight or self.role != "input":
                totals[word] += weight
        return totals

    def fitted(self, summaries: Sequence[dict[str, float]], rules: Rules) -> Self:
        if self.role != "input" and self.categories is not None:
            return self  # For the same reason, they stay those of the whole table.
        totals: dict[str, float] = defaultdict(float)
        for summary in summaries:
            for word, weight in summary.items():
                totals[word] += weight
        gaps = list(filter(self._is_gap_in_training, totals))
        fills = rules.fills and self.role != "target"
        if fills and "" in gaps:
            gaps = [""]  # Where gaps are empty, NA may well be Namibia. As a category it loses nothing either way.
        for word in gaps:
            del totals[word]
        counts = _with_one_spelling(totals)
        kept = list(counts)
        if self.role == "input" and rules.max_categories and len(counts) > rules.max_categories:
            repeated = [word for word, count in counts.items() if count > 1]
            kept = sorted(repeated, key=lambda word: (-counts[word], word))[: rules.max_categories]
        by_key = {key(word, [POINT_ZERO]): word for word in kept + [""] * bool(fills and gaps)}
        return replace(
            self,
            categories=[by_key[name] for name in in_order(by_key)],
            # Judged by all the words, so that a rare one is not taken for a common one that it resembles.
            ignores=harmless_to_ignore(counts, [POINT_ZERO, ZEROS, CASE]),
            is_pooled=len(kept) < len(counts),
            takes_gaps=fills and self.role == "input",
        )

    def filled_by(self, missing: float | str | None) -> Self:
        return self if missing is None else replace(self, takes_gaps=missing != "drop" and self.role == "input")

    @property
    def width(self) -> int:
        return len(self.categories or ()) or 1

    @property
    def fills_gaps(self) -> bool:
        return self.takes_gaps

    def write_features(self, values: pa.DictionaryArray, out: np.ndarray) -> None:
        codes = self._codes(values)
        rows = np.flatnonzero(codes >= 0)
        out[rows, codes[rows]] = 1

    def as_field(self, values: pa.DictionaryArray) -> np.ndarray:
        return self._codes(values)

    def _codes(self, values: pa.DictionaryArray) -> np.ndarray:
        spellings, positions = distinct_words(values)
        return np.array([self._code(word) for word in spellings], "int64")[positions]

    def _code(self, word: str) -> int:
        code = self._code_by_key.get(key(word, self.ignores))
        if code is not None:
            return code
        return self._code_of_gap if word.lower() in GAP_WORDS else _UNKNOWN

    @cached_property
    def _code_by_key(self) -> dict[str, int]:
        return {key(word, self.ignores): code for code, word in enumerate(self.categories or ())}

    @property
    def _code_of_gap(self) -> int:
        return self._code_by_key.get("", _GAP)

    @property
    def onnx_unit(self) -> str:
        return "text"

    def to_onnx(self, builder: "Builder") -> tuple["Value", "Value"]:
        text = builder.input(self.name, object, ["batch"])
        # ONNX can match a text against a pattern, but cannot normalise it. So each bit of the code is one pattern,
        # which has the spellings of all the categories whose code has that bit.
        codes = builder.constant(_UNKNOWN, "int64")
        for weight, patterns in self._patterns_by_bit():
            codes = codes + _is_any_of(text, patterns).astype("int64") * weight
        says_gap = _is_any_of(text, [f"(?i:{re.escape(word)})" for word in GAP_WORDS])
        codes = builder.where(says_gap & codes.equals(_UNKNOWN), self._code_of_gap, codes)
        is_gap = codes.equals(_GAP)
        if self.role != "input":
            problem = f"Column {self.name!r} has a gap, or a category that the training data lacked"
            return builder.checked(codes, codes >= 0, problem), is_gap
        if not self.fills_gaps:
            codes = builder.checked(codes, ~is_gap, f"Column {self.name!r} has a gap")
        return codes.unsqueeze(1).equals(np.arange(self.width)), is_gap

    def _patterns_by_bit(self) -> Iterator[tuple[int, list[str]]]:
        """Lists of patterns, each with a weight. The weights of the lists that a word fits add up to its code + 1."""
        patterns = [pattern(word, self.ignores) for word in self.categories or ()]
        for bit in range(len(patterns).bit_length()):
            chosen: list[str] = []
            characters = 0
            for number, own in enumerate(patterns, 1):
                if number >> bit & 1:
                    chosen.append(own)
                    characters += len(own)
                if chosen and (characters > _PATTERN_CHARACTERS or number == len(patterns)):
                    yield 1 << bit, chosen
                    chosen = []
                    characters = 0

    def onnx_input(self, values: pa.DictionaryArray) -> np.ndarray:
        return np.array(values.to_pylist(), object)

    def made_up(self, rows: int, rng: np.random.Generator) -> pa.DictionaryArray:
        categories = self.categories or ["unknown"]
        return pa.DictionaryArray.from_arrays(rng.integers(len(categories), size=rows, dtype="int32"), categories)


def _with_one_spelling(totals: dict[str, float]) -> dict[str, float]:
    """The weights with 2.0 and 2 as one category, under the shorter spelling."""
    spellings: dict[str, str] = {}
    counts: dict[str, float] = defaultdict(float)
    for word in sorted(totals, key=lambda word: (len(word), word)):
        counts[spellings.setdefault(key(word, [POINT_ZERO]), word)] += totals[word]
    return counts


def _is_any_of(text: "Value", patterns: list[str]) -> "Value":
    whole = f"{SPACE}*(?:{'|'.join(patterns)}){SPACE}*"
    return text.then("RegexFullMatch", pattern=whole, dtype="bool")
