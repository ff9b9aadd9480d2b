"""The rules of reading and writing by index."""

from collections.abc import Sequence
from typing import Any

from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.subtensor import AdvancedIncSubtensor, AdvancedSubtensor, IncSubtensor, Subtensor

from framework.engine.graph.rows.rules import as_sizes, batch_axis, constant, rows_of
from framework.engine.graph.rows.walk import Fact, Rows, Sizes, Walk, require, rule
from framework.engine.graph.tracing import perform


@rule.register(Subtensor)
@rule.register(AdvancedSubtensor)
def _read(op: Any, node: Apply, facts: list[Fact], walk: Walk) -> Fact:
    if isinstance(facts[0], Sizes):
        return as_sizes(perform(node, [facts[0].powers, *map(constant, node.inputs[1:])])[0])
    return _part(node, node.inputs[1:], walk)


@rule.register(IncSubtensor)
@rule.register(AdvancedIncSubtensor)
def _write(op: Any, node: Apply, facts: list[Fact], walk: Walk) -> Fact:
    """Each row is written from the same row of the values, or all from the same values."""
    x, values, *indices = node.inputs
    part = rows_of(_part(node, indices, walk))
    missing_axes = _part_ndim(op, x, indices) - values.ndim
    axis = part.axis - missing_axes
    if facts[1] is not None:
        require(facts[1] == Rows(axis, part.repeats))
    elif axis >= 0 and not values.type.broadcastable[axis]:
        walk.ordered.update(node.outputs)
    if values in walk.ordered:
        walk.ordered.update(node.outputs)
    return rows_of(facts[0])


def _arrays(op: Any, indices: Sequence[Variable]) -> dict[int, Variable]:
    """The indices that are numbers or arrays, by the axis that each indexes."""
    return {axis: indices[entry] for axis, entry in enumerate(op.idx_list) if not isinstance(entry, slice)}


def _rank(index: Variable) -> int:
    return getattr(index.type, "ndim", 0)


def _part_ndim(op: Any, x: Variable, indices: Sequence[Variable]) -> int:
    arrays = _arrays(op, indices)
    return x.ndim - len(arrays) + max(map(_rank, arrays.values()), default=0)


def _part(node: Apply, indices: Sequence[Variable], walk: Walk) -> Fact:
    """The fact of `x[indices]`, where `x` is the node's first input."""
    x, entries = node.inputs[0], node.op.idx_list
    require(all(index.type.dtype != "bool" for index in indices))
    arrays = _arrays(node.op, indices)
    bounds = [index for position, index in enumerate(indices) if position not in entries]
    # The array indices are broadcast together. NumPy puts the axes of that block in their place if they are
    # neighbours, and else in front.
    block_ndim = max(map(_rank, arrays.values()), default=0)
    are_neighbours = not arrays or max(arrays) - min(arrays) == len(arrays) - 1
    block_start = min(arrays, default=0) if are_neighbours else 0

    def after_slicing(axis: int) -> int:
        kept = axis - sum(other < axis for other in arrays)
        return kept + block_ndim if kept >= block_start else kept

    fact = walk.facts.get(x)
    is_chosen_by_row = any(walk.facts.get(index) for index in arrays.values())
    if any(walk.facts.get(bound) for bound in bounds):
        require(fact is None and not is_chosen_by_row)
        return Rows(after_slicing(_axis_cut_to_the_rows(node, indices, walk)))
    if fact is None:  # each row looks something up in a table, as in an embedding
        block = _in_block(node, list(arrays.values()), block_ndim, walk)
        return Rows(block_start + block.axis, block.repeats)
    rows = rows_of(fact)
    if rows.axis not in arrays:
        require(not is_chosen_by_row and entries[rows.axis : rows.axis + 1] in ((), (slice(None),)))
        return Rows(after_slicing(rows.axis), rows.repeats)
    own = arrays.pop(rows.axis)
    if not is_chosen_by_row:  # only the first row is the same however many follow it
        require(_rank(own) == 0 and constant(own) == 0)
        walk.ordered.update(node.outputs)
        return None
    # As in x[arange(n), labels], each row reads itself.
    require(own in walk.places)
    own_axis = rows_of(walk.facts[own]).axis
    require(walk.traced(own).shape[own_axis] == walk.traced(x).shape[rows.axis])
    if walk.ordered.isdisjoint([x, *arrays.values()]):
        walk.ordered.difference_update(node.outputs)
    block = Rows(own_axis + block_ndim - _rank(own), rows.repeats)
    _in_block(node, list(arrays.values()), block_ndim, walk, block)
    return Rows(block_start + block.axis, block.repeats)


def _in_block(node: Apply, arrays: Sequence[Variable], ndim: int, walk: Walk, block: Rows | None = None) -> Rows:
    """The rows that index arrays have in common, once they are broadcast to `ndim` axes."""
    for index in arrays:
        if (fact := walk.facts.get(index)) is not None:
            own = Rows(rows_of(fact).axis + ndim - _rank(index), rows_of(fact).repeats)
            require(block in (None, own))
            block = own
    block = rows_of(block)
    for index in arrays:
        axis = block.axis - ndim + _rank(index)
        if walk.facts.get(index) is None and axis >= 0 and not index.type.broadcastable[axis]:
            walk.ordered.update(node.outputs)
    return block


def _axis_cut_to_the_rows(node: Apply, indices: Sequence[Variable], walk: Walk) -> int:
    """The axis of `table[:n]`, which has an entry for each place."""
    position = batch_axis([walk.facts.get(index) if _rank(index) == 0 else None for index in indices])
    require(slice(None, position) in node.op.idx_list)
    walk.ordered.update(node.outputs)
    return node.op.idx_list.index(slice(None, position))
