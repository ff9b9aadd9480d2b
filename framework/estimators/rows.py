"""The rows to train on, and the fold that each belongs to."""

import hashlib
import itertools
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

_FEW_DISTINCT = 256


class Rows(NamedTuple):
    """Distinct examples. `x` is an array or a sparse matrix, and `y` a matrix of targets or of one-hot classes."""

    x: Any
    y: np.ndarray
    weights: np.ndarray
    groups: np.ndarray  # Rows with the same inputs have the same number.


def merged(x: Any, y: np.ndarray, weights: np.ndarray) -> Rows:
    """Equal examples as one with the sum of their weights, in an order that depends only on their values.

    So a weight of 2 gives the very fit that a repeated row gives, a weight of 0 that of no row, and order is nothing.
    """
    kept = np.flatnonzero(weights)
    groups = np.unique(_digests(x[kept]), return_inverse=True)[1]
    keys = np.column_stack([groups, y[kept]])
    _, firsts, positions = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    return Rows(x[kept[firsts]], y[kept[firsts]], np.bincount(positions.ravel(), weights[kept]), groups[firsts])


def _digests(x: Any) -> np.ndarray:
    """The same for an array as for its sparse form."""
    matrix = sparse.csr_array(x)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    columns, values = matrix.indices.astype("int64"), matrix.data
    rows = (columns[a:b].tobytes() + values[a:b].tobytes() for a, b in itertools.pairwise(matrix.indptr))
    return np.array([hashlib.blake2b(row, digest_size=16).digest() for row in rows])


def fold_weights(rows: Rows, folds: int, rng: np.random.Generator) -> np.ndarray:
    """(rows, folds): how much of each row's weight is in each fold. The folds have targets alike.

    Equal inputs stay in one fold, or a repeated row would be scored by a network that has learned it.
    """
    count = rows.groups.max() + 1
    if count <= _FEW_DISTINCT and rows.weights.sum() >= 2 * count:
        # A few inputs that come again and again are the cells of a cross table, and every fold needs its share of each.
        return _dealt(rows.weights, folds)
    firsts = np.unique(rows.groups, return_index=True)[1]
    in_order = np.lexsort([rng.random(count), *rows.y[firsts].T])
    rounds = rng.permuted(np.tile(np.arange(folds), (-(-count // folds), 1)), axis=1)
    fold_of_group = rounds.ravel()[np.argsort(in_order)]
    return rows.weights[:, None] * (fold_of_group[rows.groups, None] == np.arange(folds))


def _dealt(weights: np.ndarray, folds: int) -> np.ndarray:
    """The weights, laid end to end and dealt to the folds in turn, a unit at a time."""
    rounds, rest = np.divmod(np.append(0, weights.cumsum())[:, None], folds)
    return np.diff(rounds + (rest - np.arange(folds)).clip(0, 1), axis=0)
