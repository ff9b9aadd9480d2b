"""Ops that work along axes: reductions, running sums and products, softmax and sorting."""

import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from pytensor import scalar
from pytensor.graph.basic import Apply
from pytensor.tensor.elemwise import CAReduce
from pytensor.tensor.extra_ops import CumOp, SearchsortedOp
from pytensor.tensor.math import Argmax
from pytensor.tensor.sort import ArgSortOp, SortOp
from pytensor.tensor.special import LogSoftmax, Softmax

from framework.onnx.builder import BOOL, INT64, Value
from framework.onnx.forms.shapes import axis_and_operands
from framework.onnx.translation import NoForm, Translation, form

# ONNX Runtime adds floats up one by one. With more terms than this, float32 would lose over a digit to XLA's sum.
_SHORT_SUM = 4096
_SHORT_PRODUCT = 8  # such as that of a shape, which is written out so that ONNX Runtime can follow the shapes


class _Along:
    """A node's first input `x`, and the axes that the node works along. None stands for all of them."""

    def __init__(self, node: Apply, axes: Sequence[int] | None) -> None:
        shape = node.inputs[0].type.shape
        self.axes = list(range(len(shape)) if axes is None else axes)
        self.kept = [axis for axis in range(len(shape)) if axis not in self.axes]
        sizes = [shape[axis] for axis in self.axes]
        self.known_length = None if None in sizes else math.prod(sizes)

    def length(self, x: Value) -> Value:
        if self.known_length is not None:
            return x.builder.value(self.known_length)
        return reduce(operator.mul, [x.size(axis) for axis in self.axes])

    def as_last_axis(self, x: Value) -> Value:
        """`x` with the axes merged into one, which comes after the others."""
        moved = x.transpose(self.kept + self.axes)
        if len(self.axes) == 1:
            return moved
        return moved.reshape(x.builder.vector([*(x.size(axis) for axis in self.kept), self.length(x)]))

    def is_at_most(self, length: int) -> bool:
        return self.known_length is not None and self.known_length <= length


@form.register(CAReduce)
def _reduce(op: CAReduce, node: Apply, translation: Translation, x: Value) -> Value:
    along, kind, dtype = _Along(node, op.axis), type(op.scalar_op), translation.dtype(node.outputs[0])
    if kind is scalar.Add and x.dtype == BOOL:
        return _count(x, along.axes)
    if kind is scalar.Add:
        return _sum(x.astype(dtype).widened(), along)
    if kind is scalar.Mul:
        return _product(x.astype(dtype).widened(), along)
    if kind is type(scalar.maximum):
        return _extreme("Max", x, along)
    if kind is type(scalar.minimum):
        return _extreme("Min", x, along)
    if kind is scalar.OR and dtype == BOOL:
        return _count(x.astype(BOOL), along.axes) > 0
    if kind is scalar.AND and dtype == BOOL:
        return _count(~x.astype(BOOL), along.axes).equals(0)
    raise NoForm


def _count(flags: Value, axes: Sequence[int]) -> Value:
    return flags.astype(INT64).reduce("Sum", axes)


def _sum(x: Value, along: _Along) -> Value:
    if x.is_float:
        return (x if along.is_at_most(_SHORT_SUM) else x.astype("float64")).reduce("Sum", along.axes)
    # ReduceSum and ReduceProd take whole numbers through float64. MatMul and Mul are exact.
    ones = x.builder.value(1).expand(x.builder.vector([along.length(x), 1]))
    return along.as_last_axis(x).then("MatMul", ones).take(0, -1)


def _product(x: Value, along: _Along) -> Value:
    if x.is_float:
        return x.reduce("Prod", along.axes)
    factors = along.as_last_axis(x)
    if along.known_length and along.is_at_most(_SHORT_PRODUCT):
        return reduce(operator.mul, [factors.take(place, -1) for place in range(along.known_length)])
    return _running_products(factors)[0]


def _running_products(x: Value) -> list[Value]:
    """The product along the last axis, and the products up to each entry, stacked along a first axis."""

    def multiply(step: Value, state: list[Value]) -> list[Value]:
        product = state[0] * x.take(step, -1)
        return [product, product]

    ones = x.builder.constant(1, x.dtype).expand(x.shape(0, -1))
    return x.builder.loop(x.size(-1), [ones], multiply)


def _extreme(kind: str, x: Value, along: _Along) -> Value:
    """`kind` is "Max" or "Min". As in NumPy, one NaN makes the result NaN."""
    result = _comparable(x).reduce(kind, along.axes)
    if x.is_float:
        result = x.builder.where(_has_nan(x, along.axes), math.nan, result)
    if x.dtype == "uint64":
        result = _comparable(result.astype("uint64"))  # the shift undoes itself
    return x.builder.checked(result, along.length(x) > 0, f"The {kind.lower()}imum of no entries is taken")


def _comparable(x: Value) -> Value:
    """Floats, or int64 in the order of `x`. For that, uint64 are shifted by 2⁶³."""
    return x.widened() + np.iinfo(INT64).min if x.dtype == "uint64" else x.widened()


def _has_nan(x: Value, axes: Sequence[int]) -> Value:
    return x.then("IsNaN").astype("uint8").reduce("Max", axes).astype(BOOL)


@form.register(Argmax)
def _argmax(op: Argmax, node: Apply, translation: Translation, x: Value) -> Value:
    """As in NumPy, the first NaN counts as the largest entry."""
    along = _Along(node, op.axis)
    rows = along.as_last_axis(_comparable(x))
    places = first_largest(rows)
    if x.is_float:
        first_nan = first_largest(rows.then("IsNaN").astype("uint8"))
        places = x.builder.where(_has_nan(x, along.axes), first_nan, places)
    return x.builder.checked(places, along.length(x) > 0, "The argmax of no entries is taken")


def first_largest(x: Value) -> Value:
    """The place of the maximum along the last axis, which must hold no NaN."""
    return x.then("ArgMax", axis=-1, keepdims=0, dtype=INT64)


@form.register(CumOp)
def _cumulative(op: CumOp, node: Apply, translation: Translation, x: Value) -> Value:
    along = _Along(node, None if op.axis is None else [op.axis % node.inputs[0].ndim])
    rows, ndim = along.as_last_axis(x.widened()), node.outputs[0].ndim
    axis = 0 if op.axis is None else along.axes[0]
    if op.mode == "add":
        rows = rows.astype("float64") if x.is_float and not along.is_at_most(_SHORT_SUM) else rows
        return rows.then("CumSum", -1).transpose([*range(axis), ndim - 1, *range(axis, ndim - 1)])
    return _running_products(rows)[1].transpose([*range(1, axis + 1), 0, *range(axis + 1, ndim)])


@form.register(Softmax)
def _softmax(op: Softmax, node: Apply, translation: Translation, x: Value) -> Value:
    along, x = _Along(node, op.axis), x.astype(translation.dtype(node.outputs[0]))
    if len(along.axes) == 1:
        return x.then("Softmax", axis=along.axes[0])
    powers = (x - x.reduce("Max", along.axes, keep=True)).then("Exp")
    return powers / powers.reduce("Sum", along.axes, keep=True)


@form.register(LogSoftmax)
def _log_softmax(op: LogSoftmax, node: Apply, translation: Translation, x: Value) -> Value:
    """ONNX Runtime's own leaves numbers beside a NaN in float64."""
    along, x = _Along(node, op.axis), x.astype(translation.dtype(node.outputs[0]))
    shifted = x - x.reduce("Max", along.axes, keep=True)
    return shifted - shifted.then("Exp").reduce("Sum", along.axes, keep=True).then("Log")


@form.register(SortOp)
@form.register(ArgSortOp)
def _sort(op: Any, node: Apply, translation: Translation, *inputs: Value) -> Value:
    axis, (x,) = axis_and_operands(op, inputs, 1)

    def order(keys: Value) -> Value:
        """ONNX's TopK is stable."""
        count = keys.size(axis).unsqueeze(0)
        return x.builder.node("TopK", [keys, count], [keys.dtype, INT64], axis=axis, largest=0)[1]

    def in_order(values: Value, places: Value) -> Value:
        return values.then("GatherElements", places, axis=axis)

    if x.is_float:
        # ONNX gives NaN no place. So it is sorted as infinity, and a second sort moves it behind the true infinities.
        is_nan = x.then("IsNaN")
        places = order(x.builder.where(is_nan, math.inf, x))
        places = in_order(places, order(in_order(is_nan.widened(), places)))
    else:
        places = order(_comparable(x))
    return in_order(x, places) if isinstance(op, SortOp) else places


@form.register(SearchsortedOp)
def _searchsorted(
    op: SearchsortedOp, node: Apply, translation: Translation, edges: Value, x: Value, *sorter: Value
) -> Value:
    """The number of edges before each value, which does not depend on their order. NaN comes after every number."""
    dtype = translation.narrowed(np.result_type(edges.dtype, x.dtype).name)
    edges = _comparable(edges.astype(dtype))
    x = _comparable(x.astype(dtype)).unsqueeze(-1)
    is_before = edges < x if op.side == "left" else edges <= x
    if x.is_float:
        is_nan = x.then("IsNaN")
        is_before |= is_nan & ~edges.then("IsNaN") if op.side == "left" else is_nan
    return _count(is_before, [node.outputs[0].ndim])
