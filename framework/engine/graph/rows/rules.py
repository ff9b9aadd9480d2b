"""The rules of PyTensor's Ops, apart from those of indexing. The library's own Ops register theirs."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
import pytensor.tensor as T
from pytensor import scalar
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.scan.op import Scan
from pytensor.tensor.basic import (
    Alloc,
    AllocEmpty,
    ARange,
    ExtractDiag,
    Join,
    MakeVector,
    ScalarFromTensor,
    Split,
    TensorFromScalar,
)
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.exceptions import NotScalarConstantError
from pytensor.tensor.extra_ops import CumOp, Repeat, SearchsortedOp
from pytensor.tensor.fft import IRFFTOp, RFFTOp
from pytensor.tensor.math import Argmax, Dot, Prod
from pytensor.tensor.pad import Pad
from pytensor.tensor.reshape import JoinDims
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.sort import ArgSortOp, SortOp

from framework.engine.graph.rows.walk import Fact, MayMix, Rows, Sizes, Walk, require, rule
from framework.engine.internals import IfElse, inner_graph


def rows_of(fact: Fact) -> Rows:
    if not isinstance(fact, Rows):
        raise MayMix
    return fact


def without_axes(fact: Fact, axes: Sequence[int]) -> Rows | None:
    """The fact of a tensor from which these axes, none of them the rows', have been taken."""
    if fact is None:
        return None
    rows = rows_of(fact)
    require(rows.axis not in axes)
    return Rows(rows.axis - sum(axis < rows.axis for axis in axes), rows.repeats)


def with_leading_axis(fact: Fact) -> Rows | None:
    return None if fact is None else Rows(rows_of(fact).axis + 1, rows_of(fact).repeats)


def batch_axis(sizes: Sequence[Fact]) -> int:
    """Which one of these scalar sizes is proportional to the number of rows. No other may depend on it."""
    powers = [float(powers_of(size)) for size in sizes]
    require(sorted(powers, key=bool) == [0] * (len(powers) - 1) + [1])
    return powers.index(1)


def powers_of(fact: Fact, shape: Sequence[Any] = ()) -> np.ndarray:
    if isinstance(fact, Sizes):
        return fact.powers
    require(fact is None and None not in shape)
    return np.zeros(shape)


def as_sizes(powers: Any) -> Sizes | None:
    return Sizes(np.asarray(powers, float)) if np.any(powers) else None


def constant(variable: Variable) -> Any:
    """The value of a constant, or of a scalar that static shapes decide."""
    if isinstance(variable, Constant):
        return variable.data
    try:
        return T.get_underlying_scalar_constant_value(variable)
    except NotScalarConstantError:
        raise MayMix from None


def aligned(node: Apply, operands: Sequence[Variable], facts: Sequence[Fact], walk: Walk) -> Rows:
    """The rows that operands of one number of axes have in common."""
    rows = rows_of(next(filter(None, facts)))
    for operand, fact in zip(operands, facts, strict=True):
        require(fact in (rows, None))
        if fact is None and not operand.type.broadcastable[rows.axis]:  # it holds another value for each place
            walk.ordered.update(node.outputs)
    return rows


def _keep_places(node: Apply, walk: Walk) -> None:
    if node.inputs[0] in walk.places:
        walk.places.add(node.outputs[0])


@rule.register(TypeCastingOp)
@rule.register(CheckAndRaise)
@rule.register(ScalarFromTensor)
@rule.register(TensorFromScalar)
def as_first_input(op: Op, node: Apply, facts: list[Fact], walk: Walk) -> Fact:
    require(not any(facts[1:]))
    return facts[0]


@rule.register(Shape)
@rule.register(Shape_i)
def _shape(op: Shape | Shape_i, node: Apply, facts: list[Fact], walk: Walk) -> Fact:
    walk.ordered.discard(node.outputs[0])
    if isinstance(facts[0], Sizes):
        return None
    powers = np.eye(node.inputs[0].ndim)[rows_of(facts[0]).axis]
    return as_sizes(powers if isinstance(op, Shape) else powers[op.i])


@rule.register(MakeVector)
def _make_vector(op: MakeVector, node: Apply, facts: list[Fact], walk: Walk) -> Fact:
    return as_sizes([powers_of(fact) for fact in facts])


@rule.register(SpecifyShape)
def _specify_shape(op: SpecifyShape, node: Apply, facts: list[Fact], walk: Walk) -> Fact:
    _keep_places(node, walk)
    if facts[0] is None:  # a table with an entry for each place
        walk.ordered.update(node.outputs)
        return Rows(batch_axis(facts[1:]))
    if isinstance(facts[0], Rows) and any(facts[1:]):
        require(batch_axis(facts[1:]) == facts[0].axis)
    return facts[0]


@rule.register(Alloc)
def _alloc(op: Alloc, node: Apply, facts: list[Fact], walk: Walk) -> Fact:
    value, added = node.inputs[0], node.outputs[0].ndim - node.inputs[0].ndim
    if facts[0] is not None:
        rows = rows_of(facts[0])
        require(not any(facts[1:]) or batch_axis(facts[1:]) == rows.axis + added)
        return Rows(rows.axis + added, rows.repeats)
    axis = batch_axis(facts[1:])
    if axis >= added and not value.type.broadcastable[axis - added]:
        walk.ordered.update(node.outputs)
    return Rows(axis)


@rule.register(AllocEmpty)
def _alloc_empty(op: AllocEmpty, node: Apply, facts: list[Fact], walk: Walk) -> Fact:
    return Rows(batch_axis(facts))


@rule.register(ARange)
def _arange(op: ARange, node: Apply, facts: list[Fact], walk: Walk) -> Fact:
    start, _, step = node.inputs
    require(batch_axis(facts) == 1 and constant(start) == 0 and constant(step) == 1)
    walk.ordered.update(node.outputs)
    walk.places.update(node.outputs)
    return Rows(0)


@rule.register(Elemwise)
def _elemwise(op: Elemwise, node: Apply, facts: list[Fact], walk: Walk) -> Fact:
    if any(isinstance(fact, Rows) for fact in facts):
        if isinstance(op.scalar_op, scalar.Cast) and node.outputs[0].dtype in ("int32", "int64"):
            _keep_places(node, walk)
        return aligned(node, node.inputs, facts, walk)
    shape = node.outputs[0].type.shape
    require(all(fact.powers.shape == shape for fact in facts if isinstance(fact, Sizes)))
    powers = [powers_of(fact, x.type.shape) for fact, x in zip(facts, node.inputs, strict=True)]
    is_rounded = node.inputs[0].dtype.startswith("float") and not node.outputs[0].dtype.startswith("float")
    if isinstance(op.scalar_op, scalar.Mul | scalar.Cast) and not is_rounded:
        return as_sizes(sum(powers))
    if isinstance(op.scalar_op, scalar.IntDiv | scalar.TrueDiv):  # as in x.size // x.shape[0]
        return as_sizes(np.where(powers[0] == powers[1], 0, np.nan))
    return as_sizes(np.where(sum(map(abs, powers)) == 0, 0, np.nan))


@rule.register(DimShuffle)
def _dimshuffle(op: DimShuffle, node: Apply, facts: list[Fact], walk: Walk) -> Fact:
    if isinstance(facts[0], Sizes):
        require(facts[0].powers.ndim <= 1)
        return Sizes(facts[0].powers.reshape(node.outputs[0].type.shape))
    rows = rows_of(facts[0])
    require(rows.axis in op.new_order)
    _keep_places(node, walk)
    return Rows(op.new_order.index(rows.axis), rows.repeats)


@rule.register(CAReduce)
@rule.register(Argmax)
def _reduce(op: Any, node: Apply, facts: list[Fact], walk: Walk) -> Fact:
    if isinstance(op, Prod) and isinstance(facts[0], Sizes):
        return as_sizes(facts[0].powers.sum(op.axis))
    return without_axes(facts[0], range(node.inputs[0].ndim) if op.axis is None else op.axis)


@rule.register(CumOp)
def _cumulative(op: CumOp, node: Apply, facts: list[Fact], walk: Walk) -> Fact:
    rows = rows_of(facts[0])
    require(op.axis is not None)
    if op.axis % node.inputs[0].ndim == rows.axis:
        require(rows.repeats == 1)
        walk.ordered.update(node.outputs)
    return rows


@rule.register(SortOp)
@rule.register(ArgSortOp)
@rule.register(Repeat)
@rule.register(Split)
def _along_an_axis(op: Any, node: Apply, facts: list[Fact], walk: Walk) -> Fact:
    # The axis of a sort or a split is an input in PyTensor 3.0, and later a property of the Op.
    axis = op.axis if hasattr(op, "axis") else constant(node.inputs[1])
    require(axis is not None and axis % node.inputs[0].ndim != rows_of(facts[0]).axis)
    return as_first_input(op, node, facts, walk)


@rule.register(RFFTOp)
@rule.register(IRFFTOp)
def _over_later_axes(op: Op, node: Apply, facts: list[Fact], walk: Walk) -> Fact:
    require(rows_of(facts[0]).axis == 0)
    return as_first_input(op, node, facts, walk)


@rule.register(ExtractDiag)
def _diagonal(op: ExtractDiag, node: Apply, facts: list[Fact], walk: Walk) -> Fact:
    return without_axes(facts[0], [op.axis1, op.axis2])


@rule.register(SearchsortedOp)
def _search(op: SearchsortedOp, node: Apply, facts: list[Fact], walk: Walk) -> Fact:
    require(facts[0] is None and not any(facts[2:]))
    return rows_of(facts[1])


@rule.register(Pad)
def _pad(op: Pad, node: Apply, facts: list[Fact], walk: Walk) -> Fact:
    widths = np.broadcast_to(constant(node.inputs[1]), (node.inputs[0].ndim, 2))
    require(not widths[rows_of(facts[0]).axis].any())
    return as_first_input(op, node, facts, walk)


@rule.register(Dot)
@rule.register(Blockwise)
def _product(op: Any, node: Apply, facts: list[Fact], walk: Walk) -> Fact:
    rows = rows_of(next(filter(None, facts)))
    if isinstance(op, Blockwise) and rows.axis < op.batch_ndim(node):
        return aligned(node, node.inputs, facts, walk)
    core = getattr(op, "core_op", op)
    last = node.outputs[0].ndim - 1
    has_left_rows = facts == [rows, None] and rows.axis == last - 1 and isinstance(core, Dot)
    # Solving a system for a matrix, too, takes the matrix's columns one by one.
    has_right_columns = facts == [None, rows] and rows.axis == last
    require(has_left_rows or (has_right_columns and (isinstance(core, Dot) or getattr(core, "b_ndim", 0) == 2)))
    return rows


@rule.register(Join)
def _join(op: Join, node: Apply, facts: list[Fact], walk: Walk) -> Fact:
    # The axis is an input in PyTensor 3.0, and later a property of the Op.
    first = 0 if hasattr(op, "axis") else 1
    axis = constant(node.inputs[0]) if first else op.axis
    parts, facts = node.inputs[first:], facts[first:]
    if any(isinstance(fact, Sizes) for fact in facts):
        require(node.outputs[0].ndim == 1)
        return as_sizes(np.concatenate([powers_of(f, x.type.shape) for f, x in zip(facts, parts, strict=True)]))
    rows = aligned(node, parts, facts, walk)
    require(axis % node.outputs[0].ndim != rows.axis)
    return rows


@rule.register(Reshape)
def _reshape(op: Reshape, node: Apply, facts: list[Fact], walk: Walk) -> Fact:
    rows = rows_of(facts[0])
    _keep_places(node, walk)
    if rows == Rows(0) and _keeps_rows_in_front(node, facts[1]):
        return rows
    before, asked, after = (walk.traced(variable) for variable in (*node.inputs, *node.outputs))
    # In the order of the entries, this many runs over the rows follow one another.
    runs = prod(before.shape[: rows.axis]) * rows.repeats
    if facts[1] is not None:  # the rows go to the size that follows from their number
        axis = batch_axis([as_sizes(power) for power in powers_of(facts[1])])
    elif node.inputs[0].type.shape[rows.axis] is None:  # or to the one that is left open
        require(-1 in np.asarray(asked))
        axis = np.asarray(asked).tolist().index(-1)
    else:  # or, if their number is fixed, to the last axis that begins no later than they do
        axis = max((axis for axis in range(len(after.shape)) if prod(after.shape[:axis]) <= runs), default=0)
    repeats, left_over = divmod(runs, prod(after.shape[:axis]) or 1)
    require(after.shape and repeats and not left_over and after.shape[axis] % (repeats * walk.rows) == 0)
    return Rows(axis, repeats)


@rule.register(JoinDims)
def _join_dims(op: JoinDims, node: Apply, facts: list[Fact], walk: Walk) -> list[Fact]:
    (x,) = node.inputs
    sizes = tuple(x.shape)
    return walk.follow([x.reshape((*sizes[: op.start_axis], -1, *sizes[op.start_axis + op.n_axes :]))])


def _keeps_rows_in_front(reshape: Apply, sizes: Fact) -> bool:
    """The two usual cases, which need no tracing: (k · n, ...), and (-1, ...) with sizes that divide a row's."""
    x, shape = reshape.inputs
    if isinstance(sizes, Sizes):
        return bool(sizes.powers[0] == 1 and not sizes.powers[1:].any())
    try:
        first, *others = (int(constant(shape[axis])) for axis in range(reshape.outputs[0].ndim))
    except (MayMix, ValueError):
        return False
    return first == -1 and all(others) and prod(filter(None, x.type.shape[1:])) % prod(others) == 0


@rule.register(IfElse)
def _if_else(op: IfElse, node: Apply, facts: list[Fact], walk: Walk) -> list[Fact]:
    condition, *branches = facts
    require(condition is None and branches[: op.n_outs] == branches[op.n_outs :])
    return branches[: op.n_outs]


def inlined(inputs: Sequence[Variable], outputs: Sequence[Variable], values: Sequence[Variable]) -> list[Variable]:
    """The outputs of an Op's own graph, computed from `values` of the graph around it."""
    # PyTensor's clone_replace would copy all that comes before the values too.
    copies = dict(zip(inputs, values, strict=True))
    for node in toposort(outputs, blockers=inputs):
        copy = node.clone_with_new_inputs([copies.get(x, x) for x in node.inputs], strict=False)
        copies.update(zip(node.outputs, copy.outputs, strict=True))
    return [copies.get(output, output) for output in outputs]


@rule.register(OpFromGraph)
def _inner_graph(op: OpFromGraph, node: Apply, facts: list[Fact], walk: Walk) -> list[Fact]:
    results = inlined(*inner_graph(op), node.inputs)
    found = walk.follow(results)
    require(all(isinstance(fact, Rows | Sizes | None) for fact in found))
    if not walk.ordered.isdisjoint(results):
        walk.ordered.update(node.outputs)
    return found


def one_step(
    inputs: Sequence[Variable], outputs: Sequence[Variable], values: Sequence[Variable], walk: Walk
) -> list[Fact]:
    """The facts of the outputs of a loop's step, where `values` are what its first step reads."""
    require(all(isinstance(fact, Rows | Sizes | None) for fact in walk.follow(values)))
    results = inlined(inputs, outputs, values)
    found = walk.follow(results)
    require(all(isinstance(fact, Rows | None) for fact in found) and walk.ordered.isdisjoint(results))
    return found


@rule.register(Scan)
def _scan(op: Scan, node: Apply, facts: list[Fact], walk: Walk) -> list[Fact]:
    """Rows stay apart if they do in one step, and the state has them on the same axis after it."""
    info = op.info
    require(facts[0] is None and not (info.n_mit_mot or info.n_untraced_sit_sot))
    sequences = op.outer_seqs(node.inputs)
    buffers = [*op.outer_mitsot(node.inputs), *op.outer_sitsot(node.inputs)]
    for stack in (*sequences, *buffers):
        without_axes(walk.facts.get(stack), [0])  # the loop must not run over the rows
    taps = [*info.mit_sot_in_slices, *info.sit_sot_in_slices]
    past = [buffer[0] for buffer, own in zip(buffers, taps, strict=True) for _ in own]
    values = [*(sequence[0] for sequence in sequences), *past, *op.outer_non_seqs(node.inputs)]
    results = one_step(*inner_graph(op), values, walk)
    if info.as_while:
        require(results.pop() is None)
    stacks = [with_leading_axis(fact) for fact in results]
    require(stacks[: len(buffers)] == [walk.facts.get(buffer) for buffer in buffers])
    return list(stacks)
