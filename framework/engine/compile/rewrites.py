"""Rewriting a graph before it is traced: PyTensor's simplifications and stabilisations, then the engine's own."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import pytensor
import pytensor.tensor as T
from pytensor import scalar
from pytensor.compile.mode import JAX, Mode
from pytensor.compile.ops import view_op
from pytensor.graph.basic import Apply, Constant, Variable, clone_get_equiv
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import NodeRewriter, copy_stack_trace, in2out, node_rewriter
from pytensor.graph.traversal import graph_inputs
from pytensor.scan.op import Scan
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.subtensor import Subtensor, indices_from_subtensor
from pytensor.tensor.type import discrete_dtypes

from framework.engine.compile.authors import Author, author_of

_LEFT_OUT = (
    # XLA fuses by itself.
    "fusion",
    # Shapes cost nothing while tracing, and following them symbolically is most of the time of rewriting.
    "ShapeOpt",
    "dot_diag_to_elemwise",
    "selection_dot_to_indexing",
    # At every product or transpose, these search all of the graph before it for special matrices.
    "orthogonal_dot_transpose_to_eye",
    "useless_symmetric_transpose",
    # For each fill, this infers a shape through all of the graph before it. XLA broadcasts either form alike.
    "local_second_to_alloc",
    # These serve PyTensor's own JAX linker, and importing it would change JAX's settings.
    "jax_shape_parameter_as_tuple",
    "jax_size_parameter_as_tuple",
    "jax_random_vars_rewrites",
    # It narrows constant indices to uint8, which then overflow in JAX's arithmetic on them.
    "local_uint_constant_indices",
)
# Scalar Ops whose operands do not stand for numbers of the result's type.
_TYPED_APART = (
    scalar.Cast,
    scalar.Second,
    scalar.Switch,
    scalar.PolyGamma,
    scalar.Complex,
    scalar.basic.ScalarInnerGraphOp,
)
_after: list[NodeRewriter] = []
_before_grad: list[NodeRewriter] = []
_fusions: list[NodeRewriter] = []


def register(rewriter: NodeRewriter) -> NodeRewriter:
    """Apply a node rewriter to every graph, after PyTensor's own."""
    _after.append(rewriter)
    return rewriter


def register_before_grad(rewriter: NodeRewriter) -> NodeRewriter:
    """Apply a node rewriter to a model's graph before the Trainer differentiates it."""
    _before_grad.append(rewriter)
    return rewriter


def register_fusion(rewriter: NodeRewriter) -> NodeRewriter:
    """Apply a node rewriter to maths as it was written: before the Trainer's gradient, and PyTensor's rewrites."""
    _fusions.append(rewriter)
    return register_before_grad(rewriter)


@node_rewriter([Elemwise])
def _cast_integers_first(graph: FunctionGraph, node: Apply) -> list[Variable] | None:
    """PyTensor's rewrites forget that an Op widens its operands: they make `pixels ** 2.0` a square in uint8."""
    op, dtype = node.op.scalar_op, node.outputs[0].dtype
    if dtype == "bool" or isinstance(op, _TYPED_APART) or author_of(op) is not Author.PYTENSOR:
        return None
    too_narrow = [
        x for x in node.inputs if x.dtype in discrete_dtypes and x.dtype != dtype and not isinstance(x, Constant)
    ]
    if not too_narrow:
        return None
    result = node.op(*(x.astype(dtype) if x in too_narrow else x for x in node.inputs))
    return [copy_stack_trace(node.outputs[0], result)] if result.dtype == dtype else None


@node_rewriter([Subtensor])
def _keep_collected_rows(graph: FunctionGraph, node: Apply) -> list[Variable] | None:
    """PyTensor would give `rows[-6:]` a buffer of six rows, with zeros in it if the scan has fewer steps.

    A view, which a later rewrite takes out again, hides the slice from it.
    """
    rows, *parts = node.inputs
    if rows.owner is None or not isinstance(rows.owner.op, Scan) or not node.op.idx_list:
        return None
    first = indices_from_subtensor(parts, node.op.idx_list)[0]
    is_last_row = isinstance(first, Constant) and first.data == -1
    if is_last_row or rows not in rows.owner.op.outer_nitsot_outs(rows.owner.outputs):
        return None
    return [node.op(view_op(rows), *parts)]


@register_before_grad
@node_rewriter([T.real])
def _real_part_of_reals(graph: FunctionGraph, node: Apply) -> list[Variable] | None:
    """`T.linalg.norm` takes the real part of real numbers, which PyTensor cannot differentiate."""
    return list(node.inputs) if node.inputs[0].type == node.outputs[0].type else None


def corrected(mode: Mode) -> Mode:
    """`mode`, kept from the rewrites by which PyTensor would change a result."""
    # It runs a scan for too few steps where a slice reaches past the scan's ends.
    mode = mode.excluding("scan_reduce_nsteps")
    # These forget that a Cholesky factor comes from one triangle of its matrix.
    mode = mode.excluding("psd_solve_to_chol_solve", "det_of_matrix_factorized_elsewhere")
    # It takes x[rows].set(y)[rows] for y, although a row may be named twice.
    mode = mode.excluding("local_read_of_write_same_indices")
    # The numbers are places in PyTensor's sequence: after each of the two passes that move Ops out of scans, and just
    # before it shortens a scan's buffers.
    casts = [(in2out(_cast_integers_first), place) for place in (0.5, 1.65)]
    return mode.register(*casts, (in2out(_keep_collected_rows), 1.6105))


@cache
def _pytensor_rewriter() -> Any:
    return corrected(JAX.excluding(*_LEFT_OUT)).optimizer


def simplified(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> FunctionGraph:
    """A copy of a graph after PyTensor's own rewrites, with none of the engine's. ONNX files are written from it."""
    return _copy_after([_pytensor_rewriter()], inputs, outputs)


def rewritten(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> FunctionGraph:
    """An optimised copy of a graph."""
    return _copy_after([in2out(*_fusions), _pytensor_rewriter(), in2out(*_after)], inputs, outputs)


def _copy_after(rewriters: Sequence[Any], inputs: Sequence[Variable], outputs: Sequence[Variable]) -> FunctionGraph:
    graph = FunctionGraph(list(inputs), list(outputs), clone=True)
    with pytensor.config.change_flags(traceback__limit=0):  # a new node takes the traceback of the one it replaces
        for rewriter in rewriters:
            rewriter.rewrite(graph)
    return graph


def before_grad(outputs: Sequence[Variable]) -> list[Variable]:
    """`outputs`, in a form that is cheaper to differentiate, over the same inputs and shared variables."""
    copies = clone_get_equiv(list(graph_inputs(outputs)), outputs, copy_inputs=False, copy_orphans=False)
    graph = FunctionGraph(outputs=[copies[output] for output in outputs], clone=False)
    with pytensor.config.change_flags(traceback__limit=0):
        in2out(*_before_grad).rewrite(graph)
    return list(graph.outputs)
