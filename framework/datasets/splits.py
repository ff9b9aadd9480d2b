"""Dividing row numbers into a training part and held-out parts, or into folds."""

import math
from collections.abc import Sequence
from itertools import pairwise
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike


def split_rows(
    size: int, held_out: Sequence[float], seed: int | None, labels: np.ndarray | None, groups: ArrayLike | None
) -> list[np.ndarray]:
    """Ascending row numbers of the rest, then of each held-out part."""
    counts = [_count(part, size) for part in held_out]
    if not counts or min(counts) < 1 or sum(counts) >= size:
        raise ValueError(
            f"Holding out {list(held_out)} of {size} rows gives parts of {[size - sum(counts), *counts]} rows. "
            "Name only the held-out parts, as in split(0.2) or split(0.1, 0.1), and leave each part a row."
        )
    classes = _classes(labels, size)
    if groups is not None:
        numbers = _parts_of_groups(_group_numbers(groups, size), classes, np.array([size - sum(counts), *counts]), seed)
        return [np.flatnonzero(numbers == part) for part in range(len(counts) + 1)]
    rest = _shuffled(size, seed)
    parts = []
    for count in reversed(counts):
        chosen = _last_of_each_class(classes[rest], count)
        parts.append(np.sort(rest[chosen]))
        rest = rest[~chosen]
    return [np.sort(rest), *reversed(parts)]


def fold_numbers(
    size: int, k: int, seed: int | None, labels: np.ndarray | None, groups: ArrayLike | None
) -> np.ndarray:
    """For each row, the fold that holds it out."""
    if not isinstance(k, Integral) or not 2 <= k <= size:
        raise ValueError(f"k is a whole number of folds, from 2 to the dataset's {size} rows, not {k!r}.")
    classes = _classes(labels, size)
    if groups is not None:
        return _parts_of_groups(_group_numbers(groups, size), classes, np.full(k, size / k), seed)
    rows = _shuffled(size, seed)
    rows = rows[np.argsort(classes[rows], kind="stable")]
    # Dealing the rows out in turn evens both the folds and each class. Sorting then keeps neighbours together.
    dealt = np.arange(size) % k
    numbers = np.empty(size, np.int64)
    numbers[rows] = dealt[np.lexsort((dealt, classes[rows]))]
    return numbers


def split_in_time(first: np.ndarray, last: np.ndarray, held_out: Sequence[float]) -> list[np.ndarray]:
    """As `split_rows`, for windows whose targets run from the time `first` to `last`. The parts follow one another."""
    sizes = [len(part) for part in split_rows(len(first), held_out, None, None, None)]
    cuts = np.sort(first)[np.cumsum(sizes[:-1])].tolist()
    return [_between(first, last, start, stop) for start, stop in pairwise([-math.inf, *cuts, math.inf])]


def folds_in_time(first: np.ndarray, last: np.ndarray, k: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Cut time into `k` + 1 periods. Each but the first is held out once, and all before it is for training."""
    if not isinstance(k, Integral) or not 2 <= k < len(first):
        raise ValueError(f"k is a whole number of folds, from 2 to below the dataset's {len(first)} rows, not {k!r}.")
    cuts = np.sort(first)[np.arange(1, k + 1) * len(first) // (k + 1)].tolist()
    periods = pairwise([*cuts, math.inf])
    return [(_between(first, last, -math.inf, start), _between(first, last, start, stop)) for start, stop in periods]


def _between(first: np.ndarray, last: np.ndarray, start: float, stop: float) -> np.ndarray:
    """The windows whose targets all lie in a period. One that reaches across a cut is in no part."""
    rows = np.flatnonzero((first >= start) & (last < stop))
    if not rows.size:
        raise ValueError(
            "Windows of series are divided in time, and one of the parts would be shorter than their horizon. "
            "Ask for fewer parts or more even ones, or hold out whole series with groups='series'."
        )
    return rows


def _shuffled(size: int, seed: int | None) -> np.ndarray:
    return np.arange(size) if seed is None else np.random.default_rng(seed).permutation(size)


def _count(part: float, size: int) -> int:
    if isinstance(part, Integral):
        return int(part)
    if not (isinstance(part, float | np.floating) and 0 < part < 1):
        raise ValueError(f"A held-out part is a fraction between 0 and 1 or a whole number of rows, not {part!r}.")
    return round(part * size)


def _classes(labels: np.ndarray | None, size: int) -> np.ndarray:
    if labels is None:
        return np.zeros(size, np.int64)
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


def _group_numbers(groups: ArrayLike, size: int) -> np.ndarray:
    """Each row's group, numbered in the order in which the groups first come."""
    values = np.asarray(groups)
    if values.shape[:1] != (size,):
        raise ValueError(f"groups needs a value for each of the {size} rows, but it has shape {values.shape}.")
    try:
        _, firsts, numbers = np.unique(
            values, return_index=True, return_inverse=True, axis=0 if values.ndim > 1 else None
        )
    except TypeError as error:
        raise ValueError("groups has missing values, or mixes text and numbers. Give every row a group.") from error
    if (missing := np.argwhere(values != values)).size:
        raise ValueError(f"groups has no value in row {missing[0, 0]}. Give every row a group.")
    return np.argsort(np.argsort(firsts))[numbers.ravel()]


def _parts_of_groups(groups: np.ndarray, classes: np.ndarray, sizes: np.ndarray, seed: int | None) -> np.ndarray:
    """For each row, the part that its group goes to. The parts come near to `sizes`."""
    if (count := groups.max() + 1) < len(sizes):
        raise ValueError(f"{len(sizes)} parts need as many groups, but there are {count}. Ask for fewer parts.")
    shares = sizes / sizes.sum()
    parts = _cut_in_order(groups, classes, shares) if seed is None else _apportion(groups, classes, shares, seed)
    # A part that is small beside the groups may have got none. It takes one from the part that has the most.
    for empty in np.setdiff1d(np.arange(len(sizes)), parts):
        spare = np.flatnonzero(parts == np.bincount(parts).argmax())
        parts[spare[-1]] = empty
    if seed is None and not classes.any():
        parts.sort()
    return parts[groups]


def _cut_in_order(groups: np.ndarray, classes: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Each group's part, where parts are runs of groups. A group counts in the class of its first row."""
    sizes, kinds = np.bincount(groups), classes[np.unique(groups, return_index=True)[1]]
    parts = np.empty(len(sizes), np.int64)
    for kind in np.unique(kinds):
        own = sizes[kinds == kind]
        middles = (np.cumsum(own) - own / 2) / own.sum()
        parts[kinds == kind] = np.searchsorted(np.cumsum(shares), middles)
    return parts


def _apportion(groups: np.ndarray, classes: np.ndarray, shares: np.ndarray, seed: int) -> np.ndarray:
    """Each group's part: the one that has least of its due of the group's classes, as in Sainte-Laguë's method."""
    sizes, class_sizes = np.bincount(groups), np.bincount(classes)
    pairs, amounts = np.unique(groups * len(class_sizes) + classes, return_counts=True)
    owners, kinds = np.divmod(pairs, len(class_sizes))
    starts = np.searchsorted(owners, np.arange(len(sizes) + 1))
    # Large groups go first, so that small ones can even the parts out. Within a factor of two the seed decides.
    order = _shuffled(len(sizes), seed)
    order = order[np.argsort(-np.log2(sizes[order]).astype(int), kind="stable")]
    held, totals = np.zeros((len(class_sizes), len(shares))), np.zeros(len(shares))
    parts = np.empty(len(sizes), np.int64)
    for group in order.tolist():
        own = slice(starts[group], starts[group + 1])
        kind, amount, size = kinds[own], amounts[own], sizes[group]
        by_class = (amount / class_sizes[kind]) @ (held[kind] + amount[:, None] / 2)
        by_size = size / len(groups) * (totals + size / 2)
        parts[group] = part = ((by_class + by_size) / shares).argmin()
        held[kind, part] += amount
        totals[part] += size
    return parts
