"""The order of an epoch's rows, and their division into windows of batches."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

Order = Callable[[int, int], np.ndarray]  # The rows that come at places start..stop of an epoch.


class Window(NamedTuple):
    """Batches that the device can run without the host's help: batch `i` is `data[name][rows[i]]`."""

    data: dict[str, np.ndarray]
    rows: np.ndarray
    source_rows: np.ndarray  # `rows` in the dataset's own numbering.
    shared: bool = False  # Whether `rows` holds only this process's columns of each batch.


def exact_order(size: int, seed: int | None, epoch: int) -> Order:
    """Every permutation is equally likely. Without a seed, the rows come as they are stored."""
    if seed is None:
        return np.arange
    rows = np.random.default_rng([seed, epoch]).permutation(size)
    return lambda start, stop: rows[start:stop]


def block_order(size: int, seed: int, epoch: int, block: int, pool: int) -> Order:
    """Shuffle blocks of neighbouring rows, then the rows within each `pool` of them. No request may span two pools."""
    firsts = np.random.default_rng([seed, epoch]).permutation(np.arange(0, size, block))
    places = np.concatenate([[0], np.cumsum(np.minimum(block, size - firsts))])

    def order(start: int, stop: int) -> np.ndarray:
        number, offset = divmod(start, pool)
        within = np.random.default_rng([seed, epoch, number + 1]).permutation(min(pool, size - number * pool))
        place = number * pool + within[offset : offset + stop - start]
        blocks = np.searchsorted(places, place, side="right") - 1
        return firsts[blocks] + place - places[blocks]

    return order


def batched(rows: np.ndarray, batch_size: int, share: tuple[int, int]) -> Iterator[tuple[np.ndarray, bool]]:
    """The whole batches in `rows` as a matrix, then the short one; each with whether it was cut to `share`."""
    whole = len(rows) - len(rows) % batch_size
    rank, count = share
    for batches in (rows[:whole].reshape(-1, batch_size), rows[whole:][None]):
        if batches.size:
            width, rest = divmod(batches.shape[1], count)
            shared = count > 1 and not rest
            yield (batches[:, rank * width : (rank + 1) * width] if shared else batches), shared
