"""Recognising the elementwise functions that never decrease, which a maximum can be taken before."""

from collections.abc import Callable

import pytensor.scalar as S

from framework.engine.graph.patterns import elementwise, number
from framework.engine.types import Tensor


def increasing_argument(y: Tensor, is_fixed: Callable[[Tensor], bool]) -> Tensor | None:
    """The x of which `y` is a non-decreasing function, with the operands that `is_fixed` accepts held still.

    The function also gives NaN for NaN, and has no slope wherever it gives two arguments one value: there, a pooling
    before it would choose the larger argument, and one after it the first.
    """
    op, inputs = elementwise(y)
    if isinstance(op, S.Tanh | S.Sigmoid | S.Softplus | S.Add):
        varying = [operand for operand in inputs if not is_fixed(operand)]
        return varying[0] if len(varying) == 1 else None
    if not isinstance(op, S.Switch):
        return None
    # The family of ReLU: two rising branches that meet at the origin, chosen by the sign of x.
    test, compared = elementwise(inputs[0])
    if not isinstance(test, S.LT | S.LE | S.GT | S.GE) or number(compared[1]) != 0:
        return None
    x, if_true, otherwise = compared[0], inputs[1], inputs[2]
    # NaN fails the test, so only the first branch may be flat, and then 0 must pass the test.
    is_flat_below = number(if_true) == 0 and isinstance(test, S.LE)
    negative, positive = (if_true, otherwise) if isinstance(test, S.LT | S.LE) else (otherwise, if_true)
    rises_below = is_flat_below or _rises_through_zero(negative, x, is_negative=True)
    return x if rises_below and _rises_through_zero(positive, x, is_negative=False) else None


def applied(y: Tensor, x: Tensor, other: Tensor, is_fixed: Callable[[Tensor], bool]) -> Tensor:
    """The function that gives `y` from `x`, applied to `other`."""
    if y is x:
        return other
    return y if is_fixed(y) else y.owner.op(*(applied(operand, x, other, is_fixed) for operand in y.owner.inputs))


def uses(y: Tensor, x: Tensor, is_fixed: Callable[[Tensor], bool]) -> int:
    """How often the function that gives `y` from `x` reads `x`."""
    if y is x:
        return 1
    return 0 if is_fixed(y) else sum(uses(operand, x, is_fixed) for operand in y.owner.inputs)


def _rises_through_zero(y: Tensor, x: Tensor, *, is_negative: bool) -> bool:
    """Whether `y` is 0 at x = 0, and strictly increases on that side of 0."""
    op, inputs = elementwise(y)
    if isinstance(op, S.Mul):
        inputs = [operand for operand in inputs if not number(operand) > 0]
    elif isinstance(op, S.Minimum) and is_negative:  # as in ELU
        inputs = [operand for operand in inputs if number(operand) != 0]
    elif not isinstance(op, S.Expm1):
        inputs = []
    return y is x or (len(inputs) == 1 and _rises_through_zero(inputs[0], x, is_negative=is_negative))
