"""How the `OnlineStore` gathers a stream's batches into windows. A stream has no row numbers to give to the Op."""

import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial

import numpy as np

from framework.datasets.sources.objects import batch_length
from framework.datasets.sources.source import Batch, row_bytes
from framework.datasets.sources.stream import Grouping, Pass, Stream
from framework.datasets.stores.order import Epoch, Window
from framework.datasets.stores.prefetching import prefetched
from framework.engine import place

_MOST_BATCHES = 64  # in a window
_MOST_POOL_ROWS = 4096  # How many single examples are shuffled together, if the budget allows.
_GATHER_SECONDS = 0.25  # A slow stream trains on what has come, and does not wait for a full window.


def shuffling(stream: Stream, batch_size: int, window_bytes: int) -> str:
    if not stream.single:
        return "none"
    return f"mixed {_pool_rows(stream, batch_size, window_bytes)} rows at a time"


def windows(stream: Stream, epoch: Epoch, window_bytes: int) -> Generator[Window, None, None]:
    """An epoch's windows. If they are left early, the stream keeps what was read ahead for the next call."""
    current = stream.claim(epoch.number, epoch.start, _grouping(stream, epoch, window_bytes))
    capacity = _capacity(stream, epoch.batch_size, window_bytes)
    try:
        with closing(prefetched(partial(_gather, current, epoch, capacity))) as numbered:
            for first_batch, window in numbered:
                current.forget_before(first_batch)
                yield window
    except GeneratorExit:
        stream.unfinished = current
        raise


def _pool_rows(stream: Stream, batch_size: int, window_bytes: int) -> int:
    """How many single examples are shuffled together: a whole number of batches."""
    rows = min(window_bytes // row_bytes(stream.fields), _MOST_POOL_ROWS)
    return max(rows // batch_size, 1) * batch_size


def _grouping(stream: Stream, epoch: Epoch, window_bytes: int) -> Grouping | None:
    if not stream.single:
        return None
    if epoch.seed is None:
        return Grouping(epoch.batch_size, pool=epoch.batch_size, seed=None)
    pool = _pool_rows(stream, epoch.batch_size, window_bytes)
    return Grouping(epoch.batch_size, pool=pool, seed=(epoch.seed, epoch.number))


def _capacity(stream: Stream, batch_size: int, window_bytes: int) -> int:
    """The rows in a window's arrays. With 0 each batch is a window of its own, as it must be if shapes vary."""
    if any(None in field.shape for field in stream.fields.values()):
        return 0
    batch_rows = batch_size if stream.single else stream.batch_rows
    batches = min(window_bytes // (row_bytes(stream.fields) * batch_rows), _MOST_BATCHES)
    return max(batches, 1) * batch_rows


def _gather(current: Pass, epoch: Epoch, capacity: int, stopped: threading.Event) -> Iterator[list[tuple[int, Window]]]:
    """Windows of consecutive batches of one length, each with the number of its first batch."""
    while current.first < epoch.start:  # Skip the batches that an earlier run has trained on.
        if stopped.is_set() or current.batch(current.first) is None:
            return
        current.forget_before(current.first + 1)
    number = epoch.start
    first_row = current.first_row
    while group := _alike(current, number, capacity, stopped):
        length = batch_length(group[0])
        [(rows, shared)] = epoch._replace(batch_size=length).batched(np.arange(len(group) * length))
        yield [(number, Window(_on_device(group, capacity), rows, rows + first_row, shared))]
        number += len(group)
        first_row += len(group) * length


def _alike(current: Pass, number: int, capacity: int, stopped: threading.Event) -> list[Batch]:
    """Batch `number` and the equally long ones after it, as many as fit and come in time. At the end, none."""
    first = current.batch(number)
    if first is None:
        return []
    group = [first]
    length = batch_length(first)
    deadline = time.monotonic() + _GATHER_SECONDS
    while (len(group) + 1) * length <= capacity and time.monotonic() < deadline and not stopped.is_set():
        following = current.batch(number + len(group))
        if following is None or batch_length(following) != length:
            break
        group.append(following)
    return group


def _on_device(group: list[Batch], capacity: int) -> Batch:
    """The batches end to end, padded to `capacity` rows so that one compiled program serves all windows."""
    missing = max(capacity - sum(map(batch_length, group)), 0)
    data = {}
    for name, values in group[0].items():
        padding = np.zeros((missing, *values.shape[1:]), values.dtype)
        data[name] = place(np.concatenate([*(batch[name] for batch in group), padding]))
    return data
