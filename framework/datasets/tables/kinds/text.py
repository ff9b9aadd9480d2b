"""Columns of free text."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, NoReturn, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from framework.datasets.tables.kinds.base import Column, Rules
from framework.datasets.tables.notation import Notation
from framework.datasets.tables.table import Cells
from framework.datasets.tables.values.arrays import GAP_WORDS, is_among
from framework.datasets.tables.values.words import as_words, split_words

if TYPE_CHECKING:
    from framework.onnx import Builder

_USUAL_MOST_TERMS = 10_000


@dataclass(frozen=True, kw_only=True)
class Text(Column):
    """Its features are the TF-IDF of its terms, which are words and pairs of neighbouring words. It is always an input.

    A term that a cell has n times gets (1 + log n) · idf, and then the cell's features are scaled to a length of 1.

    Attributes:
        terms: In the order of their features.
        idf: For each term, 1 + log((1 + rows) / (1 + rows that have it)).
        projection: If given, each feature is instead a sum of the TF-IDF, by one of these lists of coefficients.
    """

    kind = "text"
    terms: list[str] = field(default_factory=list)
    idf: list[float] = field(default_factory=list)
    projection: list[list[float]] | None = None

    def parse(self, cells: Cells, notation: Notation) -> pa.DictionaryArray:
        return as_words(cells)

    def gaps(self, values: pa.DictionaryArray) -> np.ndarray:
        return np.zeros(len(values), bool)  # An empty cell is a text with no terms.

    def summarise(self, values: pa.DictionaryArray, weights: np.ndarray) -> tuple[float, pa.Table]:
        """The weight of all the rows, and that of the rows that have each term."""
        rows, terms = _terms_of(values)
        coded = terms.dictionary_encode()
        has_term = _counts(rows, coded.indices.to_numpy(), (len(values), len(coded.dictionary))).sign()
        return weights.sum(), pa.table({"term": coded.dictionary, "rows": weights @ has_term})

    def fitted(self, summaries: Sequence[tuple[float, pa.Table]], rules: Rules) -> Self:
        rows, tables = zip(*summaries, strict=True)
        totals = pa.concat_tables(tables).group_by("term", use_threads=False).aggregate([("rows", "sum")])
        repeated = totals.filter(pc.greater(totals["rows_sum"], 1))
        commonest_first = repeated.sort_by([("rows_sum", "descending"), ("term", "ascending")])
        kept = commonest_first[: rules.max_terms or _USUAL_MOST_TERMS]
        idf = 1 + np.log((1 + sum(rows)) / (1 + kept["rows_sum"].to_numpy()))
        return replace(self, terms=kept["term"].to_pylist(), idf=idf.round(6).tolist(), projection=None)

    def filled_by(self, missing: float | str | None) -> Self:
        return self

    @property
    def width(self) -> int:
        return len(self.projection or self.terms) or 1

    @property
    def fills_gaps(self) -> bool:
        return True

    def write_features(self, values: pa.DictionaryArray, out: np.ndarray) -> None:
        if not self.terms:
            return
        tfidf = self.tfidf(values)
        if self.projection is None:
            entries = tfidf.tocoo()
            out[entries.row, entries.col] = entries.data
        else:
            out[:] = tfidf @ np.transpose(self.projection)

    def tfidf(self, values: pa.DictionaryArray) -> sparse.csr_array:
        """(rows, terms)."""
        rows, terms = _terms_of(values)
        codes = pc.index_in(terms, self._vocabulary).fill_null(-1).to_numpy()
        is_known = codes >= 0
        matrix = _counts(rows[is_known], codes[is_known], (len(values), len(self.terms)))
        matrix.data = (1 + np.log(matrix.data)) * np.take(self.idf, matrix.indices)
        lengths = np.sqrt(matrix.power(2).sum(axis=1))
        matrix.data /= np.repeat(lengths, np.diff(matrix.indptr))
        return matrix

    @cached_property
    def _vocabulary(self) -> pa.Array:
        return pa.array(self.terms, pa.large_string())

    def as_field(self, values: pa.DictionaryArray) -> NoReturn:
        raise ValueError(f"Column {self.name!r} holds free text, which can only be an input.")

    @property
    def onnx_unit(self) -> NoReturn:
        raise self._not_in_onnx()

    def to_onnx(self, builder: "Builder") -> NoReturn:
        raise self._not_in_onnx()

    def onnx_input(self, values: pa.DictionaryArray) -> NoReturn:
        raise self._not_in_onnx()

    def made_up(self, rows: int, rng: np.random.Generator) -> NoReturn:
        raise self._not_in_onnx()

    def _not_in_onnx(self) -> ValueError:
        return ValueError(
            f"Column {self.name!r} holds free text, which ONNX's operators cannot split into words as training did. "
            f"To export the model, train it without that column, or with categorical=[{self.name!r}]."
        )


def _terms_of(values: pa.DictionaryArray) -> tuple[np.ndarray, pa.Array]:
    """Every word and every pair of neighbouring words in the cells: the row of each, and its text."""
    text = values.dictionary.take(values.indices).cast(pa.large_string())
    rows, words = split_words(pc.if_else(is_among(text, GAP_WORDS), "", text))
    firsts = np.flatnonzero(rows[1:] == rows[:-1])
    pairs = pc.binary_join_element_wise(words.take(firsts), words.take(firsts + 1), pa.scalar(" ", words.type))
    return np.append(rows, rows[firsts]), pa.concat_arrays([words, pairs])


def _counts(rows: np.ndarray, codes: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """How often each row has each code."""
    return sparse.csr_array((np.ones(len(rows)), (rows, codes)), shape)
