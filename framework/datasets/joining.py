"""`together`: several datasets in one run, with a batch of each in every step."""

import itertools
import math
from collections import Counter
from collections.abc import Generator, Mapping
from typing import TypeVar

import numpy as np

from framework._support.arguments import count
from framework.datasets.batching import Batching, rows_in
from framework.datasets.dataset import Dataset, batched_by, require_plain
from framework.datasets.sources.source import Batch, Field, row_bytes
from framework.datasets.stores import Epoch, MemoryStore, Store, Window
from framework.engine import Shared

_WINDOW_BYTES = 32 << 20  # for the rows of the datasets that are not in memory
_FIRST = ""  # The name of the first dataset, whose fields get no prefix.

Value = TypeVar("Value")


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
    for name, data in {"the first": first, **others}.items():
        require_plain(data, f"together: {name}")
    if not others:
        raise ValueError("together needs further datasets by name, as in together(labelled, unlabelled=more).")
    sizes = {}
    for name, size in (batch_sizes or {}).items():
        if name not in others:
            raise ValueError(f"together: batch_sizes names {name!r}, but the others are: {', '.join(others)}.")
        sizes[name] = count(size, f"together: batch_sizes[{name!r}]")

    names = Counter([*first.fields, *first.static])
    static = dict(first.static)
    for name, data in others.items():
        names.update(_prefixed(name, data.fields | data.static).keys())
        static |= _prefixed(name, data.static)
    [(commonest, uses)] = names.most_common(1)
    if uses > 1:
        raise ValueError(f"together: two fields would be called {commonest!r}. Give the dataset another name.")

    joined = batched_by(Together(others, sizes), first)
    joined.static = static
    return joined


class Together(Batching):
    """Gives a batch of each of the `others` beside each batch of the dataset that holds this policy, the first."""

    def __init__(self, others: dict[str, Dataset], batch_sizes: dict[str, int]) -> None:
        self.others = others
        self.batch_sizes = batch_sizes

    def fields(self, own: dict[str, Field]) -> dict[str, Field]:
        fields = dict(own)
        for name, data in self.others.items():
            fields |= _prefixed(name, data.fields)
        return fields

    def variables(self, own: dict[str, Shared]) -> dict[str, Shared]:
        variables = dict(own)
        for name, data in self.others.items():
            variables |= _prefixed(name, data.variables())
        return variables

    def read_field(self, field: str) -> np.ndarray:
        name, own_field = self._origins()[field]
        return self.others[name][own_field]

    def beside(self, rows: np.ndarray) -> Batch:
        batch: Batch = {}
        for name, data in self.others.items():
            batch |= _prefixed(name, data[rows % len(data)])
        return batch

    def checksums(self) -> dict[str, str]:
        return {name: data.checksum() for name, data in self.others.items()}

    def resumes_exactly(self) -> bool:
        return all(data.resumes_exactly for data in self.others.values())

    def require_row_numbers(self) -> None:
        raise TypeError("Datasets that are together share no row numbers. Pick or split each before you join them.")

    def batches(self, size: int, batch_size: int) -> int:
        sizes = self._sizes(size)
        return max(math.ceil(sizes[name] / width) for name, width in self._widths(size, batch_size).items())

    def rows_per_epoch(self, size: int, batch_size: int) -> int:
        return self.batches(size, batch_size) * sum(self._widths(size, batch_size).values())

    def is_on_device(self, store: Store) -> bool:
        return super().is_on_device(store) and all(data.is_on_device for data in self.others.values())

    def shuffling(self, store: Store, batch_size: int) -> str:
        return f"exact, with batches of {self._widths(store.as_source().size, batch_size)}"

    def windows(self, store: Store, epoch: Epoch) -> Generator[Window, None, None]:
        """Every process gets whole batches."""
        stores = {_FIRST: store} | {name: data.store for name, data in self.others.items()}
        size = store.as_source().size
        widths = self._widths(size, epoch.batch_size)
        steps = self.batches(size, epoch.batch_size)
        orders = {}
        for place, (name, own_size) in enumerate(self._sizes(size).items()):
            seed = None if epoch.seed is None else [epoch.seed, epoch.number, place]
            orders[name] = _order(own_size, widths[name], steps, seed)

        # A window ends before the step with a short batch, and once it has read its share of bytes.
        full_steps = min(len(orders[name]) // width for name, width in widths.items())
        step_bytes = sum(
            row_bytes(one.as_source().fields) * widths[name]
            for name, one in stores.items()
            if not isinstance(one, MemoryStore)
        )
        window_steps = max(_WINDOW_BYTES // step_bytes, 1) if step_bytes else steps
        cuts = {epoch.start, full_steps, steps, *range(0, steps, window_steps)}
        for start, stop in itertools.pairwise(sorted(cut for cut in cuts if cut >= epoch.start)):
            windows = {}
            for name, width in widths.items():
                rows = orders[name][start * width : stop * width]
                windows[name] = stores[name].window(rows.reshape(stop - start, -1))
            yield _side_by_side(windows)

    def window_of(self, batch: Batch) -> Window:
        """The fields of one dataset must be equally long, but the datasets need not be."""
        origins = self._origins()
        parts: dict[str, Batch] = {}
        for field, values in batch.items():
            name = origins[field][0] if field in origins else _FIRST
            parts.setdefault(name, {})[field] = values
        rows = np.arange(max(map(rows_in, parts.values())))[None]
        return Window(batch, rows, rows, columns={field: (0, len(values)) for field, values in batch.items()})

    def _origins(self) -> dict[str, tuple[str, str]]:
        """For each field of the others, the name of its dataset and the name that it has there."""
        return {f"{name}_{field}": (name, field) for name, data in self.others.items() for field in data.fields}

    def _sizes(self, first_size: int) -> dict[str, int]:
        return {_FIRST: first_size} | {name: len(data) for name, data in self.others.items()}

    def _widths(self, first_size: int, batch_size: int) -> dict[str, int]:
        """The rows in a batch of each dataset."""
        sizes = self._sizes(first_size)
        return {name: min(self.batch_sizes.get(name, batch_size), size) for name, size in sizes.items()}


def _prefixed(name: str, by_field: Mapping[str, Value]) -> dict[str, Value]:
    prefix = "" if name == _FIRST else f"{name}_"
    return {prefix + field: value for field, value in by_field.items()}


def _order(size: int, width: int, steps: int, seed: list[int] | None) -> np.ndarray:
    """A dataset's rows for an epoch of `steps` batches of `width`, in as many passes as that takes.

    Only a dataset that just fills the epoch ends with a short batch, so an epoch has two shapes of batch at most.
    """
    fills_the_epoch = size > (steps - 1) * width
    needed = size if fills_the_epoch else steps * width
    passes = np.tile(np.arange(size), (math.ceil(needed / size), 1))
    if seed is not None:
        passes = np.random.default_rng(seed).permuted(passes, axis=1)
    return passes.ravel()[:needed]


def _side_by_side(windows: dict[str, Window]) -> Window:
    """One window from those of the datasets, which have equally many batches."""
    data: Batch = {}
    columns: dict[str, tuple[int, int]] = {}
    start = 0
    for name, window in windows.items():
        fields = _prefixed(name, window.data)
        stop = start + window.rows.shape[1]
        data |= fields
        columns |= dict.fromkeys(fields, (start, stop))
        start = stop
    rows = np.hstack([window.rows for window in windows.values()])
    source_rows = np.hstack([window.source_rows for window in windows.values()])
    return Window(data, rows, source_rows, columns=columns)
