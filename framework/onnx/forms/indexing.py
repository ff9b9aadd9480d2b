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
    arrays: dict[int, Value] = {}
    axis = depth = 0
    for part in subtensor.indices_from_subtensor(parts, op.idx_list):
        if isinstance(part, slice):
            if part != slice(None):
                x = x.slice(part.start, part.stop, 1 if part.step is None else part.step.astype(INT64), axis)
            axis += 1
            continue
        is_mask = part.dtype == BOOL
        for indices in _nonzero(part, ranks[part]) if is_mask else [part.astype(INT64)]:
            arrays[axis] = indices
            axis += 1
        depth = max(depth, 1 if is_mask else ranks[part])
    return _gathered(x, node.inputs[0].ndim, arrays, depth)


def _gathered(x: Value, ndim: int, arrays: dict[int, Value], depth: int) -> Value:
    """`x` indexed by an array on some of its axes. They broadcast to `depth` axes."""
    if len(arrays) == 1 or not depth:
        for axis, indices in reversed(arrays.items()):
            x = x.take(indices, axis)
        return x
    axes, others = list(arrays), [axis for axis in range(ndim) if axis not in arrays]
    shape = reduce(Value.maximum, arrays.values()).shape()
    points = x.builder.concatenate([indices.then("Expand", shape).unsqueeze(-1) for indices in arrays.values()], -1)
    picked = x.transpose(axes + others).then("GatherND", points)
    # The new axes stand where the indexed ones stood if those were neighbours, and else come first.
    before = axes[0] if axes[-1] - axes[0] < len(axes) else 0
    return picked.transpose([*range(depth, depth + before), *range(depth), *range(depth + before, depth + len(others))])


def _read(op: Any, node: Apply, translation: Translation, x: Value, *parts: Value) -> Value:
    return _indexed(op, node, x, parts)


def _write(op: Any, node: Apply, translation: Translation, x: Value, y: Value, *parts: Value) -> Value:
    """Indexing the numbers of the entries tells which of them to write, whatever the kind of index."""
    numbers = translation.builder.arange(x.then("Size", dtype=INT64)).reshape(x.shape())
    chosen = _indexed(op, node, numbers, parts)
    flat, places = x.widened().reshape([-1]), chosen.reshape([-1])
    new = y.astype(x.dtype).widened().then("Expand", chosen.shape()).reshape([-1])
    adds_each = not op.set_instead_of_inc and not getattr(op, "ignore_duplicates", False)
    if not (op.set_instead_of_inc or adds_each):
        new = new + flat.take(places)
    return flat.then("ScatterElements", places, new, reduction="add" if adds_each else "none").reshape(x.shape())


for _name in ("Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1"):
    if _name in vars(subtensor):  # later versions of PyTensor lack the last
        form.register(vars(subtensor)[_name], _read)
        form.register(vars(subtensor)[_name.replace("Subtensor", "IncSubtensor")], _write)


@form.register(Nonzero)
def _nonzero_places(op: Nonzero, node: Apply, translation: Translation, x: Value) -> list[Value]:
    return _nonzero(x, node.nout)


@form.register(ExtractDiag)
def _diagonal(op: ExtractDiag, node: Apply, translation: Translation, x: Value) -> Value:
    ndim, down, across = node.inputs[0].ndim, max(-op.offset, 0), max(op.offset, 0)
    steps = translation.builder.arange((x.size(op.axis1) - down).minimum(x.size(op.axis2) - across))
    x = x.transpose([*(axis for axis in range(ndim) if axis not in (op.axis1, op.axis2)), op.axis1, op.axis2])
    return _gathered(x, ndim, {ndim - 2: steps + down, ndim - 1: steps + across}, 1)
