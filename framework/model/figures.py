"""Costs and metrics as sums, which add up over batches to the exact figure of an epoch."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as T
from pytensor.raise_op import CheckAndRaise

from framework.costs import declared, name_of, paired_by_row, refuse_crossed_rows
from framework.engine import Tensor, broadcast_to
from framework.layers import map_tensors, note_read, refusing_padding, tensors, watching, without_host_noise
from framework.metrics import EpochMetric
from framework.model.batch_weights import BatchWeights
from framework.model.fields import chosen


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


def weighted_mean(
    name: str, result: Any, batch: BatchWeights, model_outputs: Sequence[Tensor], *, mask: bool, weights: bool
) -> Figure:
    """The mean of what a cost or metric returned: a scalar, values, or values with their weights.

    The arguments from `model_outputs` on are those of `BatchWeights.applied`.
    """
    values, own_weights = result if isinstance(result, tuple) and len(result) == 2 else (result, None)
    if not isinstance(values, Tensor):
        raise TypeError(
            f"{name} must return a tensor, or a tuple of values and their weights, not {result!r}. Given a mask or "
            "weights, a built-in cost returns such a tuple: unpack it before you add or scale its values."
        )
    if own_weights is None:
        (weighed,) = batch.applied(name, [values], model_outputs, mask=mask, weights=weights)
        return _mean_of(name, weighed.values, weighed.weights, batch.rows)
    returned = [values, T.as_tensor(own_weights)]
    if returned[1].ndim > values.ndim:
        raise ValueError(
            f"{name} gives values of the shape {values.type.shape} with weights of {returned[1].type.shape}."
        )
    weighed, own = batch.applied(name, returned, model_outputs, mask=mask, weights=weights)
    if not weighed.has_rows:
        return _mean_of(name, weighed.values, own.values, batch.rows)
    both = T.shape_padright(own.values, values.ndim - own.values.ndim) * weighed.weights
    return _mean_of(name, weighed.values, both, batch.rows)


def _mean_of(name: str, values: Tensor, weights: Tensor | None, rows: Tensor) -> Figure:
    values = values.astype(rows.dtype)
    if weights is None:
        return Figure.mean(values.mean() * rows, rows)
    weights = weights.astype(rows.dtype)
    # Weights belong to the leading axes: one for each example, or for each of its steps.
    weights = T.shape_padright(weights, values.ndim - weights.ndim)
    problem = f"{name} has a weight below 0, which would reward errors. Mend the weights or the mask."
    shape = [(weights if is_one else values).shape[axis] for axis, is_one in enumerate(values.type.broadcastable)]
    weights = broadcast_to(CheckAndRaise(ValueError, problem)(weights, ~T.any(weights < 0)), shape)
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
    return chosen(function.sums if isinstance(function, EpochMetric) else function, batch, skip=2)


def scored(function: Any, fields: Mapping[str, Tensor], output: Any, batch: BatchWeights) -> Figure:
    """Apply a cost or metric to the targets, the model's output and any further fields that it names.

    A mask or weights that it does not name are applied for it.
    """
    name = name_of(function)
    if "y" not in fields:
        raise ValueError(
            f"{name} needs the targets 'y', but the data has only the fields {', '.join(map(repr, fields))}. "
            "Pass Dataset(x, y), or override Model.costs if there are no targets."
        )
    y, taken = fields["y"], fields_taken_by(function, fields)
    note_read(function)
    score = function.sums if isinstance(function, EpochMetric) else function
    with watching():
        result = without_host_noise(name, lambda: score(y, output, **taken), [y, output, taken])
    paired = iter(paired_by_row(tensors(result), y, tensors(output)))
    result = map_tensors(lambda _: next(paired), result)
    refuse_crossed_rows(name, tensors(result))

    needs_mask = "mask" not in taken and batch.are_steps_scored(name, y, output)
    needs_weights = "weights" not in taken
    if needs_mask and (others := [field for field in taken if "mask" in field]):
        raise ValueError(
            f"{name} takes {others[0]!r} but not the field 'mask', which would be applied as well. Give it an argument "
            "named mask too, whether or not it uses that."
        )
    if isinstance(function, EpochMetric):
        figure = _of_an_epoch(function, result, batch, tensors(output), mask=needs_mask, weights=needs_weights)
    else:
        figure = weighted_mean(name, result, batch, tensors(output), mask=needs_mask, weights=needs_weights)
    return figure._replace(higher_is_better=declared(function, "higher_is_better"))


def _of_an_epoch(
    metric: EpochMetric,
    sums: Mapping[str, Any],
    batch: BatchWeights,
    model_outputs: Sequence[Tensor],
    *,
    mask: bool,
    weights: bool,
) -> Figure:
    name, values = name_of(metric), {key: T.as_tensor(value) for key, value in sums.items()}
    if not metric.gathers:
        weighed = batch.applied(name, list(values.values()), model_outputs, mask=mask, weights=weights)
        if any(one.has_rows for one in weighed):
            raise ValueError(f"{name} gives a value for each row. Add them up in sums, or set gathers = True.")
        return Figure({key: one.values for key, one in zip(values, weighed, strict=True)}, metric.finish)
    if scalars := [key for key, value in values.items() if not value.ndim]:
        raise ValueError(f"{name} gathers rows, but its {scalars[0]!r} is a scalar. Give one for each row.")
    remedy = "Give its sums an argument named {}, gather that too, and apply it in finish."
    if weights and batch.weights is not None:
        raise ValueError(f"{name} gathers rows without their weights. {remedy.format('weights')}")
    if mask:
        problem = f"{name} would gather the padding. {remedy.format('mask')}"
        values = refusing_padding(values, batch.mask, problem, but_at_the_end=False)
    return Figure(values, metric.finish, gathers=True)
