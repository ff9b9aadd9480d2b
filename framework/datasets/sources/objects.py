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
        self.names, self.single = names, single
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
    key = names.get("y") if isinstance(names, Mapping) else "y"
    is_read = not names or "y" in names
    classes = getattr(features.get(key), "names", None) if is_read and isinstance(features, Mapping) else None
    return [str(name) for name in classes] if isinstance(classes, list | tuple) else None


def is_iterable_dataset(source: object) -> bool:
    """PyTorch's and Hugging Face's have a `[i]` that gives no example, and some have a length."""
    return any(kind.__name__ == "IterableDataset" for kind in type(source).__mro__)


def has_items(source: object) -> bool:
    """Whether `Items` can read it."""
    is_indexed = hasattr(source, "__len__") and hasattr(source, "__getitem__") and not is_iterable_dataset(source)
    return is_indexed or hasattr(source, "get_batch")


def batch_length(batch: Batch) -> int:
    return len(next(iter(batch.values())))


class Items(Source):
    """An object whose length counts items: batches from `get_batch(i)` if it has that, else examples from `[i]`.

    Only the last batch may be short.
    """

    repeatable = False  # Such objects often augment at random.

    def __init__(self, items: Any, names: Names) -> None:
        self.items, self.convert = items, Converter(names, single=not hasattr(items, "get_batch"))
        self.latest: tuple[int, Batch] = (-1, {})
        self.size, self.length = len(items), 1
        if self.size:
            self.length = batch_length(self._fetch(0))
        if self.size and not self.convert.single:
            last = len(items) - 1
            self.size = last * self.length + min(batch_length(self._fetch(last)), self.length)
            self.block = self.length
            self._batch(last)
        self.fields = self.convert.fields

    def read(self, rows: np.ndarray) -> Batch:
        data = allocate(self.fields, len(rows))
        numbers, within = np.divmod(rows, self.length)
        starts = np.unique(numbers, return_index=True)[1].tolist()
        for start, stop in itertools.pairwise([*starts, len(rows)]):
            for name, values in self._batch(int(numbers[start])).items():
                data[name][start:stop] = values.take(within[start:stop], axis=0)
        return data

    def _fetch(self, number: int) -> Batch:
        if self.convert.single:
            return self.convert(self.items[number], f"Row {number}")
        return self.convert(self.items.get_batch(number), f"Batch {number}")

    def _batch(self, number: int) -> Batch:
        """Item `number`. The latest batch is kept, because two reads in turn often share one."""
        latest, batch = self.latest
        if latest != number or self.convert.single:
            batch = self._fetch(number)
            expected = min(self.length, self.size - number * self.length)
            if batch_length(batch) != expected:
                raise ValueError(
                    f"get_batch({number}) gave {batch_length(batch)} rows, not {expected}: only the last batch may "
                    "be shorter than the first. For batches of any length, use Dataset.from_stream."
                )
            self.latest = (number, batch)
        return batch
