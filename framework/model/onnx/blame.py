"""The error for an Op that has no ONNX form, with the layer that made it."""

from collections.abc import Sequence
from typing import Any

from pytensor.graph.basic import Apply
from pytensor.graph.traversal import toposort

from framework.engine import Tensor, origin
from framework.layers import Layer, describe, layers_in
from framework.onnx import NoForm, form


def explained(error: NoForm, model: Layer, outputs: Sequence[Tensor]) -> NotImplementedError:
    node = _as_written(error.nodes, outputs)
    layer = layers_in(model).get(getattr(node.tag, "layer_path", None) or "", model)
    op = _inner_op(error.nodes[0])
    reason = (
        f": {error}" if str(error) else ". Write it with other Ops, or leave it to the program that serves the file"
    )
    return NotImplementedError(
        f"The layer {describe(layer)} uses the Op {type(op).__name__}, which has no ONNX form{reason}. "
        f"{origin(node)}".strip()
    )


def _as_written(failed: list[Apply], outputs: Sequence[Tensor]) -> Apply:
    """The node of the model's own graph that stands behind the failed ones. Only it is sure to know its layer."""
    written = list(toposort(outputs))
    tagged = (node for node in failed if hasattr(node.tag, "layer_path"))
    alike = (node for lost in failed for node in written if type(_inner_op(node)) is type(_inner_op(lost)))
    formless = (node for node in written if form.dispatch(type(_inner_op(node))) is form.dispatch(object))
    return next(tagged, None) or next(alike, None) or next(formless, failed[0])


def _inner_op(node: Apply) -> Any:
    return getattr(node.op, "scalar_op", getattr(node.op, "core_op", node.op))
