"""Figures as sums, which add up over batches to the exact figure of an epoch."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as T
from pytensor.raise_op import CheckAndRaise

from framework.engine import Shared, Tensor
from framework.layers import habits, tensors
from framework.metrics import EpochMetric
from framework.model import fields
from framework.trainers.pitfalls import refuse_crossed_rows, warn_of_padding


class Figure(NamedTuple):
    sums: dict[str, Tensor]
    finish: Callable[[Mapping[str, np.ndarray]], float]
    gathers: bool = False  # whether the batches' values are joined, and not added


def _ratio(sums: Mapping[str, np.ndarray]) -> float:
    return float(sums["total"] / sums["weight"]) if sums["weight"] else float("nan")


def mean(total: Tensor, weight: Tensor) -> Figure:
    return Figure({"total": total, "weight": weight}, _ratio)


def weighted(name: str, result: Any, rows: Tensor) -> Figure:
    """The mean of what a cost or metric returned: a scalar, values, or values with their weights."""
    values, weights = result if isinstance(result, tuple) and len(result) == 2 else (result, None)
    if not isinstance(values, Tensor):
        raise TypeError(
            f"{name} must return a tensor, or a tuple of values and their weights, not {result!r}. Given a mask or "
            "weights, a built-in cost returns such a tuple: unpack it before you add or scale its values."
        )
    values = values.astype(rows.dtype)
    if weights is None:
        return mean(values.mean() * rows, rows)
    weights = T.as_tensor(weights).astype(rows.dtype)
    if weights.ndim > values.ndim:
        raise ValueError(f"{name} gives values of the shape {values.type.shape} with weights of {weights.type.shape}.")
    # Weights belong to the leading axes: one for each example, or for each of its steps.
    weights = T.shape_padright(weights, values.ndim - weights.ndim)
    problem = f"{name} has a weight below 0, which would reward errors. Mend the weights or the mask."
    shape = [(weights if is_one else values).shape[axis] for axis, is_one in enumerate(values.type.broadcastable)]
    weights = T.broadcast_to(CheckAndRaise(ValueError, problem)(weights, ~T.any(weights < 0)), shape)
    return mean(T.switch(T.eq(weights, 0), 0, values * weights).sum(), weights.sum())


def weighted_sum(terms: Mapping[str, Figure], importance: Mapping[str, Tensor]) -> Figure:
    """The sum of the terms' means. A term that had no weight in any batch adds nothing."""
    sums = {f"total {name}": importance[name] * term.sums["total"] for name, term in terms.items()}
    sums |= {f"weight {name}": term.sums["weight"] for name, term in terms.items()}

    def finish(added: Mapping[str, Any]) -> float:
        parts = [added[f"total {name}"] / added[f"weight {name}"] for name in terms if added[f"weight {name}"]]
        return float(sum(parts)) if parts else float("nan")

    return Figure(sums, finish)


def sizes(params: Mapping[str, Shared], grads: Mapping[Shared, Tensor], rows: Tensor) -> dict[str, Figure]:
    """The root mean square of each param, and of its gradient in the steps that have one."""
    found = {}
    for path, param in params.items():
        grad, weight = (grads[param], rows) if param in grads else (T.zeros(()), rows * 0)
        found[f"{path}.rms"] = mean(T.sqrt(T.mean(param**2)) * rows, rows)
        found[f"{path}.grad_rms"] = mean(T.sqrt(T.mean(grad**2)) * weight, weight)
    return found


def name_of(function: Any) -> str:
    function = getattr(function, "func", function) if not hasattr(function, "__name__") else function
    return str(getattr(function, "__name__", type(function).__name__))


def scored(function: Any, batch: Mapping[str, Tensor], output: Any, rows: Tensor) -> Figure:
    """Apply a cost or metric to the targets, the model's output and any further fields that it names."""
    name = name_of(function)
    if "y" not in batch:
        raise ValueError(
            f"{name} needs the targets 'y', but the data has only the fields {', '.join(map(repr, batch))}. "
            "Pass Dataset(x, y), or override Model.costs if there are no targets."
        )
    called = function.sums if isinstance(function, EpochMetric) else function
    warn_of_padding(name, called, batch, output)

    def score(y: Tensor) -> Figure:
        with habits.watching():
            result = called(y, output, **_further_fields(called, batch))
        figure = weighted(name, result, rows) if called is function else _of_an_epoch(function, result)
        refuse_crossed_rows(name, tensors(figure.sums))
        return figure

    declared, other = _target_shapes(batch["y"], output)
    try:
        return score(declared)
    except (ValueError, TypeError, IndexError):
        if other is not None:
            with suppress(ValueError, TypeError, IndexError):
                return score(other)
        raise


def _further_fields(function: Any, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """An option of a built-in cost or metric, such as `ignore` or `q`, is never filled by a field of that name."""
    module = getattr(getattr(function, "func", function), "__module__", None) or ""
    if module.startswith(("framework.costs.", "framework.metrics")):
        batch = {name: batch[name] for name in ("mask", "weights") if name in batch}
    return fields.chosen(function, batch, skip=2)


def _of_an_epoch(metric: EpochMetric, sums: Mapping[str, Tensor]) -> Figure:
    if metric.gathers and (scalars := [name for name, value in sums.items() if not T.as_tensor(value).ndim]):
        raise ValueError(f"{name_of(metric)} gathers rows, but its {scalars[0]!r} is a scalar. Give one for each row.")
    return Figure(dict(sums), metric.finish, metric.gathers)


def _target_shapes(y: Tensor, output: Any) -> tuple[Tensor, Tensor | None]:
    """The targets in the shape that the outputs declare, and for one number a row in the other of (n,) and (n, 1).

    A hand-written cost can be built on only one of the two: on the other it fails, or sets each row against all.
    """
    if not isinstance(output, Tensor):
        return y, None
    is_single, is_column = output.type.shape[-1:] == (1,), y.ndim > 1 and y.type.shape[-1] == 1
    if is_single and y.ndim + 1 == output.ndim:
        return y[..., None], y
    if is_column and y.ndim == output.ndim + 1:
        return y[..., 0], y
    return y, (y[..., 0] if is_single and is_column and y.ndim == output.ndim else None)
