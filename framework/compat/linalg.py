"""The functions of `theano.tensor.nlinalg` and `slinalg` that PyTensor dropped, or gave other defaults."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import pytensor.tensor as pt
from pytensor.tensor import linalg

from framework.engine import Tensor

__all__ = ["ExtractDiag", "eigh", "matrix_dot", "qr", "solve_lower_triangular", "solve_upper_triangular"]

solve_lower_triangular = partial(linalg.solve_triangular, lower=True)
solve_upper_triangular = partial(linalg.solve_triangular, lower=False)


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
