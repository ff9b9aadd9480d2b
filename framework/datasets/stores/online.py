"""The store for data that does not fit on the device."""

import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pytensor.tensor as T
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply, FunctionGraph, Op

from framework.datasets.sources.objects import batch_length
from framework.datasets.sources.source import Batch, Source, allocate, piece_rows, row_bytes, row_numbers
from framework.datasets.sources.stream import Batching, Pass, Stream
from framework.datasets.stores.order import Epoch, Window
from framework.engine import Shared, Tensor, place

# At the worst moment four windows exist: the last, the one in training, and the next with its copy for the device.
_WINDOWS_ALIVE = 4
# Not a share of the free memory, because a shuffle by blocks depends on it and must be the same after a restart.
_DEFAULT_BUDGET = 512 << 20
# Where a larger window shuffles no better, it only delays the first step.
_AMPLE_BYTES, _AMPLE_BATCHES = 32 << 20, 256
_BLOCKS_PER_WINDOW = 16
_FIRST_PIECE_ROWS, _PIECE_SECONDS = 16, 0.05
_STREAM_BATCHES = 64
_POOL_ROWS = 4096  # How many of a stream's single examples are shuffled together, if the budget allows.
_GATHER_SECONDS = 0.25  # A slow stream trains on what has come, and does not wait for a full window.

Item = TypeVar("Item")


class OnlineStore(Op):
    """A PyTensor `Op` that reads rows from their source when they are needed. `Dataset.store` makes it.

    `store(rows)` gives the symbolic fields for a vector of row numbers or a slice. Under a Trainer, a thread runs the
    Op's node to read a window of many batches while the window before it trains. Only a stream, which has no row
    numbers, is read without the Op.

    Args:
        source: Where the rows come from.
        static: Shared variables that every batch gets whole.
        mem_size: The bytes that its windows may take together; with None, 512 MiB.

    >>> from framework import Dataset, function
    >>> store, rows = Dataset(np.arange(10, 20), mem_size=0).store, T.lvector()
    >>> function([rows], store(rows)["x"])([3, 0])
    array([13, 10])
    """

    stable_name = "online_store"
    host_only = True

    def __init__(self, source: Source | Stream, static: dict[str, Shared], mem_size: float | None) -> None:
        self._source, self._static = source, static
        self.feed = self._feed(int(_DEFAULT_BUDGET if mem_size is None else mem_size) // _WINDOWS_ALIVE)

    def _feed(self, window_bytes: int) -> "StreamFeed | OnlineFeed":
        if isinstance(self._source, Stream):
            return StreamFeed(self._source, min(window_bytes, _AMPLE_BYTES))
        return OnlineFeed(self.make_node(T.lvector("rows")), self._source, window_bytes)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if "_window_bytes" in state:  # A pickle of release 0.1.0.
            self.feed = self._feed(state["_window_bytes"])

    def __call__(self, rows: Tensor | slice) -> dict[str, Tensor]:
        source = self._random_access()
        node = self.make_node(T.arange(source.size)[rows] if isinstance(rows, slice) else rows)
        return dict(zip(source.fields, node.outputs, strict=True)) | self._static

    def __str__(self) -> str:
        return f"OnlineStore{{{', '.join(self._source.fields)}}}"

    def make_node(self, rows: Tensor) -> Apply:
        """Apply the Op. `store(rows)` calls this.

        Args:
            rows: Row numbers, as a symbolic scalar or vector of integers.

        Returns:
            A node with an output for each field.

        >>> from framework import Dataset
        >>> store = Dataset(np.arange(10, 20), mem_size=0).store
        >>> store.make_node(T.lvector()).outputs
        [x]
        """
        rows = T.as_tensor(rows)
        if rows.ndim > 1 or np.dtype(rows.dtype).kind not in "iu":
            raise TypeError(f"Row numbers must be a vector of integers, not {rows.type}.")
        fields = self._source.fields.items()
        return Apply(self, [rows], [T.tensor(n, dtype=f.dtype, shape=(*rows.type.shape, *f.shape)) for n, f in fields])

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list[np.ndarray | None]]) -> None:
        """Read rows from the source.

        Args:
            node: A node that `make_node` gave.
            inputs: A list of one array, the row numbers.
            outputs: For each field, a list of one item, which is set to the field's rows.

        >>> from framework import Dataset
        >>> store = Dataset(np.arange(10, 20), mem_size=0).store
        >>> outputs = [[None]]
        >>> store.perform(store.make_node(T.lvector()), [np.array([3, 0])], outputs)
        >>> outputs
        [[array([13, 10])]]
        """
        source, [rows] = self._random_access(), inputs
        data = source.take(row_numbers(np.ravel(rows), source.size))
        for output, name in zip(outputs, source.fields, strict=True):
            # A view is copied, since a later in-place Op would otherwise write into the source.
            output[0] = np.require(data[name] if np.ndim(rows) else data[name][0], requirements=["OWNDATA"])

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        """Tell PyTensor that no field has a gradient with respect to the row numbers.

        Args:
            node: A node that `make_node` gave.

        Returns:
            False for each output.

        >>> from framework import Dataset
        >>> store = Dataset(np.arange(10, 20), mem_size=0).store
        >>> store.connection_pattern(store.make_node(T.lvector()))
        [[False]]
        """
        return [[False] * len(node.outputs)]

    def pullback(self, inputs: list[Tensor], outputs: list[Tensor], cotangents: list[Tensor]) -> list[Tensor]:
        """Give PyTensor the gradient of the row numbers.

        Args:
            inputs: The node's inputs.
            outputs: The node's outputs.
            cotangents: The gradient of each output.

        Returns:
            One disconnected gradient.

        >>> from framework import Dataset
        >>> store = Dataset(np.arange(10, 20), mem_size=0).store
        >>> node = store.make_node(T.lvector())
        >>> store.pullback(node.inputs, node.outputs, node.outputs)
        [<DisconnectedType>]
        """
        return [DisconnectedType()()]

    def do_constant_folding(self, fgraph: FunctionGraph, node: Apply) -> bool:
        """Tell PyTensor not to read rows at compile time, which would keep them in the graph.

        Args:
            fgraph: The graph that is being rewritten.
            node: A node that `make_node` gave.

        Returns:
            False.

        >>> from framework import Dataset
        >>> store = Dataset(np.arange(10, 20), mem_size=0).store
        >>> store.do_constant_folding(None, store.make_node([3, 0]))
        False
        """
        return False

    def _random_access(self) -> Source:
        if isinstance(self._source, Stream):
            raise TypeError("A stream has no row numbers: its batches can only be read in turn.")
        return self._source


@dataclass
class OnlineFeed:
    """Gives an epoch as windows, whose rows it reads by running `node`, an application of the OnlineStore."""

    node: Apply
    source: Source  # Only for its size, its fields and its blocks.
    window_bytes: int

    def shuffling(self, batch_size: int) -> str:
        rows, block = self._layout(batch_size)
        return "exact" if block is None else f"blocks of {block} rows, mixed {rows} rows at a time"

    def windows(self, epoch: Epoch) -> Generator[Window, None, None]:
        return _prefetched(partial(self._read_epoch, epoch))

    def _layout(self, batch_size: int) -> tuple[int, int | None]:
        """The rows in a window, and in a block if the shuffle is by blocks."""
        batch_bytes = row_bytes(self.source.fields) * batch_size
        batches = self.window_bytes // batch_bytes
        if self.source.block is None:
            return max(min(batches, _AMPLE_BYTES // batch_bytes, _AMPLE_BATCHES), 1) * batch_size, None
        rows = max(batches, 1) * batch_size
        return rows, max(min(self.source.block, rows // _BLOCKS_PER_WINDOW), 1)

    def _read_epoch(self, epoch: Epoch, stopped: threading.Event) -> Iterator[list[Window]]:
        size, (length, block) = self.source.size, self._layout(epoch.batch_size)
        order = epoch.order(size, block, length)
        capacity = min(size, length)
        if epoch.batch_size % epoch.processes == 0:  # This process reads its share, and perhaps a whole short batch.
            capacity = min(capacity, length // epoch.processes + epoch.batch_size)
        first = epoch.start * epoch.batch_size
        while first < size:
            last = min((first // length + 1) * length, size)
            groups = list(epoch.batched(order(first, last)))
            # Every source prefers ascending rows. The device does the shuffling.
            wanted = np.sort(np.concatenate([rows.ravel() for rows, _ in groups]))
            data = self._read(wanted, capacity, stopped)
            yield [
                Window(data, np.searchsorted(wanted, part), part, shared)
                for rows, shared in groups
                for part in np.split(rows, range(_AMPLE_BATCHES, len(rows), _AMPLE_BATCHES))
            ]
            first = last

    def _read(self, rows: np.ndarray, capacity: int, stopped: threading.Event) -> Batch:
        """These rows on the device, in arrays of `capacity` rows. Once `stopped` is set, nobody looks at the result."""
        data = allocate(self.source.fields, capacity)
        done, step, longest = 0, _FIRST_PIECE_ROWS, piece_rows(self.source.fields)
        while done < len(rows) and not stopped.is_set():
            piece, began = rows[done : done + min(step, longest)], time.monotonic()
            outputs = [[None] for _ in data]
            self.node.op.perform(self.node, [piece], outputs)
            for array, [values] in zip(data.values(), outputs, strict=True):
                array[done : done + len(piece)] = values
            done += len(piece)
            # Pieces stay short in time, so that even a slow source lets the run stop promptly.
            if time.monotonic() - began < _PIECE_SECONDS and step < longest:
                step *= 2
        return {name: place(values) for name, values in data.items()}


@dataclass
class StreamFeed:
    """Gathers a stream's batches into windows. A stream has no row numbers, so the Op cannot be asked for them."""

    stream: Stream
    window_bytes: int

    def shuffling(self, batch_size: int) -> str:
        return f"mixed {self._pool(batch_size)} rows at a time" if self.stream.single else "none"

    def windows(self, epoch: Epoch) -> Generator[Window, None, None]:
        current = self.stream.claim(epoch.number, epoch.start, self._batching(epoch))
        try:
            with closing(_prefetched(partial(self._gather, current, epoch))) as windows:
                for number, window in windows:
                    current.forget_before(number)
                    yield window
        except GeneratorExit:
            self.stream.unfinished = current
            raise

    def _pool(self, batch_size: int) -> int:
        rows = min(self.window_bytes // row_bytes(self.stream.fields), _POOL_ROWS)
        return max(rows // batch_size, 1) * batch_size

    def _batching(self, epoch: Epoch) -> Batching | None:
        if not self.stream.single:
            return None
        if epoch.seed is None:
            return Batching(epoch.batch_size, epoch.batch_size, None)
        return Batching(epoch.batch_size, self._pool(epoch.batch_size), (epoch.seed, epoch.number))

    def _gather(self, current: Pass, epoch: Epoch, stopped: threading.Event) -> Iterator[list[tuple[int, Window]]]:
        """Windows of consecutive batches of one shape, each with the number of its first batch."""
        while current.first < epoch.start:
            if stopped.is_set() or current.batch(current.first) is None:
                return
            current.forget_before(current.first + 1)
        fields, usual_rows = self.stream.fields, epoch.batch_size if self.stream.single else self.stream.batch_rows
        varies = any(None in field.shape for field in fields.values())
        batches = self.window_bytes // (row_bytes(fields) * usual_rows)
        capacity = 0 if varies else max(min(batches, _STREAM_BATCHES), 1) * usual_rows
        number, row = epoch.start, current.first_row
        while (batch := current.batch(number)) is not None:
            group, length, deadline = [batch], batch_length(batch), time.monotonic() + _GATHER_SECONDS
            while (len(group) + 1) * length <= capacity and time.monotonic() < deadline and not stopped.is_set():
                following = current.batch(number + len(group))
                if following is None or batch_length(following) != length:
                    break
                group.append(following)
            total, data = len(group) * length, {}
            for name, values in batch.items():
                # Windows are padded to one size, so that one compiled program serves them all.
                padding = np.zeros((max(capacity - total, 0), *values.shape[1:]), values.dtype)
                data[name] = place(np.concatenate([*(part[name] for part in group), padding]))
            [(rows, shared)] = epoch._replace(batch_size=length).batched(np.arange(total))
            yield [(number, Window(data, rows, rows + row, shared))]
            number, row = number + len(group), row + total


def _prefetched(produce: Callable[[threading.Event], Iterator[list[Item]]]) -> Generator[Item, None, None]:
    """The items of each list that `produce(stopped)` gives, while a thread makes the next list.

    `produce` should return soon after `stopped` is set, which closing this generator does.
    """
    stopped = threading.Event()
    lists = produce(stopped)
    with ThreadPoolExecutor(1, thread_name_prefix="framework-reader") as thread:
        try:
            coming = thread.submit(lambda: next(lists, None))
            while (items := coming.result()) is not None:
                coming = thread.submit(lambda: next(lists, None))
                yield items[0]
                for item in items[1:]:
                    if coming.done():
                        coming.result()  # A failed read ends the run now, and not after a long window.
                    yield item
        finally:
            stopped.set()
