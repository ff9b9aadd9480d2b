"""Sources for other libraries' datasets: objects that give one example, or one batch, at a time."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from framework.datasets.sources.source import Batch, Field, Source, allocate, common_length, conform, field_of

Names = Sequence[str] | Mapping[str, str] | None


class Converter:
    """Turns a dict, a tuple or an array into a checked batch. The first that it sees fixes the `fields`.

    Args:
        names: Picks a dict's keys or names a tuple's parts, which are "x" and "y" by default. A dict of field
            names and keys renames them.
        single: Whether each item is one example, and not a batch of them.
    """

    def __init__(self, names: Names, single: bool = False) -> None:
        if isinstance(names, str):
            raise TypeError(f"names must be a list of field names. Write names=[{names!r}].")
        self.names = names
        self.single = single
        self.fields: dict[str, Field] = {}

    def __call__(self, item: object, where: str) -> Batch:
        batch = {name: self._rows(name, values, where) for name, values in self._named(item, where).items()}
        self.fields = self.fields or {name: field_of(name, rows) for name, rows in batch.items()}
        if set(batch) != set(self.fields):
            raise ValueError(f"{where} has the fields {list(batch)}, but the first had {list(self.fields)}.")
        if not common_length({name: len(rows) for name, rows in batch.items()}, f"{where}: "):
            raise ValueError(f"{where} has no rows.")
        return {name: conform(name, batch[name], field, where) for name, field in self.fields.items()}

    def ranks(self, item: object) -> list[int]:
        """The number of axes of each part of an item."""
        parts = self._named(item, "The first item").values()
        return [np.ndim(part) if hasattr(part, "__array__") else _depth(part) for part in parts]

    def _named(self, item: Any, where: str) -> dict[str, ArrayLike]:
        if isinstance(item, Mapping):
            keys = self.names if isinstance(self.names, Mapping) else {key: key for key in self.names or item}
            if missing := [key for key in keys.values() if key not in item]:
                raise ValueError(f"{where} has no field {missing[0]!r}. It has: {', '.join(map(str, item))}.")
            return {name: item[key] for name, key in keys.items()}
        if isinstance(self.names, Mapping):
            raise TypeError(f"{where} is a {type(item).__name__}, which has no keys. Give names= as a list.")
        # PyTorch's DataLoader turns (x, y) into [x, y]; a list of plain numbers or lists is a single field.
        holds_arrays = isinstance(item, list) and any(hasattr(part, "__array__") and np.ndim(part) for part in item)
        parts = item if isinstance(item, tuple) or holds_arrays else (item,)
        names = list(self.names or ("x", "y")[: len(parts)])
        if len(names) != len(parts):
            raise ValueError(f"{where} has {len(parts)} parts, but the fields are {names}. Name each with names=.")
        return dict(zip(names, parts, strict=True))

    def _rows(self, name: str, values: ArrayLike, where: str) -> np.ndarray:
        """A copy, since generators often reuse their buffers."""
        try:
            rows = np.asarray(values).copy()
        except ValueError as error:
            raise ValueError(f"{where}: the rows of field {name!r} differ in shape. Pad and mask them.") from error
        if not (rows.ndim or self.single):
            raise ValueError(
                f"{where}: field {name!r} is a single value, but a batch has one row per example. "
                "For single examples, use Dataset.from_rows."
            )
        return rows[None] if self.single else rows


def _depth(values: object) -> int:
    return 1 + _depth(values[0] if values else None) if isinstance(values, list | tuple) else 0


def class_names(source: object, names: Names) -> list[str] | None:
    """The names of a Hugging Face dataset's ClassLabel, if one is the field "y"."""
    features = getattr(source, "features", None)
    if not isinstance(features, Mapping) or (names and "y" not in names):
        return None
    key = names["y"] if isinstance(names, Mapping) else "y"
    classes = getattr(features.get(key), "names", None)
    return [str(name) for name in classes] if isinstance(classes, list | tuple) else None


def is_iterable_dataset(source: object) -> bool:
    """PyTorch's and Hugging Face's have a `[i]` that gives no example, and some have a length."""
    return any(kind.__name__ == "IterableDataset" for kind in type(source).__mro__)


def is_data_loader(source: object) -> bool:
    """Whether it is PyTorch's, and gives batches."""
    return getattr(source, "batch_sampler", None) is not None


def has_items(source: object) -> bool:
    """Whether `Items` can read it."""
    is_indexed = hasattr(source, "__len__") and hasattr(source, "__getitem__") and not is_iterable_dataset(source)
    return is_indexed or hasattr(source, "get_batch")


def batch_length(batch: Batch) -> int:
    return len(next(iter(batch.values())))


class Items(Source):
    """An object whose length counts items: batches from `get_batch(i)` if it has that, else examples from `[i]`.

    Only the last batch may be short. Such objects often augment at random, so only a list, or one that the user has
    promised to be `repeatable`, is taken to give the same rows at each reading.
    """

    # The row after the last that was read, and the batch that the last came from.
    _rest: tuple[int, Batch] = (-1, {})

    def __init__(self, items: Any, names: Names, *, repeatable: bool) -> None:
        self.items = items
        self.repeatable = repeatable or type(items) in (list, tuple)
        self.convert = Converter(names, single=not hasattr(items, "get_batch"))
        self.size = len(items)
        self.length = 1  # The rows in an item.
        if self.size:
            self.length = batch_length(self._fetch(0))
        if self.size and not self.convert.single:
            last = len(items) - 1
            self.size = last * self.length + min(batch_length(self._fetch(last)), self.length)
            self.block = self.length
            self._checked(last)
        self.fields = self.convert.fields

    def read(self, rows: np.ndarray) -> Batch:
        data = allocate(self.fields, len(rows))
        if self.convert.single:
            for place, row in enumerate(rows.tolist()):
                for name, [values] in self._fetch(row).items():
                    data[name][place] = values
            return data
        starts = np.unique(rows // self.length, return_index=True)[1].tolist()
        for start, stop in itertools.pairwise([*starts, len(rows)]):
            wanted = rows[start:stop]
            for name, values in self._batch_with(wanted).items():
                data[name][start:stop] = values[wanted % self.length]
        return data

    def _batch_with(self, rows: np.ndarray) -> Batch:
        """The batch that has these rows. Readings in turn often share one, but no row is given twice from one fetch."""
        number = int(rows[0]) // self.length
        next_row, batch = self._rest
        if (next_row - 1) // self.length != number or rows[0] < next_row:
            batch = self._checked(number)
        self._rest = (int(rows[-1]) + 1, batch)
        return batch

    def _fetch(self, number: int) -> Batch:
        if self.convert.single:
            return self.convert(self.items[number], f"Row {number}")
        return self.convert(self.items.get_batch(number), f"Batch {number}")

    def _checked(self, number: int) -> Batch:
        batch = self._fetch(number)
        expected = min(self.length, self.size - number * self.length)
        if batch_length(batch) != expected:
            raise ValueError(
                f"get_batch({number}) gave {batch_length(batch)} rows, not {expected}: only the last batch may be "
                "shorter than the first. For batches of any length, use Dataset.from_stream."
            )
        return batch
