"""Element-wise maths, reductions and products, in the dtypes that the graph declares."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from pytensor import scalar
from pytensor.graph.basic import Apply
from pytensor.tensor.blas import BatchedDot
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.math import Argmax, Dot
from pytensor.tensor.shape import Reshape
from pytensor.tensor.special import LogSoftmax, Softmax

from framework.engine import internals
from framework.engine.compile.tracing import Trace, lower, static
from framework.engine.lowerings.foreign import lower_foreign
from framework.engine.ops.base import XlaOp
from framework.engine.types import Value

# Those that take any number of operands, each with its reduction.
_FOLDS: dict[type, tuple[Callable[..., Value], Callable[..., Value]]] = {
    scalar.Add: (jnp.add, jnp.sum),
    scalar.Mul: (jnp.multiply, jnp.prod),
    type(scalar.maximum): (jnp.maximum, jnp.max),
    type(scalar.minimum): (jnp.minimum, jnp.min),
}
_FUNCTIONS: dict[type, Callable[..., Value]] = {
    scalar.Identity: lambda x: x,
    scalar.Clip: lambda x, low, high: jnp.where(x < low, low, jnp.where(x > high, high, x)),
    scalar.Sigmoid: jax.lax.logistic,
    scalar.Softplus: lambda x: jnp.logaddexp(x, 0),
    scalar.Erf: jax.lax.erf,
    scalar.Erfc: jax.lax.erfc,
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
        return jnp.broadcast_to(inputs[1], jnp.broadcast_shapes(inputs[0].shape, inputs[1].shape))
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
    if type(op) in _FOLDS:
        return reduce(_FOLDS[type(op)][0], operands)
    name, arity, _ = getattr(op, "nfunc_spec", None) or ("", 0, 0)
    function = _FUNCTIONS.get(type(op)) or (getattr(jnp, name, None) if arity == len(inputs) else None)
    return function(*operands) if function else lower_foreign(node.op, node, trace, *inputs)


@lower.register(CAReduce)
def _reduce(op: CAReduce, node: Apply, trace: Trace, x: Value) -> Any:
    dtype, kind = trace.dtype(node.outputs[0]), type(op.scalar_op)
    if kind in _FOLDS:
        return _FOLDS[kind][1](x.astype(dtype), axis=op.axis)
    if dtype == np.bool_ and kind in (scalar.AND, scalar.OR):
        return (jnp.all if kind is scalar.AND else jnp.any)(x, axis=op.axis)
    return lower_foreign(op, node, trace, x)


@lower.register(Argmax)
def _argmax(op: Argmax, node: Apply, trace: Trace, x: Value) -> Value:
    axes = list(range(x.ndim) if op.axis is None else op.axis)
    kept = x.ndim - len(axes)
    moved = jnp.moveaxis(x, axes, range(kept, x.ndim))
    return jnp.argmax(moved.reshape(*moved.shape[:kept], int(np.prod(moved.shape[kept:]))), axis=-1)


@lower.register(Softmax)
def _softmax(op: Softmax, node: Apply, trace: Trace, x: Value) -> Value:
    return jax.nn.softmax(x.astype(trace.dtype(node.outputs[0])), axis=op.axis)


@lower.register(LogSoftmax)
def _log_softmax(op: LogSoftmax, node: Apply, trace: Trace, x: Value) -> Value:
    return jax.nn.log_softmax(x.astype(trace.dtype(node.outputs[0])), axis=op.axis)


@lower.register(Dot)
@lower.register(BatchedDot)
def _dot(op: Any, node: Apply, trace: Trace, x: Value, y: Value) -> Value:
    inner = y.shape[-2] if y.ndim > 1 else y.shape[0]
    if x.shape[-1] != inner:
        raise ValueError(f"Shape mismatch: cannot multiply {x.shape} by {y.shape}, as {x.shape[-1]} is not {inner}.")
    dtype = trace.dtype(node.outputs[0])
    return jnp.matmul(x.astype(dtype), y.astype(dtype))


@lower.register(Blockwise)
def _blockwise(op: Blockwise, node: Apply, trace: Trace, *inputs: Value) -> Any:
    if isinstance(op.core_op, Dot) and all(len(core) == 2 for core in op.inputs_sig):
        return _dot(op, node, trace, *inputs)
    if isinstance(op.core_op, Reshape):  # einsum makes these, with the same shape in every row
        x, shapes = inputs[0], static(inputs[1])
        batch = np.broadcast_shapes(x.shape[: shapes.ndim - 1], shapes.shape[:-1])
        return jnp.broadcast_to(x, batch + x.shape[len(batch) :]).reshape(*batch, *shapes[(0,) * len(batch)].tolist())
    if not isinstance(op.core_op, XlaOp):
        return lower_foreign(op, node, trace, *inputs)
    core, depth = internals.core_node(node), op.batch_ndim(node)

    def mapped(depth: int, *values: Value) -> Any:
        if not depth:
            return trace.checked(lower, op.core_op, core, trace, *values)
        # What is only broadcast is not mapped, so that a size stays known while tracing.
        axes = [None if len(value) == 1 else 0 for value in values]
        given = [value if axis == 0 else value[0] for value, axis in zip(values, axes, strict=True)]
        return jax.vmap(partial(mapped, depth - 1), axes, axis_size=None if 0 in axes else 1)(*given)

    results, ok = mapped(depth, *inputs)
    trace.require(ok)
    return results
