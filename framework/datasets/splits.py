"""Dividing row numbers into a training part and held-out parts."""

from collections.abc import Sequence
from numbers import Integral

import numpy as np


def split_rows(size: int, held_out: Sequence[float], seed: int | None, labels: np.ndarray | None) -> list[np.ndarray]:
    """Ascending row numbers of the rest, then of each held-out part."""
    counts = [_count(part, size) for part in held_out]
    if not counts or min(counts) < 1 or sum(counts) >= size:
        raise ValueError(
            f"Holding out {list(held_out)} of {size} rows gives parts of {[size - sum(counts), *counts]} rows. "
            "Name only the held-out parts, as in split(0.2) or split(0.1, 0.1), and leave each part a row."
        )
    rest = np.arange(size) if seed is None else np.random.default_rng(seed).permutation(size)
    classes = np.zeros(size, np.int64) if labels is None else _classes(labels)
    parts = []
    for count in reversed(counts):
        chosen = _last_of_each_class(classes[rest], count)
        parts.append(np.sort(rest[chosen]))
        rest = rest[~chosen]
    return [np.sort(rest), *reversed(parts)]


def _count(part: float, size: int) -> int:
    if isinstance(part, Integral):
        return int(part)
    if not (isinstance(part, float | np.floating) and 0 < part < 1):
        raise ValueError(f"A held-out part is a fraction between 0 and 1 or a whole number of rows, not {part!r}.")
    return round(part * size)


def _classes(labels: np.ndarray) -> np.ndarray:
    if labels.dtype.kind == "f" and (labels != np.round(labels)).any():
        raise ValueError("stratify needs a field of classes, but this one holds fractions. Bin it, or leave it out.")
    return np.unique(labels, axis=0 if labels.ndim > 1 else None, return_inverse=True)[1].ravel()


def _last_of_each_class(classes: np.ndarray, count: int) -> np.ndarray:
    """Mark `count` rows, shared among the classes by largest remainder."""
    sizes = np.bincount(classes)
    quota, remainder = np.divmod(sizes * count, len(classes))
    quota[np.argsort(-remainder, kind="stable")[: count - quota.sum()]] += 1
    by_class = np.argsort(classes, kind="stable")
    chosen = np.empty(len(classes), bool)
    chosen[by_class] = np.arange(len(classes)) >= (np.cumsum(sizes) - quota)[classes[by_class]]
    return chosen
