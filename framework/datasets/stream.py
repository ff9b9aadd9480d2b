"""Batches that can only be read in turn."""

import threading
import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import numpy as np

from framework.datasets.objects import batch_fields, batch_length, conform_batch, named
from framework.datasets.order import Window, batched
from framework.datasets.prefetch import Prefetcher
from framework.datasets.source import Field, allocate, row_bytes
from framework.engine.run.memory import place

_WINDOW_BATCHES = 64
_GATHER_SECONDS = 0.25  # A slow stream trains on what has come, and does not wait for a full window.
_END = object()

Batch = dict[str, np.ndarray]


class _Pass:
    """One pass over a stream. It keeps the batches that were read ahead, so that stopping early loses none."""

    def __init__(self, items: Iterator[Any]) -> None:
        self.items = items
        self.kept: deque[Batch] = deque()
        self.first = self.first_row = 0  # The number of kept[0], and of its first row.
        self.epoch: int | None = None
        self.error: Exception | None = None
        self.lock = threading.Lock()

    def forget_before(self, number: int) -> None:
        with self.lock:
            while self.kept and self.first < number:
                self.first_row += batch_length(self.kept.popleft())
                self.first += 1


class Stream:
    size = None

    def __init__(self, batches: Any, names: Sequence[str] | None, varying: Sequence[str], repeatable: bool) -> None:
        self.batches, self.names, self.repeatable = batches, names, repeatable
        self.one_shot = isinstance(batches, Iterator)
        unread = _Pass(self._open())
        if (item := next(unread.items, _END)) is _END:
            raise ValueError("The dataset is empty: its stream gave no batch.")
        self.fields = batch_fields(first := named(item, names, "Batch 0"), "Batch 0")
        for name in [varying] if isinstance(varying, str) else varying:
            if name not in self.fields or not self.fields[name].shape:
                raise ValueError(
                    f"varying names {name!r}, which is not a field of sequences. There are: {self.fields}."
                )
            self.fields[name] = Field(self.fields[name].dtype, (None, *self.fields[name].shape[1:]))
        unread.kept.append(self._conform(first, 0))
        self.batch_rows = batch_length(unread.kept[0])
        self._unfinished: _Pass | None = unread

    def identity(self) -> bytes:
        return b""

    def windows(self, budget: int, epoch: int, start: int, share: tuple[int, int]) -> Generator[Window, None, None]:
        current = self._claim(epoch, start)
        try:
            with Prefetcher(lambda stopped: self._gather(current, start, budget, share, stopped)) as reader:
                for number, window in reader:
                    current.forget_before(number)
                    yield window
        except GeneratorExit:
            self._unfinished = current
            raise

    def _open(self) -> Iterator[Any]:
        return iter(self.batches if hasattr(self.batches, "__iter__") else self.batches())

    def _claim(self, epoch: int, start: int) -> _Pass:
        current, self._unfinished = self._unfinished, None
        if current is None or current.first > start or current.epoch not in (None, epoch):
            if self.one_shot:
                raise _used_up()
            current = _Pass(self._open())
        current.epoch = epoch
        return current

    def _conform(self, batch: dict[str, Any], number: int) -> Batch:
        try:
            arrays = conform_batch(batch, self.fields, f"Batch {number}")
        except ValueError as error:
            if "must have shape" in str(error):
                error.add_note("If its batches differ in time steps, name the field in from_stream's varying=.")
            raise
        return {name: np.array(values) for name, values in arrays.items()}  # Generators often reuse their buffers.

    def _batch(self, current: _Pass, number: int) -> Batch | None:
        """Batch `number`, which is a kept one or the next, or None at the end."""
        with current.lock:
            if number < current.first + len(current.kept):
                return current.kept[number - current.first]
        if current.error:  # Met in reading ahead. A generator that has raised would now seem merely to have ended.
            raise current.error
        try:
            if (item := next(current.items, _END)) is _END:
                if not number:
                    raise _used_up()
                return None
            batch = self._conform(named(item, self.names, f"Batch {number}"), number)
        except Exception as error:
            current.error = error
            raise
        with current.lock:
            current.kept.append(batch)
        return batch

    def _gather(
        self, current: _Pass, start: int, budget: int, share: tuple[int, int], stopped: threading.Event
    ) -> Iterator[tuple[int, Window]]:
        """Windows of consecutive batches of one shape, each with the number of its first batch."""
        while current.first < start:
            if stopped.is_set() or self._batch(current, current.first) is None:
                return
            current.forget_before(current.first + 1)
        fixed = all(None not in field.shape for field in self.fields.values())
        fit = budget // (row_bytes(self.fields) * self.batch_rows)
        capacity = max(min(fit, _WINDOW_BATCHES), 1) * self.batch_rows if fixed else 0
        number, row = start, current.first_row
        while (batch := self._batch(current, number)) is not None:
            group, length, deadline = [batch], batch_length(batch), time.monotonic() + _GATHER_SECONDS
            while (len(group) + 1) * length <= capacity and time.monotonic() < deadline and not stopped.is_set():
                following = self._batch(current, number + len(group))
                if following is None or batch_length(following) != length:
                    break
                group.append(following)
            total = len(group) * length
            shapes = {name: Field(values.dtype.name, values.shape[1:]) for name, values in batch.items()}
            data = allocate(shapes, max(capacity, total))
            for name, values in data.items():
                np.concatenate([part[name] for part in group], out=values[:total])
            [(rows, shared)] = batched(np.arange(total), length, share)
            yield number, Window({name: place(values) for name, values in data.items()}, rows, rows + row, shared)
            number, row = number + len(group), row + total


def _used_up() -> RuntimeError:
    return RuntimeError(
        "This stream can be read only once, and it has been read. For another epoch, or to fit a layer or validate "
        "on it as well, pass the generator's function, as in Dataset.from_stream(lambda: batches(...)), "
        "so that each pass gets a new generator."
    )
