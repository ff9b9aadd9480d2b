"""Telling a column of texts from one of numbers."""

import math
from itertools import islice
from typing import Any, TypeAlias

import numpy as np

from framework._support.frames import is_series

Text: TypeAlias = str | tuple[str, str]


def as_texts(values: Any) -> list[Text] | None:
    """The rows of a list, array or series of strings, or of pairs of them. None if it is anything else."""
    if is_series(values):
        values = np.asarray(values)
    is_array = isinstance(values, np.ndarray) and values.ndim > 0 and values.dtype.kind in "OUT"
    if not (is_array or isinstance(values, list | tuple)):
        return None
    values = values.tolist() if is_array else values
    # A list of numbers may be long, so only its first row that is no gap is asked.
    asked = values if is_array else islice((row for row in values if not _is_gap(row)), 1)
    first = next((row for row in asked if isinstance(row, str) or _is_pair(row)), None)
    if first is None:
        return None
    are_single = isinstance(first, str)
    for number, row in enumerate(values):
        if not (isinstance(row, str) if are_single else _is_pair(row)):
            kind = "strings" if are_single else "pairs of strings"
            raise TypeError(f"Row {number} is {row!r:.80}, among rows of text that are {kind}. Mend it, or drop it.")
    return list(values if are_single else map(tuple, values))


def _is_gap(row: Any) -> bool:
    return row is None or (isinstance(row, float) and math.isnan(row))


def _is_pair(row: Any) -> bool:
    return isinstance(row, list | tuple) and len(row) == 2 and isinstance(row[0], str) and isinstance(row[1], str)
