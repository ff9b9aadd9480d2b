"""Batches that can only be read in turn."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence

from framework.datasets.sources.objects import Converter, batch_length
from framework.datasets.sources.source import Batch, Field, ShapeError

Batches = Iterable[object] | Callable[[], Iterable[object]]

_USED_UP = (
    "This stream can be read only once, and it has been read. For another epoch, or to fit a layer or validate "
    "on it as well, pass the generator's function, as in Dataset.from_stream(lambda: batches(...)), "
    "so that each pass gets a new generator."
)


class Pass:
    """One pass over a stream. It keeps the batches that were read ahead, so that stopping early loses none."""

    def __init__(self, batches: Batches, convert: Converter) -> None:
        self.items = iter(batches if isinstance(batches, Iterable) else batches())
        self.convert = convert
        self.kept: deque[Batch] = deque()
        self.first = self.first_row = 0  # The number of kept[0], and of its first row.
        self.epoch: int | None = None
        self.error: Exception | None = None
        self.lock = threading.Lock()

    def batch(self, number: int) -> Batch | None:
        """Batch `number`, which is a kept one or the next, or None at the end."""
        with self.lock:
            if number < self.first + len(self.kept):
                return self.kept[number - self.first]
        if self.error:  # Met in reading ahead. A generator that has raised would now seem merely to have ended.
            raise self.error
        try:
            for item in self.items:
                batch = self.convert(item, f"Batch {number}")
                with self.lock:
                    self.kept.append(batch)
                return batch
        except Exception as error:
            if isinstance(error, ShapeError):
                error.add_note("If its batches differ in time steps, name the field in from_stream's varying=.")
            self.error = error
            raise
        return None

    def forget_before(self, number: int) -> None:
        with self.lock:
            while self.kept and self.first < number:
                self.first_row += batch_length(self.kept.popleft())
                self.first += 1


class Stream:
    """The batches of an iterable, or of a function that gives one. `Dataset.from_stream` describes the arguments."""

    size = None

    def __init__(self, batches: Batches, names: Sequence[str] | None, varying: Sequence[str], repeatable: bool) -> None:
        self.batches, self.convert, self.repeatable = batches, Converter(names), repeatable
        self.unfinished: Pass | None = Pass(batches, self.convert)
        if (first := self.unfinished.batch(0)) is None:
            raise ValueError("The dataset is empty: its stream gave no batch.")
        self.batch_rows = batch_length(first)
        self.fields = fields = self.convert.fields
        for name in [varying] if isinstance(varying, str) else varying:
            if name not in fields or not fields[name].shape:
                raise ValueError(f"varying names {name!r}, which is not a field of sequences. There are: {fields}.")
            fields[name] = Field(fields[name].dtype, (None, *fields[name].shape[1:]))

    def claim(self, epoch: int, start: int) -> Pass:
        """A pass that can give batch `start` of this epoch: the unfinished one if that can, else a new one."""
        current, self.unfinished = self.unfinished, None
        if current is None or current.first > start or current.epoch not in (None, epoch):
            current = Pass(self.batches, self.convert)
            if isinstance(self.batches, Iterator) or current.batch(0) is None:
                raise RuntimeError(_USED_UP)
        current.epoch = epoch
        return current
