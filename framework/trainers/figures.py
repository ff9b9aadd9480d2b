"""Figures as sums, which add up over batches to the exact figure of an epoch."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as T

from framework.engine.types import Tensor
from framework.layers.core.passes import tensors
from framework.metrics import EpochMetric
from framework.model import fields
from framework.trainers.pitfalls import refuse_crossed_rows, warn_of_padding


class Figure(NamedTuple):
    sums: dict[str, Tensor]
    finish: Callable[[Mapping[str, np.ndarray]], float]


def _ratio(sums: Mapping[str, np.ndarray]) -> float:
    return float(sums["total"] / sums["weight"]) if sums["weight"] else float("nan")


def mean(total: Tensor, weight: Tensor) -> Figure:
    return Figure({"total": total, "weight": weight}, _ratio)


def weighted(name: str, result: Any, rows: Tensor, dtype: str) -> Figure:
    """The mean of what a cost or metric returned: a scalar, values, or values with their weights."""
    values, weights = result if isinstance(result, tuple) and len(result) == 2 else (result, None)
    if not isinstance(values, Tensor):
        raise TypeError(
            f"{name} must return a tensor, or a tuple of values and their weights, not {result!r}. Given a mask or "
            "weights, a built-in cost returns such a tuple: unpack it before you add or scale its values."
        )
    values = values.astype(dtype)
    if weights is None:
        return mean(values.mean() * rows, rows)
    weights = T.as_tensor(weights).astype(dtype)
    if weights.ndim > values.ndim:
        raise ValueError(f"{name} gives values of the shape {values.type.shape} with weights of {weights.type.shape}.")
    # Weights belong to the leading axes: one for each example, or for each of its steps.
    weights = T.shape_padright(weights, values.ndim - weights.ndim) + T.zeros_like(values)
    return mean(T.switch(T.eq(weights, 0), 0, values * weights).sum(), weights.sum())


def name_of(function: Any) -> str:
    function = getattr(function, "func", function) if not hasattr(function, "__name__") else function
    return str(getattr(function, "__name__", type(function).__name__))


def scored(function: Any, batch: Mapping[str, Tensor], output: Any, rows: Tensor, dtype: str) -> Figure:
    """Apply a cost or metric to the targets, the model's output and any further fields that it names."""
    name = name_of(function)
    if "y" not in batch:
        raise ValueError(
            f"{name} needs the targets 'y', but the data has only the fields {', '.join(map(repr, batch))}. "
            "Pass Dataset(x, y), or override Model.costs if there are no targets."
        )
    called = function.sums if isinstance(function, EpochMetric) else function
    warn_of_padding(name, called, batch, output)
    errors = []
    for y in _forms(batch["y"], output):
        try:
            result = called(y, output, **fields.chosen(called, batch, skip=2))
            figure = (
                weighted(name, result, rows, dtype) if called is function else Figure(dict(result), function.finish)
            )
            refuse_crossed_rows(name, tensors(figure.sums))
            return figure
        except (ValueError, TypeError, IndexError) as error:
            errors.append(error)
    raise errors[0]


def _forms(y: Tensor, output: Any) -> list[Tensor]:
    """Targets (n,) and (n, 1) mean the same, but a hand-written cost suits only one. The outputs' comes first."""
    if not isinstance(output, Tensor):
        return [y]
    single = output.type.shape[-1:] == (1,)
    if y.ndim + 1 == output.ndim and single:
        return [y[..., None], y]
    if y.ndim > 1 and y.type.shape[-1] == 1:
        if y.ndim == output.ndim + 1:
            return [y[..., 0], y]
        if y.ndim == output.ndim and single:
            return [y, y[..., 0]]
    return [y]


class Totals:
    """Sums over steps, added in order so that they do not depend on how the steps were cut into calls."""

    def __init__(self, sums: np.ndarray | None = None) -> None:
        self.sums = sums

    def add(self, steps: np.ndarray) -> None:
        if len(steps):
            with np.errstate(all="ignore"):
                self.sums = np.cumsum(steps if self.sums is None else np.vstack([self.sums, steps]), axis=0)[-1]
