"""NumPy's indexing, for reading and for writing."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from pytensor.graph.basic import Apply
from pytensor.tensor import subtensor
from pytensor.tensor.basic import ExtractDiag, Nonzero

from framework.onnx.builder import BOOL, INT64, Value
from framework.onnx.translation import Translation, form


def _nonzero(x: Value, ndim: int) -> list[Value]:
    places = x.astype(BOOL).then("NonZero", dtype=INT64)
    return [places.take(axis) for axis in range(ndim)]


def _indexed(op: Any, node: Apply, x: Value, parts: Sequence[Value]) -> Value:
    """`x[index]`, where `parts` are the node's last inputs, of which the Op makes its index."""
    variables = node.inputs[node.nin - len(parts) :]
    ranks = {part: variable.type.ndim for part, variable in zip(parts, variables, strict=True)}
    arrays: dict[int, Value] = {}  # the indices of each axis that has any
    depth = 0  # the number of axes that they broadcast to
    axis = 0
    for part in subtensor.indices_from_subtensor(parts, op.idx_list):
        if isinstance(part, slice):
            x = _sliced(x, part, axis)
            axis += 1
        elif part.dtype == BOOL:
            fits = part.shape().equals(x.shape(axis, axis + ranks[part]))
            mask = x.builder.checked(part, fits, "A boolean index has another shape than the axes that it is for")
            arrays.update(enumerate(_nonzero(mask, ranks[part]), axis))
            depth = max(depth, 1)
            axis += ranks[part]
        else:
            arrays[axis] = part.astype(INT64)
            depth = max(depth, ranks[part])
            axis += 1
    return _gathered(x, node.inputs[0].ndim, arrays, depth)


def _sliced(x: Value, bounds: slice, axis: int) -> Value:
    if bounds == slice(None):
        return x
    builder = x.builder
    step = builder.value(1 if bounds.step is None else bounds.step).astype(INT64)
    if step.array is not None and step.array > 0:
        return x.slice(bounds.start, bounds.stop, step, axis)
    # Going backwards, ONNX's Slice moves a start from before the first entry onto it, where Python gives nothing.
    # So the places are worked out as by Python's `slice.indices`.
    size, is_forward = x.size(axis), step > 0
    lowest = builder.where(is_forward, 0, -1)
    highest = size + lowest

    def place(bound: Value) -> Value:
        bound = bound.astype(INT64)
        return builder.where(bound < 0, bound + size, bound).maximum(lowest).minimum(highest)

    start = builder.where(is_forward, lowest, highest) if bounds.start is None else place(bounds.start)
    stop = builder.where(is_forward, highest, lowest) if bounds.stop is None else place(bounds.stop)
    return x.take(builder.range(start, stop, step), axis)


def _gathered(x: Value, ndim: int, arrays: dict[int, Value], depth: int) -> Value:
    """`x` indexed by an array on some of its axes. They broadcast to `depth` axes."""
    if len(arrays) == 1 or not depth:
        for axis, indices in reversed(arrays.items()):
            x = x.take(indices, axis)
        return x
    axes = list(arrays)
    others = [axis for axis in range(ndim) if axis not in arrays]
    shape = reduce(Value.maximum, arrays.values()).shape()
    points = x.builder.concatenate([indices.expand(shape).unsqueeze(-1) for indices in arrays.values()], -1)
    picked = x.transpose(axes + others).then("GatherND", points)
    # The new axes stand where the indexed ones stood if those were neighbours, and else come first.
    are_neighbours = axes[-1] - axes[0] < len(axes)
    before = axes[0] if are_neighbours else 0
    return picked.transpose([*range(depth, depth + before), *range(depth), *range(depth + before, depth + len(others))])


def _read(op: Any, node: Apply, translation: Translation, x: Value, *parts: Value) -> Value:
    return _indexed(op, node, x, parts)


def _write(op: Any, node: Apply, translation: Translation, x: Value, y: Value, *parts: Value) -> Value:
    """Indexing the numbers of the entries tells which of them to write, whatever the kind of index."""
    numbers = translation.builder.arange(x.then("Size", dtype=INT64)).reshape(x.shape())
    chosen = _indexed(op, node, numbers, parts)
    flat = x.widened().reshape([-1])
    places = chosen.reshape([-1])
    new = y.astype(x.dtype).widened().expand(chosen.shape()).reshape([-1])
    if op.set_instead_of_inc:
        written = flat.then("ScatterElements", places, new)
    elif getattr(op, "ignore_duplicates", False):
        written = flat.then("ScatterElements", places, flat.take(places) + new)
    else:
        written = flat.then("ScatterElements", places, new, reduction="add")
    return written.reshape(x.shape())


for _name in ("Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1"):
    if _name in vars(subtensor):  # later versions of PyTensor lack the last
        form.register(vars(subtensor)[_name], _read)
        form.register(vars(subtensor)[_name.replace("Subtensor", "IncSubtensor")], _write)


@form.register(Nonzero)
def _nonzero_places(op: Nonzero, node: Apply, translation: Translation, x: Value) -> list[Value]:
    return _nonzero(x, node.nout)


@form.register(ExtractDiag)
def _diagonal(op: ExtractDiag, node: Apply, translation: Translation, x: Value) -> Value:
    ndim = node.inputs[0].ndim
    down = max(-op.offset, 0)
    across = max(op.offset, 0)
    steps = translation.builder.arange((x.size(op.axis1) - down).minimum(x.size(op.axis2) - across))
    x = x.transpose([*(axis for axis in range(ndim) if axis not in (op.axis1, op.axis2)), op.axis1, op.axis2])
    return _gathered(x, ndim, {ndim - 2: steps + down, ndim - 1: steps + across}, 1)
