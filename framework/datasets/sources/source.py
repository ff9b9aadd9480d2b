"""What the stores read from: named fields of rows, whatever holds them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from framework.datasets.schema import Schema

Batch = dict[str, np.ndarray]  # Some rows of each field.

_PIECE_BYTES = 4 << 20
_SAMPLE_ROWS = 512  # that are read twice, to see which fields are random


class Field(NamedTuple):
    """The type of one row of a field.

    Attributes:
        dtype: The name of a NumPy dtype.
        shape: The shape of one row. An axis is None only where it varies between a stream's batches.

    >>> from framework import Dataset
    >>> Dataset(np.zeros((100, 28, 28), "uint8")).fields["x"]
    Field(dtype='uint8', shape=(28, 28))
    """

    dtype: str
    shape: tuple[int | None, ...]


class ShapeError(ValueError):
    """Rows have another shape than their field."""


class Source(ABC):
    """`size` rows of `fields`, read on request. A subclass sets those two and has a `read`; the rest is optional."""

    fields: dict[str, Field]
    size: int
    # What was learned in turning the data into numbers.
    schema: Schema | None = None
    # How many neighbouring rows to read together, or None where random reads are cheap.
    block: int | None = None
    # False where a row may differ from one reading to the next, so that no copy may stand in for the source.
    repeatable = True
    # How much more memory a copy of the rows takes than the source does, because its rows overlap.
    overlap_bytes = 0
    # The fields that the source pads to the length of its field "mask".
    padded_fields: Sequence[str] = ()

    @abstractmethod
    def read(self, rows: np.ndarray) -> Batch:
        """The rows with these numbers, which are in range, ascending and distinct. There is at least one."""

    def narrowed(self, *names: str) -> "Source":
        """A source with these fields and as few others as it can manage, so that labels can be had without images."""
        return self

    def fitted_to(self, rows: np.ndarray) -> "Source":
        """The same rows, with a `schema` that has been learned from these alone. `split` and `folds` ask for it."""
        return self

    def encoded_by(self, schema: Schema) -> "Source":
        """The same rows with the numbers that another schema gives them, if the source can tell; else itself."""
        return self

    def target_times(self) -> tuple[np.ndarray, np.ndarray] | None:
        """For windows of series, the times of each row's first and last target, by which they are split."""
        return None

    def take(self, rows: np.ndarray) -> Batch:
        """The rows with these numbers, in any order and with repeats."""
        if not rows.size:
            return allocate(self.fields, 0)
        if (rows[1:] > rows[:-1]).all():
            return self.read(rows)
        distinct, positions = np.unique(rows, return_inverse=True)
        return {name: values[positions] for name, values in self.read(distinct).items()}

    def read_field(self, name: str) -> np.ndarray:
        """A copy of one whole field."""
        source = self.narrowed(name)
        values = allocate({name: self.fields[name]}, self.size)[name]
        for rows in source.pieces():
            values[rows[0] : rows[-1] + 1] = source.read(rows)[name]
        return values

    def pieces(self) -> Iterator[np.ndarray]:
        """All the row numbers, in runs that are a few megabytes to read."""
        length = piece_rows(self.fields)
        for start in range(0, self.size, length):
            yield np.arange(start, min(start + length, self.size))

    @cached_property
    def random_fields(self) -> frozenset[str]:
        """The fields that are seen to differ between readings of the same rows, as augmented ones do."""
        if self.repeatable:
            return frozenset()
        sample = np.unique(np.linspace(0, self.size - 1, _SAMPLE_ROWS).astype(np.int64))
        # A small dataset is read more often, so that a rare augmentation shows in it too.
        repeats = _SAMPLE_ROWS // len(sample)
        differing = set()
        for rows in np.array_split(sample, math.ceil(len(sample) / piece_rows(self.fields))):
            first = self.read(rows)
            for _ in range(repeats):
                again = self.read(rows)
                differing |= {name for name in first if first[name].tobytes() != again[name].tobytes()}
        return frozenset(differing)


class Subset(Source):
    """The rows `index` of another source. Nothing is ever fitted to the rows of one that `is_held_out`."""

    def __init__(self, whole: Source, index: np.ndarray, *, is_held_out: bool = False) -> None:
        self.whole = whole
        self.index = index
        self.is_held_out = is_held_out
        self.size = len(index)
        self.fields = whole.fields
        self.schema = whole.schema
        self.block = whole.block
        self.repeatable = whole.repeatable
        self.overlap_bytes = whole.overlap_bytes * self.size // whole.size
        self.padded_fields = whole.padded_fields

    def read(self, rows: np.ndarray) -> Batch:
        return self.whole.take(self.index[rows])

    def narrowed(self, *names: str) -> Source:
        return Subset(self.whole.narrowed(*names), self.index)

    def fitted_to(self, rows: np.ndarray) -> Source:
        if self.is_held_out:
            return self
        fitted = self.whole.fitted_to(self.index[rows])
        return self if fitted is self.whole else Subset(fitted, self.index)

    def encoded_by(self, schema: Schema) -> Source:
        encoded = self.whole.encoded_by(schema)
        return self if encoded is self.whole else Subset(encoded, self.index)

    def target_times(self) -> tuple[np.ndarray, np.ndarray] | None:
        times = self.whole.target_times()
        return None if times is None else (times[0][self.index], times[1][self.index])


def row_bytes(fields: Mapping[str, Field]) -> int:
    """The bytes in a row, and at least 1. An axis that varies counts as 1."""
    total = 0
    for dtype, shape in fields.values():
        total += np.dtype(dtype).itemsize * math.prod(axis or 1 for axis in shape)
    return max(total, 1)


def piece_rows(fields: Mapping[str, Field]) -> int:
    """How many rows to read at a time, where reading all at once would take too much memory."""
    return max(_PIECE_BYTES // row_bytes(fields), 1)


def allocate(fields: Mapping[str, Field], rows: int) -> Batch:
    """So many rows of zeros."""
    return {name: np.zeros((rows, *(n or 0 for n in shape)), dtype) for name, (dtype, shape) in fields.items()}


def field_of(name: str, rows: np.ndarray) -> Field:
    """The field that has these rows, in this machine's byte order, if a model can take it."""
    dtype = np.dtype(rows.dtype)
    if dtype.kind not in "biufc":
        kind = "text" if dtype.kind in "SUT" else dtype
        raise TypeError(f"Field {name!r} holds {kind}, not numbers. Convert it to numbers or leave it out.")
    return Field(dtype.name, tuple(rows.shape[1:]))


def conform(name: str, rows: ArrayLike, field: Field, where: str) -> np.ndarray:
    """`rows` as an array of the field's type. Only floats may be rounded on the way."""
    array = np.asarray(rows)
    shape = array.shape[1:]
    if array.dtype == field.dtype and shape == field.shape:
        return array
    field_of(name, array)  # It refuses text.
    if len(shape) != len(field.shape) or any(n not in (None, m) for n, m in zip(field.shape, shape, strict=True)):
        raise ShapeError(f"{where}: field {name!r} has rows of shape {shape}, but they must have shape {field.shape}.")
    may_round = np.dtype(field.dtype).kind == "f" and array.dtype.kind != "c"
    if array.dtype == field.dtype or may_round:
        return array.astype(field.dtype, copy=False)
    with np.errstate(invalid="ignore"):
        cast = array.astype(field.dtype)
    if (changed := cast != array).any():
        raise ValueError(
            f"{where}: field {name!r} is {field.dtype} and cannot hold {array[changed][0]}. "
            "Give the field one dtype that holds all its values, from the first row on."
        )
    return cast


def common_length(lengths: Mapping[str, int], where: str = "") -> int:
    """The one length that all fields have."""
    if len(set(lengths.values())) > 1:
        listing = ", ".join(f"{name!r} has {length}" for name, length in lengths.items())
        raise ValueError(f"{where}Every field needs one row per example, but their lengths differ: {listing}.")
    return next(iter(lengths.values()), 0)


def row_numbers(rows: slice | ArrayLike, size: int) -> np.ndarray:
    """A slice, a boolean mask or a list of row numbers, as checked row numbers."""
    if isinstance(rows, slice):
        return np.arange(*rows.indices(size))
    numbers = np.asarray(rows)
    if numbers.dtype == bool and numbers.shape == (size,):
        return np.flatnonzero(numbers)
    if numbers.ndim != 1 or (numbers.size and numbers.dtype.kind not in "iu"):
        given = f"{numbers.dtype} of shape {numbers.shape}"
        raise TypeError(f"Choose rows by a slice, a list of integers or {size} booleans, not {given}.")
    if (outside := (numbers < 0) | (numbers >= size)).any():
        raise IndexError(f"There is no row {numbers[outside][0]}: the dataset has rows 0 to {size - 1}.")
    return numbers.astype(np.int64)
