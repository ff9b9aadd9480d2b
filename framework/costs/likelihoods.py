"""Costs for models that predict a distribution: its quantiles, its rate, or its mean and variance."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pytensor.tensor as T
from pytensor.raise_op import CheckAndRaise

from framework._support.arguments import real
from framework.costs import targets
from framework.costs.declarations import built_in
from framework.costs.targets import Values
from framework.engine import Tensor


@built_in(higher_is_better=False)
def quantile(
    y: Tensor,
    y_pred: Tensor,
    mask: Tensor | None = None,
    weights: Tensor | None = None,
    *,
    q: float | Sequence[float] = 0.5,
) -> Values:
    """The pinball cost, which is least at the `q`-quantile: the mean of max(q · e, (q - 1) · e), for e = y - y_pred.

    Args:
        y: The targets, in the shape of `y_pred`, less its axis of quantiles.
        y_pred: The model's outputs, (batch, ...). For a list of quantiles, the last axis has one entry for each.
        mask: (batch, time), with 0 for padding. It is used only if the outputs still have the time axis.
        weights: A weight for each example, step or entry: it has the leading axes of the outputs.
        q: A number from 0 to 1, or a list of them.

    Returns:
        One value for each example. With a mask or weights, the pair (values, weights), with a value for each weight.

    >>> quantile([0.0, 0.0], [-1.0, 1.0], q=0.75).eval(mode="FAST_COMPILE").tolist()
    [0.75, 0.25]
    """
    levels = np.array([real(one, "quantile: q", least=0, most=1) for one in np.atleast_1d(q).tolist()])
    if np.ndim(q):
        y_pred = targets.checked_outputs("quantile", y_pred)
        if y_pred.ndim < 2 or y_pred.type.shape[-1] not in (len(levels), None):
            raise ValueError(
                f"quantile: q has {len(levels)} entries, and the outputs have shape {y_pred.type.shape}. "
                "Give their last axis one unit for each quantile."
            )
        y_pred = T.specify_shape(y_pred, (*y_pred.type.shape[:-1], len(levels)))
        columns = [y_pred[..., index] for index in range(len(levels))]
    else:
        columns = [y_pred]
    costs = []
    for level, column in zip(levels, columns, strict=True):
        pair = targets.aligned_entries("quantile", y, column, mask, weights)
        error = pair.y - pair.y_pred
        costs.append(error * (T.constant(level, dtype=error.dtype) - (error < 0)))
    return pair.result(sum(costs[1:], costs[0]) / len(costs))


@built_in(higher_is_better=False)
def poisson(y: Tensor, y_pred: Tensor, mask: Tensor | None = None, weights: Tensor | None = None) -> Values:
    """The negative log-likelihood of counts: the mean over outputs of exp(y_pred) - y · y_pred + log(y!).

    Args:
        y: Counts or rates of 0 or more, in the shape of `y_pred`.
        y_pred: The logarithm of each rate, so the model's last layer has no activation.
        mask: (batch, time), with 0 for padding. It is used only if the outputs still have the time axis.
        weights: A weight for each example, step or entry: it has the leading axes of the outputs.

    Returns:
        One value for each example. With a mask or weights, the pair (values, weights), with a value for each weight.

    >>> poisson([0.0, 1.0], [0.0, 0.0]).eval(mode="FAST_COMPILE").tolist()
    [1.0, 1.0]
    """
    pair = targets.aligned_entries("poisson", y, y_pred, mask, weights)
    problem = "poisson: a target is below 0, and counts cannot be. Mend the data, or use mse."
    counts = CheckAndRaise(ValueError, problem)(pair.y, ~T.any(pair.y < 0))
    return pair.result(T.exp(pair.y_pred) - counts * pair.y_pred + T.gammaln(counts + 1))


@built_in(higher_is_better=False)
def gaussian_nll(
    y: Tensor, y_pred: Tensor | tuple[Tensor, Tensor], mask: Tensor | None = None, weights: Tensor | None = None
) -> Values:
    """The negative log-likelihood under a normal: the mean over outputs of ((y - mean)² / v + log(2π · v)) / 2.

    Args:
        y: The targets, in the shape of the means. A last axis of size 1 may be missing from either.
        y_pred: The pair (mean, log v), or one tensor whose last axis has the means and then the logarithms of v.
        mask: (batch, time), with 0 for padding. It is used only if the outputs still have the time axis.
        weights: A weight for each example, step or entry: it has the leading axes of the outputs.

    Returns:
        One value for each example. With a mask or weights, the pair (values, weights), with a value for each weight.

    >>> gaussian_nll([3.0], [[3.0, 0.0]]).eval(mode="FAST_COMPILE").astype(float).round(3).tolist()
    [0.919]
    """
    mean, log_variance = y_pred if isinstance(y_pred, tuple) and len(y_pred) == 2 else _halves(y_pred)
    pair = targets.aligned_entries("gaussian_nll", y, mean, mask, weights)
    # One variance may serve a whole row, or all rows.
    log_variance = T.as_tensor_variable(log_variance).astype(pair.y.dtype)
    if 0 < log_variance.ndim != pair.y.ndim and log_variance.type.shape[0] is None:
        raise ValueError(
            f"gaussian_nll: the mean has shape {pair.y_pred.type.shape} and the log-variance "
            f"{log_variance.type.shape}. Give them the same axes."
        )
    log_variance = replace(pair, y_pred=T.broadcast_to(log_variance, pair.y.shape)).counted_outputs()
    constant = T.constant(math.log(2 * math.pi), dtype=pair.y.dtype)
    return pair.result((T.square(pair.y - pair.y_pred) * T.exp(-log_variance) + log_variance + constant) / 2)


def _halves(y_pred: Tensor) -> tuple[Tensor, Tensor]:
    y_pred = targets.checked_outputs("gaussian_nll", y_pred)
    width = y_pred.type.shape[-1]
    if y_pred.ndim < 2 or width is None or width % 2:
        raise ValueError(
            f"gaussian_nll needs a mean and a log-variance for each target, and the outputs have shape "
            f"{y_pred.type.shape}. Give the last layer twice as many units, or return the pair (mean, log_variance)."
        )
    return y_pred[..., : width // 2], y_pred[..., width // 2 :]
