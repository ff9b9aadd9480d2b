"""The params from which a script began, in two numbers each. Unlike a checksum, these allow for another machine's
rounding, as in an orthogonal matrix."""

import math
from collections.abc import Mapping

import numpy as np

Sketch = dict[str, list[float]]  # by path: the norm, and a projection in which every entry and its place counts

_TOLERANCE = 1e-4  # of the norm


def sketch(arrays: Mapping[str, np.ndarray]) -> Sketch:
    found = {}
    for path, array in arrays.items():
        matrix = np.atleast_2d(np.nan_to_num(array, posinf=0, neginf=0))
        matrix = matrix.reshape(math.prod(matrix.shape[:-1]), matrix.shape[-1])
        rows = np.cos(np.arange(matrix.shape[0]) ** 2.0).astype(matrix.dtype)
        columns = np.sin(np.arange(1, matrix.shape[1] + 1) ** 2.0).astype(matrix.dtype)
        found[path] = [float(np.linalg.norm(matrix)), float(rows @ matrix @ columns)]
    return found


def differing(one: Sketch, other: Sketch) -> list[str]:
    """Of the paths that both have."""
    return [
        path
        for path, numbers in one.items()
        if path in other and not np.allclose(numbers, other[path], rtol=0, atol=_TOLERANCE * numbers[0])
    ]
