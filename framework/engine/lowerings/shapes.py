"""Ops that read, make or change shapes."""

from math import prod
from typing import Any

import jax.numpy as jnp
import numpy as np
from pytensor.compile.ops import DeepCopyOp, TypeCastingOp
from pytensor.graph.basic import Apply
from pytensor.tensor import basic, extra_ops
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape

from framework.engine import internals
from framework.engine.graph.tracing import Trace, lower, static
from framework.engine.types import Value


@lower.register(Shape)
def _shape(op: Shape, node: Apply, trace: Trace, x: Value) -> Value:
    return np.array(x.shape, "int64")


@lower.register(Shape_i)
def _shape_i(op: Shape_i, node: Apply, trace: Trace, x: Value) -> Value:
    return np.array(x.shape[op.i])


@lower.register(SpecifyShape)
def _specify_shape(op: SpecifyShape, node: Apply, trace: Trace, x: Value, *sizes: Value) -> Value:
    wanted = tuple(None if size is None else int(static(size)) for size in sizes)
    if any(size not in (None, actual) for size, actual in zip(wanted, x.shape, strict=True)):
        raise ValueError(f"Expected the shape {wanted} but got {x.shape}.")
    return x


@lower.register(TypeCastingOp)
@lower.register(DeepCopyOp)
@lower.register(basic.TensorFromScalar)
@lower.register(basic.ScalarFromTensor)
@lower.register(extra_ops.CpuContiguous)
def _identity(op: Any, node: Apply, trace: Trace, x: Value) -> Value:
    return x


@lower.register(Reshape)
def _reshape(op: Reshape, node: Apply, trace: Trace, x: Value, shape: Value) -> Value:
    return x.reshape(static(shape).tolist())


@lower.register(JoinDims)
def _join_dims(op: JoinDims, node: Apply, trace: Trace, x: Value) -> Value:
    start, stop = op.start_axis, op.start_axis + op.n_axes
    return x.reshape(*x.shape[:start], prod(x.shape[start:stop]), *x.shape[stop:])


@lower.register(SplitDims)
def _split_dims(op: SplitDims, node: Apply, trace: Trace, x: Value, sizes: Value) -> Value:
    return x.reshape(*x.shape[: op.axis], *static(sizes).tolist(), *x.shape[op.axis + 1 :])


@lower.register(DimShuffle)
def _dimshuffle(op: DimShuffle, node: Apply, trace: Trace, x: Value) -> Value:
    kept = [axis for axis in op.new_order if axis != "x"]
    dropped = [axis for axis in range(x.ndim) if axis not in kept]
    if any(x.shape[axis] != 1 for axis in dropped):
        raise ValueError(f"Cannot drop the axes {dropped} of the shape {x.shape}: their sizes are not 1.")
    return x.transpose(kept + dropped).reshape([1 if axis == "x" else x.shape[axis] for axis in op.new_order])


@lower.register(basic.Alloc)
def _alloc(op: basic.Alloc, node: Apply, trace: Trace, x: Value, *sizes: Value) -> Value:
    shape = tuple(int(static(size)) for size in sizes)
    internals.check_alloc_broadcast(node, x, shape)
    return jnp.broadcast_to(x, shape)


@lower.register(basic.AllocEmpty)
def _empty(op: basic.AllocEmpty, node: Apply, trace: Trace, *sizes: Value) -> Value:
    return jnp.zeros([int(static(size)) for size in sizes], trace.dtype(node.outputs[0]))


@lower.register(basic.ARange)
def _arange(op: basic.ARange, node: Apply, trace: Trace, *bounds: Value) -> Value:
    return np.arange(*(static(bound).item() for bound in bounds))


@lower.register(basic.Eye)
def _eye(op: basic.Eye, node: Apply, trace: Trace, *sizes: Value) -> Value:
    rows, columns, offset = (int(static(size)) for size in sizes)
    return jnp.eye(rows, columns, offset, trace.dtype(node.outputs[0]))


@lower.register(basic.MakeVector)
def _make_vector(op: basic.MakeVector, node: Apply, trace: Trace, *scalars: Value) -> Value:
    return jnp.stack([value.astype(trace.dtype(node.outputs[0])) for value in scalars])


def _axis_and_rest(op: Any, inputs: tuple[Value, ...], position: int) -> tuple[int, list[Value]]:
    """The axis is an input in PyTensor 3.0, and later a property of the Op."""
    rest = list(inputs)
    return (op.axis if hasattr(op, "axis") else int(static(rest.pop(position)))), rest


@lower.register(basic.Join)
def _join(op: basic.Join, node: Apply, trace: Trace, *inputs: Value) -> Value:
    axis, parts = _axis_and_rest(op, inputs, 0)
    return jnp.concatenate([part.astype(trace.dtype(node.outputs[0])) for part in parts], axis)


@lower.register(basic.Split)
def _split(op: basic.Split, node: Apply, trace: Trace, *inputs: Value) -> list[Value]:
    axis, (x, sizes) = _axis_and_rest(op, inputs, 1)
    sizes = static(sizes)
    if sizes.sum() != x.shape[axis] or (sizes < 0).any():
        raise ValueError(f"Cannot split an axis of size {x.shape[axis]} into the sizes {sizes.tolist()}.")
    return jnp.split(x, np.cumsum(sizes[:-1]), axis)


@lower.register(extra_ops.Repeat)
def _repeat(op: extra_ops.Repeat, node: Apply, trace: Trace, x: Value, repeats: Value) -> Value:
    return jnp.repeat(x, static(repeats), op.axis)
