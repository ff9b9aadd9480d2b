"""Ops that read, make or change shapes."""

from collections.abc import Sequence
from typing import Any

from pytensor.compile.ops import DeepCopyOp, TypeCastingOp
from pytensor.graph.basic import Apply
from pytensor.tensor import basic, extra_ops
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape

from framework.engine import Zeros
from framework.onnx.builder import INT64, Value
from framework.onnx.translation import NoForm, Translation, form


def axis_and_operands(op: Any, inputs: Sequence[Value], position: int) -> tuple[int, list[Value]]:
    """Later versions of PyTensor keep the axis in the Op, and 3.0 among the inputs."""
    operands = list(inputs)
    axis = op.axis if hasattr(op, "axis") else operands.pop(position).array
    if axis is None:
        raise NoForm("its axis depends on the input")
    return int(axis), operands


@form.register(Shape)
def _shape(op: Shape, node: Apply, translation: Translation, x: Value) -> Value:
    return x.shape()


@form.register(Shape_i)
def _size(op: Shape_i, node: Apply, translation: Translation, x: Value) -> Value:
    return x.size(op.i)


@form.register(SpecifyShape)
def _specify_shape(op: SpecifyShape, node: Apply, translation: Translation, x: Value, *sizes: Value | None) -> Value:
    for axis, size in enumerate(sizes):
        if size is not None:
            fits = translation.size(node.inputs[0], x, axis).equals(size.astype(INT64))
            x = translation.builder.checked(x, fits, f"Axis {axis} of a tensor has a size that the model does not take")
    return x


@form.register(TypeCastingOp)
@form.register(DeepCopyOp)
@form.register(basic.TensorFromScalar)
@form.register(basic.ScalarFromTensor)
@form.register(extra_ops.CpuContiguous)
def _unchanged(op: Any, node: Apply, translation: Translation, x: Value) -> Value:
    return x


@form.register(Reshape)
def _reshape(op: Reshape, node: Apply, translation: Translation, x: Value, shape: Value) -> Value:
    return x.reshape(shape.astype(INT64))


@form.register(DimShuffle)
def _dimshuffle(op: DimShuffle, node: Apply, translation: Translation, x: Value) -> Value:
    if op.drop:
        x = x.then("Squeeze", list(op.drop))
    remaining = sorted(op.shuffle)
    return x.transpose(map(remaining.index, op.shuffle)).unsqueeze(*op.augment)


@form.register(basic.Alloc)
def _alloc(op: basic.Alloc, node: Apply, translation: Translation, x: Value, *sizes: Value) -> Value:
    return x.expand(translation.builder.vector(sizes))


@form.register(basic.AllocEmpty)
@form.register(Zeros)
def _zeros(op: Any, node: Apply, translation: Translation, *sizes: Value) -> Value:
    zero = translation.builder.constant(0, translation.dtype(node.outputs[0]))
    return zero.expand(translation.builder.vector(sizes))


@form.register(basic.ARange)
def _arange(op: basic.ARange, node: Apply, translation: Translation, *bounds: Value) -> Value:
    if any(bound.is_float for bound in bounds):  # in float64, since ONNX Runtime adds the step again and again
        return translation.builder.op("Range", *(bound.astype("float64") for bound in bounds))
    return translation.builder.range(*(bound.astype(INT64) for bound in bounds))


@form.register(basic.Eye)
def _eye(op: basic.Eye, node: Apply, translation: Translation, rows: Value, columns: Value, offset: Value) -> Value:
    down, across = (translation.builder.arange(size.astype(INT64)) for size in (rows, columns))
    return (down.unsqueeze(1) + offset.astype(INT64)).equals(across)


@form.register(basic.MakeVector)
def _make_vector(op: basic.MakeVector, node: Apply, translation: Translation, *scalars: Value) -> Value:
    return translation.builder.vector(scalars, translation.dtype(node.outputs[0]))


@form.register(basic.Join)
def _join(op: basic.Join, node: Apply, translation: Translation, *inputs: Value) -> Value:
    axis, parts = axis_and_operands(op, inputs, 0)
    return translation.builder.concatenate([part.astype(translation.dtype(node.outputs[0])) for part in parts], axis)


@form.register(basic.Split)
def _split(op: basic.Split, node: Apply, translation: Translation, *inputs: Value) -> list[Value]:
    axis, (x, sizes) = axis_and_operands(op, inputs, 1)
    return translation.builder.node("Split", [x, sizes.astype(INT64)], [x.dtype] * node.nout, axis=axis)


@form.register(extra_ops.Repeat)
def _repeat(op: extra_ops.Repeat, node: Apply, translation: Translation, x: Value, repeats: Value) -> Value:
    """Each place of the result takes the first entry whose running count of repeats lies beyond that place."""
    builder = translation.builder
    counts = repeats.astype(INT64).expand(x.size(op.axis).unsqueeze(0))
    counts = builder.checked(counts, counts >= 0, "An entry is repeated a negative number of times")
    places = builder.arange(counts.reduce("Sum")).unsqueeze(1)
    return x.take((places >= counts.then("CumSum", 0)).widened().reduce("Sum", [1]), op.axis)
