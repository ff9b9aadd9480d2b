"""Batches, or single examples, that can only be read in turn."""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from framework.datasets.schema import Schema
from framework.datasets.sources.objects import Converter, Names, batch_length, is_data_loader, is_iterable_dataset
from framework.datasets.sources.source import Batch, Field, ShapeError

Batches = Iterable[object] | Callable[[], Iterable[object]]

NO_ROW_NUMBERS = "A stream has no length and no row numbers: its batches can only be read in turn."
_USED_UP = (
    "This stream can be read only once, and it has been read. For another epoch, or to fit a layer or validate "
    "on it as well, pass the generator's function, as in Dataset.from_stream(lambda: batches(...)), "
    "so that each pass gets a new generator."
)


class Grouping(NamedTuple):
    """How single examples become batches: a `pool` of them is read, shuffled if there is a `seed`, and cut up."""

    batch_size: int
    pool: int
    seed: tuple[int, int] | None


class Pass:
    """One pass over a stream. It keeps the batches that were read ahead, so that stopping early loses none."""

    def __init__(self, batches: Iterator[Batch], epoch: int, grouping: Grouping | None) -> None:
        self.batches = batches
        self.epoch = epoch
        self.grouping = grouping
        self.kept: deque[Batch] = deque()
        self.first = 0  # The number of kept[0],
        self.first_row = 0  # and of its first row.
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
            for batch in self.batches:
                with self.lock:
                    self.kept.append(batch)
                return batch
        except Exception as error:
            if isinstance(error, ShapeError) and not self.grouping:
                error.add_note("If its batches differ in time steps, name the field in from_stream's varying=.")
            self.error = error
            raise
        return None

    def forget_before(self, number: int) -> None:
        """Let go of the batches before this one, which have been used."""
        with self.lock:
            while self.kept and self.first < number:
                self.first_row += batch_length(self.kept.popleft())
                self.first += 1


class Stream:
    """The items of an iterable, or of a function that gives one. `Dataset.from_stream` describes the arguments.

    `single` says whether each item is one example, and not a batch. With None, the first item decides.
    """

    size = None
    schema: Schema | None = None
    padded_fields: Sequence[str] = ()

    def __init__(
        self,
        batches: Batches,
        names: Names,
        *,
        varying: Sequence[str] = (),
        repeatable: bool = False,
        single: bool | None = False,
    ) -> None:
        self.batches = batches
        self.repeatable = repeatable
        self.convert = Converter(names)
        items = self._items()
        head = list(itertools.islice(items, 1))
        if not head:
            raise ValueError("The dataset is empty: its stream gave no batch.")
        self.single = self._holds_examples(head[0]) if single is None else single
        self.convert.single = self.single
        converted = self._converted(itertools.chain(head, items))
        first = next(converted)
        # The first batch had to be read, for the fields. The first pass goes on from it, as a generator has no other.
        self.unread: Iterator[Batch] | None = itertools.chain([first], converted)
        self.unfinished: Pass | None = None  # A pass that was left early.
        self.batch_rows = batch_length(first)
        self.fields = fields = self.convert.fields
        for name in [varying] if isinstance(varying, str) else varying:
            if name not in fields or not fields[name].shape:
                raise ValueError(f"varying names {name!r}, which is not a field of sequences. There are: {fields}.")
            fields[name] = Field(fields[name].dtype, (None, *fields[name].shape[1:]))

    def claim(self, epoch: int, start: int, grouping: Grouping | None) -> Pass:
        """A pass that can give batch `start` of this epoch: the unfinished one if that can, else a new one."""
        current = self.unfinished
        self.unfinished = None
        if current and current.first <= start and (current.epoch, current.grouping) == (epoch, grouping):
            return current
        items = self.unread
        self.unread = None
        if items is None and isinstance(self.batches, Iterator):
            raise RuntimeError(_USED_UP)
        if items is None:
            items = self._converted(self._items())
            if (first := next(items, None)) is None:
                raise RuntimeError(_USED_UP)
            items = itertools.chain([first], items)
        return Pass(_batched(items, grouping) if grouping else items, epoch, grouping)

    def _items(self) -> Iterator[object]:
        return iter(self.batches if isinstance(self.batches, Iterable) else self.batches())

    def _converted(self, items: Iterator[object]) -> Iterator[Batch]:
        unit = "Row" if self.single else "Batch"
        return (self.convert(item, f"{unit} {number}") for number, item in enumerate(items))

    def _holds_examples(self, first: object) -> bool:
        """No batch has a part that is a single value. Other items are batches, unless examples are just as likely."""
        ranks = self.convert.ranks(first)
        if 0 in ranks:
            return True
        if not is_data_loader(self.batches) and (is_iterable_dataset(self.batches) or set(ranks) == {1}):
            raise ValueError(
                "Each item of this iterable could be one example, or a batch with a row for each place on its first "
                "axis. Say which: use Dataset.from_rows for examples, and Dataset.from_stream for batches."
            )
        return False


def _batched(examples: Iterator[Batch], grouping: Grouping) -> Iterator[Batch]:
    rng = None if grouping.seed is None else np.random.default_rng(grouping.seed)
    while pool := list(itertools.islice(examples, grouping.pool)):
        if rng:
            pool = [pool[place] for place in rng.permutation(len(pool))]
        for start in range(0, len(pool), grouping.batch_size):
            rows = pool[start : start + grouping.batch_size]
            yield {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}
