"""The order of an epoch's rows, and their division into windows of batches."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

Order = Callable[[int, int], np.ndarray]  # The rows that come at places start..stop of an epoch.


class Window(NamedTuple):
    """Batches that the device can run without the host's help: batch `i` is `data[name][rows[i]]`.

    Attributes:
        data: An array on the device for each field.
        rows: A matrix of row numbers in `data`, with one batch on each line.
        source_rows: `rows` in the dataset's own numbering.
        shared: Whether `rows` holds only this process's columns of each batch.
        columns: Only for data from `together`, whose datasets' row numbers lie side by side: each field's columns.

    >>> from framework import Dataset
    >>> [window] = Dataset(np.arange(10, 14)).windows(2, seed=None)
    >>> window.data["x"][window.rows].tolist()
    [[10, 11], [12, 13]]
    """

    data: dict[str, np.ndarray]
    rows: np.ndarray
    source_rows: np.ndarray
    shared: bool = False
    columns: dict[str, tuple[int, int]] | None = None

    def columns_of(self, field: str) -> tuple[int, int]:
        """The start and the stop of the columns of `rows` that a field takes.

        Args:
            field: The field's name.
        """
        if self.columns is None:
            return 0, self.rows.shape[1]
        return self.columns[field]


class Epoch(NamedTuple):
    """Which batches to give: the arguments of `Dataset.windows`."""

    batch_size: int
    seed: int | None
    number: int = 0
    start: int = 0
    rank: int = 0
    processes: int = 1

    def order(self, size: int, block: int | None = None, pool: int = 0) -> Order:
        """The order of `size` rows. Without a seed they come as stored; without `block`, any order is equally likely.

        With `block`, runs of that many neighbouring rows are shuffled, and then the rows within each `pool` of
        places. No request may span two pools.
        """
        if self.seed is None:
            return np.arange
        key = [self.seed, self.number]
        first_rows = np.arange(0, size, block or 1)  # of each block
        np.random.default_rng(key).shuffle(first_rows)
        if block is None:
            return lambda start, stop: first_rows[start:stop]
        # Where each block starts once they are laid end to end. The last block of the data may be short.
        first_places = np.concatenate([[0], np.cumsum(np.minimum(block, size - first_rows))])

        def by_blocks(start: int, stop: int) -> np.ndarray:
            number, offset = divmod(start, pool)
            within_pool = np.random.default_rng([*key, number + 1]).permutation(min(pool, size - number * pool))
            places = number * pool + within_pool[offset : offset + stop - start]
            blocks = np.searchsorted(first_places, places, side="right") - 1
            return first_rows[blocks] + places - first_places[blocks]

        return by_blocks

    def batched(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, bool]]:
        """The full batches in `rows` as a matrix, then the short one; each with whether it was cut to one process."""
        full = len(rows) - len(rows) % self.batch_size
        for batches in (rows[:full].reshape(-1, self.batch_size), rows[full:][None]):
            if not batches.size:
                continue
            if self.processes > 1 and batches.shape[1] % self.processes == 0:
                yield np.hsplit(batches, self.processes)[self.rank], True
            else:
                yield batches, False
