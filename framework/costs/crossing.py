"""Broadcasting (n, 1) against (n,), which sets each of the n rows against every other and raises no error."""

from collections.abc import Sequence

import pytensor.tensor as T
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import DimShuffle, Elemwise

from framework.engine import ShapeProbe, Shared, Tensor, origin, rows


def paired_by_row(results: Sequence[Tensor], y: Tensor, outputs: Sequence[Tensor]) -> list[Tensor]:
    """`results`, computed with each row's target against that row's output alone.

    This gives a hand-written cost the rule of the built-in ones: where targets meet outputs, a last axis of size 1
    may be missing from either.
    """
    from_targets, from_outputs = {y}, set(outputs)
    copies: dict[Variable, Variable] = {}
    for node in toposort(results, blockers=[y, *outputs]):
        inputs = [copies.get(x, x) for x in node.inputs]
        if isinstance(node.op, Elemwise):
            has_outputs = any(x in from_outputs for x in node.inputs)
            has_targets = any(x in from_targets and x not in from_outputs for x in node.inputs)
            if has_outputs and has_targets:
                inputs = _row_with_row(inputs)
        for sources in (from_targets, from_outputs):
            if not rows.is_shape(node.op) and not sources.isdisjoint(node.inputs):
                sources.update(node.outputs)
        if any(new is not old for new, old in zip(inputs, node.inputs, strict=True)):
            copies.update(zip(node.outputs, node.op.make_node(*inputs).outputs, strict=True))
    return [copies.get(result, result) for result in results]


def _row_with_row(operands: list[Tensor]) -> list[Tensor]:
    """Broadcasting gives an operand its missing axis in front. Beside a column of rows, it belongs at the end."""
    if not any(_open_axis(x) == 0 and x.type.shape[-1] == 1 for x in operands):
        return operands
    return [T.shape_padright(x.owner.inputs[0]) if _has_gained_a_first_axis(x) else x for x in operands]


def _has_gained_a_first_axis(x: Tensor) -> bool:
    if x.owner is None or not isinstance(x.owner.op, DimShuffle) or _open_axis(x) != 1:
        return False
    return tuple(x.owner.op.new_order) == ("x", *range(x.ndim - 1))


def refuse_crossed_rows(name: str, results: Sequence[Variable]) -> None:
    """Refuse to broadcast the rows of the outputs across those of the data. `name` is the cost's, for the error."""
    for node in {variable.owner for variable in rows.value_ancestors(results) if variable.owner}:
        if crossed := _crossed_operands(node):
            shapes = [str(x.type.shape[axis:]).replace("None", "n") for axis, x in crossed.items()]
            raise ValueError(
                f"{name} combines the shapes {' with '.join(shapes)}, which sets each of the n rows against every "
                "other. Give both the same shape, with [..., 0] or [..., None]; for all pairs, use T.broadcast_to. "
                f"{origin(node)}"
            )


def _crossed_operands(node: Apply) -> dict[int, Tensor]:
    """Two operands that have their rows on different axes, by that axis, of which only one comes from weights."""
    if not isinstance(node.op, Elemwise) or node.outputs[0].ndim < 2:
        return {}
    by_axis = {axis: x for x in node.inputs if (axis := _open_axis(x)) is not None}
    if len(by_axis) != 2 or not any(x.type.shape[-1] == 1 for x in by_axis.values()):
        return {}
    sources = [
        [root for root in rows.value_ancestors([x]) if root.owner is None and not isinstance(root, Constant)]
        for x in by_axis.values()
    ]
    from_weights = [any(isinstance(root, Shared) for root in side) for side in sources]
    if not all(sources) or sum(from_weights) != 1:
        return {}
    # A type may have lost a size that does not depend on the batch at all.
    return by_axis if all(ShapeProbe().shape(x)[axis] is None for axis, x in by_axis.items()) else {}


def _open_axis(x: Tensor) -> int | None:
    """The first axis that does not broadcast, if its size is unknown, as the batch's is."""
    axis = next((axis for axis, size in enumerate(x.type.shape) if size != 1), None)
    return axis if axis is not None and x.type.shape[axis] is None else None
