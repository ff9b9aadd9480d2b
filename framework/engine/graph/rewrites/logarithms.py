"""Stabilisations of logarithms, and of differences from 1, where the argument would overflow, underflow or cancel."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np
import pytensor.scalar as S
import pytensor.tensor as T
from pytensor.graph.basic import Apply
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.linalg.summary import Det, SLogDet
from pytensor.tensor.math import Max, Prod, Sum
from pytensor.tensor.special import Softmax, log_softmax

from framework.engine.graph.patterns import (
    Product,
    View,
    elementwise,
    is_float,
    made_by,
    number,
    operand_of,
    product_of,
    summed_axes,
    view_of,
)
from framework.engine.graph.rewrites.rewriter import Replacement, Rewriter, rule
from framework.engine.types import Tensor

# By the scalar Op f and the sign s, the function that equals 1 + s * f(x).
_COMPLEMENTS: dict[tuple[type, int], Callable[[Tensor], Tensor]] = {
    (S.Sigmoid, -1): lambda x: T.sigmoid(-x),
    (S.Exp, -1): lambda x: -T.expm1(x),
    (S.Erf, -1): T.erfc,
    (S.Erf, 1): lambda x: T.erfc(-x),
    (S.Erfc, -1): T.erf,
}
# Beyond these, erfc is near to underflowing, and its asymptotic series is exact to rounding.
_FAR_IN_THE_TAIL = {"float32": 9, "float64": 26}


@rule(S.Add, S.Sub)
def complement(node: Apply, rewriter: Rewriter) -> Replacement:
    """1 - sigmoid(x), exp(x) - 1, 1 + erf(x) and their kind."""
    terms = _two_terms(node.out)
    for (one, one_sign), (other, other_sign) in [terms, terms[::-1]] if terms else []:
        view = view_of(other)
        op, operands = elementwise(view.base)
        if abs(number(one)) != 1 or not is_float(view.base):
            continue
        sign = one_sign * int(number(one))
        if function := _COMPLEMENTS.get((type(op), sign * other_sign)):
            result = view.of(function(operands[0].astype(view.base.dtype))).astype(node.out.dtype)
            return result if sign > 0 else -result
    return None


def _two_terms(y: Tensor) -> list[tuple[Tensor, int]]:
    """The terms of a sum or a difference of two, each with its sign. Empty for anything else."""
    op, operands = elementwise(y)
    if not isinstance(op, S.Add | S.Sub) or len(operands) != 2 or not is_float(y):
        return []
    terms = []
    for x, sign in zip(operands, [1, -1 if isinstance(op, S.Sub) else 1], strict=True):
        negated = operand_of(x, S.Neg) if is_float(x) else None
        terms.append((x, sign) if negated is None else (negated, -sign))
    return terms


@rule(S.Log, S.Log1p)
def stable_logarithm(node: Apply, rewriter: Rewriter) -> Replacement:
    """The logarithm of an exponential, a sigmoid, a softmax, or of sums and products of them; and log(1 + x)."""
    (x,) = node.inputs
    if not is_float(x):
        return None
    if isinstance(node.op.scalar_op, S.Log1p):
        return _log_of_one_plus(x)
    result = log_of(x)
    if result is None:
        result = _log_of_product(product_of(x), x.dtype)
    return _as_log1p(x) if result is None else result


def _as_log1p(y: Tensor) -> Tensor | None:
    """Only where the 1 is added last. In log(1 - p + eps), taking it out would lose eps."""
    terms = _two_terms(y)
    for (one, one_sign), (other, sign) in [terms, terms[::-1]] if terms else []:
        if one_sign * number(one) == 1:
            other = other.astype(y.dtype)
            return T.log1p(other if sign > 0 else -other)
    return None


def _log_of_one_plus(x: Tensor) -> Tensor | None:
    if (exponent := exponent_of(x)) is not None:
        return T.softplus(exponent)
    negated = operand_of(x, S.Neg)
    if negated is None:
        return None
    if (exponent := exponent_of(negated)) is not None:
        return T.log1mexp(exponent)
    logit = _argument(view_of(negated), S.Sigmoid)
    return None if logit is None else -T.softplus(logit)


def _log_of_product(product: Product, dtype: str) -> Tensor | None:
    """The sum of the factors' logarithms. Those of unknown sign stay together, since two negatives make a positive."""
    above = [(x, log_of(x)) for x in product.above]
    below = [(x, log_of(x)) for x in product.below]
    terms = [log for _, log in above if log is not None] + [-log for _, log in below if log is not None]
    if not terms:
        return None
    rest = Product([x for x, log in above if log is None], [x for x, log in below if log is None], product.is_negated)
    if rest.above or rest.below or rest.is_negated:
        terms.append(T.log(rest.built(dtype)))
    return reduce(T.add, terms).astype(dtype)


def log_of(y: Tensor) -> Tensor | None:
    """log(y), computed without y. None if there is no such way."""
    view = view_of(y)
    log = _log_of_base(view.base) if is_float(view.base) else None
    return None if log is None else view.of(log)


def _log_of_base(y: Tensor) -> Tensor | None:
    op, operands = elementwise(y)
    if isinstance(op, S.Exp):
        return operands[0].astype(y.dtype)
    if isinstance(op, S.Sigmoid):
        return -T.softplus(-operands[0].astype(y.dtype))
    if isinstance(op, S.Erfc):
        return _log_erfc(operands[0].astype(y.dtype))
    if isinstance(op, S.Expm1):
        x = operands[0].astype(y.dtype)
        return x + T.log1mexp(-x)
    if isinstance(op, S.Neg) and (x := operand_of(operands[0], S.Expm1)) is not None:
        return T.log1mexp(x.astype(y.dtype))
    if isinstance(op, S.Add):
        return _log_of_terms(y)
    if isinstance(op, S.Sub):
        return _log_of_difference(y)
    if made_by(y, Softmax):
        return log_softmax(y.owner.inputs[0], axis=y.owner.op.axis)
    if made_by(y, Sum):
        return _log_of_total(y)
    return _log_of_running_product(y) if made_by(y, Prod) else None


def exponent_of(y: Tensor) -> Tensor | None:
    """The x for which y is exp(x)."""
    return _argument(view_of(y), S.Exp)


def _argument(view: View, kind: type) -> Tensor | None:
    x = operand_of(view.base, kind)
    return None if x is None or not is_float(view.base) else view.of(x.astype(view.base.dtype))


def is_exponential(y: Tensor) -> bool:
    return is_float(y) and operand_of(view_of(y).base, S.Exp) is not None


def exponential_terms(y: Tensor) -> list[Tensor]:
    """The terms of a sum of exponentials and positive numbers, if there is an exponential among them."""
    terms: list[Tensor] = []
    waiting = [y]
    while waiting and len(terms) + len(waiting) <= 8:
        op, operands = elementwise(term := waiting.pop())
        if isinstance(op, S.Add):
            waiting += operands[::-1]
        elif is_exponential(term) or 0 < number(term) < math.inf:
            terms.append(term)
        else:
            return []
    return terms if not waiting and len(terms) > 1 and any(map(is_exponential, terms)) else []


def exponents_of(terms: list[Tensor], dtype: str) -> list[Tensor]:
    """The logarithm of each of `exponential_terms`."""
    logs = [exponent_of(x) if is_exponential(x) else T.constant(np.log(number(x)), dtype=dtype) for x in terms]
    return [log.astype(dtype) for log in logs if log is not None]


def _log_of_terms(y: Tensor) -> Tensor | None:
    terms = exponential_terms(y)
    exponents = exponents_of(terms, y.dtype)
    if not terms or all(map(_is_shifted, exponents)):
        return None
    for one, exponent in zip(terms, exponents[::-1], strict=True) if len(terms) == 2 else []:
        if number(one) == 1:
            return T.softplus(exponent)
    highest = reduce(T.maximum, exponents)
    total = reduce(T.add, [T.exp(x - highest) for x in exponents])
    return T.switch(T.isinf(highest), highest, T.log(total) + highest)


def _log_of_total(y: Tensor) -> Tensor | None:
    x = exponent_of(y.owner.inputs[0])
    if x is None or _is_shifted(x):
        return None
    axes = summed_axes(y.owner)
    highest = x.max(axes)
    total = y.owner.op(T.exp(x - T.expand_dims(highest, axes)))
    return T.switch(T.isinf(highest), highest, T.log(total) + highest).astype(y.dtype)


def _is_shifted(exponent: Tensor) -> bool:
    """Whether a maximum has been subtracted already, by the user or by these rules."""
    op, operands = elementwise(exponent)
    if not isinstance(op, S.Sub):
        return False
    shift = operands[1]
    while made_by(shift, DimShuffle):
        shift = shift.owner.inputs[0]
    if made_by(shift, Max):
        return bool(shift.owner.inputs[0] is operands[0])
    return isinstance(elementwise(shift)[0], type(S.maximum))


def _log_of_difference(y: Tensor) -> Tensor | None:
    if not all(map(is_exponential, y.owner.inputs)):
        return None
    a, b = exponents_of(y.owner.inputs, y.dtype)
    return T.switch(T.eq(T.maximum(a, b), -np.inf), a, a + T.log1mexp(b - a))


def _log_of_running_product(y: Tensor) -> Tensor | None:
    (x,) = y.owner.inputs
    is_positive = isinstance(elementwise(view_of(x).base)[0], S.Abs | S.Sqr | S.Exp | S.Sigmoid)
    return T.log(x).sum(y.owner.op.axis).astype(y.dtype) if is_positive else None


def _log_erfc(x: Tensor) -> Tensor | None:
    if x.dtype not in _FAR_IN_THE_TAIL or isinstance(elementwise(x)[0], S.Clip):  # it has been through this rule
        return None

    def constant(value: float) -> Tensor:
        return T.constant(value, dtype=x.dtype)

    edge = constant(_FAR_IN_THE_TAIL[x.dtype])
    near = T.log(T.erfc(T.clip(x, constant(-np.inf), edge)))
    far = T.clip(x, edge, constant(np.inf))
    u = constant(0.5) / T.square(far)
    series = T.log1p(u * (-1 + u * (3 + u * (-15 + u * 105))))
    return T.switch(x < edge, near, series - T.square(far) - T.log(far * constant(math.sqrt(math.pi))))


@rule(S.Log, S.Sign)
def stable_determinant(node: Apply, rewriter: Rewriter) -> Replacement:
    """PyTensor spells `slogdet` as sign(det(x)) and log(abs(det(x))), and a determinant soon overflows."""
    (x,) = node.inputs
    is_logarithm = isinstance(node.op.scalar_op, S.Log)
    signed = operand_of(x, S.Abs) if is_logarithm else None
    determinant = x if signed is None else signed
    if not made_by(determinant, Blockwise) or not isinstance(determinant.owner.op.core_op, Det) or not is_float(x):
        return None
    sign, log = (part.astype(x.dtype) for part in Blockwise(SLogDet())(*determinant.owner.inputs))
    if not is_logarithm:
        return sign
    return log + T.log(sign) if signed is None else log
