"""Sequences of unequal length, padded and masked as they are read."""

from collections.abc import Mapping
from typing import Literal

import numpy as np

from framework._support.frames import is_series
from framework.datasets.sources.columns import Column, Columns, is_array
from framework.datasets.sources.source import Batch, Field, Source, allocate, common_length, conform, field_of

Truncate = Literal["start", "end"] | None


class Padded(Source):
    """The first field's sequences, any other field that has a value for each of their steps, and a "mask"."""

    def __init__(self, fields: Mapping[str, Column], length: int | None, truncate: Truncate, pad: float) -> None:
        if truncate not in (None, "start", "end"):
            raise ValueError(f"truncate is 'start', 'end' or None, not {truncate!r}.")
        if length is not None and length < 1:
            raise ValueError(f"length must be 1 or more, not {length}.")
        if "mask" in fields:
            raise ValueError("from_sequences makes the field 'mask' itself. Leave it out, or rename it.")
        # A series of pandas is indexed by its labels, and a list by position.
        fields = {name: list(np.asarray(rows)) if is_series(rows) else rows for name, rows in fields.items()}
        self.size = common_length({name: len(rows) for name, rows in fields.items()})
        self.fields = {}
        if not self.size:
            return
        leader, *others = fields
        self.lengths = _checked_lengths(leader, fields[leader], None if truncate else length)
        self.length = length or int(self.lengths.max())
        self.truncate = truncate
        self.pad = pad

        self.padded_fields = [leader, *(name for name in others if _per_step(name, fields[name], leader, self.lengths))]
        self.sequences = {name: fields[name] for name in self.padded_fields}
        self.plain = Columns({name: fields[name] for name in others if name not in self.sequences})
        self.fields = {name: self.plain.fields.get(name) or self._field(name, rows) for name, rows in fields.items()}
        self.fields["mask"] = Field("float32", (self.length,))
        conform(leader, [pad], Field(self.fields[leader].dtype, ()), "pad")  # It refuses what the dtype cannot hold.
        are_stored = [isinstance(rows, list | tuple) or is_array(rows) for rows in self.sequences.values()]
        self.repeatable = all(are_stored) and self.plain.repeatable

    def read(self, rows: np.ndarray) -> Batch:
        data = allocate(self.fields, len(rows)) | self.plain.read(rows)
        data["mask"][:] = np.arange(self.length) < self.lengths[rows, None]
        data[next(iter(self.sequences))][:] = self.pad
        kept = slice(-self.length, None) if self.truncate == "start" else slice(self.length)
        for name, sequences in self.sequences.items():
            step = Field(self.fields[name].dtype, self.fields[name].shape[1:])
            for place, row in enumerate(rows.tolist()):
                steps = conform(name, sequences[row], step, f"Row {row}")[kept]
                data[name][place, : len(steps)] = steps
        return data

    def _field(self, name: str, sequences: Column) -> Field:
        dtypes = {field_of(name, np.asarray(sequences[row])).dtype for row in range(self.size)}
        return Field(np.result_type(*dtypes).name, (self.length, *np.shape(sequences[0])[1:]))


def _checked_lengths(name: str, sequences: Column, most: int | None) -> np.ndarray:
    lengths = _lengths(sequences)
    if lengths is None:
        raise TypeError(f"Each row of field {name!r} must be a sequence of numbers, such as a list of token ids.")
    if not lengths.all():
        raise ValueError(f"Row {lengths.argmin()} of field {name!r} is an empty sequence. Leave it out.")
    if most is not None and lengths.max() > most:
        raise ValueError(
            f"Row {lengths.argmax()} has {lengths.max()} steps, more than length={most}. "
            "To cut steps off, pass truncate='end' or truncate='start'."
        )
    return lengths


def _lengths(rows: Column) -> np.ndarray | None:
    """Each row's length, or None unless all are sequences."""
    lengths = []
    for row in map(rows.__getitem__, range(len(rows))):
        if isinstance(row, str | bytes) or not hasattr(row, "__len__") or getattr(row, "ndim", 1) == 0:
            return None
        lengths.append(len(row))
    return np.array(lengths)


def _per_step(name: str, rows: Column, leader: str, steps: np.ndarray) -> bool:
    """Whether this field has a value for each step of the leading field, and not one for each row."""
    if (lengths := _lengths(rows)) is None:
        return False
    differs = lengths != steps
    if differs.any() and (lengths != lengths[0]).any():
        row = differs.argmax()
        raise ValueError(
            f"Row {row} has {steps[row]} steps in field {leader!r} but {lengths[row]} in field {name!r}. "
            "One mask serves all fields, so their sequences must be equally long."
        )
    return not differs.any()
