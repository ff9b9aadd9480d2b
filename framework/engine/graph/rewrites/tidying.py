"""Rules that give a piece of maths one plain form, or a form that XLA can hold."""

import numpy as np
import pytensor.scalar as S
import pytensor.tensor as T
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.scan.op import Scan
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Max, Min, Sum
from pytensor.tensor.pad import Pad
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.subtensor import AdvancedIncSubtensor, AdvancedSubtensor

from framework.engine.authors import Author, author_of
from framework.engine.graph.patterns import elementwise, is_float, is_like, made_by, number, operand_of, unfilled
from framework.engine.graph.rewrites.rewriter import Replacement, Rewriter, applied_to, copied, rule
from framework.engine.graph.rewrites.zeros import is_gradient
from framework.engine.graph.tracing import lower
from framework.engine.host.kernels import perform
from framework.engine.internals import LogSumExp
from framework.engine.types import Tensor

_HIGHEST_POWER = 8
_FITS = CheckAndRaise(
    ValueError,
    "A running sum or product of booleans or small integers does not fit its dtype, which PyTensor takes from its "
    "input. Cast that first, as in T.cumsum(x.astype('int64')).",
)


@rule(Elemwise, DimShuffle)
def fold_numbers(node: Apply, rewriter: Rewriter) -> Replacement:
    """Arithmetic on single numbers, such as the 2 - 1 in the gradient of a square."""
    if node.nout > 1 or not all(isinstance(x, Constant) and x.data.size == 1 for x in node.inputs):
        return None
    if not node.inputs or author_of(node.op) is not Author.PYTENSOR:
        return None
    if isinstance(node.op, DimShuffle):
        return T.constant(node.inputs[0].data.reshape((1,) * node.out.ndim), dtype=node.out.dtype)
    try:
        (value,) = perform(applied_to(node, node.inputs), [x.data for x in node.inputs])
    except (ValueError, ArithmeticError):  # raised again if a call needs the value
        return None
    return T.constant(value, dtype=node.out.dtype)


@rule(Elemwise)
def spell_out_scalar_op(node: Apply, rewriter: Rewriter) -> Replacement:
    """A scalar Op with a gradient of its own may give its value as maths on tensors, as those of `compat` do."""
    scalar_op = node.op.scalar_op
    return scalar_op.on_tensors(*node.inputs) if hasattr(scalar_op, "on_tensors") else None


@rule(DimShuffle)
def merge_shuffles(node: Apply, rewriter: Rewriter) -> Replacement:
    """Two transpositions, or additions and removals of axes, are one or none."""
    (x,) = node.inputs
    order = list(node.op.new_order)
    if made_by(x, DimShuffle):
        first = x.owner.op.new_order
        (source,) = x.owner.inputs
        order = [axis if axis == "x" else first[axis] for axis in order]
        is_allowed = all(source.broadcastable[axis] for axis in range(source.ndim) if axis not in order)
        return source.dimshuffle(order) if is_allowed else None
    return x if order == list(range(x.ndim)) else None


@rule(S.Neg)
def drop_double_negation(node: Apply, rewriter: Rewriter) -> Replacement:
    return operand_of(node.inputs[0], S.Neg)


@rule(S.Neg)
def take_minimum(node: Apply, rewriter: Rewriter) -> Replacement:
    """PyTensor writes min(x) as -max(-x), which misses the lowest value of an integer type, its own negative."""
    (shown,) = node.inputs
    has_kept_axes = made_by(shown, DimShuffle)
    greatest = shown.owner.inputs[0] if has_kept_axes else shown
    x = operand_of(greatest.owner.inputs[0], S.Neg) if made_by(greatest, Max) else None
    if x is None or x.dtype.startswith("uint"):  # negating those does not reverse their order
        return None
    least = Min(greatest.owner.op.axis)(x)
    return least.dimshuffle(shown.owner.op.new_order) if has_kept_axes else least


@rule(S.Pow)
def expand_powers(node: Apply, rewriter: Rewriter) -> Replacement:
    """A small whole power as products, and a half as a root. A general power takes many times as long."""
    exponent = number(node.inputs[1])
    if not is_float(node.out) or not (abs(exponent) == 0.5 or abs(exponent) in range(1, _HIGHEST_POWER + 1)):
        return None
    x = node.inputs[0].astype(node.out.dtype)
    power = T.sqrt(x) if abs(exponent) == 0.5 else _by_squaring(x, int(abs(exponent)))
    return power if exponent > 0 else T.reciprocal(power)


def _by_squaring(x: Tensor, exponent: int) -> Tensor:
    if exponent == 1:
        return x
    even = T.square(_by_squaring(x, exponent // 2))
    return even * x if exponent % 2 else even


@rule(S.Real)
def real_part_of_reals(node: Apply, rewriter: Rewriter) -> Replacement:
    """`T.linalg.norm` takes the real part of real numbers, which PyTensor cannot differentiate."""
    return node.inputs[0]


def _mask_in(node: Apply, x: Tensor, indices: list[Tensor]) -> Tensor | None:
    """The index, with as many axes as `x`, if it is one boolean mask over the leading axes."""
    if tuple(node.op.idx_list) != (0,) or indices[0].dtype != "bool":
        return None
    return T.shape_padright(indices[0], x.ndim - indices[0].ndim)


@rule(Sum)
def sum_by_mask(node: Apply, rewriter: Rewriter) -> Replacement:
    """x[mask].sum(), without the array between, whose size depends on values."""
    (chosen,) = node.inputs
    if node.out.ndim or not made_by(chosen, AdvancedSubtensor):
        return None
    x, *indices = chosen.owner.inputs
    mask = _mask_in(chosen.owner, x, indices)
    if mask is None:
        return None
    return T.sum(T.switch(mask, x, np.zeros((), x.dtype)), dtype=node.out.dtype, acc_dtype=node.op.acc_dtype)


@rule(AdvancedIncSubtensor)
def write_by_mask(node: Apply, rewriter: Rewriter) -> Replacement:
    """x[mask].set(number) and x[mask].inc(number), likewise."""
    x, value, *indices = node.inputs
    value = unfilled(value)
    mask = _mask_in(node, x, indices) if all(value.broadcastable) else None
    if mask is None:
        return None
    new = value.squeeze() if node.op.set_instead_of_inc else x + value.squeeze()
    return T.switch(mask, new.astype(x.dtype), x)


@rule(ViewOp, S.Identity, SpecifyShape)
def drop_identities(node: Apply, rewriter: Rewriter) -> Replacement:
    """Gradient markers, copies, and checks of sizes that are known already. They would hide patterns."""
    x, *sizes = node.inputs
    is_known = all(isinstance(size, Constant) for size in sizes) and x.type == node.out.type
    return x if is_known or not isinstance(node.op, SpecifyShape) else None


@rule(S.Add, S.Sub, S.Mul, S.TrueDiv)
def drop_neutral_operands(node: Apply, rewriter: Rewriter) -> Replacement:
    """x + 0, x - 0, x * 1 and x / 1."""
    if node.nin != 2:
        return None
    kind = type(node.op.scalar_op)
    neutral = 0 if kind in (S.Add, S.Sub) else 1
    for x, other in [node.inputs, node.inputs[::-1]] if kind in (S.Add, S.Mul) else [node.inputs]:
        if number(other) == neutral and is_like(x, node.out):
            return x
    return None


@rule(Elemwise)
def drop_fills(node: Apply, rewriter: Rewriter) -> Replacement:
    """The gradient of a sum fills an array with one value, which broadcasting would do anyway."""
    operands = [unfilled(x) for x in node.inputs]
    if node.nout > 1 or all(new is old for new, old in zip(operands, node.inputs, strict=True)):
        return None
    pattern = tuple(map(all, zip(*(x.broadcastable for x in operands), strict=True)))
    return applied_to(node, operands).out if pattern == node.out.broadcastable else None


@rule(OpFromGraph)
def inline_graph(node: Apply, rewriter: Rewriter) -> Replacement:
    """The graph inside an Op that has no lowering of its own.

    One with a scan is rewritten but stays inside an Op, since only there may a scan have no steps. Those of `pad` and
    of its gradient have none for a width of 0.
    """
    if isinstance(node.op, Pad) or lower.dispatch(type(node.op)) is not lower.dispatch(OpFromGraph):
        return None
    if type(node.op) is LogSumExp and not is_float(node.inputs[0]):  # whose x - max(x) would wrap round
        node = T.logsumexp(node.inputs[0].astype(node.outputs[0].dtype), node.op.axis).owner
    inputs, outputs = node.op.inner_inputs, node.op.inner_outputs
    if not any(isinstance(inner.op, Scan) for inner in toposort(outputs)):
        return copied(outputs, dict(zip(inputs, node.inputs, strict=True)))
    own = [x.type() for x in inputs]
    gradients = [inner for inner, x in zip(own, node.inputs, strict=True) if is_gradient(x, rewriter)]
    results = rewriter.rewrite_inner(own, copied(outputs, dict(zip(inputs, own, strict=True))), gradients)
    op = OpFromGraph(own, results, on_unused_input="ignore")
    return rewriter.finished(Apply(op, node.inputs, [y.type() for y in node.outputs]))


@rule(CumOp)
def check_running_totals(node: Apply, rewriter: Rewriter) -> Replacement:
    """PyTensor declares that `cumsum` and `cumprod` keep a dtype such as bool, where their Python code widens it."""
    (x,) = node.inputs
    is_narrow = np.dtype(x.dtype).kind in "biu" and np.dtype(x.dtype).itemsize < 8
    return _narrowed(node.op(x.astype("int64")), x.dtype) if is_narrow else None


@rule(Elemwise)
def read_wide_totals(node: Apply, rewriter: Rewriter) -> Replacement:
    """Arithmetic on such totals, as in `cumsum(mask) / 2`, reads them as they were before they had to fit."""
    operands = [_before_narrowing(x) for x in node.inputs]
    if node.nout > 1 or all(new is old for new, old in zip(operands, node.inputs, strict=True)):
        return None
    if isinstance(node.op.scalar_op, S.Invert):  # of a boolean, that is "not"
        return None
    if isinstance(node.op.scalar_op, S.Cast) and not is_float(node.out):
        return operands[0] if node.out.dtype == "int64" else _narrowed(operands[0], node.out.dtype)
    result = node.op(*operands)
    return result.astype(node.out.dtype) if is_float(result) else _narrowed(result, node.out.dtype)


def _narrowed(wide: Tensor, dtype: str) -> Tensor:
    if wide.dtype == dtype:
        return wide
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    fits = (wide >= np.int64(low)) & (wide <= np.int64(min(high, np.iinfo("int64").max)))
    return _FITS(wide, fits.all()).astype(dtype)


def _before_narrowing(x: Tensor) -> Tensor:
    if made_by(x, DimShuffle):
        wide = _before_narrowing(x.owner.inputs[0])
        return x if wide is x.owner.inputs[0] else wide.dimshuffle(x.owner.op.new_order)
    op, operands = elementwise(x)
    is_narrowed = isinstance(op, S.Cast) and made_by(operands[0], CheckAndRaise) and operands[0].owner.op == _FITS
    return operands[0].owner.inputs[0] if is_narrowed else x
