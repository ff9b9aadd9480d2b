"""Keeping the products of a cost or an optimizer in float32, in a program that multiplies in bfloat16."""

from collections.abc import Sequence

from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.blas import BatchedDot
from pytensor.tensor.math import Dot

from framework.engine.ops.windowed.convolution import Bilinear
from framework.engine.types import Tensor


class InFloat32(OpFromGraph):
    """Its inner graph multiplies in float32, whatever the precision of the program around it."""

    stable_name = "in_float32"


def in_float32(outputs: Sequence[Tensor], after: Sequence[Tensor]) -> list[Tensor]:
    """`outputs`, with all of their products in float32, except those that lead to `after`."""
    copies: dict[Tensor, Tensor] = {}
    for node in toposort(outputs, blockers=set(ancestors(after))):
        inputs = [copies.get(x, x) for x in node.inputs]
        if _may_multiply(node):
            inner = node.clone_with_new_inputs([x.type() for x in node.inputs])
            results = InFloat32(inner.inputs, inner.outputs)(*inputs, return_list=True)
            copies.update(zip(node.outputs, results, strict=True))
        elif inputs != node.inputs:
            copies.update(zip(node.outputs, node.clone_with_new_inputs(inputs).outputs, strict=True))
    return [copies.get(x, x) for x in outputs]


def _may_multiply(node: Apply) -> bool:
    return isinstance(getattr(node.op, "core_op", node.op), Dot | BatchedDot | Bilinear | HasInnerGraph)
