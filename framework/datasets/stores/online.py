"""The store for data that is not kept on the device."""

import threading
import time
from collections.abc import Generator, Iterator
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as T
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply, FunctionGraph, Op

from framework.datasets.sources.source import Batch, Source, allocate, piece_rows, row_bytes, row_numbers
from framework.datasets.sources.stream import NO_ROW_NUMBERS, Stream
from framework.datasets.stores import streaming
from framework.datasets.stores.order import Epoch, Window
from framework.datasets.stores.prefetching import prefetched
from framework.engine import Shared, Tensor, place

# At the worst moment four windows exist: the last, the one in training, and the next with its copy for the device.
_WINDOWS_ALIVE = 4
# Not a share of the free memory, because a shuffle by blocks depends on it and must be the same after a restart.
_DEFAULT_BUDGET = 512 << 20
# Where a larger window shuffles no better, it only delays the first step.
_AMPLE_BYTES = 32 << 20
_AMPLE_BATCHES = 256
_BLOCKS_PER_WINDOW = 16
# A window is read in pieces that are short in time, so that even a slow source lets the run stop promptly.
_FIRST_PIECE_ROWS = 16
_PIECE_SECONDS = 0.05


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
        self._source = source
        self._static = static
        self._window_bytes = int(_DEFAULT_BUDGET if mem_size is None else mem_size) // _WINDOWS_ALIVE

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_window_bytes" not in state:
            from framework._migrations.datasets import online_store_state

            state = online_store_state(state)
        self.__dict__.update(state)

    def __call__(self, rows: Tensor | slice) -> dict[str, Tensor]:
        source = self.as_source()
        node = self.make_node(T.arange(source.size)[rows] if isinstance(rows, slice) else rows)
        return dict(zip(source.fields, node.outputs, strict=True)) | self._static

    def __str__(self) -> str:
        return f"OnlineStore{{{', '.join(self._source.fields)}}}"

    # What both stores give to a dataset

    def as_source(self) -> Source:
        """The rows, to be read by number. A stream is refused."""
        if isinstance(self._source, Stream):
            raise TypeError(NO_ROW_NUMBERS)
        return self._source

    def shuffling(self, batch_size: int) -> str:
        """As `Dataset.shuffling`.

        Args:
            batch_size: The rows in a batch.
        """
        if isinstance(self._source, Stream):
            return streaming.shuffling(self._source, batch_size, min(self._window_bytes, _AMPLE_BYTES))
        rows, block = self._layout(batch_size)
        return "exact" if block is None else f"blocks of {block} rows, mixed {rows} rows at a time"

    def windows(self, epoch: Epoch) -> Generator[Window, None, None]:
        """An epoch's windows. A thread reads each while the one before it is in use.

        Args:
            epoch: The arguments of `Dataset.windows`.
        """
        if isinstance(self._source, Stream):
            return streaming.windows(self._source, epoch, min(self._window_bytes, _AMPLE_BYTES))
        return prefetched(partial(self._read_epoch, epoch))

    def window(self, rows: np.ndarray) -> Window:
        """The window of these batches, which are read now.

        Args:
            rows: A matrix of row numbers, with one batch on each line.
        """
        data = self.as_source().take(rows.ravel())
        return Window(data, np.arange(rows.size).reshape(rows.shape), rows)

    def _layout(self, batch_size: int) -> tuple[int, int | None]:
        """The rows in a window, and those in a block if the shuffle is by blocks."""
        source = self.as_source()
        batch_bytes = row_bytes(source.fields) * batch_size
        batches = self._window_bytes // batch_bytes
        if source.block is None:
            batches = min(batches, _AMPLE_BYTES // batch_bytes, _AMPLE_BATCHES)
            return max(batches, 1) * batch_size, None
        if batches * batch_size >= source.size:  # One window holds it all.
            return batches * batch_size, None
        rows = max(batches, 1) * batch_size
        block = min(source.block, rows // _BLOCKS_PER_WINDOW)
        return rows, max(block, 1)

    def _read_epoch(self, epoch: Epoch, stopped: threading.Event) -> Iterator[list[Window]]:
        """For each reading of the source, the windows that share its rows."""
        size = self.as_source().size
        window_rows, block = self._layout(epoch.batch_size)
        order = epoch.order(size, block, window_rows)
        # All windows have arrays of one size, so that one compiled program serves them.
        capacity = min(size, window_rows)
        if epoch.batch_size % epoch.processes == 0:  # This process reads its share, and perhaps a whole short batch.
            capacity = min(capacity, window_rows // epoch.processes + epoch.batch_size)
        node = self.make_node(T.lvector("rows"))
        start = epoch.start * epoch.batch_size
        while start < size:
            stop = min((start // window_rows + 1) * window_rows, size)
            groups = list(epoch.batched(order(start, stop)))
            # Every source prefers ascending rows. The device does the shuffling.
            wanted = np.sort(np.concatenate([rows.ravel() for rows, _ in groups]))
            data = self._read(node, wanted, capacity, stopped)
            windows = []
            for rows, shared in groups:
                for part in np.split(rows, range(_AMPLE_BATCHES, len(rows), _AMPLE_BATCHES)):
                    windows.append(Window(data, np.searchsorted(wanted, part), part, shared))
            yield windows
            start = stop

    def _read(self, node: Apply, rows: np.ndarray, capacity: int, stopped: threading.Event) -> Batch:
        """These rows on the device, in arrays of `capacity` rows. Once `stopped` is set, nobody looks at the result."""
        fields = self._source.fields
        data = allocate(fields, capacity)
        longest = piece_rows(fields)
        length = min(_FIRST_PIECE_ROWS, longest)
        done = 0
        while done < len(rows) and not stopped.is_set():
            began = time.monotonic()
            piece = rows[done : done + length]
            outputs: list[list[np.ndarray | None]] = [[None] for _ in fields]
            self.perform(node, [piece], outputs)
            for array, [values] in zip(data.values(), outputs, strict=True):
                array[done : done + len(piece)] = values
            done += len(piece)
            if time.monotonic() - began < _PIECE_SECONDS:
                length = min(2 * length, longest)
        return {name: place(values) for name, values in data.items()}

    # PyTensor's protocol for an Op

    def make_node(self, rows: Tensor) -> Apply:
        """Apply the Op, with an output for each field.

        Args:
            rows: Row numbers, as a symbolic scalar or vector of integers.
        """
        rows = T.as_tensor(rows)
        if rows.ndim > 1 or np.dtype(rows.dtype).kind not in "iu":
            raise TypeError(f"Row numbers must be a vector of integers, not {rows.type}.")
        outputs = [
            T.tensor(name, dtype=field.dtype, shape=(*rows.type.shape, *field.shape))
            for name, field in self._source.fields.items()
        ]
        return Apply(self, [rows], outputs)

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list[np.ndarray | None]]) -> None:
        """Read rows from the source.

        Args:
            node: A node that `make_node` gave.
            inputs: A list of one array, the row numbers.
            outputs: For each field, a list of one item, which is set to the field's rows.
        """
        source = self.as_source()
        [rows] = inputs
        data = source.take(row_numbers(np.ravel(rows), source.size))
        for output, name in zip(outputs, source.fields, strict=True):
            values = data[name] if np.ndim(rows) else data[name][0]
            # A view is copied, since a later in-place Op would otherwise write into the source.
            output[0] = np.require(values, requirements=["OWNDATA"])

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        """No field has a gradient with respect to the row numbers.

        Args:
            node: A node that `make_node` gave.
        """
        return [[False] * len(node.outputs)]

    def pullback(self, inputs: list[Tensor], outputs: list[Tensor], cotangents: list[Tensor]) -> list[Tensor]:
        """The gradient of the row numbers, which is disconnected.

        Args:
            inputs: The node's inputs.
            outputs: The node's outputs.
            cotangents: The gradient of each output.
        """
        return [DisconnectedType()()]

    def do_constant_folding(self, fgraph: FunctionGraph, node: Apply) -> bool:
        """No rows are read at compile time, which would keep them in the graph.

        Args:
            fgraph: The graph that is being rewritten.
            node: A node that `make_node` gave.
        """
        return False
