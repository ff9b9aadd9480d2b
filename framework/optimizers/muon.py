"""Muon, which steps by the orthogonalized momentum of each matrix."""

import math
from typing import Unpack

import numpy as np
import pytensor.tensor as T

from framework._support.arguments import count, fraction
from framework.engine import Shared, Tensor
from framework.optimizers.adam import AdamW
from framework.optimizers.base import State, Step
from framework.optimizers.options import Options
from framework.optimizers.rate import Rate

# Five rounds of a·s + b·s³ + c·s⁵ take any singular value from 0.002 to 1 into 0.7 to 1.2 (Jordan et al., 2024).
_A, _B, _C = 3.4445, -4.7750, 2.0315
# About the root mean square of AdamW's steps, in units of its rate (Liu et al., 2025).
_ADAMW_SIZE = 0.2
# Each round on a Gram matrix makes its rounding errors 12 times larger, until it is computed afresh.
_MOST_AT_ONCE = 3


class Muon(AdamW):
    """Step each matrix by its momentum with all singular values brought near 1, and the other params by AdamW.

    u = momentum · u + g, then W -= rate · 0.2 · sqrt(max(rows, columns)) · orthogonalized(g + momentum · u). That
    factor gives the steps the size of AdamW's, so that one rate and one weight decay serve all params.

    A param's last axis is its matrix's columns, and the others are its rows, as in a convolution's kernel. Axes that
    `add_param` was told are `stacked` list separate matrices, as in `MemberDense`, or separate vectors, as in
    `Embedding`. Vectors, and matrices of one row or column, get AdamW.

    Args:
        learning_rate: A number, or a schedule: a function of the number of updates made so far.
        momentum: The decay of u.
        nesterov: If False, u itself is orthogonalized.
        iterations: The rounds of the Newton-Schulz iteration that orthogonalizes.
        beta1: As for `AdamW`, for the params that are not matrices.
        beta2: Likewise.
        eps: Keeps the divisions finite.
        **options: The options that every optimizer takes: see `Optimizer`. Here `weight_decay` is 0.01 unless given.

    >>> import pytensor
    >>> W = pytensor.shared(np.diag([100.0, 1.0]), name="W")
    >>> (delta,), state_updates = Muon(1.0, weight_decay=0).deltas([W], [W])
    >>> delta.eval(mode="FAST_COMPILE").diagonal().round(1)
    array([-0.2, -0.2])
    """

    def __init__(
        self,
        learning_rate: Rate = 3e-3,
        *,
        momentum: float = 0.95,
        nesterov: bool = True,
        iterations: int = 5,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(learning_rate, beta1=beta1, beta2=beta2, eps=eps, **options)
        self.momentum = fraction(momentum, "momentum")
        self.nesterov = nesterov
        self.iterations = count(iterations, "iterations")

    def _initial_state_of(self, param: Shared) -> dict[str, np.ndarray]:
        if _matrix_shape(param) is None:
            return super()._initial_state_of(param)
        return {"u": np.zeros_like(param.get_value(borrow=True))}

    def rule(self, param: Tensor, grad: Tensor, state: State, rate: Tensor, step: Tensor) -> Step:
        if "u" in state and not isinstance(param, Shared):  # but some rows of it
            raise ValueError(
                "With rows_only=True, Muon cannot take a table for a matrix. Make the table an Embedding, or say "
                "that its rows are separate vectors: add_param(shape, stacked=1)."
            )
        shape = _matrix_shape(param) if "u" in state else None
        if shape is None:
            return super().rule(param, grad, state, rate, step)
        u = self.momentum * state["u"] + grad
        push = grad + self.momentum * u if self.nesterov else u
        direction = _orthogonalized(push.reshape(shape), self.iterations, self.eps)
        size = -rate * (_ADAMW_SIZE * math.sqrt(max(shape[-2:])))
        return size * direction.reshape(u.type.shape), {"u": u}


def _matrix_shape(param: Shared) -> tuple[int, ...] | None:
    """The param's shape as (*stack, rows, columns), or None if it holds only vectors."""
    shape = param.get_value(borrow=True).shape
    stacked = getattr(param.tag, "stacked", 0)
    rows = math.prod(shape[stacked:-1])
    if rows <= 1 or shape[-1] <= 1:
        return None
    return (*shape[:stacked], rows, shape[-1])


def _orthogonalized(matrices: Tensor, iterations: int, eps: float) -> Tensor:
    """Matrices with the same singular vectors, whose singular values are near 1 unless they were near 0."""
    # The Frobenius norm bounds the singular values, and the iteration diverges for those that are well above 1.
    norms = T.sqrt(T.square(matrices).sum(axis=(-2, -1), keepdims=True, acc_dtype=matrices.dtype))
    x = matrices / (norms + eps)
    short, long = sorted(matrices.type.shape[-2:])
    at_once = _MOST_AT_ONCE if long > 1.5 * short else 1  # whichever takes fewer multiplications
    for done in range(0, iterations, at_once):
        rounds = min(at_once, iterations - done)
        x = x @ _factor(x.mT @ x, rounds) if x.type.shape[-1] == short else _factor(x @ x.mT, rounds) @ x
    return x


def _factor(gram: Tensor, rounds: int) -> Tensor:
    """What that many rounds multiply a matrix by. It follows from the Gram matrix alone, which is the smaller."""
    factor = _A * np.eye(gram.type.shape[-1], dtype=gram.dtype) + _B * gram + _C * (gram @ gram)
    return factor if rounds == 1 else factor @ _factor(factor @ gram @ factor, rounds - 1)
