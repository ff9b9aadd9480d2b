"""`theano.tensor.nnet.bn`."""

from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from numpy.lib.array_utils import normalize_axis_tuple

from framework.compat.broadcasting import addbroadcast, patternbroadcast
from framework.engine import Tensor

__all__ = ["batch_normalization", "batch_normalization_test", "batch_normalization_train"]


def batch_normalization(inputs: Any, gamma: Any, beta: Any, mean: Any, std: Any, mode: str = "low_mem") -> Tensor:
    if mode not in ("low_mem", "high_mem"):
        raise ValueError(f'mode must be "low_mem" or "high_mem", not {mode!r}.')
    return (pt.as_tensor_variable(inputs) - mean) * pt.true_div(gamma, std) + beta


def batch_normalization_train(
    inputs: Any,
    gamma: Any,
    beta: Any,
    axes: Any = "per-activation",
    epsilon: float = 1e-4,
    running_average_factor: Any = 0.1,
    running_mean: Any = None,
    running_var: Any = None,
) -> tuple[Tensor, ...]:
    """The output, the mean and 1/std; then the new running mean and (unbiased) variance, if old ones are given."""
    if (running_mean is None) != (running_var is None):
        raise ValueError("running_mean and running_var must either both be given or both be None.")
    x = pt.as_tensor_variable(inputs)
    axes = _axes(axes, x)
    mean, variance = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
    inverse_std = _inverse_std(variance, epsilon)
    statistics = [mean, inverse_std]
    if running_mean is not None:
        factor = pt.cast(running_average_factor, x.dtype)
        count = pt.prod(pt.stack([x.shape[axis] for axis in axes])).astype(x.dtype)
        for old, new in ((running_mean, mean), (running_var, variance * count / (count - 1))):
            statistics.append((1 - factor) * _spread(old, axes, x) + factor * new)
    if np.ndim(gamma) != x.ndim:
        statistics = [value.squeeze(axes) for value in statistics]
    elif running_mean is not None:
        statistics[2:] = [patternbroadcast(value, mean.broadcastable) for value in statistics[2:]]
    return ((x - mean) * (_spread(gamma, axes, x) * inverse_std) + _spread(beta, axes, x), *statistics)


def batch_normalization_test(
    inputs: Any, gamma: Any, beta: Any, mean: Any, var: Any, axes: Any = "per-activation", epsilon: float = 1e-4
) -> Tensor:
    x = pt.as_tensor_variable(inputs)
    gamma, beta, mean, var = (_spread(value, _axes(axes, x), x) for value in (gamma, beta, mean, var))
    return (x - mean) * (gamma * _inverse_std(var, epsilon)) + beta


def _inverse_std(variance: Tensor, epsilon: float) -> Tensor:
    if np.asarray(epsilon, pytensor.config.floatX) < 1e-5:
        raise ValueError(f"epsilon must be at least 1e-5, not {epsilon}.")
    return 1 / pt.sqrt(variance + pt.cast(epsilon, variance.dtype))


def _axes(axes: Any, x: Tensor) -> tuple[int, ...]:
    if isinstance(axes, str):
        named = {"per-activation": (0,), "spatial": (0, *range(2, x.ndim))}
        if axes not in named:
            raise ValueError(f'axes must be "per-activation", "spatial" or a tuple of axes, not {axes!r}.')
        return named[axes]
    return tuple(sorted(normalize_axis_tuple(axes, x.ndim)))


def _spread(value: Any, axes: tuple[int, ...], x: Tensor) -> Tensor:
    """Make a per-feature value broadcast against `x`."""
    value = pt.as_tensor_variable(value)
    if value.ndim == x.ndim:
        return addbroadcast(value, *axes)
    if value.ndim != x.ndim - len(axes):
        raise ValueError(f"{value} has {value.ndim} axes; batch normalization needs {x.ndim - len(axes)} or {x.ndim}.")
    return pt.expand_dims(value, axes)
