"""Sequences of unequal length, padded and masked as they are read."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from framework.datasets.columns import Columns
from framework.datasets.source import Field, Source, allocate, common_length, conform, numeric_dtype

Truncate = Literal["start", "end"] | None


class Padded(Source):
    """The first field's sequences, any other field that has a value for each of their steps, and a "mask"."""

    def __init__(self, fields: Mapping[str, Any], length: int | None, truncate: Truncate, pad: float) -> None:
        if truncate not in (None, "start", "end"):
            raise ValueError(f"truncate is 'start', 'end' or None, not {truncate!r}.")
        if length is not None and length < 1:
            raise ValueError(f"length must be 1 or more, not {length}.")
        if "mask" in fields:
            raise ValueError("from_sequences makes the field 'mask' itself. Leave it out, or rename it.")
        fields = {name: list(rows) if hasattr(rows, "iloc") else rows for name, rows in fields.items()}
        self.size = common_length({name: len(rows) for name, rows in fields.items()})
        self.fields = {}
        if not self.size:
            return
        (leader, leading), *others = fields.items()
        if (lengths := _lengths(leading)) is None:
            raise TypeError(f"Each row of field {leader!r} must be a sequence of numbers, such as a list of token ids.")
        if not lengths.all():
            raise ValueError(f"Row {lengths.argmin()} of field {leader!r} is an empty sequence. Leave it out.")
        self.length, self.lengths = length or int(lengths.max()), lengths
        self.truncate, self.pad = truncate, pad
        if truncate is None and lengths.max() > self.length:
            raise ValueError(
                f"Row {lengths.argmax()} has {lengths.max()} steps, more than length={length}. "
                "To cut steps off, pass truncate='end' or truncate='start'."
            )
        self.sequences = {leader: leading} | {n: rows for n, rows in others if _per_step(n, rows, leader, lengths)}
        self.plain = Columns({name: rows for name, rows in others if name not in self.sequences})
        padded = {name: self._field(name, rows) for name, rows in self.sequences.items()}
        self.fields = {name: (padded | self.plain.fields)[name] for name in fields}
        self.fields["mask"] = Field("float32", (self.length,))
        conform(leader, [pad], Field(padded[leader].dtype, ()), "pad")

    def read(self, rows: np.ndarray) -> dict[str, np.ndarray]:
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

    def _field(self, name: str, sequences: Any) -> Field:
        dtypes = {numeric_dtype(name, np.asarray(sequences[row]).dtype) for row in range(self.size)}
        return Field(np.result_type(*dtypes).name, (self.length, *np.shape(sequences[0])[1:]))


def _lengths(rows: Any) -> np.ndarray | None:
    """Each row's length, or None unless all are sequences."""
    lengths = []
    for number in range(len(rows)):
        row = rows[number]
        if isinstance(row, str | bytes) or not hasattr(row, "__len__") or getattr(row, "ndim", 1) == 0:
            return None
        lengths.append(len(row))
    return np.array(lengths)


def _per_step(name: str, rows: Any, leader: str, steps: np.ndarray) -> bool:
    lengths = _lengths(rows)
    if lengths is None or (lengths == steps).all():
        return lengths is not None
    if (lengths != lengths[0]).any():
        row = np.argmax(lengths != steps)
        raise ValueError(
            f"Row {row} has {steps[row]} steps in field {leader!r} but {lengths[row]} in field {name!r}. "
            "One mask serves all fields, so their sequences must be equally long."
        )
    return False
