"""What the stores read from: named fields of rows, whatever holds them."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np


class Field(NamedTuple):
    """The type of one row of a field. An axis is None only where it varies between a stream's batches."""

    dtype: str
    shape: tuple[int | None, ...]


class Source(ABC):
    """`size` rows of `fields`, read on request."""

    fields: dict[str, Field]
    size: int
    block: int | None = None  # How many neighbouring rows to read together; None where random reads are cheap.

    @abstractmethod
    def read(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """The rows with these numbers, which are in range, ascending and distinct. There is at least one."""

    def take(self, rows: np.ndarray) -> dict[str, np.ndarray]:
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
        """Bytes that differ for different data: by default eight runs of eight rows, spread over the source."""
        starts = np.linspace(0, max(self.size - 8, 0), 8).astype(np.int64)
        rows = np.unique((starts[:, None] + np.arange(8)).clip(max=self.size - 1))
        sample = self.read(rows)
        return b"".join(hashlib.sha256(sample[name].tobytes()).digest() for name in sorted(sample))

    def contents(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Arrays that stand for these rows in a checksum: the rows themselves, unless reading is slow or random."""
        return self.take(rows)


class Subset(Source):
    """Some rows of another source."""

    def __init__(self, whole: Source, index: np.ndarray) -> None:
        self.whole, self.index = whole, index
        self.fields, self.size, self.block = whole.fields, len(index), whole.block

    def read(self, rows: np.ndarray) -> dict[str, np.ndarray]:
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


def allocate(fields: Mapping[str, Field], rows: int) -> dict[str, np.ndarray]:
    return {name: np.zeros((rows, *(n or 0 for n in shape)), dtype) for name, (dtype, shape) in fields.items()}


def numeric_dtype(name: str, dtype: Any) -> str:
    """The name of `dtype` in this machine's byte order, if it is one that a model can take."""
    dtype = np.dtype(dtype)
    if dtype.kind not in "biufc":
        raise TypeError(
            f"Field {name!r} holds {'text' if dtype.kind in 'SUT' else dtype}, not numbers. "
            "Convert it to numbers or leave it out."
        )
    return dtype.name


def conform(name: str, values: Any, field: Field, where: str) -> np.ndarray:
    """`values`, which are rows, as an array of the field's type. Only floats may be rounded on the way."""
    array = np.asarray(values)
    numeric_dtype(name, array.dtype)
    shape = array.shape[1:]
    if len(shape) != len(field.shape) or any(n not in (None, m) for n, m in zip(field.shape, shape, strict=True)):
        raise ValueError(f"{where}: field {name!r} has rows of shape {shape}, but they must have shape {field.shape}.")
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


def row_numbers(rows: Any, size: int) -> np.ndarray:
    """A slice, a boolean mask or a list of row numbers, as checked row numbers."""
    if isinstance(rows, slice):
        return np.arange(*rows.indices(size))
    numbers = np.asarray(rows)
    if numbers.dtype == bool and numbers.shape == (size,):
        return np.flatnonzero(numbers)
    if numbers.ndim != 1 or (numbers.size and numbers.dtype.kind not in "iu"):
        raise TypeError(
            f"Choose rows by a slice, a list of integers or {size} booleans, "
            f"not {numbers.dtype} of shape {numbers.shape}."
        )
    if (outside := (numbers < 0) | (numbers >= size)).any():
        raise IndexError(f"There is no row {numbers[outside][0]}: the dataset has rows 0 to {size - 1}.")
    return numbers.astype(np.int64)


def by_name(x: Any, y: Any) -> dict[str, Any]:
    """The fields that the arguments `(x, y)` or `(dict,)` stand for."""
    if not isinstance(x, Mapping):
        return {"x": x} if y is None else {"x": x, "y": y}
    if y is not None:
        raise TypeError("With a dict of fields, put the targets in the dict too, under 'y'.")
    return dict(x)
