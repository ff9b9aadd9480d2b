"""Finding an offset that has to come out of numbers before they are narrowed to float32, as that of Unix times has."""

from typing import Any

import numpy as np

_SAMPLE = 256
_EXACT_IN_FLOAT32 = 2**24
_TOLERATED_STEP = 2**-11  # Between neighbouring float32s, as a share of the spread.
_ROUNDING_NOISE = 16 * np.finfo("float64").eps  # A smaller spread is that of 0.3 and 0.1 + 0.2.
_FAR = 16  # So many spreads from 0, long numbers gain a few bits by an origin.
_OUTLYING = 8  # So many spreads below the lower quartile, a value is no origin for the others.


def origins_of(matrix: Any) -> np.ndarray:
    """For each column, the value to subtract before it is narrowed to float32. That is 0 for most.

    The readers of tables and the estimators do this by themselves.

    Args:
        matrix: An array of (rows, columns), or a sparse matrix. NaN is passed over.

    >>> origins_of([[1700000001, 0.1], [1700000002, 0.7]]).tolist()
    [1700000001.0, 0.0]
    """
    is_sparse = hasattr(matrix, "tocsc")
    matrix = matrix.tocsc() if is_sparse else np.asarray(matrix)
    if matrix.ndim != 2:
        raise ValueError(f"origins_of takes a matrix of (rows, columns), not the shape {matrix.shape}.")
    if np.can_cast(matrix.dtype, "float32"):
        return np.zeros(matrix.shape[1])
    if is_sparse:
        stored = np.split(matrix.data, matrix.indptr[1:-1])
        columns = (own if len(own) == matrix.shape[0] else np.append(own, 0) for own in stored)
    else:
        columns = iter(matrix.T)
    return np.array([origin_of(column.astype("float64")) for column in columns])


def sample_of(values: np.ndarray) -> np.ndarray:
    """Some of the distinct values, evenly by rank. Repeating rows, or weighting them, does not change it."""
    distinct = np.unique(values[np.isfinite(values)])
    return distinct[:: max(len(distinct) // _SAMPLE, 1)]


def origin_of(values: np.ndarray) -> float:
    """The value to count from, or 0 if float32 holds these numbers well as they are."""
    sample = sample_of(values)
    with np.errstate(over="ignore"):
        narrowed = sample.astype("float32")
    if (narrowed == sample).all():
        return 0.0
    last = len(sample) - 1
    lower, middle, upper = sample[[last // 4, last // 2, last - last // 4]]
    spread = upper - lower
    size = abs(middle)
    if spread <= _ROUNDING_NOISE * size:
        return 0.0
    is_blurred = size * np.finfo("float32").eps > _TOLERATED_STEP * spread
    is_long = size >= _EXACT_IN_FLOAT32 and size > _FAR * spread
    return float(sample[sample >= lower - _OUTLYING * spread][0]) if is_blurred or is_long else 0.0
