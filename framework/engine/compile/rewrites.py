"""Rewriting a graph before it is traced: PyTensor's simplifications and stabilisations, then the engine's own."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import pytensor
from pytensor.compile.mode import JAX
from pytensor.graph.basic import Variable, clone_get_equiv
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import NodeRewriter, in2out
from pytensor.graph.traversal import graph_inputs, toposort

_LEFT_OUT = (
    # XLA fuses by itself.
    "fusion",
    # Shapes cost nothing while tracing, and following them symbolically is most of the time of rewriting.
    "ShapeOpt",
    "dot_diag_to_elemwise",
    "selection_dot_to_indexing",
    # These serve PyTensor's own JAX linker, and importing it would change JAX's settings.
    "jax_shape_parameter_as_tuple",
    "jax_size_parameter_as_tuple",
    "jax_random_vars_rewrites",
    # It narrows constant indices to uint8, which then overflow in JAX's arithmetic on them.
    "local_uint_constant_indices",
)
_after: list[NodeRewriter] = []
_before_grad: list[NodeRewriter] = []


def register(rewriter: NodeRewriter) -> NodeRewriter:
    """Apply a node rewriter to every graph, after PyTensor's own."""
    _after.append(rewriter)
    return rewriter


def register_before_grad(rewriter: NodeRewriter) -> NodeRewriter:
    """Apply a node rewriter to a model's graph before the Trainer differentiates it."""
    _before_grad.append(rewriter)
    return rewriter


@cache
def _pytensor_rewriter() -> Any:
    return JAX.excluding(*_LEFT_OUT).optimizer


def rewritten(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> FunctionGraph:
    """An optimised copy of a graph."""
    graph = FunctionGraph(list(inputs), list(outputs), clone=True)
    with pytensor.config.change_flags(traceback__limit=0):  # a new node takes the traceback of the one it replaces
        _pytensor_rewriter().rewrite(graph)
        if _after:
            in2out(*_after).rewrite(graph)
    return graph


def before_grad(outputs: Sequence[Variable]) -> list[Variable]:
    """`outputs`, in a form that is cheaper to differentiate, over the same inputs and shared variables."""
    tracked = [kind for rewriter in _before_grad for kind in rewriter.tracks() or ()]
    kinds = tuple(kind if isinstance(kind, type) else type(kind) for kind in tracked)
    if not any(isinstance(node.op, kinds) for node in toposort(outputs)):
        return list(outputs)
    copies = clone_get_equiv(list(graph_inputs(outputs)), outputs, copy_inputs=False, copy_orphans=False)
    graph = FunctionGraph(outputs=[copies[output] for output in outputs], clone=False)
    in2out(*_before_grad).rewrite(graph)
    return list(graph.outputs)
