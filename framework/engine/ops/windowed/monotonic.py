"""Recognising the elementwise functions that never decrease, which a maximum can be taken before."""

from collections.abc import Callable

import pytensor.scalar as S

from framework.engine.compile.patterns import elementwise, number
from framework.engine.types import Tensor


def increasing_argument(y: Tensor, is_fixed: Callable[[Tensor], bool]) -> Tensor | None:
    """The x of which `y` is a non-decreasing function, with the operands that `is_fixed` accepts held still."""
    op, inputs = elementwise(y)
    if isinstance(op, S.Tanh | S.Sigmoid | S.Softplus | S.Add | S.Maximum | S.Minimum):
        varying = [operand for operand in inputs if not is_fixed(operand)]
        return varying[0] if len(varying) == 1 else None
    if isinstance(op, S.Switch):
        # The family of ReLU: two rising branches that meet at the origin, chosen by the sign of x.
        test, compared = elementwise(inputs[0])
        by_sign = isinstance(test, S.LT | S.LE | S.GT | S.GE) and number(compared[1]) == 0
        if by_sign and all(_rises_through_zero(branch, compared[0]) for branch in inputs[1:]):
            return compared[0]
    return None


def applied(y: Tensor, x: Tensor, other: Tensor, is_fixed: Callable[[Tensor], bool]) -> Tensor:
    """The function that gives `y` from `x`, applied to `other`."""
    if y is x:
        return other
    return y if is_fixed(y) else y.owner.op(*(applied(operand, x, other, is_fixed) for operand in y.owner.inputs))


def _rises_through_zero(y: Tensor, x: Tensor) -> bool:
    if y is x or number(y) == 0:
        return True
    op, inputs = elementwise(y)
    if isinstance(op, S.Mul):
        inputs = [operand for operand in inputs if not number(operand) >= 0]
        return len(inputs) == 1 and _rises_through_zero(inputs[0], x)
    return isinstance(op, S.Expm1 | S.Maximum | S.Minimum) and all(_rises_through_zero(each, x) for each in inputs)
