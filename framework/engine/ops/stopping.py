"""A `scan` that stops with `until`, as one of its full length which skips the steps after the stop.

XLA needs every size beforehand, and so does the loop of a gradient. So each output keeps a row for every step that
could be taken, and the rules here turn what reads it, such as its last row or its sum, into maths on all those rows.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import pytensor.scalar as S
import pytensor.tensor as T
from pytensor.compile.builders import OpFromGraph
from pytensor.gradient import disconnected_grad, disconnected_type
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.scan.op import Scan
from pytensor.scan.utils import expand_empty
from pytensor.tensor.basic import MakeVector
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.shape import Shape, SpecifyShape
from pytensor.tensor.subtensor import Subtensor, indices_from_subtensor

from framework.engine import internals
from framework.engine.graph.patterns import is_float, made_by
from framework.engine.graph.rewrites import scans
from framework.engine.graph.rewrites.rewriter import Replacement, Rewriter, applied_to, copied, rule
from framework.engine.graph.rewrites.zeros import is_gradient
from framework.engine.graph.tracing import Trace, Untraceable, lower
from framework.engine.ops.base import XlaOp
from framework.engine.types import Tensor, Value

_IN_RANGE = CheckAndRaise(IndexError, "The index is past the steps that the scan took.")


class Skippable(OpFromGraph):
    """Its graph's outputs if the first input is true, and else zeros, which take no work. So is its gradient.

    A `switch` alone would not do: after the stop a step may have infinite slopes, and 0 times those is NaN.
    """

    stable_name = "skippable"

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        """`OpFromGraph` fails if it is given a gradient for an output of whole numbers, as a scan's counters are."""
        pattern = super().connection_pattern(node)
        return [[is_linked and is_float(y) for is_linked, y in zip(row, node.outputs, strict=True)] for row in pattern]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Variable]:
        cotangents = [g if is_float(y) else disconnected_type() for g, y in zip(cotangents, outputs, strict=True)]
        grads = super().pullback(inputs, outputs, cotangents)
        skipped = iter(_skippable(inputs[0], [*inputs[1:], *outputs, *cotangents], list(filter(_is_tensor, grads))))
        return [next(skipped) if _is_tensor(grad) else grad for grad in grads]


def _is_tensor(x: Variable) -> bool:
    return isinstance(x.type, T.TensorType)


def _skippable(is_wanted: Tensor, inputs: Sequence[Variable], outputs: Sequence[Tensor]) -> list[Tensor]:
    """`outputs`, which follow from `inputs`, where that boolean is true."""
    used = set(ancestors(outputs, blockers=[is_wanted, *inputs]))
    inner = {x: x.type() for x in [is_wanted, *(x for x in inputs if x in used)]}
    results = [T.switch(inner[is_wanted], y, T.zeros((), y.dtype)) for y in copied(outputs, inner)]
    return Skippable(list(inner.values()), results, on_unused_input="ignore")(*inner, return_list=True)


@lower.register(Skippable)
def _lower_skippable(op: Skippable, node: Apply, trace: Trace, is_wanted: Value, *inputs: Value) -> list[Value]:
    def computed() -> list[Value]:
        return trace.run(*internals.inner_graph(op), [True, *inputs])

    shapes, _ = jax.eval_shape(lambda: trace.checked(computed))
    return trace.branch(is_wanted, computed, lambda: [jnp.zeros(y.shape, y.dtype) for y in shapes])


@rule(Skippable)
def rewrite_skippable(node: Apply, rewriter: Rewriter) -> Replacement:
    """The graph inside gets all of the rewrites that the graph around it does."""
    own = [x.type() for x in node.op.inner_inputs]
    outputs = copied(node.op.inner_outputs, dict(zip(node.op.inner_inputs, own, strict=True)))
    gradients = [inner for inner, x in zip(own, node.inputs, strict=True) if is_gradient(x, rewriter)]
    op = Skippable(own, rewriter.rewrite_inner(own, outputs, gradients), on_unused_input="ignore")
    return rewriter.finished(Apply(op, node.inputs, [y.type() for y in node.outputs]))


class Taken(XlaOp):
    """(rows, steps) -> rows[: initial + steps]. All later rows repeat the last of those."""

    stable_name = "taken"
    __props__ = ("initial",)

    def __init__(self, initial: int) -> None:
        self.initial = initial

    def make_node(self, rows: Tensor, steps: Tensor) -> Apply:
        return Apply(self, [rows, steps], [rows.type.clone(shape=(None, *rows.type.shape[1:]))()])

    def lower(self, node: Apply, trace: Trace, *inputs: Value) -> Value:
        raise Untraceable(
            "a scan that stops with `until` has a length that is known only at run time. Read one of its steps, "
            "such as [-1], or a sum, mean or maximum over them"
        )

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        output_storage[0][0] = inputs[0][: self.initial + inputs[1]].copy()

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], [False]]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Variable]:
        rows, steps = inputs
        return [T.zeros_like(rows, cotangents[0].dtype)[: self.initial + steps].set(cotangents[0]), disconnected_type()]


def _has_stop(node: Apply) -> bool:
    """Whether it is a scan with `until`, or has one inside."""
    if not isinstance(node.op, Scan):
        return False
    return node.op.info.as_while or any(map(_has_stop, toposort(node.op.inner_outputs)))


@rule(Scan)
def pad_scan(node: Apply, rewriter: Rewriter) -> Replacement:
    """A truncated gradient counts back from the last step, so such a scan must keep its length."""
    if not _has_stop(node) or node.op.truncate_gradient != -1 or not all(map(_is_tensor, node.outputs)):
        return None
    loop = scans.Loop.of(node)
    loop.set_writes(rewriter.rewrite_inner(loop.reads, loop.writes))
    if not loop.until:
        return list(map(loop.built(rewriter).get, node.outputs))

    scans.move_constants_out(loop)
    goes_on, count = T.scalar(dtype="bool"), T.lscalar()
    *writes, stops = _skippable(goes_on, loop.reads, loop.writes)
    loop.set_writes(writes)
    outputs = list(loop.outputs)
    for output in outputs:
        if output.reads:
            # A state stays finite after the stop, and its last row is its last value.
            last = output.reads[output.read_taps.index(max(output.read_taps))]
            output.writes = [T.switch(goes_on, output.writes[0], last)]
    _add_state(loop, goes_on, T.constant(True, dtype="bool"), goes_on & T.eq(stops, 0))
    counts = _add_state(loop, count, T.constant(0, dtype="int64"), count + goes_on)

    results = loop.built(rewriter)
    steps = results[counts][-1]
    padded = {}
    for output in outputs:
        rows, initial = results[output.result], -min(output.read_taps, default=0)
        if -1 not in output.read_taps:
            rows = rows[T.minimum(T.arange(rows.shape[0]), initial + steps - 1)]
        padded[output.result] = Taken(initial)(rows, steps)
    return [padded[output] for output in node.outputs]


def _add_state(loop: scans.Loop, read: Tensor, first: Tensor, write: Tensor) -> Tensor:
    buffer = expand_empty(first[None], loop.steps)
    loop.outputs.append(scans.Output(scans.ONE_TAP, buffer, [read], [write], buffer.type(), (-1,), (0,)))
    return loop.outputs[-1].result


@rule(Scan)
def pad_scan_for_its_rows(node: Apply, rewriter: Rewriter) -> Replacement:
    """With no gradient to take, a scan of which only the last states are read can simply stop."""
    op = node.op
    if not op.info.as_while:
        return None
    is_collected = any(rewriter.readers(rows, shapes_too=True) for rows in op.outer_nitsot_outs(node.outputs))
    if op.info.n_mit_sot or is_collected or not all(scans.is_read_last(y, rewriter) for y in node.outputs):
        return pad_scan(node, rewriter)
    return None


@rule(Elemwise, DimShuffle, SpecifyShape)
def map_taken_rows(node: Apply, rewriter: Rewriter) -> Replacement:
    """What treats each row alike can as well treat the repeated ones."""
    cuts = [x.owner for x in node.inputs if made_by(x, Taken)]
    if not cuts or node.nout > 1:
        return None
    op, steps = cuts[0].op, cuts[0].inputs[1]
    if isinstance(node.op, Elemwise):
        others_broadcast = all(made_by(x, Taken) or x.broadcastable[0] for x in node.inputs)
        is_by_row = others_broadcast and all(cut.op == op and cut.inputs[1] is steps for cut in cuts)
    else:
        is_by_row = node.out.type.shape[0] is None and getattr(node.op, "new_order", [0])[0] == 0
    if not is_by_row:
        return None
    return op(applied_to(node, [x.owner.inputs[0] if made_by(x, Taken) else x for x in node.inputs]).out, steps)


@rule(CAReduce)
def reduce_taken_rows(node: Apply, rewriter: Rewriter) -> Replacement:
    cut = node.inputs[0].owner
    if cut is None or not isinstance(cut.op, Taken):
        return None
    rows, steps = cut.inputs
    if node.op.axis is not None and 0 not in node.op.axis:
        return cut.op(applied_to(node, [rows]).out, steps)
    if isinstance(node.op.scalar_op, S.Add | S.Mul):
        neutral = T.constant(node.op.scalar_op.identity).astype(rows.dtype)
    elif isinstance(node.op.scalar_op, S.Maximum | S.Minimum | S.AND | S.OR):
        # Repeats change no extreme, but each of them would get its whole gradient.
        neutral = disconnected_grad(rows)
    else:
        return None
    is_taken = T.shape_padright(T.arange(rows.shape[0]) < cut.op.initial + steps, rows.ndim - 1)
    return applied_to(node, [T.switch(is_taken, rows, neutral)]).out


@rule(Subtensor)
def index_taken_rows(node: Apply, rewriter: Rewriter) -> Replacement:
    cut = node.inputs[0].owner
    if cut is None or not isinstance(cut.op, Taken):
        return None
    rows, steps = cut.inputs
    parts = [int(x.data) if isinstance(x, Constant) else T.as_tensor(x) for x in node.inputs[1:]]
    first, *rest = indices_from_subtensor(parts, node.op.idx_list)
    if isinstance(first, slice):
        start = 0 if first.start is None else first.start
        if first.stop is None and first.step is None and start in range(cut.op.initial + 1):
            return Taken(cut.op.initial - start)(applied_to(node, [rows, *node.inputs[1:]]).out, steps)
        return None
    if first == -1:
        return applied_to(node, [rows, *node.inputs[1:]]).out
    length = cut.op.initial + steps
    place = T.switch(T.lt(first, 0), first + length, first)
    return rows[_IN_RANGE(place, T.ge(place, 0), T.lt(place, length)), *rest]


@rule(Shape)
def count_taken_rows(node: Apply, rewriter: Rewriter) -> Replacement:
    cut = node.inputs[0].owner
    if cut is None or not isinstance(cut.op, Taken):
        return None
    rows, steps = cut.inputs
    return MakeVector("int64")(cut.op.initial + steps, *list(rows.shape)[1:])


@rule(Subtensor)
def pick_size(node: Apply, rewriter: Rewriter) -> Replacement:
    """The other sizes in such a shape are known while tracing, once they are apart from the count of steps."""
    sizes, place = node.inputs[0], scans.constant_index(node)
    if not (made_by(sizes, MakeVector) and isinstance(place, int) and rewriter.has(_has_stop)):
        return None
    return sizes.owner.inputs[place] if place in range(-sizes.owner.nin, sizes.owner.nin) else None
