"""The store for data that does not fit on the device."""

import threading
import time
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np
import pytensor.tensor as T
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply, Op

from framework.datasets.order import Order, Window, batched, block_order, exact_order
from framework.datasets.prefetch import Prefetcher
from framework.datasets.source import Source, allocate, row_bytes, row_numbers
from framework.datasets.stream import Stream
from framework.engine.run.memory import place
from framework.engine.types import Shared, Tensor

# At the worst moment four windows exist: the last, the one in training, and the next with its copy for the device.
_WINDOWS_ALIVE = 4
# Not a share of the free memory, because a shuffle by blocks depends on it and must be the same after a restart.
_DEFAULT_BUDGET = 512 << 20
# Where a larger window shuffles no better, it only delays the first step.
_AMPLE_BYTES, _AMPLE_BATCHES = 32 << 20, 256
_BLOCKS_PER_WINDOW = 16


class OnlineStore(Op):
    """A PyTensor `Op` that reads rows from their source when they are needed.

    `store(rows)` gives the symbolic fields for a vector of row numbers or a slice. A Trainer runs the Op once for a
    window of many batches, in the background, while the window before it trains.
    """

    host_only = True

    def __init__(self, source: Source | Stream, static: dict[str, Shared], mem_size: int | None) -> None:
        self._source, self._static = source, static
        self._window_bytes = (_DEFAULT_BUDGET if mem_size is None else mem_size) // _WINDOWS_ALIVE

    def __call__(self, rows: Tensor | slice) -> dict[str, Tensor]:
        source = self._random_access()
        node = self.make_node(T.arange(source.size)[rows] if isinstance(rows, slice) else rows)
        return dict(zip(source.fields, node.outputs, strict=True)) | self._static

    def __str__(self) -> str:
        return f"OnlineStore{{{', '.join(self._source.fields)}}}"

    def make_node(self, rows: Tensor) -> Apply:
        rows = T.as_tensor(rows)
        if rows.ndim > 1 or np.dtype(rows.dtype).kind not in "iu":
            raise TypeError(f"Row numbers must be a vector of integers, not {rows.type}.")
        fields = self._source.fields.items()
        return Apply(self, [rows], [T.tensor(n, dtype=f.dtype, shape=(*rows.type.shape, *f.shape)) for n, f in fields])

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list[Any]]) -> None:
        source, [rows] = self._random_access(), inputs
        data = source.take(row_numbers(np.ravel(rows), source.size))
        for output, name in zip(outputs, source.fields, strict=True):
            # A copy, since a later in-place Op would otherwise write into the source.
            output[0] = np.array(data[name] if np.ndim(rows) else data[name][0])

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False] * len(node.outputs)]

    def pullback(self, inputs: list[Tensor], outputs: list[Tensor], cotangents: list[Tensor]) -> list[Tensor]:
        return [DisconnectedType()()]

    def do_constant_folding(self, fgraph: Any, node: Apply) -> bool:
        return False

    def _random_access(self) -> Source:
        if isinstance(self._source, Stream):
            raise TypeError("A stream has no row numbers: its batches can only be read in turn.")
        return self._source

    def _layout(self, source: Source, batch_size: int) -> tuple[int, int | None]:
        """The rows in a window, and in a block if the shuffle is by blocks."""
        batch_bytes = row_bytes(source.fields) * batch_size
        batches = self._window_bytes // batch_bytes
        if source.block is None:
            return max(min(batches, _AMPLE_BYTES // batch_bytes, _AMPLE_BATCHES), 1) * batch_size, None
        rows = max(batches, 1) * batch_size
        return rows, max(min(source.block, rows // _BLOCKS_PER_WINDOW), 1)

    def _shuffling(self, batch_size: int) -> str:
        if isinstance(self._source, Stream):
            return "none"
        rows, block = self._layout(self._source, batch_size)
        return "exact" if block is None else f"blocks of {block} rows, mixed {rows} rows at a time"

    def _windows(
        self, batch_size: int, seed: int | None, epoch: int, start: int, share: tuple[int, int]
    ) -> Generator[Window, None, None]:
        source = self._source
        if isinstance(source, Stream):
            yield from source.windows(min(self._window_bytes, _AMPLE_BYTES), epoch, start, share)
            return
        length, block = self._layout(source, batch_size)
        order: Order
        if block is None or seed is None:
            order = exact_order(source.size, seed, epoch)
        else:
            order = block_order(source.size, seed, epoch, block, length)
        count = share[1]
        capacity = min(source.size, length if batch_size % count else min(length // count + batch_size, length))

        def produce(stopped: threading.Event) -> Iterator[list[Window]]:
            first = start * batch_size
            while first < source.size:
                last = min((first // length + 1) * length, source.size)
                yield _read_window(source, list(batched(order(first, last), batch_size, share)), capacity, stopped)
                first = last

        with Prefetcher(produce) as reader:
            for windows in reader:
                for window in windows:
                    reader.raise_if_failed()
                    yield window


def _read_window(
    source: Source, groups: list[tuple[np.ndarray, bool]], capacity: int, stopped: threading.Event
) -> list[Window]:
    """Read the rows of these batches in ascending order, as every source prefers. The device does the shuffling."""
    wanted = np.sort(np.concatenate([rows.ravel() for rows, _ in groups]))
    data = allocate(source.fields, capacity)
    done, piece, longest = 0, 16, max((4 << 20) // row_bytes(source.fields), 1)
    while done < len(wanted):
        if stopped.is_set():
            return []
        rows, began = wanted[done : done + min(piece, longest)], time.monotonic()
        for name, values in source.read(rows).items():
            data[name][done : done + len(rows)] = values
        done += len(rows)
        # Pieces stay short in time, so that even a slow source lets the run stop promptly.
        if time.monotonic() - began < 0.05 and piece < longest:
            piece *= 2
    data = {name: place(values) for name, values in data.items()}
    return [
        Window(data, np.searchsorted(wanted, part), part, shared)
        for rows, shared in groups
        for part in np.split(rows, range(_AMPLE_BATCHES, len(rows), _AMPLE_BATCHES))
    ]
