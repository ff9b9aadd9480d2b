"""Keeping a gradient of 0 from turning into NaN.

A value that a `switch` does not choose, or that lies behind `zero_grad` or a comparison, gets a gradient of 0. The
chain rule multiplies that by the value's own slope, which may be infinite or NaN, as in switch(x > 0, log(x), 0). Only
gradients are treated so: in the maths that a user writes, 0 times NaN is NaN.
"""

from typing import NamedTuple

import numpy as np
import pytensor.scalar as S
import pytensor.tensor as T
from pytensor.graph.basic import Apply
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Sum
from pytensor.tensor.shape import SpecifyShape

from framework.engine.graph.patterns import (
    VIEWS,
    broadcast_like,
    elementwise,
    is_float,
    is_product,
    is_scatter,
    made_by,
    number,
    reads_values,
)
from framework.engine.graph.rewrites.rewriter import Replacement, Rewriter, rule
from framework.engine.types import Tensor

_FARTHEST = 6  # how many nodes may lie between a switch and the slope that multiplies it


def is_gradient(y: Tensor, rewriter: Rewriter) -> bool:
    """Whether its values follow from the 1 with which `pytensor.grad` starts, or from an input that is a gradient."""
    return y in rewriter.given_gradients or bool(rewriter.fact(_follows_from_gradient, y))


def _follows_from_gradient(node: Apply, found: list[bool | None], rewriter: Rewriter) -> bool:
    for position, x in enumerate(node.inputs):
        if (found[position] or x in rewriter.given_gradients) and reads_values(node, position):
            return True
    return _starts_gradient(node)


def _starts_gradient(node: Apply) -> bool:
    """That 1 is ones_like(cost)."""
    op, operands = elementwise(node.outputs[0])
    return isinstance(op, S.Second) and operands[0].ndim == 0 and number(operands[1]) == 1 and is_float(node.out)


def _is_zero(node: Apply, found: list[bool | None], rewriter: Rewriter) -> bool:
    """Whether a node gives `zeros_like` of something, or a linear function of that."""
    op, operands = elementwise(node.outputs[0])
    if isinstance(op, S.Second):
        return bool(found[1]) or number(operands[1]) == 0
    if isinstance(op, S.Switch):
        return all(is_zero or number(x) == 0 for is_zero, x in zip(found[1:], operands[1:], strict=True))
    if isinstance(op, S.Add | S.Sub | S.Neg | S.Cast):
        return all(found)
    if is_scatter(node):
        return all(found[:2])
    if is_product(node):
        return any(found)
    return isinstance(node.op, (Sum, *VIEWS)) and bool(found[0])


def _is_zero_gradient(y: Tensor, rewriter: Rewriter) -> bool:
    """PyTensor writes a gradient of 0 as `zeros_like`, with nothing to tell it from a user's but the graph it is in."""
    if not rewriter.fact(_is_zero, y):
        return False
    return bool(rewriter.given_gradients) or rewriter.has(_starts_gradient)


@rule(S.Add)
def drop_zero_gradients(node: Apply, rewriter: Rewriter) -> Replacement:
    """A sum of gradients, less those that are 0. The gradient of every `switch` has one, from its condition."""
    kept = [x for x in node.inputs if not _is_zero_gradient(x, rewriter)]
    if len(kept) in (0, node.nin):
        return None
    return (T.add(*kept) if len(kept) > 1 else kept[0]).astype(node.out.dtype)


class _Choice(NamedTuple):
    """`value` where the condition holds and 0 elsewhere, or the other way round."""

    condition: Tensor
    value: Tensor
    where_true: bool

    def of(self, other: Tensor) -> Tensor:
        """The same choice between `other` and 0."""
        zero = np.zeros((), other.dtype)
        return T.switch(self.condition, *((other, zero) if self.where_true else (zero, other)))


def chosen_gradient(x: Tensor, rewriter: Rewriter) -> _Choice | None:
    """`x` as a choice, if it is a gradient that a switch sets to 0 in places."""
    return _choice(x, _FARTHEST) if is_float(x) and is_gradient(x, rewriter) else None


@rule(S.Mul, S.TrueDiv)
def keep_zero_gradients(node: Apply, rewriter: Rewriter) -> Replacement:
    y = node.out
    zero = np.zeros((), y.dtype)
    for position, x in enumerate(node.inputs[:1] if isinstance(node.op.scalar_op, S.TrueDiv) else node.inputs):
        if is_float(x) and _is_zero_gradient(x, rewriter):
            return broadcast_like(T.second(x, zero), node.inputs)
        if (choice := chosen_gradient(x, rewriter)) is not None:
            return choice.of(node.op(*node.inputs[:position], choice.value, *node.inputs[position + 1 :]))
    return None


def _choice(y: Tensor, reach: int) -> _Choice | None:
    """`y` as a switch that has 0 for one of its branches."""
    op, operands = elementwise(y)
    if isinstance(op, S.Switch) and 0 in (number(operands[1]), number(operands[2])):
        where_true = number(operands[2]) == 0
        return _Choice(operands[0], operands[1 if where_true else 2].astype(y.dtype), where_true)
    if not reach:
        return None
    if isinstance(op, S.Add | S.Sub):
        return _common_choice(y, reach - 1)
    if isinstance(op, S.Neg | S.Cast | S.Second):
        inner = _choice(operands[-1], reach - 1)
        return inner and inner._replace(value=y.owner.op(*operands[:-1], inner.value))
    if made_by(y, SpecifyShape):
        return _choice(y.owner.inputs[0], reach - 1)
    if made_by(y, DimShuffle) and (inner := _choice(y.owner.inputs[0], reach - 1)):
        order = y.owner.op.new_order
        return inner._replace(condition=inner.condition.dimshuffle(order), value=inner.value.dimshuffle(order))
    return None


def _common_choice(total: Tensor, reach: int) -> _Choice | None:
    choices: list[_Choice] = []
    for term in total.owner.inputs:
        choice = _choice(term, reach)
        first = choices[0] if choices else choice
        if not choice or not first or choice.condition is not first.condition or choice.where_true != first.where_true:
            return None
        choices.append(choice)
    return choices[0]._replace(value=total.owner.op(*(choice.value for choice in choices)))
