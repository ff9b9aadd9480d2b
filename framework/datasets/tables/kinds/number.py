"""Columns of numbers, or of equally long lists of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from framework.datasets.tables.kinds.base import Column, Rules
from framework.datasets.tables.notation import Notation
from framework.datasets.tables.origins import origin_of, sample_of
from framework.datasets.tables.table import Cells
from framework.datasets.tables.values import arrays
from framework.datasets.tables.values.numbers import CURRENCY, EXACT_IN_FLOAT64, Numbers, as_integers, as_numbers

if TYPE_CHECKING:
    from framework.onnx import Builder, Value

_INTEGER_GAP = np.iinfo("int64").min


class _Summary(NamedTuple):
    """Each has an entry for each number of a cell."""

    total: np.ndarray  # Of the values times their weights.
    weight: np.ndarray  # Of the values that are there.
    samples: list[np.ndarray]
    has_gaps: bool


@dataclass(frozen=True, kw_only=True)
class Number(Column):
    """Its feature is the value less `origin`.

    Attributes:
        length: The length of each cell's list, or None if a cell is one number.
        unit: What the cells have beside their digits, such as "%" or "$". None if an earlier release did not say.
        takes_words: Whether a word counts as a gap. It does among a few codes, where "4+" is just a new category.
        dtype: That of the features. A field of its own is float64 where an input would get an origin.
        origin: An offset that is taken out before narrowing. For a list, one for each number.
        fill: The feature of a gap, or None if a gap is an error. For a list, one for each number.
        flag: Whether a further feature marks the gaps.
    """

    kind = "number"
    length: int | None = None
    unit: str | None = ""
    takes_words: bool = False
    dtype: str = "float32"
    origin: Any = 0.0
    fill: Any = None
    flag: bool = False

    def parse(self, cells: Cells, notation: Notation) -> np.ndarray:
        if arrays.is_empty(cells.array):
            return np.full((len(cells.array), *self._row_shape), np.nan)
        values = self._read(cells, notation) if self.length is None else self._read_lists(cells, notation)
        is_too_large = arrays.any_in_row(abs(values) > np.finfo(self.dtype).max)
        if is_too_large.any():
            cells.refuse(arrays.any_in_row(np.isinf(values)), "is not a finite number. Mend the cell.")
            cells.refuse(is_too_large, f"is too large for {self.dtype}. Scale it down.", dtype="dtype='float64'")
        return values

    def _read(self, cells: Cells, notation: Notation) -> np.ndarray:
        kind = cells.array.type
        if pa.types.is_duration(kind) and self.unit is None:
            return arrays.in_days(cells.array)
        if not (arrays.is_text(cells.array) or arrays.is_numeric(kind)):
            raise cells.refuse_type("numbers")
        numbers = as_numbers(cells.array, notation.decimal)
        if arrays.is_text(cells.array) and not self.takes_words:
            problem = "is not a finite number. Mend the cell."
            cells.refuse(numbers.invalid, problem, decimal="decimal= if the decimal mark was misread")
        notation.check_thousands(cells)
        self._check_units(cells, numbers)
        return numbers.values

    def _check_units(self, cells: Cells, numbers: Numbers) -> None:
        has_none = np.ones(len(cells.array), bool)
        if numbers.units is not None:
            has_none = np.asarray(pc.equal(numbers.units, ""))
            is_taken = has_none | np.asarray(pc.equal(numbers.units, self.unit or ""))
            if not self.unit:  # A price is the same number with its currency or without.
                is_taken |= arrays.matches(numbers.units, f"^{CURRENCY}$")
            trained = f"was in {self.unit!r}" if self.unit else "had plain numbers"
            cells.refuse(~is_taken & ~np.isnan(numbers.values), f"has another unit: the training data {trained}.")
        if self.unit == "%":
            # A spreadsheet keeps 10% as 0.1.
            problem = "has no % sign, as the training data had. Write ten percent as 10% or as 0.1."
            cells.refuse(has_none & (abs(numbers.values) > 1), problem)

    def _read_lists(self, cells: Cells, notation: Notation) -> np.ndarray:
        is_gap = np.asarray(cells.array.is_null())
        is_wrong = ~is_gap
        if arrays.is_list(cells.array):
            is_wrong = np.asarray(cells.array.value_lengths().fill_null(self.length)) != self.length
        problem = f"is not a list of {self.length} numbers, as the first cell was. See Dataset.from_sequences."
        cells.refuse(is_wrong, problem)
        values = np.full((len(is_gap), self.width), np.nan)
        values[~is_gap] = as_numbers(cells.array.flatten(), notation.decimal).values.reshape(-1, self.width)
        return values

    def gaps(self, values: np.ndarray) -> np.ndarray:
        return arrays.any_in_row(np.isnan(values))

    def compact(self, values: np.ndarray) -> np.ndarray:
        return values.astype(self.dtype) if self.origin == 0 and values.dtype.kind == "f" else values

    def summarise(self, values: np.ndarray, weights: np.ndarray) -> _Summary:
        if not weights.all():
            values = values[weights > 0]
            weights = weights[weights > 0]
        matrix = values.reshape(len(values), self.width)
        # Values that were narrowed already are known to need no origin.
        samples = [sample_of(entry[:0] if values.dtype == "float32" else entry) for entry in matrix.T]
        is_gap = np.isnan(matrix)
        has_gaps = bool(is_gap.any())
        # Not by `@`, which would start the threads of BLAS for each piece.
        total = np.einsum("r,rn->n", weights, np.where(is_gap, 0, matrix) if has_gaps else matrix)
        weight = np.einsum("r,rn->n", weights, ~is_gap) if has_gaps else np.full(self.width, weights.sum())
        return _Summary(total, weight, samples, has_gaps)

    def fitted(self, summaries: Sequence[_Summary], rules: Rules) -> Self:
        samples = [np.concatenate(parts) for parts in zip(*(summary.samples for summary in summaries), strict=True)]
        origin, dtype = self._origin_and_dtype(samples, rules.dtype)
        fill = None
        if isinstance(rules.missing, Real) and self.role != "target":
            fill = np.full(self.width, float(rules.missing))
        elif rules.fills and self.role != "target":
            total = sum(summary.total for summary in summaries)
            weight = sum(summary.weight for summary in summaries)
            fill = np.divide(total, weight, out=origin.copy(), where=weight > 0) - origin
        has_gaps = any(summary.has_gaps for summary in summaries)
        return replace(
            self,
            dtype=dtype,
            origin=self._as_json(origin) if origin.any() else 0.0,
            fill=None if fill is None else self._as_json(fill),
            flag=rules.missing == "flag" and has_gaps and self.role == "input",
        )

    def _origin_and_dtype(self, samples: list[np.ndarray], dtype: str) -> tuple[np.ndarray, str]:
        origin = np.array([origin_of(sample) if dtype == "float32" else 0.0 for sample in samples])
        if self.role == "input" or not origin.any():
            return origin, dtype
        # Nothing could add a target's origin back to a model's output, so the values stay whole.
        return np.zeros_like(origin), "float64"

    def filled_by(self, missing: float | str | None) -> Self:
        if missing == "drop":
            return replace(self, fill=None)
        return replace(self, fill=float(missing)) if isinstance(missing, Real) and self.role != "target" else self

    @property
    def width(self) -> int:
        return self.length or 1

    @property
    def fills_gaps(self) -> bool:
        return self.fill is not None

    @property
    def has_flag(self) -> bool:
        return self.flag

    def write_features(self, values: np.ndarray, out: np.ndarray) -> None:
        out[:] = self._features(values).reshape(out.shape)

    def as_field(self, values: np.ndarray) -> np.ndarray:
        return self._features(values).astype(self.dtype)

    def _features(self, values: np.ndarray) -> np.ndarray:
        if self.origin != 0:
            values = values - np.asarray(self.origin, "float64")
        return values if self.fill is None else np.where(np.isnan(values), np.asarray(self.fill, "float64"), values)

    @property
    def onnx_unit(self) -> str:
        return "fraction: 0.1 for 10%" if self.unit == "%" else self.unit or "number"

    def to_onnx(self, builder: "Builder") -> tuple["Value", "Value"]:
        value = self._onnx_values(builder.input(self.name, "float64", ["batch", *self._row_shape]))
        is_gap = value.then("IsNaN")
        is_taken = value.then("Abs") <= np.finfo(self.dtype).max
        if self.fills_gaps:
            value = builder.checked(value, is_taken | is_gap, f"Column {self.name!r} has an infinity")
            value = builder.where(is_gap, self.fill, value - self.origin)
        else:
            value = builder.checked(value, is_taken, f"Column {self.name!r} has a gap or an infinity") - self.origin
        if self.length:
            return value, is_gap.astype("int64").reduce("Sum", [1]) > 0
        return value.unsqueeze(1) if self.role == "input" else value, is_gap

    def _onnx_values(self, given: "Value") -> "Value":
        """The inverse of `onnx_input`."""
        return given

    def onnx_input(self, values: np.ndarray) -> np.ndarray:
        return values.astype("float64")

    def made_up(self, rows: int, rng: np.random.Generator) -> np.ndarray:
        usual = np.add(self.origin, np.round(self.fill or 0))
        values = usual + rng.integers(2, size=(rows, *self._row_shape))
        values[(rng.random(rows) < 0.2) & self.fills_gaps] = np.nan
        return values

    @property
    def _row_shape(self) -> tuple[int, ...]:
        return () if self.length is None else (self.length,)

    def _as_json(self, entries: np.ndarray) -> Any:
        return entries.reshape(self._row_shape).tolist()


@dataclass(frozen=True, kw_only=True)
class Integer(Number):
    """A target or a separate field of labels or ids. It keeps every digit, as int64.

    Attributes:
        is_long: Whether some have more digits than float64 holds. An ONNX file then takes int64.
    """

    kind = "integer"
    is_long: bool = False

    def parse(self, cells: Cells, notation: Notation) -> np.ndarray:
        values = super().parse(cells, notation)
        is_gap = np.isnan(values)
        problem = "is not an integer, as all in the training data were. Write one of those with a decimal mark."
        cells.refuse(arrays.any_in_row((values != np.round(values)) & ~is_gap), problem)
        is_long = abs(values) >= EXACT_IN_FLOAT64
        integers = np.where(is_long | is_gap, 0, values).astype("int64")
        if is_long.any():
            # These are read again from their cells, since `values` has lost their last digits.
            rows = arrays.any_in_row(is_long)
            written = cells.array.filter(rows)
            exact = as_integers(written.flatten() if self.length else written, notation.decimal)
            if exact is None:
                cells.refuse(rows, "or a later cell is too long for int64, or is a float that lost its last digits.")
            integers[rows] = np.reshape(np.asarray(exact), integers[rows].shape)
        integers[is_gap] = _INTEGER_GAP
        return integers

    def gaps(self, values: np.ndarray) -> np.ndarray:
        return arrays.any_in_row(values == _INTEGER_GAP)

    def summarise(self, values: np.ndarray, weights: np.ndarray) -> Any:
        return None

    def fitted(self, summaries: Sequence[Any], rules: Rules) -> Self:
        return self.filled_by(rules.missing)

    def filled_by(self, missing: float | str | None) -> Self:
        """Only a whole number can stand for an id."""
        is_fraction = isinstance(missing, Real) and not float(missing).is_integer()
        return super().filled_by("drop" if is_fraction else missing)

    def as_field(self, values: np.ndarray) -> np.ndarray:
        return np.where(values == _INTEGER_GAP, int(self.fill or 0), values)

    def to_onnx(self, builder: "Builder") -> tuple["Value", "Value"]:
        if self.is_long:
            value = builder.input(self.name, "int64", ["batch", *self._row_shape])
            return value, value.equals(_INTEGER_GAP)
        value, is_gap = super().to_onnx(builder)
        is_exact = value.then("Round").equals(value) & (value.then("Abs") < EXACT_IN_FLOAT64)
        return builder.checked(value, is_exact, f"Column {self.name!r} has a fraction or too many digits"), is_gap

    def onnx_input(self, values: np.ndarray) -> np.ndarray:
        return self.as_field(values) if self.is_long else np.where(values == _INTEGER_GAP, np.nan, values)

    def made_up(self, rows: int, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(2, size=(rows, *self._row_shape))
