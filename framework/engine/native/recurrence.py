"""An LSTM or a GRU and its gradient: one kernel for the loop over time, and products for what covers all steps."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from framework.engine.graph.tracing import Trace
from framework.engine.native import library
from framework.engine.native.products import Operand, multiply
from framework.engine.types import Value


class Operands(NamedTuple):
    xs: Value
    mask: Value | None
    state: Sequence[Value]
    weights: Sequence[Value]  # W, U and the biases

    @property
    def gates_shape(self) -> tuple[int, ...]:
        return (*self.xs.shape[:2], self.weights[1].shape[1])


def covers(operands: Operands, trace: Trace) -> bool:
    gates = jax.ShapeDtypeStruct(operands.gates_shape, operands.xs.dtype)
    return library.usable(trace, operands.xs, gates, *operands.state, *operands.weights)


def forward(operands: Operands, reverse: bool) -> list[Value]:
    """The outputs, the final state, and three arrays for `backward`."""
    xs, _, state, (W, U, *biases) = operands
    initial, hidden = jnp.stack(state), (*xs.shape[:2], U.shape[0])
    products = multiply(_rows(xs), Operand.of(W)).reshape(operands.gates_shape)
    shapes = [hidden, initial.shape, products.shape, hidden, hidden]
    arrays = [products, _mask(operands), initial, U, jnp.concatenate(biases)]
    outputs, final, *saved = library.call("recur", shapes, *arrays, in_place={0: 2}, reverse=reverse)
    return [outputs, *final, *saved]


def backward(operands: Operands, saved: Sequence[Value], cotangents: Sequence[Value], reverse: bool) -> list[Value]:
    """The gradients of the sequence, the initial state and the weights."""
    xs, _, state, (W, U, *biases) = operands
    d_final, (units, width), is_lstm = jnp.stack(cotangents[1:]), U.shape, len(state) == 2
    shapes = [operands.gates_shape, (0,) if is_lstm else operands.gates_shape, d_final.shape, (4 * units,)]
    arrays = [_mask(operands), d_final, U, *saved[:3], cotangents[0]]
    d_xw, d_hu, d_initial, d_bias = library.call("recur_gradient", shapes, *arrays, reverse=reverse)
    d_xs = multiply(_rows(d_xw), Operand(W, (1, 0))).reshape(xs.shape)
    dW = multiply(_rows(xs, (1, 0)), _rows(d_xw))
    dU = multiply(_rows(saved[1], (1, 0)), _rows(d_xw if is_lstm else d_hu))
    return [d_xs, *d_initial, dW, dU, *[d_bias[:width], d_bias[width:]][: len(biases)]]


def _rows(sequence: Value, order: tuple[int, int] = (0, 1)) -> Operand:
    return Operand(sequence.reshape(-1, sequence.shape[-1]), order)


def _mask(operands: Operands) -> Value:
    return jnp.broadcast_to(True if operands.mask is None else operands.mask, operands.xs.shape[:2]).astype("float32")
