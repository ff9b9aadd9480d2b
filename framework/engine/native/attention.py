"""Attention and its gradient, with weights that never leave the cache."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from framework.engine.graph.tracing import Trace
from framework.engine.native import library
from framework.engine.types import Value


class Dropout(NamedTuple):
    """A weight counts only where the key's uniform number for its position is below `keep`."""

    key: Value
    keep: float


class Operands(NamedTuple):
    """The first three are (batch, heads, time, size), and the next two broadcast to (batch, heads, queries, keys)."""

    queries: Value
    keys: Value
    values: Value
    visible: Value | None
    bias: Value | None
    hidden: Value
    dropout: Dropout | None = None


def covers(operands: Operands, trace: Trace) -> bool:
    # Each head's keys and values are copied to panels, which pays only if several queries use them.
    return operands.queries.shape[2] >= 4 and library.usable(trace, *operands[:3])


def covers_few(operands: Operands, trace: Trace) -> bool:
    """Whether a few queries meet many keys, as in generating text."""
    queries, keys = operands.queries.shape[2], operands.keys.shape[2]
    return queries <= min(8, keys // 16) and operands.dropout is None and library.usable(trace, *operands[:3])


def attend_few(operands: Operands) -> Value:
    shape = (*operands.queries.shape[:3], operands.values.shape[3])
    return library.call("attend_few", [shape], *operands[:3], *_masks(operands))[0]


def attend(operands: Operands) -> Value:
    queries, _, values, *_ = arrays = _arrays(operands)
    return library.call("attend", [(*queries.shape[:3], values.shape[3])], *arrays)[0].swapaxes(1, 2)


def gradients(operands: Operands, d_output: Value) -> list[Value]:
    arrays = _arrays(operands)
    results = library.call("attend_gradient", [x.shape for x in arrays[:3]], *arrays, d_output.swapaxes(1, 2))
    return [result.swapaxes(1, 2) for result in results]


def _arrays(operands: Operands) -> list[Value]:
    """With the heads after the time, where a projection leaves them, so that XLA cancels the two transposes."""
    key, keep = operands.dropout or (np.zeros(0, "uint64"), 1)
    return [*(x.swapaxes(1, 2) for x in operands[:3]), *_masks(operands), key, np.float32(keep)]


def _masks(operands: Operands) -> list[Value]:
    def per_pair(x: Value | None) -> Value:
        if x is None:
            return jnp.zeros(0, "float32")
        return jnp.broadcast_to(x, (*x.shape[:3], operands.keys.shape[2])).astype("float32")

    return [per_pair(operands.visible), per_pair(operands.bias), operands.hidden]
