"""Element-wise maths, reductions and products, in the dtypes that the graph declares."""

from collections.abc import Callable
from functools import reduce
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from pytensor import scalar
from pytensor.graph.basic import Apply
from pytensor.tensor.blas import BatchedDot
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Argmax, Dot, Max, ProdWithoutZeros
from pytensor.tensor.special import LogSoftmax, Softmax

from framework.engine import internals
from framework.engine.graph.patterns import elementwise, view_of
from framework.engine.graph.tracing import Trace, is_light, is_static, lower
from framework.engine.lowerings.foreign import lower_foreign
from framework.engine.lowerings.scalars import FUNCTIONS
from framework.engine.native import library, products
from framework.engine.types import Tensor, Value

# Those that take any number of operands, each with its reduction.
_FOLDS: dict[type, tuple[Callable[..., Value], Callable[..., Value]]] = {
    scalar.Add: (jnp.add, jnp.sum),
    scalar.Mul: (jnp.multiply, jnp.prod),
    type(scalar.maximum): (jnp.maximum, jnp.max),
    type(scalar.minimum): (jnp.minimum, jnp.min),
}
_BITWISE: dict[type, tuple[Callable[..., Value], int]] = {
    scalar.AND: (jax.lax.bitwise_and, -1),
    scalar.OR: (jax.lax.bitwise_or, 0),
    scalar.XOR: (jax.lax.bitwise_xor, 0),
}


@lower.register(Elemwise)
def _elemwise(op: Elemwise, node: Apply, trace: Trace, *inputs: Value) -> Any:
    internals.check_elemwise_broadcast(node, inputs)
    return _scalar_op(op.scalar_op, node, trace, *inputs)


@lower.register(scalar.ScalarOp)
def _scalar_op(op: Any, node: Apply, trace: Trace, *inputs: Value) -> Any:
    dtype = trace.dtype(node.outputs[0])
    if isinstance(op, scalar.Cast):
        return jnp.asarray(inputs[0]).astype(dtype)
    if isinstance(op, scalar.Second):
        # As in ones_like(ids), whose values do not depend on those of ids, and so may serve as sizes.
        is_known = is_static(inputs[1]) and is_light(node)
        return (np if is_known else jnp).broadcast_to(inputs[1], np.broadcast_shapes(inputs[0].shape, inputs[1].shape))
    if isinstance(op, scalar.Switch):
        return jnp.where(inputs[0], inputs[1].astype(dtype), inputs[2].astype(dtype))
    if isinstance(op, scalar.Composite):
        shape = jnp.broadcast_shapes(*(value.shape for value in inputs))
        values = [jnp.broadcast_to(value, shape) for value in inputs]
        return [jnp.broadcast_to(result, shape) for result in trace.run(op.inputs, op.outputs, values)]
    # NumPy's promotion, which is PyTensor's, and not JAX's.
    common = np.result_type(dtype, *(value.dtype for value in inputs))
    if (
        trace.narrow
        and common == np.float64
        and any(value.dtype.kind == "f" for value in (*inputs, np.empty(0, dtype)))
    ):
        common = np.dtype("float32")
    operands = [value.astype(common) for value in inputs]
    if isinstance(op, scalar.Add | scalar.Sub) and common.kind == "f" and any(map(is_static, operands)):
        operands = list(map(_kept_apart, node.inputs, operands))
    operands = list(map(_spread_from_one_number, operands))
    if type(op) in _FOLDS:
        return reduce(_FOLDS[type(op)][0], operands)
    if isinstance(op, scalar.Sub) and _subtracts_a_maximum(node):
        return _below_maximum(*operands)
    if isinstance(op, scalar.Pow) and common.kind == "i" and not (is_static(operands[1]) and (operands[1] >= 0).all()):
        trace.require(operands[1] >= 0)  # NumPy refuses a negative power of an integer
    function = FUNCTIONS.get(type(op))
    return function(*operands) if function else lower_foreign(node.op, node, trace, *inputs)


def _spread_from_one_number(value: Value) -> Value:
    """A constant array of equal floats, as a broadcast of one of them.

    XLA simplifies with a number anywhere, but with an array only if that is at most one loop away. A step would then
    round otherwise inside the loop over epochs.
    """
    if not is_static(value) or value.dtype.kind != "f" or value.size < 2:
        return value
    first = value.flat[0]
    is_uniform = (value == first).all() and (np.signbit(value) == np.signbit(first)).all()
    return jnp.broadcast_to(first, value.shape) if is_uniform else value


def _kept_apart(variable: Tensor, value: Value) -> Value:
    """A term to which a constant is added. If it is a sum itself, XLA would first add the two constants.

    That makes log(1 - p + eps) infinite at p = 1. XLA does not look through a rounding, even one that changes nothing.
    """
    if is_static(value) or not isinstance(elementwise(view_of(variable).base)[0], scalar.Add | scalar.Sub):
        return value
    bits = jnp.finfo(value.dtype)
    return jax.lax.reduce_precision(value, exponent_bits=bits.nexp, mantissa_bits=bits.nmant)


def _subtracts_a_maximum(node: Apply) -> bool:
    x, other = node.inputs
    while other.owner and isinstance(other.owner.op, DimShuffle):
        other = other.owner.inputs[0]
    return bool(other.owner) and isinstance(other.owner.op, Max) and other.owner.inputs[0] is x


def _below_maximum(x: Value, maximum: Value) -> Value:
    """x - maximum, and exactly 0 at the maximum.

    If `x` is a product, XLA fuses it with the subtraction and does not round it. For a large `x`, the rounding error
    that is left would overflow in `exp`.
    """
    return jnp.where((x == maximum) & jnp.isfinite(maximum), 0, x - maximum)


@lower.register(CAReduce)
def _reduce(op: CAReduce, node: Apply, trace: Trace, x: Value) -> Any:
    dtype, kind = trace.dtype(node.outputs[0]), type(op.scalar_op)
    # By default PyTensor adds float32 up in float64, which a float32 model narrows like any other float64.
    x = jnp.asarray(x).astype(trace.narrowed(op.acc_dtype or dtype.name))
    if kind is scalar.Add and op.axis and op.axis == tuple(range(len(op.axis))) and x.size:
        kept = x.shape[len(op.axis) :]
        if prod(kept) >= 8 and library.usable(trace, x):  # the kernel takes a vector of columns at a time
            return library.call("column_sums", [kept], x.reshape(-1, prod(kept)))[0]
    if kind in _FOLDS:
        return _FOLDS[kind][1](x, axis=op.axis)
    if isinstance(op, ProdWithoutZeros):
        product = jnp.prod(jnp.where(x == 0, 1, x), axis=op.axis)
        return jnp.where(jnp.any(x != 0, axis=op.axis), product, 0)
    if kind in _BITWISE:
        function, identity = _BITWISE[kind]
        axes = range(x.ndim) if op.axis is None else op.axis
        return jax.lax.reduce(x, np.array(identity).astype(x.dtype), function, tuple(axes))
    return lower_foreign(op, node, trace, x)


@lower.register(CumOp)
def _cumulative(op: CumOp, node: Apply, trace: Trace, x: Value) -> Value:
    accumulate = jnp.cumsum if op.mode == "add" else jnp.cumprod
    return accumulate(x, axis=op.axis)


@lower.register(Argmax)
def _argmax(op: Argmax, node: Apply, trace: Trace, x: Value) -> Value:
    axes = list(range(x.ndim) if op.axis is None else op.axis)
    kept = x.ndim - len(axes)
    moved = jnp.moveaxis(x, axes, range(kept, x.ndim))
    return jnp.argmax(moved.reshape(*moved.shape[:kept], int(np.prod(moved.shape[kept:]))), axis=-1)


def _shifted(op: Softmax | LogSoftmax, node: Apply, trace: Trace, x: Value) -> Value:
    x = jnp.asarray(x).astype(trace.dtype(node.outputs[0]))
    return _below_maximum(x, x.max(axis=op.axis, keepdims=True, initial=-np.inf))


@lower.register(Softmax)
def _softmax(op: Softmax, node: Apply, trace: Trace, x: Value) -> Value:
    powers = jnp.exp(_shifted(op, node, trace, x))
    return powers / powers.sum(axis=op.axis, keepdims=True)


@lower.register(LogSoftmax)
def _log_softmax(op: LogSoftmax, node: Apply, trace: Trace, x: Value) -> Value:
    shifted = _shifted(op, node, trace, x)
    return shifted - jnp.log(jnp.exp(shifted).sum(axis=op.axis, keepdims=True))


@lower.register(Dot)
@lower.register(BatchedDot)
def _dot(op: Any, node: Apply, trace: Trace, x: Value, y: Value) -> Value:
    inner = y.shape[-2] if y.ndim > 1 else y.shape[0]
    if x.shape[-1] != inner:
        raise ValueError(f"Shape mismatch: cannot multiply {x.shape} by {y.shape}, as {x.shape[-1]} is not {inner}.")
    dtype = trace.dtype(node.outputs[0])
    x, y = trace.factor(x.astype(dtype)), trace.factor(y.astype(dtype))
    operands = products.operands(node, x, y)
    if products.covers(trace, *operands):
        batch = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
        rounds = products.pays_in_bfloat16(trace, *operands)
        return products.multiply(*operands, rounds=rounds).reshape(*batch, x.shape[-2], y.shape[-1])
    summed_in = dtype if x.dtype == jnp.bfloat16 else None
    if (
        x.ndim == 2 and y.shape[1:] == (1,) and tuple(operands[0].order) == (1, 0)
    ):  # XLA would copy the matrix to transpose it
        return jnp.matmul(y.T, operands[0].array, preferred_element_type=summed_in).T
    return jnp.matmul(x, y, preferred_element_type=summed_in)
