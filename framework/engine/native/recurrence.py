"""An LSTM or a GRU and its gradient by oneDNN."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp

from framework.engine.compile.tracing import Trace
from framework.engine.native import library
from framework.engine.types import Value


class Operands(NamedTuple):
    xs: Value
    mask: Value | None
    state: Sequence[Value]
    weights: Sequence[Value]  # W, U and the biases


def covers(operands: Operands, trace: Trace) -> bool:
    return library.usable("recurrence", trace, operands.xs, *operands.state, *operands.weights)


def forward(operands: Operands, reverse: bool) -> list[Value]:
    """The outputs, the final state, and three arrays for `backward`."""
    xs, _, state, (W, U, *biases) = operands
    initial, hidden = jnp.stack(state), (*xs.shape[:2], U.shape[0])
    shapes = [hidden, initial.shape, (*xs.shape[:2], U.shape[1]), hidden, hidden]
    arrays = [xs, _mask(operands), initial, W, U, jnp.concatenate(biases)]
    outputs, final, *saved = library.call("recurrence", "forward", shapes, *arrays, reverse=reverse)
    return [outputs, *final, *saved]


def backward(operands: Operands, saved: Sequence[Value], cotangents: Sequence[Value], reverse: bool) -> list[Value]:
    """The gradients of the sequence, the initial state and the weights."""
    xs, _, state, (W, U, *biases) = operands
    d_final, (units, width) = jnp.stack(cotangents[1:]), U.shape
    products = 1 if len(state) == 2 else 2
    shapes = [(products, *xs.shape[:2], width), d_final.shape, W.shape, U.shape, (4 * units,)]
    arrays = [xs, _mask(operands), d_final, U.T, *saved[:3], cotangents[0]]
    d_products, d_initial, dW, dU, d_bias = library.call("recurrence", "backward", shapes, *arrays, reverse=reverse)
    # Left to XLA, which drops it where the sequence is data and needs no gradient.
    d_xs = (d_products[0].reshape(-1, width) @ W.T).reshape(xs.shape)
    return [d_xs, *d_initial, dW, dU, *[d_bias[:width], d_bias[width:]][: len(biases)]]


def _mask(operands: Operands) -> Value:
    return jnp.broadcast_to(True if operands.mask is None else operands.mask, operands.xs.shape[:2]).astype("float32")
