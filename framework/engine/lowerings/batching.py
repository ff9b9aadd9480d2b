"""`Blockwise`: an Op applied to each entry of its operands' leading axes."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from pytensor.graph.basic import Apply
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Reshape

from framework.engine import internals
from framework.engine.graph.tracing import Trace, lower, static
from framework.engine.lowerings.foreign import call_python, is_lowered
from framework.engine.types import Value


@lower.register(Blockwise)
def _blockwise(op: Blockwise, node: Apply, trace: Trace, *inputs: Value) -> Any:
    if isinstance(op.core_op, Dot) and all(len(core) == 2 for core in op.inputs_sig):
        return lower(op.core_op, node, trace, *inputs)
    if isinstance(op.core_op, Reshape):  # einsum makes these, with the same shape in every row
        x, shapes = inputs[0], static(inputs[1])
        batch = np.broadcast_shapes(x.shape[: shapes.ndim - 1], shapes.shape[:-1])
        return jnp.broadcast_to(x, batch + x.shape[len(batch) :]).reshape(*batch, *shapes[(0,) * len(batch)].tolist())
    if not is_lowered(op.core_op):
        return call_python(node, trace, inputs)
    core = internals.core_node(node)
    _check_broadcast(node, inputs)

    def mapped(depth: int, *values: Value) -> Any:
        if not depth:
            return trace.checked(lower, op.core_op, core, trace, *values)
        # What is only broadcast is not mapped, so that a size stays known while tracing.
        axes = [None if len(value) == 1 else 0 for value in values]
        given = [value if axis == 0 else value[0] for value, axis in zip(values, axes, strict=True)]
        return jax.vmap(partial(mapped, depth - 1), axes, axis_size=None if 0 in axes else 1)(*given)

    results, ok = mapped(op.batch_ndim(node), *inputs)
    trace.require(ok)
    return results


def _check_broadcast(node: Apply, inputs: tuple[Value, ...]) -> None:
    """As in PyTensor, whose gradient sums over an axis only if the axis is declared to have size 1."""
    for axis in range(node.op.batch_ndim(node)):
        pairs = zip(node.inputs, inputs, strict=True)
        sizes = {value.shape[axis] for variable, value in pairs if not variable.type.broadcastable[axis]}
        if len(sizes) > 1:
            raise ValueError(
                f"Runtime broadcasting not allowed: axis {axis} of the operands of {node.op} has the sizes "
                f"{sorted(sizes)}. To broadcast an axis of size 1, declare it with T.specify_broadcastable."
            )
