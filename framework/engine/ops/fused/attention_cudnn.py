"""Attention in cuDNN's fused kernel, which takes bfloat16."""

import jax
import jax.numpy as jnp
import numpy as np

from framework.engine import backend
from framework.engine.graph.tracing import Trace
from framework.engine.native.attention import Operands
from framework.engine.types import Value

_WIDEST_HEAD = 128
# cuDNN cannot set a score, but only add to it. That is the same if the score was to be so low as to count nothing.
_HIDDEN, _FAR_BELOW = -1e4, -1e30


def covers(operands: Operands, trace: Trace) -> bool:
    """The limits are those that hold on every GPU from Ampere on."""
    if trace.platform != "gpu" or not trace.is_bfloat16 or trace.devices > 1 or not _is_ampere_or_later():
        return False
    (*_, queries, size), (*_, keys, value_size) = operands.queries.shape, operands.values.shape
    fits = operands.dropout is None and size == value_size <= _WIDEST_HEAD and size % 8 == queries % 2 == keys % 2 == 0
    return fits and operands.queries.size > 0 < keys and (operands.visible is None or operands.hidden <= _HIDDEN)


def _is_ampere_or_later() -> bool:
    device = backend.local_devices()[0]
    return "cuda" in device.client.platform_version and float(device.compute_capability) >= 8


def attend(operands: Operands) -> Value:
    queries, keys, values, visible, bias, hidden, _ = operands
    if visible is not None:
        # A query that sees nothing has equal scores, which it gets here from a vector of zeros.
        sees = visible.any(axis=3, keepdims=True)
        queries = jnp.where(sees, queries, 0)
        bias = jnp.where(sees, jnp.where(visible, 0 if bias is None else bias, _FAR_BELOW), 0)
    if bias is not None:
        bias = jnp.broadcast_to(bias, (*bias.shape[:2], queries.shape[2], keys.shape[2])).astype(jnp.bfloat16)
    queries, keys, values = (x.swapaxes(1, 2).astype(jnp.bfloat16) for x in (queries, keys, values))
    output = jax.nn.dot_product_attention(queries, keys, values, bias, scale=1.0, implementation="cudnn")
    output = output.swapaxes(1, 2).astype("float32")
    return output if np.isfinite(hidden) or visible is None else jnp.where(sees, output, jnp.nan)
