"""What is done to gradients before a rule sees them, and to weights after it."""

import functools
from collections.abc import Mapping

import numpy as np
import pytensor.tensor as T

from framework.engine import Shared, Tensor


def like(number: float, tensor: Tensor) -> Tensor:
    return T.constant(np.asarray(number, tensor.dtype))


def penalized(
    grads: Mapping[Shared, Tensor], l1: Mapping[Shared, float], l2: Mapping[Shared, float]
) -> dict[Shared, Tensor]:
    """The gradients of cost + l1 · sum(|w|) + l2 · sum(w²)."""
    grads = dict(grads)
    for param, amount in l1.items():
        grads[param] += like(amount, param) * T.sign(param)
    for param, amount in l2.items():
        grads[param] += like(2 * amount, param) * param
    return grads


def clipped_by_value(grads: Mapping[Shared, Tensor], limit: float) -> dict[Shared, Tensor]:
    return {param: T.clip(grad, like(-limit, grad), like(limit, grad)) for param, grad in grads.items()}


def clipped_by_norm(grads: Mapping[Shared, Tensor], limit: float) -> dict[Shared, Tensor]:
    """All gradients scaled by one factor, so that their joint norm is at most `limit`."""
    # Measured in units of the largest entry: the squares of an exploding gradient overflow, and would zero the step.
    largest = functools.reduce(T.maximum, [abs(grad).max() for grad in grads.values()])
    unit = T.maximum(largest, like(limit, largest))
    norm = T.sqrt(sum(T.sum(T.square(grad / unit), acc_dtype=unit.dtype) for grad in grads.values()))
    scale = T.minimum(like(limit, unit) / unit / norm, like(1, unit))
    return {param: grad * T.cast(scale, grad.dtype) for param, grad in grads.items()}


def within_norm(weights: Tensor, limit: float) -> Tensor:
    """`weights` with each unit's incoming weights (all axes but the last) scaled down to a norm of at most `limit`."""
    incoming = tuple(range(weights.ndim - 1))
    norms = T.sqrt(T.sum(T.square(weights), axis=incoming, keepdims=True, acc_dtype=weights.dtype))
    return weights * (like(limit, weights) / T.maximum(norms, like(limit, weights)))
