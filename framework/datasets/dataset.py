"""`Dataset`: named fields of rows, their parts, and an epoch of their batches."""

import copy
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from functools import cached_property
from numbers import Integral
from typing import Any, overload

import numpy as np
import pytensor
from numpy.typing import ArrayLike

from framework._support.arguments import count
from framework._support.keywords import explain_keywords
from framework._support.views import html_table, shown
from framework.datasets import hashing
from framework.datasets.batching import Batching
from framework.datasets.readers import Readers
from framework.datasets.schema import Like, schema_of
from framework.datasets.sources.choosing import source_of
from framework.datasets.sources.columns import Column
from framework.datasets.sources.files import memory_budget
from framework.datasets.sources.source import Batch, Field, Source, Subset, field_of, row_numbers
from framework.datasets.sources.stream import NO_ROW_NUMBERS, Stream
from framework.datasets.sources.texts import NOT_NUMBERS
from framework.datasets.splits import fold_numbers, folds_in_time, split_in_time, split_rows
from framework.datasets.stores import Epoch, MemoryStore, OnlineStore, Window, choose_store
from framework.datasets.tables.readers import TableReaders
from framework.engine import Shared, place

RowChoice = slice | Sequence[int] | np.ndarray


@explain_keywords
class Dataset(Readers, TableReaders):
    """Named fields with one row per example.

    A field is anything with a length and rows: an array, a memory map, an HDF5 dataset. Fields keep their dtypes.

    A dataset has three parts. Its `source` gives the rows, its `store` keeps them for training, and its `batching`
    says how they are grouped into batches.

    Args:
        x: The field "x", or a dict of fields by name. Alone, it may also be what `from_rows` or `from_stream` takes.
            It may hold strings, or pairs of them, for a model that has a tokenizer.
        y: The field "y". Text labels become class numbers, which `schema["classes"]` names.
        mem_size: Data of up to this many bytes goes in a `MemoryStore`, and more in an `OnlineStore` that keeps to
            this budget. By default, a quarter of the device's free memory.
        static: Arrays with no row per example, such as a lookup table. Every batch gets them whole.
        like: A dataset or a trained model whose `schema` to take, so that text labels get the same numbers as there,
            and a frame's columns the same order.

    >>> data = Dataset(np.zeros((100, 4), "float32"), np.arange(100) % 2)
    >>> data
    Dataset(100 rows; x: float32 (4,), y: int64 ())
    >>> data[:3]["y"]
    array([0, 1, 0])
    """

    # The last that `encoded_like` gave, so that scoring at each epoch finds its store again.
    _encoded: "Dataset | None" = None
    # For the tokens that a Trainer has made: the dataset of their texts, and the model that read them.
    tokenized_from: "tuple[Dataset, Any] | None" = None

    def __init__(
        self,
        x: Column,
        y: Column = None,
        *,
        mem_size: float | None = None,
        static: Mapping[str, ArrayLike] | None = None,
        like: Like = None,
    ) -> None:
        memory_budget(mem_size)  # A bad value is refused now, and not when the store is made.
        like = schema_of(like)
        source = source_of(x, y, like)
        _check_fields(source, static or {})
        self.source = source
        self.schema = source.schema or like
        self.static = {name: _static_variable(name, values) for name, values in (static or {}).items()}
        self._first_static_crcs = hashing.crcs_of_variables(self.static)  # Old checkpoints know the data by these.
        self.batching = Batching()
        self._mem_size = mem_size
        # The dataset that this one was made from, whose store it shares if it can.
        self._parent: Dataset | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "batching" not in state:
            from framework._migrations.datasets import dataset_state

            state = dataset_state(state)
        vars(self).update(state)

    # What it holds

    @property
    def fields(self) -> dict[str, Field]:
        """The dtype and the shape of one row, for each field.

        >>> Dataset(np.zeros((5, 3))).fields
        {'x': Field(dtype='float64', shape=(3,))}
        """
        return self.batching.fields(self.source.fields)

    @property
    def size(self) -> int | None:
        """The number of rows, or None for a stream.

        >>> Dataset(np.zeros((5, 3))).size
        5
        """
        return self.source.size

    @property
    def has_text(self) -> bool:
        """Whether the field "x" holds strings, or pairs of them.

        >>> Dataset(["good", "bad"], [1, 0]).has_text
        True
        """
        return "x" in self.source.fields and self.source.fields["x"].dtype == "object"

    @cached_property
    def store(self) -> MemoryStore | OnlineStore:
        """Where the rows are kept for training. `mem_size` chooses it on first use.

        >>> type(Dataset(np.zeros((5, 3)), mem_size=100).store).__name__
        'OnlineStore'
        """
        if self.has_text:
            raise TypeError(NOT_NUMBERS)
        if self._parent is not None:
            whole = self._parent.store
            if self.source is self._parent.source:
                return whole
            if isinstance(whole, MemoryStore) and isinstance(self.source, Subset):
                return whole.subset(self.source.index)
        return choose_store(self.source, self.static, self._mem_size)

    def variables(self) -> dict[str, Shared]:
        """The shared variables whose values a program can replace: the static arrays, and the fields in memory."""
        fields = self.store.variables if isinstance(self.store, MemoryStore) else {}
        return self.batching.variables(fields) | self.static

    def checksum(self) -> str:
        """Hash the size, the fields, every row and the static arrays, as they are now. Each call reads all the rows.

        A field that comes out differently at each reading, as augmented pictures do, counts only by its type. So do
        the fields of a stream, which may never end.

        Returns:
            32 hexadecimal digits, which are the same in either store.

        >>> x = np.zeros((1000, 4))
        >>> Dataset(x, np.arange(1000) == 500).checksum() == Dataset(x, np.arange(1000) == 501).checksum()
        False
        """
        rows = {} if self.size is None else hashing.crcs_of_rows(self._current())
        static = hashing.crcs_of_variables(self.static)
        return hashing.digest(self.size, self.source.fields, rows, static, self.batching.checksums())

    def __len__(self) -> int:
        if self.size is None:
            raise TypeError(NO_ROW_NUMBERS)
        return self.size

    def __bool__(self) -> bool:
        return True

    def __contains__(self, name: object) -> bool:
        return name in self.fields

    def __repr__(self) -> str:
        rows = "a stream" if self.size is None else f"{self.size} rows"
        fields = ", ".join(f"{name}: {dtype} {shape}" for name, (dtype, shape) in self.fields.items())
        return f"Dataset({rows}; {fields})"

    def _repr_html_(self) -> str:
        cells = [("Field", "Type", "Shape of a row")]
        cells += [(name, str(dtype), str(shape)) for name, (dtype, shape) in self.fields.items()]
        rows = "A stream" if self.size is None else f"{self.size:,} rows"
        schema = self.schema or {}
        named = [f"{key}: {shown(schema[key])}" for key in ("columns", "classes") if schema.get(key)]
        return html_table(cells, "; ".join([rows, *named]))

    @overload
    def __getitem__(self, key: str) -> np.ndarray: ...
    @overload
    def __getitem__(self, key: int | RowChoice) -> Batch: ...
    def __getitem__(self, key: Any) -> np.ndarray | Batch:
        """A copy of one whole field (`data["y"]`), or of every field of some rows (`data[:5]`)."""
        if isinstance(key, str):
            if key in self.source.fields:
                return self._current().read_field(key)
            if key in self.fields:
                return self.batching.read_field(key)
            raise KeyError(f"The dataset has no field {key!r}. Its fields are: {', '.join(self.fields)}.")
        size = len(self)
        if isinstance(key, Integral):
            row = int(key) + size if -size <= int(key) < 0 else int(key)
            return {name: values[0] for name, values in self[[row]].items()}
        self.batching.require_row_numbers()
        batch = self._current().take(row_numbers(key, size))
        return {name: np.array(values) for name, values in batch.items()}

    def _current(self) -> Source:
        """The rows as they are now, since those in a `MemoryStore` may have been replaced. This makes no store."""
        if isinstance(self.source, Stream):
            raise TypeError(NO_ROW_NUMBERS)
        if "store" in vars(self):
            return self.store.as_source()
        if self._parent is None:
            return self.source
        if self.source is self._parent.source:
            return self._parent._current()
        assert isinstance(self.source, Subset)
        return Subset(self._parent._current(), self.source.index)

    # Its parts

    def subset(self, rows: RowChoice) -> "Dataset":
        """Pick some rows. Nothing is copied.

        Args:
            rows: A slice, row numbers or a boolean mask.

        Returns:
            The dataset of those rows, in that order.

        >>> Dataset(np.arange(10, 20)).subset([3, 0])["x"]
        array([13, 10])
        """
        return self._part(rows, is_held_out=False)

    def split(
        self, *held_out: float, seed: int | None = 0, stratify: str | None = None, groups: str | ArrayLike | None = None
    ) -> tuple["Dataset", ...]:
        """Hold out parts of the data. Whatever a reader learned from a table is learned again from the rest alone.

        Windows from `from_series` are divided in time, whatever the seed, unless `groups` is given.

        Args:
            held_out: The size of each part: a fraction, or a number of rows.
            seed: Chooses the rows. With None the parts are the last rows, as a time series needs.
            stratify: A field of labels whose classes keep their proportions in every part.
            groups: A field, or an array with a value for each row. Rows with the same value stay in one part, so
                sizes and proportions are only as near as whole groups allow.

        Returns:
            The remaining rows, and then each held-out part.

        >>> data = Dataset(np.zeros((100, 4)), np.arange(100) % 2)
        >>> [len(part) for part in data.split(0.2, 10, stratify="y")]
        [70, 20, 10]
        """
        if times := self._target_times(stratify, groups):
            training, *others = split_in_time(*times, held_out)
        else:
            training, *others = split_rows(len(self), held_out, seed, *self._labels_and_groups(stratify, groups))
        return self._divided(training, others)

    def folds(
        self, k: int, *, seed: int | None = 0, stratify: str | None = None, groups: str | ArrayLike | None = None
    ) -> list[tuple["Dataset", "Dataset"]]:
        """Divide the data for cross-validation. Whatever a reader learned from a table is learned again for each fold.

        Windows from `from_series` are divided in time, unless `groups` is given: each `train` is all that came before
        its `valid`.

        Args:
            k: The number of folds.
            seed: Chooses the rows. With None each fold is a run of neighbouring rows.
            stratify: A field of labels whose classes keep their proportions in every fold.
            groups: A field, or an array with a value for each row. Rows with the same value stay in one fold.

        Returns:
            `k` pairs `(train, valid)`. Every row is in one `valid`, and in the `train` of all the other pairs.

        >>> [valid["x"].tolist() for train, valid in Dataset(np.arange(5)).folds(2, seed=None)]
        [[0, 1, 2], [3, 4]]
        """
        if times := self._target_times(stratify, groups):
            pairs = (self._divided(before, [period]) for before, period in folds_in_time(*times, k))
        else:
            numbers = fold_numbers(len(self), k, seed, *self._labels_and_groups(stratify, groups))
            pairs = (self._divided(np.flatnonzero(numbers != fold), [numbers == fold]) for fold in range(k))
        return [(train, valid) for train, valid in pairs]

    def _target_times(
        self, stratify: str | None, groups: str | ArrayLike | None
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """What to divide the rows by, if they are windows of series and no groups are asked for."""
        times = self.source.target_times() if groups is None and isinstance(self.source, Source) else None
        if times and stratify is not None:
            raise ValueError("Windows of series are divided in time. Leave out stratify=, or add groups='series'.")
        return times

    def _labels_and_groups(
        self, stratify: str | None, groups: str | ArrayLike | None
    ) -> tuple[np.ndarray | None, ArrayLike | None]:
        labels = None if stratify is None else self[stratify]
        return labels, self[groups] if isinstance(groups, str) else groups

    def _divided(self, training: np.ndarray, held_out: list[np.ndarray]) -> tuple["Dataset", ...]:
        """The training part and the held-out parts, all encoded by what was learned from the training part."""
        whole = self._fitted_to(training)
        return whole.subset(training), *(whole._part(rows, is_held_out=True) for rows in held_out)

    def _fitted_to(self, rows: np.ndarray) -> "Dataset":
        """The same rows, from a source that has learned only from these."""
        self.batching.require_row_numbers()
        assert isinstance(self.source, Source)
        source = self.source.fitted_to(rows)
        if source is self.source:
            return self
        fitted = self._derived(source, self.batching.for_other_rows())
        fitted._parent = None  # Its numbers are no longer this dataset's.
        fitted.schema = source.schema
        if replaced := self._replaced_fields():
            fitted.store = MemoryStore(source, self.static)
            fitted.store.replace(**{name: self[name] for name in replaced})
        return fitted

    def encoded_like(self, like: Like) -> "Dataset":
        """Give a table's rows the features that the training data would, as if they had been read with `like=`.

        `predict` and a Trainer's scoring do this by themselves. So a model that was trained on a part of a table
        takes the whole table too, although that has other means and more categories.

        Args:
            like: A dataset, a model or a schema.

        Returns:
            A dataset of the same rows. It is this one unless both are tables with the same columns and classes.

        >>> whole = Dataset.from_frame({"size": [1, None, 7]}, missing="mean")
        >>> train, _ = whole.split(1, seed=None)
        >>> whole["x"].tolist(), whole.encoded_like(train)["x"].tolist()
        ([[1.0], [4.0], [7.0]], [[1.0], [1.0], [7.0]])
        """
        schema = like if isinstance(like, dict) else schema_of(like)
        if schema is None or schema == self.schema or not isinstance(self.source, Source) or self._replaced_fields():
            return self
        if self._encoded is None or self._encoded.schema != schema:
            source = self.source.encoded_by(copy.deepcopy(schema))
            if source is self.source:
                return self
            self._encoded = self._derived(source, self.batching)
            self._encoded._parent = None
            self._encoded.schema = source.schema
        return self._encoded

    def _replaced_fields(self) -> set[str]:
        store = vars(self).get("store")
        if isinstance(store, MemoryStore):
            return store.replaced - self.static.keys()
        return set() if self._parent is None else self._parent._replaced_fields()

    def _part(self, rows: RowChoice, *, is_held_out: bool) -> "Dataset":
        self.batching.require_row_numbers()
        index = row_numbers(rows, len(self))
        if not index.size:
            raise ValueError(f"The subset is empty: it picks none of the dataset's {len(self)} rows.")
        assert isinstance(self.source, Source)
        return self._derived(Subset(self.source, index, is_held_out=is_held_out), self.batching.for_other_rows())

    def _derived(self, source: Source | Stream, batching: Batching) -> "Dataset":
        """A dataset of these rows or of a subset of them, with the same schema and static arrays."""
        derived = copy.copy(self)
        vars(derived).pop("store", None)
        vars(derived).pop("_encoded", None)
        vars(derived).pop("tokenized_from", None)
        derived.source = source
        derived.batching = batching
        derived._parent = self
        return derived

    # Its batches

    def batches(self, batch_size: int) -> int | None:
        """Count the batches in an epoch.

        Args:
            batch_size: The rows in a batch.

        Returns:
            Their number, the short last one included; None for a stream.

        >>> Dataset(np.zeros(10)).batches(4)
        3
        """
        if self.size is None:
            return None
        return self.batching.batches(self.size, batch_size)

    def rows_per_epoch(self, batch_size: int) -> int:
        """Count the rows in an epoch. For data from `together`, those of all the datasets count, repeats too.

        Args:
            batch_size: The rows in a batch.
        """
        return self.batching.rows_per_epoch(len(self), batch_size)

    def windows(
        self, batch_size: int, *, seed: int | None, epoch: int = 0, start: int = 0, share: tuple[int, int] = (0, 1)
    ) -> Generator[Window, None, None]:
        """Give one epoch's batches, as a Trainer gets them.

        Args:
            batch_size: The rows in a batch.
            seed: With `epoch`, decides the order. With None the rows come as they are stored.
            epoch: The epoch's number, counted from 0.
            start: The number of the first batch to give.
            share: `(rank, count)`: give only that process's part of each batch that divides by `count`.

        Returns:
            A generator of windows, each of equally long batches. Close it if you leave it early.

        >>> [window.rows.tolist() for window in Dataset(np.zeros(5)).windows(2, seed=None)]
        [[[0, 1], [2, 3]], [[4]]]
        """
        rank, processes = share
        if start < 0 or not 0 <= rank < processes:
            raise ValueError(f"start must be 0 or more and share a rank below a count, not {start} and {share}.")
        wanted = Epoch(count(batch_size, "batch_size"), seed, number=epoch, start=start, rank=rank, processes=processes)
        return self.batching.windows(self.store, wanted)

    def in_stored_order(self, batch_size: int) -> Generator[tuple[Batch, np.ndarray], None, None]:
        """Give each row once, in order and with all of its padding, however the dataset is batched for training.

        Args:
            batch_size: The rows in a batch.

        Returns:
            A generator of batches, each with the numbers of its rows. Close it if you leave it early.
        """
        with closing(self.store.windows(Epoch(count(batch_size, "batch_size"), seed=None))) as windows:
            for window in windows:
                for rows, numbers in zip(window.rows, window.source_rows, strict=True):
                    batch = {name: values[rows] for name, values in window.data.items()}
                    yield batch | self.batching.beside(numbers), numbers

    def window_of(self, batch: Batch) -> Window:
        """Make a window of one batch.

        Args:
            batch: Arrays for some or all of this dataset's fields.
        """
        return self.batching.window_of(batch)

    def shuffling(self, batch_size: int) -> str:
        """Say how an epoch is shuffled. Two runs that agree on this and on the seed see the same batches.

        Args:
            batch_size: The rows in a batch.

        Returns:
            "exact", "none" for a stream of batches, or a phrase with the sizes of a partial shuffle.

        >>> Dataset(np.zeros(10)).shuffling(4)
        'exact'
        """
        return self.batching.shuffling(self.store, batch_size)

    @property
    def resumes_exactly(self) -> bool:
        """Whether a run resumed in mid-epoch gets the batches that it would have got.

        >>> Dataset(np.zeros(5)).resumes_exactly, Dataset.from_stream([np.zeros(5)]).resumes_exactly
        (True, False)
        """
        if isinstance(self.source, Stream):
            return self.source.repeatable
        return not self.source.random_fields and self.batching.resumes_exactly()

    @property
    def is_on_device(self) -> bool:
        """Whether every window of every epoch takes its rows from the same arrays, which stay on the device."""
        return self.batching.is_on_device(self.store)

    @property
    def own_batch_size(self) -> int | None:
        """For a stream of ready batches, the rows in its first. Otherwise None: the Trainer's `batch_size` applies."""
        if isinstance(self.source, Stream) and not self.source.single:
            return self.source.batch_rows
        return None


def batched_by(batching: Batching, data: Dataset) -> Dataset:
    """A dataset with the rows and the store of `data`, and another policy for its batches."""
    return data._derived(data.source, batching)


def require_plain(data: object, what: str) -> None:
    """Refuse what cannot be given another policy for its batches. `what` names it in the error."""
    if not isinstance(data, Dataset):
        raise TypeError(f"{what} must be a Dataset, not {type(data).__name__}. Wrap arrays in Dataset(x, y).")
    if data.size is None or type(data.batching) is not Batching:
        raise ValueError(
            f"{what} must have rows by number, so it cannot be a stream or come from together or by_length."
        )


def _check_fields(source: Source | Stream, static: Mapping[str, ArrayLike]) -> None:
    if source.size == 0 or not source.fields:
        raise ValueError(f"The dataset is empty: it has 0 rows of the fields {list(source.fields)}.")
    for name in source.fields:
        if not isinstance(name, str):
            raise TypeError(f"Fields are named by strings, not by {name!r}.")
        if name in static:
            raise ValueError(f"{name!r} names both a field and a static array. Rename one.")


def _static_variable(name: str, values: ArrayLike) -> Shared:
    array = np.asarray(values)
    array = array.astype(field_of(name, array).dtype)
    return pytensor.shared(place(array), name=name, borrow=True, shape=array.shape)
