"""Choosing which products stay in float32, in a program that multiplies in bfloat16.

Only those of layers' weights are rounded, and the two of attention. Training learns to live with that noise. A product
with a fixed matrix, such as one that whitens the input or turns positions into angles, needs all of its digits.
"""

from collections.abc import Collection, Iterator, Sequence

from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import HasInnerGraph, Op
from pytensor.graph.traversal import ancestors, toposort, walk
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.blas import BatchedDot
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.special import Softmax

from framework.engine.graph.rows import is_shape
from framework.engine.graph.tracing import Trace
from framework.engine.native import library
from framework.engine.ops.fused.attending import Attend
from framework.engine.ops.recurrent.recurrence import Recurrence
from framework.engine.ops.windowed.convolution import Bilinear
from framework.engine.types import Tensor


class InFloat32(OpFromGraph):
    """Its inner graph multiplies in float32, whatever the precision of the program around it."""

    stable_name = "in_float32"


def gains_from_bfloat16() -> bool:
    """Whether any product is faster in bfloat16 on this device. If not, nothing need be rounded."""
    trace = Trace()
    return trace.platform != "cpu" or (library.usable(trace) and library.has_fast_bfloat16())


def in_float32(outputs: Sequence[Tensor], after: Sequence[Tensor]) -> list[Tensor]:
    """`outputs`, with all of their products in float32, except those that lead to `after`."""
    nodes = toposort(outputs, blockers=set(ancestors(after)))
    return _with_exact(outputs, set(filter(_multiplies, nodes)))


def rounding_only_weights(
    outputs: Sequence[Tensor], layer_outputs: Sequence[Tensor], params: Collection[Variable], data: Collection[Variable]
) -> list[Tensor]:
    """`outputs`, with all products in float32 but those by which the layers apply their `params`, or attend."""
    in_cost = toposort(outputs, blockers=set(ancestors(layer_outputs)))
    return _with_exact(outputs, {*filter(_multiplies, in_cost), *_without_weights(layer_outputs, params, data)})


def _with_exact(outputs: Sequence[Tensor], exact: Collection[Apply]) -> list[Tensor]:
    copies: dict[Tensor, Tensor] = {}
    for node in toposort(outputs):
        inputs = [copies.get(x, x) for x in node.inputs]
        if node in exact:
            inner = node.clone_with_new_inputs([x.type() for x in node.inputs])
            results = InFloat32(inner.inputs, inner.outputs)(*inputs, return_list=True)
            copies.update(zip(node.outputs, results, strict=True))
        elif inputs != node.inputs:
            copies.update(zip(node.outputs, node.clone_with_new_inputs(inputs).outputs, strict=True))
    return [copies.get(x, x) for x in outputs]


def _without_weights(
    outputs: Sequence[Variable], params: Collection[Variable], data: Collection[Variable]
) -> Iterator[Apply]:
    """The products that have no weight for an operand, and the loops that hold one.

    A weight is made from params and not from data, as a transposed or a normalised one is.
    """
    nodes = list(toposort(outputs))
    from_data = _computed_from(data, nodes)
    weights = _computed_from(params, nodes) - from_data
    attending = {product for node in nodes for product in _products_of_attention(node)}
    for node in filter(_multiplies, nodes):
        if isinstance(node.op, Attend):
            continue
        if _is_product(node.op):
            if weights.isdisjoint(node.inputs[:2]) and node not in attending:
                yield node
            continue
        # What a loop reads whole comes last, among its own inputs as among those of its step.
        inner_inputs, inner_outputs = _inner_graph(node.op)
        pairs = zip(reversed(inner_inputs), reversed(node.inputs), strict=False)
        inner_weights = {inner for inner, outer in pairs if outer in weights and inner.type.ndim == outer.type.ndim}
        if any(_without_weights(inner_outputs, inner_weights, set(inner_inputs) - inner_weights)):
            yield node


def _computed_from(sources: Collection[Variable], nodes: Sequence[Apply]) -> set[Variable]:
    found = set(sources)
    for node in nodes:
        if not is_shape(node.op) and not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return found


def _products_of_attention(node: Apply) -> list[Apply]:
    """If `node` is softmax(Q Kᵀ) V: it, and the product of Q and K."""
    if not _is_product(node.op):
        return []
    softmaxes = [source for source in _sources(node.inputs[0]) if isinstance(source.op, Softmax)]
    scores = [source for softmax in softmaxes for source in _sources(softmax.inputs[0]) if _is_product(source.op)]
    # A softmax over classes, times a fixed table, is no attention.
    return [node, *scores] if scores and node.inputs[1].owner and node.outputs[0].ndim > 2 else []


def _sources(x: Variable) -> list[Apply]:
    """The nodes whose outputs reach `x` with no more than scaling, masking or reshaping."""

    def operands(y: Variable) -> list[Variable] | None:
        passes_on = y.owner and isinstance(y.owner.op, Elemwise | DimShuffle | Reshape | SpecifyShape | CheckAndRaise)
        return y.owner.inputs if passes_on else None

    return [y.owner for y in walk([x], operands) if y.owner]


def _is_product(op: Op) -> bool:
    return isinstance(getattr(op, "core_op", op), Dot | BatchedDot | Bilinear)


def _inner_graph(op: Op) -> tuple[Sequence[Variable], Sequence[Variable]]:
    """The inputs and the outputs of the graph that an Op holds. Most hold none."""
    op = getattr(op, "core_op", op)
    if isinstance(op, Recurrence):
        return op.step.inputs, op.step.outputs
    return (op.inner_inputs, op.inner_outputs) if isinstance(op, HasInnerGraph) else ((), ())


def _multiplies(node: Apply) -> bool:
    return _is_product(node.op) or any(map(_multiplies, toposort(_inner_graph(node.op)[1])))
