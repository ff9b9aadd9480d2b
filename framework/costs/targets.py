"""Lining up targets, masks and weights with a model's outputs, in one way for every cost and metric."""

from dataclasses import dataclass
from numbers import Integral
from typing import TypeAlias

import pytensor.tensor as T
from pytensor.graph import Op
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Join
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from framework.costs.logits import binary_logits, class_logits
from framework.engine import Tensor, XlaOp, check_indices, with_sizes_of

Values: TypeAlias = Tensor | tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Aligned:
    """Targets and outputs, zeroed where they count for nothing, and the weight of each entry of their leading axes."""

    y: Tensor
    y_pred: Tensor
    weights: Tensor | None
    given_labels: Tensor | None = None
    is_single: bool = False  # whether the two classes stand for a single logit

    def labels(self) -> Tensor:
        return T.argmax(self.y, axis=-1) if self.given_labels is None else self.given_labels

    def counted_outputs(self) -> Tensor:
        return self.y_pred if self.weights is None else _where_counted(self.y_pred, self.weights)

    def result(self, values: Tensor) -> Values:
        """`values` averaged down to one for each weight, or for each example; with the weights, if there are any."""
        kept = 1 if self.weights is None else self.weights.ndim
        if values.ndim > kept:
            values = mean(values, tuple(range(kept, values.ndim)))
        return values if self.weights is None else (values, self.weights)


def aligned_entries(name: str, y: Tensor, y_pred: Tensor, mask: Tensor | None, weights: Tensor | None) -> Aligned:
    """Targets of the outputs' shape and dtype. A last axis of size 1 may be missing from either."""
    y, y_pred = T.as_tensor_variable(y), checked_outputs(name, y_pred)
    if y.ndim == y_pred.ndim + 1 and y.type.shape[-1] in (1, None):
        y = _fitted(y, y_pred[..., None], y.ndim, _mismatch(name, y, y_pred))[..., 0]
    elif y.ndim == y_pred.ndim - 1 and y_pred.type.shape[-1] in (1, None):
        y = _fitted(y[..., None], y_pred, y_pred.ndim, _mismatch(name, y, y_pred))
    else:
        y = _fitted(y, y_pred, y_pred.ndim, _mismatch(name, y, y_pred))
    if mask is not None and is_over_missing_axis(name, T.as_tensor_variable(mask), y_pred):
        mask = None
    return _masked(name, T.cast(y, y_pred.dtype), y_pred, y_pred.ndim, mask, weights)


def aligned_binary(name: str, y: Tensor, y_pred: Tensor, mask: Tensor | None, weights: Tensor | None) -> Aligned:
    """Targets in [0, 1] beside one logit each."""
    pair = aligned_entries(name, y, binary_logits(checked_outputs(name, y_pred), name), mask, weights)
    # A target outside the range is reported as a bad index, with its row; a NaN is left to the Trainer's guard.
    outside = T.switch((pair.y < 0) | (pair.y > 1), pair.y, 0)
    zero = check_indices(outside, 2, f"{name}: the label")
    return Aligned(pair.y + T.cast(zero, pair.y.dtype), pair.y_pred, pair.weights)


def aligned_classes(
    name: str, y: Tensor, y_pred: Tensor, mask: Tensor | None, weights: Tensor | None, *, ranking_only: bool = False
) -> Aligned:
    """A distribution over the last axis beside logits; from integer labels, a boolean one-hot one.

    A single logit z stands for the two classes (0, z).
    """
    y, y_pred = T.as_tensor_variable(y), checked_outputs(name, y_pred)
    if is_single(y_pred):
        pair = aligned_binary(name, y, y_pred[..., None] if y_pred.ndim == 1 else y_pred, mask, weights)
        one = check_indices(pair.y, 2, f"{name}: the label").astype(pair.y.dtype) if ranking_only else pair.y
        scores = T.concatenate([T.zeros_like(pair.y_pred), pair.y_pred], axis=-1)
        return Aligned(T.concatenate([1 - one, one], axis=-1), scores, pair.weights, is_single=True)
    scores, axes = class_logits(y_pred, name, ranking_only=ranking_only), y_pred.ndim - 1
    problem = _mismatch(name, y, y_pred, f"integer labels of shape {y_pred.type.shape[:-1]}, or one-hot rows")
    if y.ndim == scores.ndim and y.type.shape[-1] == 1:
        y = y[..., 0]
    if y.ndim == scores.ndim:
        pair = _masked(name, T.cast(_fitted(y, scores, y.ndim, problem), scores.dtype), scores, axes, mask, weights)
        return Aligned(_distribution(name, pair), pair.y_pred, pair.weights)
    pair = _masked(name, _fitted(y, scores, axes, problem), scores, axes, mask, weights)
    size = scores.type.shape[-1] or scores.shape[-1]
    labels = check_indices(pair.y, size, f"{name}: the label")
    return Aligned(T.eq(labels[..., None], T.arange(size)), pair.y_pred, pair.weights, labels)


def weights_ignoring(name: str, label: int | None, y: Tensor, y_pred: Tensor, weights: Tensor | None) -> Tensor | None:
    """`weights`, with 0 wherever `y` holds `label`."""
    if label is None:
        return weights
    if isinstance(label, bool) or not isinstance(label, Integral):
        raise TypeError(f"{name}: ignore must be an integer label, not {label!r}.")
    y, y_pred = T.as_tensor_variable(y), checked_outputs(name, y_pred)
    if y.ndim > 1 and y.ndim >= y_pred.ndim:
        if y.type.shape[-1] != 1:
            raise ValueError(f"{name}: ignore needs integer labels, and the targets have shape {y.type.shape}.")
        y = y[..., 0]
    counted = T.neq(y.astype("int64") if y.dtype.startswith("uint") else y, int(label))
    if weights is None:
        return counted
    weights = T.as_tensor_variable(weights)
    ndim = max(weights.ndim, counted.ndim)
    return T.switch(spread(counted, ndim), spread(weights, ndim), 0)


def is_single(y_pred: Tensor) -> bool:
    return y_pred.ndim == 1 or y_pred.type.shape[-1] == 1


def total(x: Tensor, axis: int | tuple[int, ...]) -> Tensor:
    """A sum in the dtype of `x`, where PyTensor would add float32 up in float64."""
    return T.sum(x, axis=axis, dtype=x.dtype, acc_dtype=x.dtype)


def mean(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    return total(x, axes) / T.cast(T.prod([x.shape[axis] for axis in axes]), x.dtype)


def spread(weights: Tensor, ndim: int) -> Tensor:
    return T.shape_padright(weights, ndim - weights.ndim)


def checked_outputs(name: str, y_pred: Tensor) -> Tensor:
    if isinstance(y_pred, tuple | dict):
        raise TypeError(f"{name} takes one output, and the model gave {len(y_pred)}. Override Model.costs().")
    y_pred = T.as_tensor_variable(y_pred)
    if not y_pred.ndim:
        raise ValueError(f"{name} needs outputs with a batch axis, and these are a scalar.")
    if not y_pred.dtype.startswith("float"):
        raise TypeError(f"{name}(y, y_pred) needs float outputs, and y_pred is {y_pred.dtype}. Are the two swapped?")
    return y_pred


def _mismatch(name: str, y: Tensor, y_pred: Tensor, remedy: str = "targets of the outputs' shape") -> str:
    return f"{name}: the targets have shape {y.type.shape} and the outputs {y_pred.type.shape}. Give {remedy}."


def _fitted(x: Tensor, y_pred: Tensor, axes: int, problem: str) -> Tensor:
    """`x`, which must have the shape of the first `axes` axes of `y_pred`."""
    sizes = list(zip(x.type.shape, y_pred.type.shape, strict=False))
    if x.ndim != axes or any(None not in pair and pair[0] != pair[1] for pair in sizes):
        raise ValueError(problem)
    # Sizes not yet known are compared when the graph runs: XLA would broadcast an axis of size 1 in silence.
    return with_sizes_of(x, y_pred, [axis for axis in range(axes) if None in sizes[axis]])


def _masked(name: str, y: Tensor, y_pred: Tensor, axes: int, mask: Tensor | None, weights: Tensor | None) -> Aligned:
    """Join the mask and the weights, which may cover up to `axes` leading axes."""
    factors = []
    for what, factor in (("mask", mask), ("weights", weights)):
        if factor is None:
            continue
        factor = T.as_tensor_variable(factor)
        problem = (
            f"{name}: {what} has shape {factor.type.shape}, which is not that of the leading axes of the outputs, "
            f"{y_pred.type.shape}. Give one value for each example, or for each step."
        )
        while factor.ndim > 1 and factor.type.shape[-1] == 1:
            factor = factor[..., 0]
        if what == "mask" and factor.ndim > axes:
            continue
        factors.append(T.cast(_fitted(factor, y_pred, min(max(factor.ndim, 1), axes), problem), y_pred.dtype))
    if not factors:
        return Aligned(y, y_pred, None)
    ndim = max(factor.ndim for factor in factors)
    joined = factors[0]
    if len(factors) > 1:
        real, given = (spread(factor, ndim) for factor in factors)
        joined = real * T.switch(T.neq(real, 0), given, 0)
    # Padding may hold anything, and 0 * NaN is NaN: so it is replaced before any arithmetic or check.
    return Aligned(_where_counted(y, joined), _where_counted(y_pred, joined), joined)


def _where_counted(x: Tensor, weights: Tensor) -> Tensor:
    return T.switch(spread(T.neq(weights, 0), x.ndim), x, T.zeros((), x.dtype))


def is_over_missing_axis(name: str, mask: Tensor, y_pred: Tensor) -> bool:
    """Whether a (batch, time) mask meets (batch, features) outputs, as from a recurrent layer's last state."""
    if mask.ndim != 2 or y_pred.ndim != 2 or mask.type.shape[1] == 1 or y_pred.type.shape[1] is None:
        return False
    if mask.type.shape[1] != y_pred.type.shape[1]:
        return True
    if _ends_in_units(y_pred):
        raise ValueError(
            f"{name}: the mask and the outputs both have shape {mask.type.shape}, but the outputs' last axis counts "
            f"a layer's units, not steps. To weigh each entry, pass the mask as weights; to leave it out, use "
            f"lambda y, y_pred, mask: {name}(y, y_pred)."
        )
    return False


def _ends_in_units(x: Tensor) -> bool:
    """Whether the matrix `x` comes from a product or a recurrence, or from a sequence whose time axis was taken out."""
    seen, waiting = set(), [x]
    while waiting:
        node = waiting.pop().owner
        if node is None or node in seen:
            continue
        seen.add(node)
        op = getattr(node.op, "core_op", node.op)
        if isinstance(op, Elemwise | SpecifyShape | Join | CheckAndRaise):
            waiting += [variable for variable in node.inputs if variable.ndim == 2]
        elif isinstance(op, Dot | XlaOp) or (node.inputs and _keeps_last_axis(op, node.inputs[0])):
            return True
    return False


def _keeps_last_axis(op: Op, sequence: Tensor) -> bool:
    if isinstance(op, Subtensor | AdvancedSubtensor):
        return sequence.ndim > 2 and (len(op.idx_list) < sequence.ndim or isinstance(op.idx_list[-1], slice))
    return isinstance(op, CAReduce) and sequence.ndim > 2 and sequence.ndim - 1 not in (op.axis or [sequence.ndim - 1])


def _distribution(name: str, pair: Aligned) -> Tensor:
    wrong = (abs(total(pair.y, -1) - 1) > 0.01) | T.any(pair.y < 0, axis=-1)
    if pair.weights is not None:
        wrong &= spread(T.neq(pair.weights, 0), wrong.ndim)
    message = (
        f"{name}: each row of the targets must be one-hot, or probabilities that add up to 1. "
        "For several labels at once use binary_cross_entropy and binary_accuracy; for padding give a mask."
    )
    return CheckAndRaise(ValueError, message)(pair.y, ~T.any(wrong))
