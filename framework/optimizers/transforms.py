"""The options that all optimizers share, each as one small step. They stand here in the order in which they act."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np
import pytensor
import pytensor.tensor as T

from framework.engine import Shared, Tensor
from framework.optimizers.evaluation import Change

Gradients = Mapping[Shared, Tensor]


def penalize(grads: Gradients, l1: Mapping[Shared, float], l2: Mapping[Shared, float]) -> Gradients:
    """The gradients of cost + l1 · sum(|w|) + l2 · sum(w²)."""
    penalized = dict(grads)
    for param, amount in l1.items():
        penalized[param] += like(amount, param) * T.sign(param)
    for param, amount in l2.items():
        penalized[param] += like(2 * amount, param) * param
    return penalized


def clip_by_value(grads: Gradients, limit: float | None) -> Gradients:
    if limit is None:
        return grads
    return {param: T.clip(grad, like(-limit, grad), like(limit, grad)) for param, grad in grads.items()}


def clip_by_norm(grads: Gradients, limit: float | None) -> Gradients:
    """All gradients scaled by one factor, so that their joint norm is at most `limit`."""
    if limit is None:
        return grads
    # Measured in units of the largest entry: the squares of an exploding gradient overflow, and would zero the step.
    largest = functools.reduce(T.maximum, [abs(grad).max() for grad in grads.values()])
    unit = T.maximum(largest, like(limit, largest))
    norm = T.sqrt(sum(T.sum(T.square(grad / unit), acc_dtype=unit.dtype) for grad in grads.values()))
    scale = T.minimum(like(limit, unit) / unit / norm, like(1, unit))
    return {param: grad * T.cast(scale, grad.dtype) for param, grad in grads.items()}


# The optimizer's own rule acts here, and turns each gradient into a delta.


def decay_weights(delta: Tensor, weights: Tensor, rate: Tensor, decay: float | None) -> Tensor:
    if decay is None:
        return delta
    return delta - rate * decay * weights


def limit_norms(delta: Tensor, weights: Tensor, limit: float | None) -> Tensor:
    """The delta after which each unit's incoming weights (all axes but the last) have a norm of at most `limit`."""
    if limit is None:
        return delta
    moved = weights + delta
    incoming = tuple(range(moved.ndim - 1))
    norms = T.sqrt(T.sum(T.square(moved), axis=incoming, keepdims=True, acc_dtype=moved.dtype))
    return moved * (like(limit, moved) / T.maximum(norms, like(limit, moved))) - weights


def move_average(average: Shared, value: Tensor, decay: float, step: Tensor) -> Tensor:
    """The new average, once `value` has joined it in the update with the number `step`, from 1."""
    with pytensor.config.change_flags(floatX=average.dtype):
        step = T.cast(step, average.dtype)
        # This share makes it a mean over the steps taken, with no trace of the initial value.
        share = 1 / step if decay == 1 else (1 - decay) / bias(decay, step)
        return average + share * (value - average)


def only_if(change: Change, conditions: Sequence[Tensor]) -> Change:
    """A change that takes effect if all of these scalars are true, and otherwise leaves params and state alone."""
    if not conditions:
        return change
    is_wanted = T.all(T.stack(conditions))
    deltas = {param: T.switch(is_wanted, delta, like(0, param)) for param, delta in change.deltas.items()}
    state = {variable: T.switch(is_wanted, value, variable) for variable, value in change.state.items()}
    return Change(deltas, state)


def like(number: float, tensor: Tensor) -> Tensor:
    """A constant of the tensor's dtype. A plain Python float would take floatX, and might widen the whole step."""
    return T.constant(np.asarray(number, tensor.dtype))


def bias(decay: float, step: Tensor) -> Tensor:
    """1 - decay^step, without the cancellation that costs float32 half of its digits at 0.999."""
    if decay == 0:
        return like(1, step)
    return -T.expm1(step * like(np.log(decay), step))
