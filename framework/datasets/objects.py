"""Sources for other libraries' datasets: objects that give one example, or one batch, at a time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from framework.datasets.source import Field, Source, allocate, common_length, conform, numeric_dtype


def named(item: Any, names: Sequence[str] | None, where: str) -> dict[str, Any]:
    """An example or batch as a dict. `names` picks a dict's keys or names a tuple's parts (by default x and y)."""
    if isinstance(names, str):
        raise TypeError(f"names must be a list of field names. Write names=[{names!r}].")
    if isinstance(item, Mapping):
        if missing := [name for name in names or () if name not in item]:
            raise ValueError(f"{where} has no field {missing[0]!r}. It has: {', '.join(map(str, item))}.")
        return {name: item[name] for name in names or item}
    # PyTorch's DataLoader turns (x, y) into [x, y]; a list of plain numbers or lists is a single field.
    several = isinstance(item, tuple) or (isinstance(item, list) and any(np.ndim(part) for part in _arrays(item)))
    parts = item if several else (item,)
    names = names or ("x", "y")[: len(parts)]
    if len(names) != len(parts):
        raise ValueError(f"{where} has {len(parts)} parts, but the fields are {list(names)}. Name each with names=.")
    return dict(zip(names, parts, strict=True))


def _arrays(parts: list[Any]) -> list[Any]:
    return [part for part in parts if hasattr(part, "__array__")]


def batch_fields(batch: Mapping[str, Any], where: str) -> dict[str, Field]:
    arrays = {name: _rows(name, values, where) for name, values in batch.items()}
    return {name: Field(numeric_dtype(name, array.dtype), array.shape[1:]) for name, array in arrays.items()}


def conform_batch(batch: Mapping[str, Any], fields: Mapping[str, Field], where: str) -> dict[str, np.ndarray]:
    if set(batch) != set(fields):
        raise ValueError(f"{where} has the fields {list(batch)}, but the first had {list(fields)}.")
    arrays = {name: conform(name, _rows(name, batch[name], where), field, where) for name, field in fields.items()}
    if not common_length({name: len(array) for name, array in arrays.items()}, f"{where}: "):
        raise ValueError(f"{where} has no rows.")
    return arrays


def batch_length(batch: Mapping[str, np.ndarray]) -> int:
    return len(next(iter(batch.values())))


def _rows(name: str, values: Any, where: str) -> np.ndarray:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{where}: the rows of field {name!r} differ in shape. Pad them and add a mask.") from error
    if not array.ndim:
        raise ValueError(f"{where}: field {name!r} is a single value, but a batch has one row per example.")
    return array


class Examples(Source):
    """An object with a length, whose `[i]` is one example."""

    def __init__(self, examples: Any, names: Sequence[str] | None) -> None:
        self.examples, self.names, self.size = examples, names, len(examples)
        self.fields = batch_fields(self._example(0), "Row 0") if self.size else {}

    def read(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        data = allocate(self.fields, len(rows))
        for place, row in enumerate(rows.tolist()):
            for name, values in conform_batch(self._example(row), self.fields, f"Row {row}").items():
                data[name][place] = values[0]
        return data

    def identity(self) -> bytes:
        return b""  # Such objects often augment at random, so their rows say nothing of which data this is.

    def contents(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return {"rows": rows}

    def _example(self, row: int) -> dict[str, Any]:
        return {
            name: [np.asarray(value)] for name, value in named(self.examples[row], self.names, f"Row {row}").items()
        }


class Batches(Source):
    """An object whose length counts batches and whose `get_batch(i)` gives one. Only the last may be short."""

    def __init__(self, batches: Any, names: Sequence[str] | None) -> None:
        self.batches, self.names, self.count = batches, names, len(batches)
        self.fields, self.size = {}, 0
        if self.count:
            first = named(batches.get_batch(0), names, "Batch 0")
            self.fields = batch_fields(first, "Batch 0")
            self.block = self.length = batch_length(conform_batch(first, self.fields, "Batch 0"))
            last = min(batch_length(self._fetch(self.count - 1)), self.length)
            self.size = (self.count - 1) * self.length + last
            self._latest: tuple[int, dict[str, np.ndarray]] = (-1, {})
            self._batch(self.count - 1)

    def read(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        data = allocate(self.fields, len(rows))
        numbers, within = np.divmod(rows, self.length)
        for places in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(numbers)) + 1):
            for name, values in self._batch(int(numbers[places[0]])).items():
                data[name][places] = values[within[places]]
        return data

    def identity(self) -> bytes:
        return b""

    def contents(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return {"rows": rows}

    def _fetch(self, number: int) -> dict[str, np.ndarray]:
        where = f"Batch {number}"
        return conform_batch(named(self.batches.get_batch(number), self.names, where), self.fields, where)

    def _batch(self, number: int) -> dict[str, np.ndarray]:
        latest, batch = self._latest
        if latest != number:
            batch = self._fetch(number)
            expected = min(self.length, self.size - number * self.length)
            if batch_length(batch) != expected:
                raise ValueError(
                    f"get_batch({number}) gave {batch_length(batch)} rows, not {expected}: only the last batch may "
                    "be shorter than the first. For batches of any length, use Dataset.from_stream."
                )
            self._latest = (number, batch)
        return batch
