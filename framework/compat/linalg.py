"""The functions of `theano.tensor.nlinalg` and `slinalg` that PyTensor dropped, or gave other defaults."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import pytensor.tensor as pt
from pytensor.tensor import linalg

from framework.engine.types import Tensor

__all__ = [
    *("ExtractDiag", "alloc_diag", "diag", "eigh", "extract_diag", "matrix_dot", "qr", "solve_lower_triangular"),
    *("solve_symmetric", "solve_upper_triangular", "trace"),
]

alloc_diag = diag = pt.diag
extract_diag = pt.diagonal
solve_symmetric = linalg.solve
trace = pt.trace


def ExtractDiag(offset: int = 0, axis1: int = 0, axis2: int = 1, view: bool = False) -> Callable[[Any], Tensor]:
    return lambda x: pt.diagonal(x, offset, axis1, axis2)


def matrix_dot(*factors: Any) -> Tensor:
    return reduce(pt.dot, factors)


def qr(a: Any, mode: str = "reduced") -> Any:
    """Takes NumPy's names for the modes; PyTensor takes SciPy's."""
    if mode == "r":
        return qr(a)[1]
    return linalg.qr(a, mode={"reduced": "economic", "complete": "full"}.get(mode, mode))


def eigh(a: Any, UPLO: str = "L") -> list[Tensor]:
    # Made symmetric here, since JAX would average the two triangles.
    lower = pt.tril(a if UPLO == "L" else pt.transpose(a))
    return linalg.eigh(lower + pt.tril(lower, -1).T)


def solve_lower_triangular(a: Any, b: Any) -> Tensor:
    return linalg.solve_triangular(a, b, lower=True)


def solve_upper_triangular(a: Any, b: Any) -> Tensor:
    return linalg.solve_triangular(a, b, lower=False)
