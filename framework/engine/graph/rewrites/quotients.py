"""Cancelling a factor against a divisor, where both may be 0 or infinite.

The gradient of log(p) divides by p, and that of p = softmax(x) then multiplies by it. Sums, transpositions and
indexing may lie between the two, so the factor is first moved to where the divisor is.
"""

from collections import Counter
from collections.abc import Callable, Hashable
from itertools import permutations
from itertools import product as pairs_of

import pytensor.scalar as S
import pytensor.tensor as T
from pytensor.graph.basic import Apply
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Sum
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.special import Softmax, softmax

from framework.engine.graph.patterns import (
    Product,
    broadcast_like,
    elementwise,
    is_float,
    is_like,
    is_scatter,
    is_zeros,
    made_by,
    number,
    operand_of,
    product_of,
    read_where_written,
    summed_axes,
    view_of,
)
from framework.engine.graph.rewrites.logarithms import (
    exponent_of,
    exponential_terms,
    exponents_of,
    is_exponential,
    log_of,
)
from framework.engine.graph.rewrites.rewriter import Replacement, Rewriter, applied_to, rule
from framework.engine.graph.rewrites.zeros import is_gradient
from framework.engine.types import Tensor

_FARTHEST = 10  # how many nodes may lie between a divisor and the factor that cancels it
_ANY_EXPONENTIAL = "exp"
_LINEAR = (S.Add, S.Sub, S.Neg, S.Mul, S.Cast)


@rule(S.Mul, S.TrueDiv, S.Reciprocal)
def cancel_factors(node: Apply, rewriter: Rewriter) -> Replacement:
    y = node.out
    if not is_float(y):
        return None
    product = product_of(y)
    simpler = _cancelled(product, y, rewriter) or _with_sign(product) or _moved_inwards(product, rewriter)
    return simpler and broadcast_like(simpler.built(y.dtype), [*product.above, *product.below])


def _cancelled(product: Product, y: Tensor, rewriter: Rewriter) -> Product | None:
    """The product with one pair of its factors in a stable form."""
    quotients = dict.fromkeys(pairs_of(product.above, product.below))  # a power repeats its factor
    for factor, divisor in quotients:
        # In a gradient, such a pair comes from the chain rule. Elsewhere the user has written it, and 0 / 0 is NaN.
        if factor is divisor and (_is_probability(factor) or _can_overflow(factor) or is_gradient(y, rewriter)):
            return product.without([factor], [divisor])
    for ratio in _RATIOS:
        for factor, divisor in quotients:
            if (found := ratio(factor, divisor)) is not None:
                rest = product.without([factor], [divisor]).times(found)
                return _with_sigmoids(rest) or rest
    for first, second in dict.fromkeys(permutations(product.above, 2)):
        if (found := _exponential_times(first, second, rewriter)) is not None:
            return product.without([first, second], []).times(found)
    # With other factors, this waits for the exponential that a gradient is about to be multiplied by.
    return _with_sigmoids(product) if all(abs(number(x)) > 0 for x in product.above) else None


def _is_probability(y: Tensor) -> bool:
    base = view_of(y).base
    return made_by(base, Softmax) or operand_of(base, S.Sigmoid) is not None


def _can_overflow(y: Tensor) -> bool:
    """Whether it is positive, and grows or shrinks like an exponential."""
    base = view_of(y).base
    if made_by(base, Sum):
        return is_exponential(base.owner.inputs[0])
    return isinstance(elementwise(base)[0], S.Exp | S.Erfc) or bool(exponential_terms(base))


def _with_sign(product: Product) -> Product | None:
    """x / abs(x) as sign(x), which an optimizer's rule may count on to be 0 at 0."""
    for divisor in product.below:
        if (x := operand_of(divisor, S.Abs)) is not None:
            parts = product_of(x)
            if Counter(parts.above) <= Counter(product.above) and Counter(parts.below) <= Counter(product.below):
                sign = -T.sign(x) if parts.is_negated else T.sign(x)
                return product.without(parts.above, [*parts.below, divisor]).times(sign)
    return None


def _as_softmax(factor: Tensor, divisor: Tensor) -> Tensor | None:
    """exp(x) over its own sum, if that is broadcast along the very axes that were summed."""
    if not made_by(divisor, DimShuffle) or not made_by(total := divisor.owner.inputs[0], Sum):
        return None
    if total.owner.inputs[0] is not factor or not is_exponential(factor):
        return None
    axes = summed_axes(total.owner)
    kept = iter(range(total.ndim))
    in_place = tuple("x" if axis in axes else next(kept) for axis in range(factor.ndim))
    return softmax(exponent_of(factor), axis=axes) if tuple(divisor.owner.op.new_order) == in_place else None


def _as_sigmoid(factor: Tensor, divisor: Tensor) -> Tensor | None:
    """exp(a) / (exp(a) + exp(b)), where the second term may be a number."""
    terms = exponential_terms(divisor)
    if len(terms) != 2 or not is_exponential(factor) or not any(term is factor for term in terms):
        return None
    own, other = exponents_of(terms if terms[0] is factor else terms[::-1], divisor.dtype)
    return T.sigmoid(own if number(other) == 0 else own - other)


def _by_logarithms(factor: Tensor, divisor: Tensor) -> Tensor | None:
    """Any exponential over any sum of them, and two parts of one array of probabilities."""
    are_parts = _is_probability(factor) and view_of(factor).base is view_of(divisor).base
    if not are_parts and not (is_exponential(factor) and _can_overflow(divisor)):
        return None
    log = log_of(divisor)
    return None if log is None else T.exp(log_of(factor) - log)


_RATIOS: tuple[Callable[[Tensor, Tensor], Tensor | None], ...] = (_as_softmax, _as_sigmoid, _by_logarithms)


def _exponential_times(first: Tensor, second: Tensor, rewriter: Rewriter) -> Tensor | None:
    """exp(a) * exp(b), and exp(a) * sigmoid(-a)."""
    a = operand_of(first, S.Exp)
    if a is None or not is_like(a, first) or not is_like(first, second):
        return None
    if (b := operand_of(second, S.Exp)) is not None and is_like(b, second):
        return T.exp(a + b)
    logit = operand_of(second, S.Sigmoid)
    return T.sigmoid(a) if logit is not None and logit is rewriter.one(-a) else None


def _with_sigmoids(product: Product) -> Product | None:
    """Each 1 / (1 + exp(x)) as sigmoid(-x). None if there is none."""
    result = product
    for divisor in product.below:
        terms = exponential_terms(divisor)
        for one, other in [terms, terms[::-1]] if len(terms) == 2 else []:
            if number(one) == 1:
                (exponent,) = exponents_of([other], divisor.dtype)
                result = result.without([], [divisor]).times(T.sigmoid(-exponent))
    return None if result is product else result


def _moved_inwards(product: Product, rewriter: Rewriter) -> Product | None:
    """The product with a factor moved one node nearer to a divisor that lies inside another factor."""
    for factor, other in dict.fromkeys(permutations(product.above, 2)):
        inside = rewriter.fact(_divisors, other) if is_float(other) else None
        if inside and _key_of_factor(factor) in inside and (moved := _times(other, factor)) is not None:
            return product.without([factor, other], []).times(moved)
    return None


def _key_of_factor(factor: Tensor) -> Hashable:
    return _ANY_EXPONENTIAL if is_exponential(factor) else view_of(factor).base


def _divisors(node: Apply, found: list[dict[Hashable, int] | None], rewriter: Rewriter) -> dict[Hashable, int]:
    """What a node's value has been divided by, through linear steps alone, with the number of those steps."""
    op, operands = elementwise(node.outputs[0])
    if isinstance(op, _LINEAR):
        linear = found
    elif isinstance(op, S.Switch | S.Second):
        linear = found[1:]
    elif isinstance(op, S.TrueDiv) or isinstance(node.op, DimShuffle | Sum | Reshape | SpecifyShape):
        linear = found[:1]
    else:
        linear = found[1:2] if is_scatter(node) else []
    divisors = {key: steps + 1 for one in linear if one for key, steps in one.items() if steps < _FARTHEST}
    for divisor in product_of(operands[1]).above if isinstance(op, S.TrueDiv) else []:
        if _can_overflow(divisor):
            divisors[_ANY_EXPONENTIAL] = 0
        elif _is_probability(divisor) or is_gradient(operands[0], rewriter):
            divisors[view_of(divisor).base] = 0
    return divisors


def _times(y: Tensor, factor: Tensor) -> Tensor | None:
    """y * factor, with the last step that made y taken after the product, or else with y's divisor taken out."""
    node = y.owner
    op, operands = elementwise(y)
    if isinstance(op, S.Add | S.Sub):
        return node.op(*(x * factor for x in operands))
    if isinstance(op, S.Switch):
        return T.switch(operands[0], *(x * factor for x in operands[1:]))
    if isinstance(op, S.Cast) or isinstance(node.op, SpecifyShape):
        return node.inputs[0] * factor
    if isinstance(node.op, Reshape) or is_scatter(node):
        return _times_before_placing(y, factor) if factor.broadcastable == y.broadcastable else None
    lifted = _with_divisor_outside(y)
    return None if lifted is None else lifted * factor


def _times_before_placing(y: Tensor, factor: Tensor) -> Tensor | None:
    """For the gradients of reshaping and of indexing."""
    node = y.owner
    if isinstance(node.op, Reshape):
        x, shape = node.inputs
        same_entries = T.specify_shape(factor.reshape(x.shape, ndim=x.ndim), x.type.shape)
        return applied_to(node, [(x * same_entries).astype(y.dtype), shape]).out
    base, part, *indices = node.inputs
    if not is_zeros(base):
        return None
    return node.op(base, (part * read_where_written(node, factor)).astype(y.dtype), *indices)


def _with_divisor_outside(y: Tensor) -> Tensor | None:
    """For a transposition, a fill or a sum over axes: an equal expression whose last step is a sum or a quotient."""
    node = y.owner
    is_fill = operand_of(y, S.Second) is not None
    if not is_fill and not made_by(y, (DimShuffle, Sum)):
        return None
    *shape, x = node.inputs

    def step(value: Tensor) -> Tensor:
        return node.op(*shape, broadcast_like(value, [x]).astype(x.dtype))

    inner = _with_divisor_outside(x)
    x_op, x_operands = elementwise(x if inner is None else inner)
    if isinstance(x_op, S.Add | S.Sub):
        return T.elemwise.Elemwise(x_op)(*map(step, x_operands))
    product = product_of(x if inner is None else inner)
    axes = summed_axes(node) if made_by(y, Sum) else ()
    outside = [divisor for divisor in product.below if all(divisor.broadcastable[axis] for axis in axes)]
    if not outside:
        return None
    result = step(product.without([], outside).built(x.dtype))
    for divisor in outside:
        result /= divisor.dimshuffle(node.op.new_order) if made_by(y, DimShuffle) else divisor.squeeze(axes)
    return result
