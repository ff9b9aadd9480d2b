"""What the stores read from: named fields of rows, whatever holds them."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

Batch = dict[str, np.ndarray]  # Some rows of each field.

_PIECE_BYTES = 4 << 20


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
    """`size` rows of `fields`, read on request."""

    fields: dict[str, Field]
    size: int
    block: int | None = None  # How many neighbouring rows to read together; None where random reads are cheap.
    repeatable = True  # False where a row may differ each time that it is read, so that no hash may depend on it.

    @abstractmethod
    def read(self, rows: np.ndarray) -> Batch:
        """The rows with these numbers, which are in range, ascending and distinct. There is at least one."""

    def take(self, rows: np.ndarray) -> Batch:
        """The rows with these numbers, in any order and with repeats."""
        if not rows.size:
            return allocate(self.fields, 0)
        if (rows[1:] > rows[:-1]).all():
            return self.read(rows)
        distinct, positions = np.unique(rows, return_inverse=True)
        return {name: values[positions] for name, values in self.read(distinct).items()}

    def narrowed(self, name: str) -> "Source":
        """A source with this field and as few others as it can manage, so that labels can be had without images."""
        return self

    def identity(self) -> bytes:
        """What stands for this source in a fingerprint: by default eight runs of eight rows, spread evenly."""
        starts = np.linspace(0, max(self.size - 8, 0), 8).astype(np.int64)
        rows = np.unique((starts[:, None] + np.arange(8)).clip(max=self.size - 1))
        sample = self.read(rows) if self.repeatable else {}
        return b"".join(hashlib.sha256(sample[name].tobytes()).digest() for name in sorted(sample))

    def contents(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Arrays that stand for these rows in a checksum: by default the rows themselves."""
        return self.take(rows) if self.repeatable else {"rows": rows}


class Subset(Source):
    """Some rows of another source."""

    def __init__(self, whole: Source, index: np.ndarray) -> None:
        self.whole, self.index = whole, index
        self.fields, self.size, self.block = whole.fields, len(index), whole.block

    def read(self, rows: np.ndarray) -> Batch:
        return self.whole.take(self.index[rows])

    def narrowed(self, name: str) -> Source:
        return Subset(self.whole.narrowed(name), self.index)

    def identity(self) -> bytes:
        return self.whole.identity() + hashlib.sha256(self.index.tobytes()).digest()

    def contents(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return self.whole.contents(self.index[rows])


def row_bytes(fields: Mapping[str, Field]) -> int:
    sizes = (np.dtype(dtype).itemsize * math.prod(axis or 1 for axis in shape) for dtype, shape in fields.values())
    return max(sum(sizes), 1)


def piece_rows(fields: Mapping[str, Field]) -> int:
    """How many rows to read at a time, where reading all at once would take too much memory."""
    return max(_PIECE_BYTES // row_bytes(fields), 1)


def allocate(fields: Mapping[str, Field], rows: int) -> Batch:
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
    if array.dtype == field.dtype or (np.dtype(field.dtype).kind == "f" and array.dtype.kind != "c"):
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
