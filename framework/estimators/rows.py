"""The rows to train on, and the fold that each belongs to."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

_VERY_FEW, _FEW_DISTINCT = 20, 256  # Distinct inputs.
_TARGETS_PER_INPUT = 1.5  # With so many different ones on average, the inputs were truly seen more than once.
_DIGESTED_VALUES = 1 << 20  # At a time.


class Rows(NamedTuple):
    """Distinct examples. `x` is an array or a sparse matrix, and `y` a matrix of targets or of one-hot classes."""

    x: Any
    y: np.ndarray
    weights: np.ndarray
    groups: np.ndarray  # Rows with the same inputs have the same number.
    sources: np.ndarray  # The position of each among the rows that were given.


def merged(x: Any, y: np.ndarray, weights: np.ndarray, *more_inputs: Any) -> Rows:
    """Equal examples as one with the sum of their weights, in an order that depends only on their values.

    So a weight of 2 gives the very fit that a repeated row gives, a weight of 0 that of no row, and order is nothing.
    Rows that differ in `more_inputs`, which are matrices too, are not equal.
    """
    kept = np.flatnonzero(weights)
    inputs = digests(x)
    for matrix in more_inputs:
        inputs = _mixed(inputs) + digests(matrix)
    order = kept[np.lexsort([*y[kept].T, inputs[kept]])]
    starts_group = np.append(True, np.diff(inputs[order]) != 0)
    starts = np.flatnonzero(starts_group | np.append(True, np.diff(y[order], axis=0).any(axis=1)))
    sources = order[starts]
    groups = starts_group.cumsum()[starts] - 1
    return Rows(x[sources], y[sources], np.add.reduceat(weights[order], starts), groups, sources)


def digests(x: Any) -> np.ndarray:
    """A hash of 64 bits for each row, which is the same for an array as for its sparse form."""
    salts = _mixed(np.arange(1, x.shape[1] + 1, dtype="uint64"))
    if sparse.issparse(x):
        matrix = sparse.csr_array(x, copy=True)
        matrix.sum_duplicates()
        running = np.append(np.uint64(0), _hashed(matrix.data, salts[matrix.indices]).cumsum())
        return np.diff(running[matrix.indptr])
    pieces = np.array_split(x, x.size // _DIGESTED_VALUES + 1)
    return np.concatenate([_hashed(piece, salts).sum(axis=1) for piece in pieces])


def _hashed(values: np.ndarray, salts: np.ndarray) -> np.ndarray:
    """Each value with the salt of its column. A zero gives 0, and every NaN is alike."""
    bits = np.where(np.isnan(values), np.nan, values.astype("float64")).view("uint64")
    return _mixed(bits ^ salts) * (values != 0)


def _mixed(bits: np.ndarray) -> np.ndarray:
    """The finaliser of SplitMix64, by which each bit comes to depend on all."""
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB
    return bits ^ bits >> 31


def fold_weights(rows: Rows, folds: int, rng: np.random.Generator) -> np.ndarray:
    """(rows, folds): how much of each row's weight is in each fold. The folds have targets alike.

    Equal inputs stay in one fold, or a repeated row would be scored by a network that has learned it.
    """
    count = rows.groups.max() + 1
    if count <= _FEW_DISTINCT and inputs_recur(rows):
        return _dealt(rows.weights, folds)  # Every fold needs its share of each cell of a cross table.
    firsts = np.unique(rows.groups, return_index=True)[1]
    in_order = np.lexsort([rng.random(count), *rows.y[firsts].T])
    rounds = rng.permuted(np.tile(np.arange(folds), (-(-count // folds), 1)), axis=1)
    fold_of_group = rounds.ravel()[np.argsort(in_order)]
    return rows.weights[:, None] * (fold_of_group[rows.groups, None] == np.arange(folds))


def inputs_recur(rows: Rows) -> bool:
    """Whether the inputs come again and again, as the cells of a cross table do, so that new rows will have them too.

    Large weights alone do not show it: the rows of a survey each stand for thousands, and the next row is still new.
    """
    count = rows.groups.max() + 1
    if rows.weights.sum() < 2 * count:
        return False
    if count <= _VERY_FEW or len(rows.y) >= _TARGETS_PER_INPUT * count:
        return True
    return bool(count <= _FEW_DISTINCT and _log_combinations(rows.x) <= np.log(2 * count))


def _log_combinations(x: Any) -> float:
    """About the logarithm of how many rows the columns' values could make: the sum of the columns' entropies.

    Zeros are left out, so that the one-hot columns of a category count as one column.
    """
    entries = sparse.coo_array(x)
    pairs = _hashed(entries.data, _mixed(entries.col.astype("uint64") + 1))
    shares = np.unique(pairs[pairs != 0], return_counts=True)[1] / x.shape[0]
    return float(-shares @ np.log(shares))


def _dealt(weights: np.ndarray, folds: int) -> np.ndarray:
    """The weights, laid end to end and dealt to the folds in turn, a unit at a time."""
    rounds, rest = np.divmod(np.append(0, weights.cumsum())[:, None], folds)
    return np.diff(rounds + (rest - np.arange(folds)).clip(0, 1), axis=0)
