"""Datasets whose batches are arranged in another way: from several datasets at once, or by length."""

import hashlib
import itertools
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from framework._support.arguments import count
from framework.datasets.dataset import Dataset
from framework.datasets.sources.sequences import Padded
from framework.datasets.sources.source import Batch, Field, Subset, row_bytes
from framework.datasets.stores.memory import MemoryFeed, MemoryStore
from framework.datasets.stores.order import Window

_WINDOW_BYTES = 32 << 20  # of the datasets that are not in memory
_MOST_CANDIDATES = 512  # for the ends of buckets


def together(first: Dataset, /, *, batch_sizes: Mapping[str, int] | None = None, **others: Dataset) -> Dataset:
    """Join datasets of any lengths, so that each training step gets a batch of each.

    An epoch is one pass over the dataset that makes the most batches. The others start again as often as that takes.

    Args:
        first: The dataset whose fields keep their names.
        batch_sizes: The rows in a batch of some of the others, by name. By default, the Trainer's `batch_size`. A
            dataset that has no more rows than its batch is given whole.
        **others: Datasets by name. The field "x" of `unlabelled=` is called "unlabelled_x".

    >>> together(Dataset(np.zeros((10, 2)), np.zeros(10)), unlabelled=Dataset(np.zeros((500, 2))))
    Dataset(10 rows; x: float64 (2,), y: float64 (), unlabelled_x: float64 (2,))
    """
    for name, part in {"the first": first, **others}.items():
        _require_plain(part, f"together: {name}")
    if not others:
        raise ValueError("together needs further datasets by name, as in together(labelled, unlabelled=more).")
    if unknown := [name for name in batch_sizes or {} if name not in others]:
        raise ValueError(f"together: batch_sizes names {unknown[0]!r}, but the others are: {', '.join(others)}.")
    sizes = {name: count(size, f"together: batch_sizes[{name!r}]") for name, size in (batch_sizes or {}).items()}
    return Together({"": first, **others}, sizes)


def by_length(data: Dataset, buckets: int = 4, *, fields: Sequence[str] | None = None) -> Dataset:
    """Batch sequences of like length together, and cut each batch's padding down to its bucket's length.

    Args:
        data: A dataset with a field "mask" of (rows, steps), padded at the end.
        buckets: The most lengths to use. They are chosen to leave the least padding. Each is compiled once.
        fields: The fields whose second axis is the steps. For data from `Dataset.from_sequences` they are known.

    >>> data = by_length(Dataset.from_sequences([[1], [2, 3, 4], [5], [6, 7, 8]]))
    >>> [window.data["x"].tolist() for window in data.windows(2, seed=None)]
    [[[1], [5]], [[2, 3, 4], [6, 7, 8]]]
    """
    _require_plain(data, "by_length: data")
    if "mask" not in data or len(steps := data.fields["mask"].shape) != 1:
        raise ValueError("by_length needs a field 'mask' of (rows, steps), as Dataset.from_sequences makes.")
    source = data.storage.source
    while isinstance(source, Subset):
        source = source.whole
    if fields is None and not isinstance(source, Padded):
        raise ValueError("by_length cannot know which fields have a value for each step. Name them: fields=['x'].")
    named = list(source.sequences) if fields is None else [fields] if isinstance(fields, str) else fields  # type: ignore[union-attr]
    for name in named:
        if name not in data or data.fields[name].shape[:1] != steps:
            raise ValueError(f"by_length: {name!r} is not a field with the mask's {steps[0]} steps. There is {data}.")
    return Bucketed(data, {*named, "mask"}, _bucket_ends(_lengths(data), count(buckets, "by_length: buckets")))


def _require_plain(data: Any, what: str) -> None:
    if not isinstance(data, Dataset):
        raise TypeError(f"{what} must be a Dataset, not {type(data).__name__}. Wrap arrays in Dataset(x, y).")
    if data.size is None or isinstance(data, Together | Bucketed):
        raise ValueError(
            f"{what} must have rows by number, so it cannot be a stream or come from together or by_length."
        )


class Together(Dataset):
    """Its size, store and schema are those of the first part, whose name is empty."""

    def __init__(self, parts: dict[str, Dataset], batch_sizes: dict[str, int]) -> None:
        self.parts, self._batch_sizes = parts, batch_sizes
        self.storage, self.schema = parts[""].storage, parts[""].schema
        self.static = {_joined(name, key): value for name, part in parts.items() for key, value in part.static.items()}
        names = [_joined(name, field) for name, part in parts.items() for field in (*part.fields, *part.static)]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"together: two fields would be called {twice[0]!r}. Give the dataset another name.")
        self._origins = {_joined(name, field): (name, field) for name, part in parts.items() for field in part.fields}

    @property
    def fields(self) -> dict[str, Field]:
        return {joined: self.parts[name].fields[field] for joined, (name, field) in self._origins.items()}

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            self.subset(key)
        name, field = self._origins.get(key, ("", key))
        return self.parts[name][field]

    def subset(self, rows: Any) -> NoReturn:
        raise TypeError("Datasets that are together share no row numbers. Pick or split each before you join them.")

    @property
    def is_on_device(self) -> bool:
        return all(part.is_on_device for part in self.parts.values())

    def rows_per_epoch(self, batch_size: int) -> int:
        return self.batches(batch_size) * sum(self.widths(batch_size).values())

    def window_of(self, batch: Batch) -> Window:
        for name, part in self.parts.items():
            if own := {field: values for field, values in batch.items() if self._origins[field][0] == name}:
                part.window_of(own)
        rows = np.arange(max(map(len, batch.values())))[None]
        return Window(batch, rows, rows, columns={field: (0, len(values)) for field, values in batch.items()})

    def widths(self, batch_size: int) -> dict[str, int]:
        return {name: min(self._batch_sizes.get(name, batch_size), len(part)) for name, part in self.parts.items()}

    def batches(self, batch_size: int) -> int:
        return max(-(-len(self.parts[name]) // width) for name, width in self.widths(batch_size).items())

    def shuffling(self, batch_size: int) -> str:
        return f"exact, with batches of {self.widths(batch_size)}"

    def fingerprint(self) -> str:
        return _hashed({name: part.fingerprint() for name, part in self.parts.items()})

    def checksum(self) -> str:
        return _hashed({name: part.checksum() for name, part in self.parts.items()})

    def windows(
        self, batch_size: int, *, seed: int | None, epoch: int = 0, start: int = 0, share: tuple[int, int] = (0, 1)
    ) -> Generator[Window, None, None]:
        """Every process gets whole batches."""
        widths, steps = self.widths(count(batch_size, "batch_size")), self.batches(batch_size)
        orders = {}
        for number, (name, part) in enumerate(self.parts.items()):
            # Only the last batch of a dataset that just fills the epoch is short, so there are two shapes at most.
            needed = len(part) if len(part) > (steps - 1) * widths[name] else steps * widths[name]
            passes = np.tile(np.arange(len(part)), (-(-needed // len(part)), 1))
            passes = passes if seed is None else np.random.default_rng([seed, epoch, number]).permuted(passes, axis=1)
            orders[name] = passes.ravel()[:needed]
        full = min(len(orders[name]) // width for name, width in widths.items())
        read = [name for name, part in self.parts.items() if not isinstance(part.store, MemoryStore)]
        step_bytes = sum(row_bytes(self.parts[name].fields) * widths[name] for name in read)
        length = max(_WINDOW_BYTES // step_bytes, 1) if read else steps
        cuts = sorted({start, full, steps, *range(0, steps, length)})
        for first, last in itertools.pairwise(cut for cut in cuts if cut >= start):
            rows = {name: orders[name][first * width : last * width] for name, width in widths.items()}
            yield self._window({name: own.reshape(last - first, -1) for name, own in rows.items()})

    def _window(self, rows: dict[str, np.ndarray]) -> Window:
        data: Batch = {}
        columns: dict[str, tuple[int, int]] = {}
        located, width = [], 0
        for name, part in self.parts.items():
            own = _window_of(part, rows[name])
            data |= {_joined(name, field): values for field, values in own.data.items()}
            columns |= {_joined(name, field): (width, width + own.rows.shape[1]) for field in own.data}
            located.append(own.rows)
            width += own.rows.shape[1]
        return Window(data, np.hstack(located), np.hstack(list(rows.values())), columns=columns)

    def in_stored_order(self, size: int) -> Iterator[tuple[Batch, np.ndarray]]:
        """Each row of the first dataset once, beside as many rows of the others."""
        for rows in _runs(len(self), size):
            parts = {name: part[rows % len(part)] for name, part in self.parts.items()}
            yield {joined: parts[name][field] for joined, (name, field) in self._origins.items()}, rows


class Bucketed(Dataset):
    """The same rows and store as `data`. The fields that are `cut` have a varying number of steps."""

    def __init__(self, data: Dataset, cut: set[str], ends: list[int]) -> None:
        vars(self).update(vars(data))
        self._plain, self._cut, self._ends = data, cut, ends
        self._known_lengths: np.ndarray | None = None

    @property
    def fields(self) -> dict[str, Field]:
        fields = self._plain.fields
        return fields | {name: Field(fields[name].dtype, (None, *fields[name].shape[1:])) for name in self._cut}

    def subset(self, rows: slice | Sequence[int] | np.ndarray) -> Dataset:
        return Bucketed(self._plain.subset(rows), self._cut, self._ends)

    def shuffling(self, batch_size: int) -> str:
        return f"within buckets of {self._ends} steps"

    @property
    def is_on_device(self) -> bool:
        return False

    def fingerprint(self) -> str:
        return self._plain.fingerprint()

    def checksum(self) -> str:
        return self._plain.checksum()

    def windows(
        self, batch_size: int, *, seed: int | None, epoch: int = 0, start: int = 0, share: tuple[int, int] = (0, 1)
    ) -> Generator[Window, None, None]:
        """A window for each batch, which every process gets whole."""
        if isinstance(self.store, MemoryStore) or self._known_lengths is None:  # `replace` may have changed the mask
            self._known_lengths = _lengths(self._plain)
        buckets = np.searchsorted(self._ends, self._known_lengths)
        rng = None if seed is None else np.random.default_rng([seed, epoch])
        rows = rng.permutation(len(self)) if rng else np.arange(len(self))
        # What is left of a bucket joins the next one's first batch, so that only one batch is short.
        rows = rows[np.argsort(buckets[rows], kind="stable")]
        batches = [rows[run] for run in _runs(len(rows), count(batch_size, "batch_size"))]
        for number in (rng.permutation(len(batches)) if rng else range(len(batches)))[start:]:
            window = _gathered(self._plain, batches[number][None])
            steps = [*self._ends, None][buckets[batches[number][-1]]]
            window.data.update({name: np.ascontiguousarray(window.data[name][:, :steps]) for name in self._cut})
            yield window

    def in_stored_order(self, size: int) -> Iterator[tuple[Batch, np.ndarray]]:
        """With all of their padding."""
        return ((self._plain[rows], rows) for rows in _runs(len(self), size))


def _joined(name: str, field: str) -> str:
    return f"{name}_{field}" if name else field


def _hashed(hashes: dict[str, str]) -> str:
    return hashlib.sha256(repr(hashes).encode()).hexdigest()[:32]


def _runs(rows: int, size: int) -> list[np.ndarray]:
    return np.split(np.arange(rows), range(size, rows, size))


def _window_of(data: Dataset, rows: np.ndarray) -> Window:
    return feed.window(rows) if isinstance(feed := data.store.feed, MemoryFeed) else _gathered(data, rows)


def _gathered(data: Dataset, rows: np.ndarray) -> Window:
    return Window(data[rows.ravel()], np.arange(rows.size).reshape(rows.shape), rows)


def _lengths(data: Dataset) -> np.ndarray:
    """The steps up to each row's last real one."""
    real = data["mask"] != 0
    return np.where(real.any(axis=1), real.shape[1] - real[:, ::-1].argmax(axis=1), 1)


def _bucket_ends(lengths: np.ndarray, buckets: int) -> list[int]:
    """The lengths, at most `buckets` of them, to which the rows are padded with the fewest steps in all."""
    ends = np.unique(lengths)
    if len(ends) > _MOST_CANDIDATES:
        ends = np.unique(np.quantile(lengths, np.linspace(0, 1, _MOST_CANDIDATES), method="higher"))
    rows_within = np.searchsorted(np.sort(lengths), ends, side="right")
    # The steps of one bucket, by the end of the bucket before it and its own end.
    added = np.where(ends[:, None] < ends, (rows_within - rows_within[:, None]) * ends, np.inf)
    steps, choices = rows_within * ends, [[int(end)] for end in ends]
    for _ in range(min(buckets, len(ends)) - 1):
        totals = steps[:, None] + added
        choices = [[*choices[before], int(end)] for before, end in zip(totals.argmin(axis=0), ends, strict=True)]
        steps = totals.min(axis=0)
    return choices[-1]
