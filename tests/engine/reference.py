"""What a graph means: each Op's own Python code, node by node, with no rewriting and no copying."""

import numpy as np
from pytensor.compile import SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import toposort


def as_written(outputs, given=()):
    """The values of `outputs`, from those of the inputs in `given`."""
    known = dict(given)

    def value(x):
        if isinstance(x, Constant):
            return x.data
        return x.get_value() if isinstance(x, SharedVariable) else known[x]

    for node in toposort(outputs):
        operands = list(map(value, node.inputs))
        if isinstance(node.op, OpFromGraph):  # whose own code would compile, and so rewrite, its graph
            graph = node.op.fgraph.unfreeze() if hasattr(node.op.fgraph, "unfreeze") else node.op.fgraph
            results = as_written(graph.outputs, zip(graph.inputs, operands, strict=True))
        else:
            cells = [[None] for _ in node.outputs]
            node.op.prepare_node(node, None, None, "py")
            with np.errstate(all="ignore"):
                node.op.perform(node, operands, cells)
            results = [cell[0] for cell in cells]
        known.update(zip(node.outputs, results, strict=True))
    return [np.asarray(value(x)) for x in outputs]


def assert_same(found, expected, tolerance, *, may_be_stabilised=False):
    """Equal to rounding, with NaN in the same places. A stabilised result may have a number for a NaN or infinity."""
    assert found.shape == expected.shape
    is_finite = np.isfinite(expected)
    if not may_be_stabilised:
        np.testing.assert_array_equal(found[~is_finite], expected[~is_finite])
    size = np.abs(expected[is_finite]).max(initial=1)
    np.testing.assert_allclose(found[is_finite], expected[is_finite], rtol=0, atol=tolerance * size)
