"""The rules of PyTensor's Ops. The library's own Ops register theirs."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
import pytensor.tensor as T
from pytensor import scalar
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc, ARange
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Argmax, Dot
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.special import LogSoftmax, Softmax
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from framework.engine.graph import rows
from framework.engine.graph.padding.padder import Copy, Padder, require, rule
from framework.engine.internals import inner_graph
from framework.engine.types import Tensor


def _broadcast(operands: Sequence[Variable], padder: Padder, core_ndim: int = 0) -> set[int]:
    """The padded axes of operands that are broadcast together, but for their last `core_ndim` axes."""
    ndim = max(x.type.ndim for x in operands)
    own = [{axis + ndim - x.type.ndim for axis in padder.axes_of(x)} for x in operands]
    axes = {axis for axis in set().union(*own) if axis < ndim - core_ndim}
    for x, padded in zip(operands, own, strict=True):
        # Anything else has the real length, and would not fit.
        is_repeated = (True,) * (ndim - x.type.ndim) + x.type.broadcastable
        require(all(is_repeated[axis] for axis in axes - padded))
    return axes


def _axes(axis: int | Sequence[int] | None, x: Variable) -> list[int]:
    return list(range(x.ndim)) if axis is None else [int(one) % x.ndim for one in np.ravel(axis)]


def _remaining(x: Variable, removed: Sequence[int], padder: Padder) -> set[int]:
    return {axis - sum(other < axis for other in removed) for axis in padder.axes_of(x) if axis not in removed}


def _limits(dtype: str) -> tuple[Any, Any]:
    kind = np.dtype(dtype).kind
    require(kind in "biuf")
    if kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if kind == "b" else (-np.inf, np.inf)


def _is_number(size: Variable, number: int) -> bool:
    try:
        return bool(rows.rules.constant(size) == number)
    except rows.MayMix:
        return False


@rule.register(Elemwise)
def _elemwise(op: Elemwise, node: Apply, padder: Padder) -> list[Copy]:
    axes = _broadcast(node.inputs, padder)
    return [(output, axes) for output in padder.rebuilt(node)]


@rule.register(DimShuffle)
def _dimshuffle(op: DimShuffle, node: Apply, padder: Padder) -> Copy:
    axes = padder.axes_of(node.inputs[0])
    require(axes.issubset(op.new_order))
    return padder.rebuilt(node)[0], {op.new_order.index(axis) for axis in axes}


@rule.register(CheckAndRaise)
def _check(op: CheckAndRaise, node: Apply, padder: Padder) -> Copy:
    return padder.rebuilt(node)[0], padder.axes_of(node.inputs[0])


@rule.register(CAReduce)
def _reduce(op: CAReduce, node: Apply, padder: Padder) -> Copy:
    (x,) = node.inputs
    axes = _axes(op.axis, x)
    lowest, highest = _limits(x.dtype)
    neutral = {
        scalar.Add: 0,
        scalar.Mul: 1,
        scalar.OR: 0,
        scalar.AND: -1,
        scalar.Maximum: lowest,
        scalar.Minimum: highest,
    }
    require(type(op.scalar_op) in neutral)
    (result,) = padder.rebuilt(node, [padder.filled(x, axes, neutral[type(op.scalar_op)])])
    return result, _remaining(x, axes, padder)


@rule.register(Argmax)
def _argmax(op: Argmax, node: Apply, padder: Padder) -> Copy:
    (x,) = node.inputs
    axes = _axes(op.axis, x)
    (place,) = padder.rebuilt(node, [padder.filled(x, axes, _limits(x.dtype)[0])])
    if not padder.axes_of(x).isdisjoint(axes):
        require(len(axes) == 1)
        place = padder.real_place(place)
    return place, _remaining(x, axes, padder)


@rule.register(CumOp)
def _cumulative(op: CumOp, node: Apply, padder: Padder) -> Copy:
    (x,) = node.inputs
    require(op.axis is not None)
    (result,) = padder.rebuilt(node, [padder.filled(x, _axes(op.axis, x), 0 if op.mode == "add" else 1)])
    return result, padder.axes_of(x)


@rule.register(Softmax)
@rule.register(LogSoftmax)
def _softmax(op: Any, node: Apply, padder: Padder) -> Copy:
    (x,) = node.inputs
    axes = _axes(op.axis, x)
    require(x.dtype.startswith("float"))
    if isinstance(op, Softmax):  # so that attention keeps the form for which there is a kernel
        padder.cleared.update((node.outputs[0], axis) for axis in axes)
    return padder.rebuilt(node, [padder.filled(x, axes, -np.inf)])[0], padder.axes_of(x)


@rule.register(Dot)
@rule.register(Blockwise)
def _product(op: Any, node: Apply, padder: Padder) -> Any:
    if not isinstance(getattr(op, "core_op", op), Dot):
        return rule.dispatch(object)(op, node, padder)
    left, right = node.inputs
    require(left.ndim == right.ndim >= 2)
    last = left.ndim - 1
    require((last in padder.axes_of(left)) == (last - 1 in padder.axes_of(right)))
    # Both are cleared, since 0 times a NaN in the padding would be NaN.
    (result,) = padder.rebuilt(node, [padder.filled(left, [last], 0), padder.filled(right, [last - 1], 0)])
    own_axes = (padder.axes_of(left) & {last - 1}) | (padder.axes_of(right) & {last})
    return result, own_axes | _broadcast(node.inputs, padder, core_ndim=2)


@rule.register(OpFromGraph)
def _inner_graph(op: OpFromGraph, node: Apply, padder: Padder) -> list[Copy]:
    results = rows.rules.inlined(*inner_graph(op), node.inputs)
    padder.follow(results)
    return [(padder.copy_of(result), padder.axes_of(result)) for result in results]


def _with_sizes(node: Apply, padder: Padder) -> tuple[Tensor, set[int]]:
    """The copy of a node that takes an array and then a size for each axis, and the axes whose sizes grow."""
    x, *sizes = node.inputs
    # Alloc's own `make_node` would copy the whole graph behind the sizes, to find a type that is known here.
    result = Apply(node.op, [padder.copy_of(x), *map(padder.at_size, sizes)], [node.outputs[0].type()]).out
    return result, {axis for axis, size in enumerate(sizes) if padder.growing(size)}


@rule.register(Alloc)
def _alloc(op: Alloc, node: Apply, padder: Padder) -> Copy:
    value = node.inputs[0]
    result, axes = _with_sizes(node, padder)
    added = result.ndim - value.ndim
    padded = {axis + added for axis in padder.axes_of(value)}
    require(padded <= axes and all(axis < added or value.type.broadcastable[axis - added] for axis in axes - padded))
    return result, axes


@rule.register(SpecifyShape)
def _specify_shape(op: SpecifyShape, node: Apply, padder: Padder) -> Copy:
    x, *sizes = node.inputs
    result, axes = _with_sizes(node, padder)
    require(axes == {axis for axis in padder.axes_of(x) if hasattr(sizes[axis].type, "dtype")})  # the others are None
    return result, padder.axes_of(x)


@rule.register(ARange)
def _arange(op: ARange, node: Apply, padder: Padder) -> Copy:
    start, stop, step = node.inputs
    require(_is_number(start, 0) and _is_number(step, 1) and stop.dtype.startswith("int") and padder.growing(stop))
    return padder.real_place(T.arange(padder.at_size(stop))).astype(node.outputs[0].dtype), {0}


@rule.register(Reshape)
def _reshape(op: Reshape, node: Apply, padder: Padder) -> Copy:
    """The runs stay whole if as many entries follow each step as did before, and no earlier axis cuts them."""
    x, shape = node.inputs
    before, after = sorted(padder.axes_of(x)), padder.growing(shape)
    if len(after) < len(before):
        after = sorted([*after, *(axis for axis in range(op.ndim) if _is_number(shape[axis], -1))])
    require(len(after) == len(before))
    (result,) = padder.rebuilt(node, [padder.copy_of(x), padder.at_size(shape)])
    for old, new in zip(before, after, strict=True):
        strides = _stride(padder.copy_of(x), old), _stride(result, new)
        if all(isinstance(stride, int) for stride in strides):
            require(strides[0] == strides[1])
        else:
            padder.conditions.append(T.eq(*strides))
        if new and new not in padder.growing(shape):  # -1 may stand for a part of the length, as in (batch, 2, -1)
            padder.conditions.append(T.eq(result.shape[new] % padder.size, 0))
    return result, after


def _stride(x: Tensor, axis: int) -> int | Tensor:
    """How many entries lie in each slice along an axis."""
    known = x.type.shape[axis + 1 :]
    return x.shape[axis + 1 :].prod() if None in known else prod(known)


@rule.register(Subtensor)
@rule.register(AdvancedSubtensor)
def _read(op: Any, node: Apply, padder: Padder) -> Copy:
    x, *operands = node.inputs
    require(all(operand.type.dtype != "bool" for operand in operands))
    copy, padded = padder.copy_of(x), set(padder.axes_of(x))
    index: list[Any] = []
    arrays: dict[int, Variable] = {}  # the indices that are no slices, by axis
    for axis, entry in enumerate(op.idx_list):
        if not isinstance(entry, slice):
            arrays[axis] = operands[entry]
            index.append(_places(operands[entry], copy.shape[axis] if axis in padded else None, padder))
            continue
        bounds = [
            None if position is None else operands[position] for position in (entry.start, entry.stop, entry.step)
        ]
        is_growing = any(bound is not None and padder.growing(bound) for bound in bounds)
        if is_growing or (axis in padded and entry != slice(None)):
            copy = T.take(copy, _sliced_places(bounds, copy.shape[axis], axis in padded, padder), axis=axis)
            padded.add(axis)
            bounds = [None] * 3
        index.append(slice(*(None if bound is None else padder.copy_of(bound) for bound in bounds)))

    # The arrays are broadcast together. NumPy puts that block in their place if they are neighbours, and else in front.
    tensors = [array for array in arrays.values() if isinstance(array, Tensor)]
    block_ndim = max((array.ndim for array in tensors), default=0)
    are_neighbours = not arrays or max(arrays) - min(arrays) == len(arrays) - 1
    block_start = min(arrays, default=0) if are_neighbours else 0
    kept = [axis - sum(other < axis for other in arrays) for axis in padded - arrays.keys()]
    axes = {axis + block_ndim if axis >= block_start else axis for axis in kept}
    if tensors:
        axes |= {block_start + axis for axis in _broadcast(tensors, padder)}
    return copy[tuple(index)], axes


def _places(index: Variable, size: Tensor | None, padder: Padder) -> Tensor:
    """The copy of an index. `size` is that of the axis that it reads, if that is padded."""
    places = T.as_tensor(padder.filled(index, padder.axes_of(index), 0))
    if size is None:
        return places
    real_size = padder.real_size(size)
    padder.conditions.append(T.all((places >= -real_size) & (places < real_size)))
    return padder.padded_place(places % real_size)


def _sliced_places(bounds: Sequence[Any], size: Tensor, is_padded: bool, padder: Padder) -> Tensor:
    """The entries that `sequence[::-1]` or `table[:length]` reads along an axis of this size."""
    start, stop, step = bounds
    if is_padded:
        require(start is None and stop is None and _is_number(step, -1))
        backwards = padder.real_size(size) - 1 - padder.real_place(T.arange(size))
        return padder.padded_place(T.maximum(backwards, 0))
    require(start is None and step is None)
    padder.conditions.append(T.ge(padder.copy_of(stop), 0) & T.le(padder.copy_of(stop), size))
    return T.minimum(padder.real_place(T.arange(padder.at_size(stop))), size - 1)
