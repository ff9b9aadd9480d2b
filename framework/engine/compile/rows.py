"""Proving from a graph that each row of its outputs depends on the same row of its inputs alone.

Only then may a batch be padded. The proof follows the batch axis, and the batch's size, through each Op by that Op's
`rule`. An Op with no rule may mix rows, so a missing rule costs a compilation and never a wrong result.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import singledispatch
from math import prod
from typing import Any, TypeAlias

import numpy as np
from pytensor import scalar
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import toposort, walk
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc, Join, MakeVector, ScalarFromTensor, Split
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import All, Argmax, Dot, Prod
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from framework.engine.compile.shapes import BATCH, ShapeProbe
from framework.engine.compile.tracing import perform


@dataclass(frozen=True)
class Rows:
    """A tensor whose `axis` runs over the rows, `repeats` times: more than once if (time, batch) became one axis."""

    axis: int
    repeats: int = 1


@dataclass(frozen=True, eq=False)
class Sizes:
    """Numbers that follow from shapes. Each is proportional to this power of the number of rows."""

    powers: np.ndarray


class Verdict:
    """Whether every row passes a test, which a copy of a row cannot change. Only a run-time check may read it."""


# None is for a tensor that does not depend on the batch at all.
Fact: TypeAlias = Rows | Sizes | Verdict | None


class MayMix(Exception):
    """It is not known that rows stay apart."""


def stay_apart(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> bool:
    """Whether the outputs have one row for each row of the inputs, which no other row can change."""
    probe = ShapeProbe()
    try:
        facts = follow(inputs, [Rows(0)] * len(inputs), outputs, probe)
        return facts == [Rows(0)] * len(outputs) and all(_traced(probe, x).shape[0] == BATCH for x in outputs)
    except MayMix:
        return False


def is_shape(op: Op) -> bool:
    """Whether the Op reads only the shape of its input."""
    return isinstance(op, Shape | Shape_i)


def value_ancestors(outputs: Sequence[Variable]) -> set[Variable]:
    """The variables whose values, and not only whose shapes, reach `outputs`."""
    return set(walk(outputs, lambda x: x.owner.inputs if x.owner and not is_shape(x.owner.op) else None))


def follow(
    inputs: Sequence[Variable], facts: Sequence[Fact], outputs: Sequence[Variable], probe: ShapeProbe | None = None
) -> list[Fact]:
    """What is known of the outputs, given `facts` about the inputs. Inside an Op's own graph there is no `probe`."""
    known = dict(zip(inputs, facts, strict=True))
    unknown: set[Variable] = set()
    for node in toposort(outputs, blockers=inputs):
        require(unknown.isdisjoint(node.inputs))
        given = [known.get(variable) for variable in node.inputs]
        require(isinstance(node.op, CheckAndRaise | ScalarFromTensor) or Verdict not in map(type, given))
        if any(given):
            result = rule(node.op, node, given, probe)
            results = result if isinstance(result, list) else [result] * len(node.outputs)
            known.update(zip(node.outputs, results, strict=False))
            unknown.update(node.outputs[len(results) :])
    require(unknown.isdisjoint(outputs))
    return [known.get(variable) for variable in outputs]


@singledispatch
def rule(op: Op, node: Apply, facts: list[Fact], probe: ShapeProbe | None) -> Any:
    """The fact of a node's outputs, or a list of facts, from those of its inputs. `rule.register(OpClass)` adds one."""
    raise MayMix


def require(condition: object) -> None:
    if not condition:
        raise MayMix


def without_axes(fact: Fact, axes: Sequence[int]) -> Rows | None:
    """The fact of a tensor from which these axes, none of them the batch's, have been taken."""
    if fact is None:
        return None
    rows = _rows(fact)
    require(rows.axis not in axes)
    return Rows(rows.axis - sum(axis < rows.axis for axis in axes), rows.repeats)


def with_leading_axis(fact: Fact) -> Rows | None:
    return None if fact is None else Rows(_rows(fact).axis + 1, _rows(fact).repeats)


def batch_axis(sizes: Sequence[Fact]) -> int:
    """Which one of these scalar sizes is proportional to the number of rows."""
    powers = [int(_powers(size)) for size in sizes]
    require(sum(powers) == 1)
    return powers.index(1)


def _rows(fact: Fact) -> Rows:
    if not isinstance(fact, Rows):
        raise MayMix
    return fact


def _powers(fact: Fact, shape: Sequence[Any] = ()) -> np.ndarray:
    require(not isinstance(fact, Rows) and (fact or None not in shape))
    return fact.powers if isinstance(fact, Sizes) else np.zeros(shape, "int64")


def _sizes(powers: Any) -> Sizes | None:
    return Sizes(np.asarray(powers)) if np.any(powers) else None


def _traced(probe: ShapeProbe | None, variable: Variable) -> Any:
    if probe is None:
        raise MayMix
    try:
        return probe.traced(variable)
    except Exception as error:  # the graph takes only some numbers of rows, or does not run on XLA
        raise MayMix from error


def _aligned(variables: Sequence[Variable], facts: Sequence[Fact]) -> Rows:
    """The rows that operands have in common. One without them must be broadcast over that axis."""
    rows = _rows(next(filter(None, facts)))
    for variable, fact in zip(variables, facts, strict=True):
        require(fact == rows or (fact is None and variable.type.broadcastable[rows.axis]))
    return rows


@rule.register(TypeCastingOp)
def as_first_input(op: Op, node: Apply, facts: list[Fact], probe: object) -> Fact:
    require(not any(facts[1:]))
    return facts[0]


@rule.register(ScalarFromTensor)
def _scalar(op: ScalarFromTensor, node: Apply, facts: list[Fact], probe: object) -> Fact:
    require(isinstance(facts[0], Verdict))
    return facts[0]


@rule.register(CheckAndRaise)
def _check(op: CheckAndRaise, node: Apply, facts: list[Fact], probe: object) -> Fact:
    require(all(isinstance(condition, Verdict | None) for condition in facts[1:]))
    return facts[0]


@rule.register(Shape)
def _shape(op: Shape, node: Apply, facts: list[Fact], probe: object) -> Fact:
    return _sizes(np.eye(node.inputs[0].ndim, dtype="int64")[_rows(facts[0]).axis])


@rule.register(MakeVector)
def _make_vector(op: MakeVector, node: Apply, facts: list[Fact], probe: object) -> Fact:
    return _sizes([_powers(fact) for fact in facts])


@rule.register(SpecifyShape)
def _specify_shape(op: SpecifyShape, node: Apply, facts: list[Fact], probe: object) -> Fact:
    rows = _rows(facts[0])
    require(batch_axis(facts[1:]) == rows.axis if any(facts[1:]) else not hasattr(node.inputs[1 + rows.axis], "ndim"))
    return rows


@rule.register(Alloc)
def _alloc(op: Alloc, node: Apply, facts: list[Fact], probe: object) -> Fact:
    value, axis = node.inputs[0], batch_axis(facts[1:])
    own_axis = axis - (node.outputs[0].ndim - value.ndim)
    require(facts[0] == Rows(own_axis) if facts[0] else own_axis < 0 or value.type.broadcastable[own_axis])
    return Rows(axis)


@rule.register(Elemwise)
def _elemwise(op: Elemwise, node: Apply, facts: list[Fact], probe: object) -> Fact:
    if isinstance(op.scalar_op, scalar.Cast | scalar.Mul) and not any(isinstance(fact, Rows) for fact in facts):
        return _sizes(sum(_powers(fact, x.type.shape) for fact, x in zip(facts, node.inputs, strict=True)))
    return _aligned(node.inputs, facts)


@rule.register(DimShuffle)
def _dimshuffle(op: DimShuffle, node: Apply, facts: list[Fact], probe: object) -> Fact:
    rows = _rows(facts[0])
    require(rows.axis in op.new_order)
    return Rows(op.new_order.index(rows.axis), rows.repeats)


@rule.register(CAReduce)
@rule.register(Argmax)
def _reduce(op: Any, node: Apply, facts: list[Fact], probe: object) -> Fact:
    if isinstance(op, Prod) and isinstance(facts[0], Sizes):
        return _sizes(facts[0].powers.sum(op.axis))
    if isinstance(op, All) and isinstance(facts[0], Rows) and node.outputs[0].ndim == 0:
        return Verdict()
    return without_axes(facts[0], range(node.inputs[0].ndim) if op.axis is None else op.axis)


@rule.register(CumOp)
def _cumulative(op: CumOp, node: Apply, facts: list[Fact], probe: object) -> Fact:
    rows = _rows(facts[0])
    require(op.axis is not None and op.axis % node.inputs[0].ndim != rows.axis)
    return rows


@rule.register(Dot)
@rule.register(Blockwise)
def _product(op: Any, node: Apply, facts: list[Fact], probe: object) -> Fact:
    rows = _rows(next(filter(None, facts)))
    if isinstance(op, Blockwise) and rows.axis < op.batch_ndim(node):
        return _aligned(node.inputs, facts)
    require(isinstance(getattr(op, "core_op", op), Dot) and facts[1] is None and rows.axis == node.inputs[0].ndim - 2)
    return rows


@rule.register(Join)
@rule.register(Split)
def _join_or_split(op: Any, node: Apply, facts: list[Fact], probe: object) -> Fact:
    position = int(isinstance(op, Split))
    # The axis is an input in PyTensor 3.0, and later a property of the Op.
    axis = op.axis if hasattr(op, "axis") else _constants([node.inputs[position]])[0]
    parts = facts[:1] if isinstance(op, Split) else facts[not hasattr(op, "axis") :]
    rows = _rows(parts[0])
    require(parts == [rows] * sum(map(bool, facts)) and axis % node.outputs[0].ndim != rows.axis)
    return rows


@rule.register(Subtensor)
@rule.register(AdvancedSubtensor)
def _index(op: Any, node: Apply, facts: list[Fact], probe: object) -> Fact:
    indices = node.inputs[1:]
    require(all(index.type.dtype != "bool" for index in indices))
    if isinstance(facts[0], Sizes):
        return _sizes(perform(node, [facts[0].powers, *_constants(indices)])[0])
    if facts[0] is None:  # rows of a table, as in an embedding
        require(op.idx_list == (0,))
        return _rows(facts[1])
    rows = _rows(facts[0])
    require(not any(facts[1:]) and op.idx_list[rows.axis : rows.axis + 1] in ((), (slice(None),)))
    ranks = {axis: indices[part].type.ndim for axis, part in enumerate(op.idx_list) if not isinstance(part, slice)}
    require(len(ranks) == 1 or not any(ranks.values()))  # NumPy moves the axes of several array indices
    return Rows(rows.axis + sum(rank - 1 for axis, rank in ranks.items() if axis < rows.axis), rows.repeats)


def _constants(variables: Sequence[Variable]) -> list[Any]:
    require(all(isinstance(variable, Constant) for variable in variables))
    return [variable.data for variable in variables]


@rule.register(Reshape)
def _reshape(op: Reshape, node: Apply, facts: list[Fact], probe: ShapeProbe | None) -> Fact:
    rows = _rows(facts[0])
    before, asked, after = (_traced(probe, variable) for variable in (*node.inputs, *node.outputs))
    # The rows go to the size that follows from their number, or else to the one that is given as -1.
    powers = _powers(facts[1]) if facts[1] else (np.asarray(asked) == -1).astype("int64")
    axis = batch_axis([_sizes(power) for power in powers])
    repeats, left_over = divmod(prod(before.shape[: rows.axis]) * rows.repeats, prod(after.shape[:axis]) or 1)
    require(repeats and not left_over and after.shape[axis] % (repeats * BATCH) == 0)
    return Rows(axis, repeats)


@rule.register(OpFromGraph)
def _inner_graph(op: OpFromGraph, node: Apply, facts: list[Fact], probe: object) -> list[Fact]:
    return follow(op.inner_inputs, facts, op.inner_outputs)
