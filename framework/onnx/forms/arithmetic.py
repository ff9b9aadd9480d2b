"""Element-wise maths, reductions, products and sorting."""

from typing import Any

import numpy as np
from pytensor import scalar
from pytensor.graph.basic import Apply
from pytensor.tensor.blas import BatchedDot
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.extra_ops import CumOp, SearchsortedOp
from pytensor.tensor.math import Argmax, Dot
from pytensor.tensor.shape import Reshape
from pytensor.tensor.sort import ArgSortOp, SortOp
from pytensor.tensor.special import LogSoftmax, Softmax

from framework.engine import Author, author_of
from framework.onnx.builder import BOOL, INT64, Value
from framework.onnx.forms.scalars import FUNCTIONS, ON_BOOLEANS
from framework.onnx.forms.shapes import axis_and_operands, flattened
from framework.onnx.translation import NoForm, Translation, form

_REDUCTIONS = {scalar.Add: "Sum", scalar.Mul: "Prod", type(scalar.maximum): "Max", type(scalar.minimum): "Min"}


@form.register(Elemwise)
@form.register(scalar.ScalarOp)
def _elemwise(op: Any, node: Apply, translation: Translation, *inputs: Value) -> Any:
    op, dtype = getattr(op, "scalar_op", op), translation.dtype(node.outputs[0])
    if isinstance(op, scalar.Cast):
        return inputs[0]
    if isinstance(op, scalar.Second):
        return inputs[1].then("Expand", inputs[0].shape())
    if isinstance(op, scalar.Switch):
        return translation.builder.where(inputs[0].astype(BOOL), inputs[1].astype(dtype), inputs[2].astype(dtype))
    if isinstance(op, scalar.Composite):
        return translation.run_as_it_is(op.inputs, op.outputs, inputs)
    name = type(op).__name__
    if name not in FUNCTIONS or author_of(op) is not Author.PYTENSOR:
        raise NoForm
    if dtype == BOOL and name in ON_BOOLEANS:
        return ON_BOOLEANS[name](*inputs)
    floats = [kind for kind in (dtype, *(value.dtype for value in inputs)) if kind.kind == "f"]
    common = np.result_type("float32", *floats) if floats else INT64
    return FUNCTIONS[name](*(value.astype(common) for value in inputs))


@form.register(CAReduce)
def _reduce(op: CAReduce, node: Apply, translation: Translation, x: Value) -> Value:
    if type(op.scalar_op) in _REDUCTIONS:
        x = x.astype(translation.dtype(node.outputs[0])).widened()
        return x.reduce(_REDUCTIONS[type(op.scalar_op)], op.axis)
    if node.outputs[0].dtype == "bool" and isinstance(op.scalar_op, scalar.OR):
        return x.astype(BOOL).widened().reduce("Sum", op.axis) > 0
    if node.outputs[0].dtype == "bool" and isinstance(op.scalar_op, scalar.AND):
        return (~x.astype(BOOL)).widened().reduce("Sum", op.axis).equals(0)
    raise NoForm


@form.register(CumOp)
def _cumulative(op: CumOp, node: Apply, translation: Translation, x: Value) -> Value:
    x, axis = (x.reshape([-1]).widened(), 0) if op.axis is None else (x.widened(), op.axis)
    if op.mode == "add":
        return x.then("CumSum", axis)

    def multiply(step: Value, state: list[Value]) -> list[Value]:
        return [state[0] * x.take(step, axis)] * 2

    ones = translation.builder.constant(1, x.dtype).then("Expand", x.take(0, axis).shape())
    _, products = translation.builder.loop(x.size(axis), [ones], multiply)
    return products.transpose([*range(1, axis + 1), 0, *range(axis + 1, node.outputs[0].ndim)])


@form.register(Argmax)
def _argmax(op: Argmax, node: Apply, translation: Translation, x: Value) -> Value:
    rows, _ = flattened(x.widened(), node.inputs[0].ndim, op.axis)
    return rows.then("ArgMax", axis=-1, keepdims=0, dtype=INT64)


@form.register(Softmax)
@form.register(LogSoftmax)
def _softmax(op: Any, node: Apply, translation: Translation, x: Value) -> Value:
    x, kind = x.astype(translation.dtype(node.outputs[0])), "Softmax" if isinstance(op, Softmax) else "LogSoftmax"
    if op.axis is not None and len(op.axis) == 1:
        return x.then(kind, axis=op.axis[0])
    rows, order = flattened(x, node.inputs[0].ndim, op.axis)
    return rows.then(kind, axis=-1).reshape(x.shape().take(order)).transpose(np.argsort(order).tolist())


@form.register(Dot)
@form.register(BatchedDot)
def _dot(op: Any, node: Apply, translation: Translation, x: Value, y: Value) -> Value:
    dtype = translation.dtype(node.outputs[0])
    return x.astype(dtype).widened().then("MatMul", y.astype(dtype).widened())


@form.register(Blockwise)
def _blockwise(op: Blockwise, node: Apply, translation: Translation, *inputs: Value) -> Any:
    builder, depth = translation.builder, op.batch_ndim(node)
    if not depth or (isinstance(op.core_op, Dot) and all(len(core) == 2 for core in op.inputs_sig)):
        return form(op.core_op, node, translation, *inputs)
    if isinstance(op.core_op, Reshape) and all(node.inputs[1].type.broadcastable[:depth]):  # einsum makes these
        x, shape = inputs
        return x.reshape(builder.concatenate([x.shape(0, depth), shape.astype(INT64).reshape([-1])]))
    raise NoForm


@form.register(SortOp)
@form.register(ArgSortOp)
def _sort(op: Any, node: Apply, translation: Translation, *inputs: Value) -> Value:
    axis, (x,) = axis_and_operands(op, inputs, 1)
    x, count = x.widened(), x.size(axis).unsqueeze(0)
    values, places = translation.builder.node("TopK", [x, count], [x.dtype, INT64], axis=axis, largest=0)
    return values if isinstance(op, SortOp) else places


@form.register(SearchsortedOp)
def _searchsorted(
    op: SearchsortedOp, node: Apply, translation: Translation, edges: Value, x: Value, *sorter: Value
) -> Value:
    """The number of edges below each value, which does not depend on their order."""
    dtype = np.result_type(edges.dtype, x.dtype)
    edges, x = edges.astype(dtype).widened(), x.astype(dtype).widened().unsqueeze(-1)
    return (edges < x if op.side == "left" else edges <= x).widened().reduce("Sum", [node.outputs[0].ndim])
