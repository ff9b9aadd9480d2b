"""The policy by which a dataset's rows are grouped into batches."""

import math
from collections.abc import Generator

import numpy as np

from framework.datasets.sources.source import Batch, Field
from framework.datasets.stores import Epoch, MemoryStore, Store, Window
from framework.engine import Shared


class Batching:
    """The usual policy: batches of the Trainer's size, as the store gives them.

    `by_length` and `together` each have a subclass. A method is given what it needs of the dataset, and most answer
    for the `Dataset` method of the same name.
    """

    def fields(self, own: dict[str, Field]) -> dict[str, Field]:
        """The fields of a batch, from those of the dataset's source."""
        return dict(own)

    def batches(self, size: int, batch_size: int) -> int:
        return math.ceil(size / batch_size)

    def rows_per_epoch(self, size: int, batch_size: int) -> int:
        return size

    def is_on_device(self, store: Store) -> bool:
        return isinstance(store, MemoryStore)

    def shuffling(self, store: Store, batch_size: int) -> str:
        return store.shuffling(batch_size)

    def windows(self, store: Store, epoch: Epoch) -> Generator[Window, None, None]:
        return store.windows(epoch)

    def window_of(self, batch: Batch) -> Window:
        rows = np.arange(rows_in(batch))[None]
        return Window(batch, rows, rows)

    def for_other_rows(self) -> "Batching":
        """The policy for a part of the dataset. It keeps nothing that this one has learned about the rows."""
        return self

    # The rest matters only to a policy that brings in other datasets.

    def require_row_numbers(self) -> None:
        """Raise unless a row's number picks a row of every field."""

    def read_field(self, field: str) -> np.ndarray:
        """A whole field of another dataset."""
        raise KeyError(field)

    def beside(self, rows: np.ndarray) -> Batch:
        """Rows of the other datasets, to go with these of the dataset's own."""
        return {}

    def variables(self, own: dict[str, Shared]) -> dict[str, Shared]:
        return dict(own)

    def checksums(self) -> dict[str, str]:
        return {}

    def resumes_exactly(self) -> bool:
        return True


def rows_in(batch: Batch) -> int:
    """The length that all the fields of a batch have."""
    lengths = {name: len(values) if values.ndim else 0 for name, values in batch.items()}
    if len(set(lengths.values())) != 1 or 0 in lengths.values():
        raise ValueError(f"Each field of a batch needs the same number of rows, 1 or more, but they have {lengths}.")
    return max(lengths.values())
