"""Costs and metrics as sums, which add up over batches to the exact figure of an epoch."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as T
from pytensor.raise_op import CheckAndRaise

from framework.costs import declared, name_of, paired_by_row, refuse_crossed_rows
from framework.engine import Tensor
from framework.layers import habits, map_tensors, tensors
from framework.metrics import EpochMetric
from framework.model import fields


class Figure(NamedTuple):
    """A number in the history: what each batch adds to it, and the formula that turns the totals into the number."""

    sums: dict[str, Tensor]
    finish: Callable[[Mapping[str, np.ndarray]], float]
    gathers: bool = False
    """Whether the batches' values are joined along their first axis, and not added."""
    higher_is_better: bool | None = None
    """None for a figure that does not say."""

    @classmethod
    def mean(cls, total: Tensor, weight: Tensor) -> "Figure":
        """The sum of all batches' `total` over the sum of their `weight`."""
        return cls({"total": total, "weight": weight}, _ratio)


def _ratio(sums: Mapping[str, np.ndarray]) -> float:
    return float(sums["total"] / sums["weight"]) if sums["weight"] else float("nan")


def weighted_mean(name: str, result: Any, rows: Tensor) -> Figure:
    """The mean of what a cost or metric returned: a scalar, values, or values with their weights."""
    values, weights = result if isinstance(result, tuple) and len(result) == 2 else (result, None)
    if not isinstance(values, Tensor):
        raise TypeError(
            f"{name} must return a tensor, or a tuple of values and their weights, not {result!r}. Given a mask or "
            "weights, a built-in cost returns such a tuple: unpack it before you add or scale its values."
        )
    values = values.astype(rows.dtype)
    if weights is None:
        return Figure.mean(values.mean() * rows, rows)
    weights = T.as_tensor(weights).astype(rows.dtype)
    if weights.ndim > values.ndim:
        raise ValueError(f"{name} gives values of the shape {values.type.shape} with weights of {weights.type.shape}.")
    # Weights belong to the leading axes: one for each example, or for each of its steps.
    weights = T.shape_padright(weights, values.ndim - weights.ndim)
    problem = f"{name} has a weight below 0, which would reward errors. Mend the weights or the mask."
    shape = [(weights if is_one else values).shape[axis] for axis, is_one in enumerate(values.type.broadcastable)]
    weights = T.broadcast_to(CheckAndRaise(ValueError, problem)(weights, ~T.any(weights < 0)), shape)
    return Figure.mean(T.switch(T.eq(weights, 0), 0, values * weights).sum(), weights.sum())


def weighted_sum(terms: Mapping[str, Figure], importance: Mapping[str, Tensor]) -> Figure:
    """The whole cost: the sum of the terms' means. A term that had no weight in any batch adds nothing."""
    sums = {f"total {name}": importance[name] * term.sums["total"] for name, term in terms.items()}
    sums |= {f"weight {name}": term.sums["weight"] for name, term in terms.items()}

    def finish(added: Mapping[str, Any]) -> float:
        parts = [added[f"total {name}"] / added[f"weight {name}"] for name in terms if added[f"weight {name}"]]
        return float(sum(parts)) if parts else float("nan")

    return Figure(sums, finish, higher_is_better=False)


def fields_taken_by(function: Any, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The fields that a cost or metric names after `y` and `y_pred`."""
    if (allowed := declared(function, "takes_fields")) is not None:
        batch = {name: batch[name] for name in allowed if name in batch}
    return fields.chosen(function.sums if isinstance(function, EpochMetric) else function, batch, skip=2)


def scored(function: Any, batch: Mapping[str, Tensor], output: Any, rows: Tensor) -> Figure:
    """Apply a cost or metric to the targets, the model's output and any further fields that it names."""
    name = name_of(function)
    if "y" not in batch:
        raise ValueError(
            f"{name} needs the targets 'y', but the data has only the fields {', '.join(map(repr, batch))}. "
            "Pass Dataset(x, y), or override Model.costs if there are no targets."
        )
    called = function.sums if isinstance(function, EpochMetric) else function
    with habits.watching():
        result = called(batch["y"], output, **fields_taken_by(function, batch))
    paired = iter(paired_by_row(tensors(result), batch["y"], tensors(output)))
    result = map_tensors(lambda _: next(paired), result)
    refuse_crossed_rows(name, tensors(result))
    figure = _of_an_epoch(function, result) if isinstance(function, EpochMetric) else weighted_mean(name, result, rows)
    return figure._replace(higher_is_better=declared(function, "higher_is_better"))


def _of_an_epoch(metric: EpochMetric, sums: Mapping[str, Tensor]) -> Figure:
    if metric.gathers and (scalars := [name for name, value in sums.items() if not T.as_tensor(value).ndim]):
        raise ValueError(f"{name_of(metric)} gathers rows, but its {scalars[0]!r} is a scalar. Give one for each row.")
    return Figure(dict(sums), metric.finish, metric.gathers)
