"""`Dataset`: named fields of rows, and the store that suits their size."""

import copy
import hashlib
import json
import zlib
from collections.abc import Generator, Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any, overload

import numpy as np
import pytensor

from framework._support.arguments import count
from framework.datasets.columns import Columns
from framework.datasets.memory_store import MemoryStore
from framework.datasets.objects import Batches, Examples
from framework.datasets.online_store import OnlineStore
from framework.datasets.order import Window
from framework.datasets.readers import Readers
from framework.datasets.schema import Schema, schema_of, with_class_numbers
from framework.datasets.source import Field, Source, Subset, by_name, numeric_dtype, row_bytes, row_numbers
from framework.datasets.splits import split_rows
from framework.datasets.spool import checked_mem_size, memory_budget
from framework.datasets.stream import Stream
from framework.engine.run.memory import place
from framework.engine.types import Shared


class Dataset(Readers):
    """Named fields with one row per example.

    `Dataset(x, y)` names them "x" and "y"; `Dataset({"tokens": ..., "mask": ...})` names them freely. A field is
    anything with a length and rows: an array, a memory map, an HDF5 dataset. Fields keep their dtypes.

    Args:
        mem_size: Data of up to this many bytes goes in a `MemoryStore`, and more in an `OnlineStore` that keeps to
            this budget. By default, a quarter of the device's free memory.
        static: Arrays with no row per example, such as a lookup table. Every batch gets them whole.
        like: A dataset or a trained model whose `schema` to take. Text labels in "y" become class numbers, named in
            `schema["classes"]`; with `like`, they get the same numbers as there.

    >>> data = Dataset(np.zeros((100, 4), "float32"), np.arange(100) % 2)
    >>> data
    Dataset(100 rows; x: float32 (4,), y: int64 ())
    >>> [len(part) for part in data.split(0.2, stratify="y")]
    [80, 20]
    """

    def __init__(
        self,
        x: Any,
        y: Any = None,
        *,
        mem_size: float | None = None,
        static: Mapping[str, Any] | None = None,
        like: Any = None,
    ) -> None:
        self._mem_size = checked_mem_size(mem_size)
        self._source, self.schema = _source(x, y, schema_of(like))
        self._parent: Dataset | None = None
        if self.size == 0 or not self.fields:
            raise ValueError(f"The dataset is empty: it has 0 rows of the fields {list(self.fields)}.")
        if strange := [name for name in self.fields if not isinstance(name, str)]:
            raise TypeError(f"Fields are named by strings, not by {strange[0]!r}.")
        self.static = {name: self._static(name, values) for name, values in (static or {}).items()}
        self._static_crcs = _crcs([{name: array.get_value(borrow=True) for name, array in self.static.items()}])
        self._checksum: str | None = None

    @property
    def fields(self) -> dict[str, Field]:
        """The dtype and the shape of one row, for each field."""
        return dict(self._source.fields)

    @property
    def size(self) -> int | None:
        """The number of rows, or None for a stream."""
        return self._source.size

    @cached_property
    def store(self) -> MemoryStore | OnlineStore:
        """Where the rows are kept for training. It is made on first use."""
        source = self._source
        if self._parent is not None and isinstance(source, Subset) and isinstance(self._parent.store, MemoryStore):
            return self._parent.store._view(source.index)
        if isinstance(source, Source) and source.size * row_bytes(source.fields) <= memory_budget(self._mem_size):
            return MemoryStore(source, self.static)
        return OnlineStore(source, self.static, self._mem_size)

    def __len__(self) -> int:
        if self.size is None:
            raise TypeError("A stream has no length and no row numbers: its batches can only be read in turn.")
        return self.size

    def __bool__(self) -> bool:
        return True

    def __contains__(self, name: object) -> bool:
        return name in self.fields

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}: {dtype} {shape}" for name, (dtype, shape) in self.fields.items())
        return f"Dataset({'a stream' if self.size is None else f'{self.size} rows'}; {fields})"

    @overload
    def __getitem__(self, key: str) -> np.ndarray: ...
    @overload
    def __getitem__(self, key: int | slice | Sequence[int] | np.ndarray) -> dict[str, np.ndarray]: ...
    def __getitem__(self, key: Any) -> Any:
        """A copy of one whole field (`data["y"]`), or of every field of some rows (`data[:5]`)."""
        if isinstance(key, str):
            if key not in self.fields:
                raise KeyError(f"The dataset has no field {key!r}. Its fields are: {', '.join(self.fields)}.")
            rows, source = np.arange(len(self)), self._current().narrowed(key)
            step = max((8 << 20) // row_bytes(source.fields), 1)
            return np.concatenate([source.read(rows[start : start + step])[key] for start in rows[::step]])
        if isinstance(key, Integral):
            row = int(key) + (len(self) if -len(self) <= int(key) < 0 else 0)
            return {name: values[0] for name, values in self[[row]].items()}
        rows = row_numbers(key, len(self))
        return {name: np.array(values) for name, values in self._current().take(rows).items()}

    def subset(self, rows: slice | Sequence[int] | np.ndarray) -> "Dataset":
        """The dataset of these rows (a slice, row numbers or a boolean mask). Nothing is copied."""
        index = row_numbers(rows, len(self))
        if not index.size:
            raise ValueError(f"The subset is empty: it picks none of the dataset's {len(self)} rows.")
        assert isinstance(self._source, Source)
        part = copy.copy(self)
        vars(part).pop("store", None)
        part._checksum = None
        part._source, part._parent = Subset(self._source, index), self
        return part

    def split(self, *held_out: float, seed: int | None = 0, stratify: str | None = None) -> tuple["Dataset", ...]:
        """Hold out parts, each a fraction or a number of rows, and give `(the rest, *parts)`. Nothing is copied.

        Args:
            seed: Chooses the rows. With None the parts are the last rows, as a time series needs.
            stratify: A field of labels whose classes keep their proportions in every part.
        """
        labels = None if stratify is None else self[stratify]
        return tuple(self.subset(rows) for rows in split_rows(len(self), held_out, seed, labels))

    def batches(self, batch_size: int) -> int | None:
        """The number of batches in an epoch, the short last one included; None for a stream."""
        return None if self.size is None else -(-self.size // batch_size)

    def windows(
        self, batch_size: int, *, seed: int | None, epoch: int = 0, start: int = 0, share: tuple[int, int] = (0, 1)
    ) -> Generator[Window, None, None]:
        """One epoch from batch number `start`, as windows of batches. Close the generator if you leave it early.

        Args:
            seed: With `epoch`, decides the order. With None the rows come as they are stored.
            share: `(rank, count)`: give only that process's part of each batch that divides by `count`.
        """
        if start < 0 or not 0 <= share[0] < share[1]:
            raise ValueError(f"start must be 0 or more and share a rank below a count, not {start} and {share}.")
        return self.store._windows(count(batch_size, "batch_size"), seed, epoch, start, share)

    def shuffling(self, batch_size: int) -> str:
        """How an epoch is shuffled, in words. Two runs that agree on this and on the seed see the same batches."""
        return self.store._shuffling(batch_size)

    @property
    def resumes_exactly(self) -> bool:
        """Whether a run resumed in mid-epoch gets the batches that it would have got."""
        return not isinstance(self._source, Stream) or self._source.repeatable

    def fingerprint(self) -> str:
        """A hash of the size, the fields and a sample of the rows as first given. It is the same in either store."""
        layout = json.dumps([self.size, sorted(self.fields.items())]).encode()
        return hashlib.sha256(layout + self._source.identity()).hexdigest()[:32]

    def checksum(self) -> str:
        """A hash of all the rows and static arrays as first given. It is computed once, and the same in either store.

        Images count by their names, file sizes and labels. Streams and other libraries' objects, which may be slow
        or random, count only by their size and fields.

        >>> x = np.zeros((1000, 4))
        >>> Dataset(x, np.arange(1000) == 500).checksum() == Dataset(x, np.arange(1000) == 501).checksum()
        False
        """
        if self._checksum is None:
            crcs = {}
            if isinstance(self._source, Source):
                rows, step = np.arange(len(self)), max((8 << 20) // row_bytes(self.fields), 1)
                crcs = _crcs(self._source.contents(rows[start : start + step]) for start in rows[::step])
            summary = json.dumps([self.size, self.fields, crcs, self._static_crcs], sort_keys=True)
            self._checksum = hashlib.sha256(summary.encode()).hexdigest()[:32]
        return self._checksum

    def _current(self) -> Source:
        """The rows as they are now: a MemoryStore's may have been replaced. This never makes a store."""
        source, store = self._source, vars(self).get("store")
        assert isinstance(source, Source)
        if isinstance(store, MemoryStore):
            return store._as_source()
        if self._parent is not None and isinstance(source, Subset):
            return Subset(self._parent._current(), source.index)
        return source

    def _static(self, name: str, values: Any) -> Shared:
        if name in self.fields:
            raise ValueError(f"{name!r} names both a field and a static array. Rename one.")
        array = np.asarray(values)
        array = array.astype(numeric_dtype(name, array.dtype))
        return pytensor.shared(place(array), name=name, borrow=True, shape=array.shape)


def _crcs(pieces: Iterable[Mapping[str, np.ndarray]]) -> dict[str, int]:
    """The CRC-32 of each name's bytes, which does not depend on where they were cut into pieces."""
    crcs: dict[str, int] = {}
    for piece in pieces:
        for name, values in piece.items():
            crcs[name] = zlib.crc32(np.ascontiguousarray(values).data, crcs.get(name, 0))
    return crcs


def _source(x: Any, y: Any, schema: Schema | None) -> tuple[Source | Stream, Schema | None]:
    if isinstance(x, Source | Stream):
        return x, schema
    if hasattr(x, "iloc") and hasattr(x, "columns") and isinstance(y, str):
        raise TypeError(f"To take the column {y!r} as the target, use Dataset.from_frame(frame, target={y!r}).")
    is_field = hasattr(x, "__array__") or hasattr(x, "dtype") or isinstance(x, str | bytes | range | Mapping)
    if y is None and not is_field:
        if hasattr(x, "get_batch"):
            return Batches(x, None), schema
        # PyTorch's IterableDataset inherits a __getitem__ that only raises, but it has no length.
        if hasattr(x, "__len__") and hasattr(x, "__getitem__"):
            if not isinstance(x, list | tuple) or (x and isinstance(x[0], Mapping)):
                return Examples(x, None), schema
        elif isinstance(x, Iterable) or callable(x):
            return Stream(x, None, (), repeatable=False), schema
    fields, schema = with_class_numbers(by_name(x, y), schema)
    return Columns(fields), schema
