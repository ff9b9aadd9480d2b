"""One step of an LSTM and of a GRU. The order of the gates is PyTorch's, and is fixed: saved weights depend on it."""

from collections.abc import Sequence

import pytensor.tensor as T

from framework.engine.types import Tensor


def _gates(z: Tensor, count: int, units: int) -> list[Tensor]:
    # The gradient of a split is one concatenation, where that of slices is a sum of padded arrays.
    return [T.specify_shape(gate, (None, units)) for gate in T.split(z, [units] * count, n_splits=count, axis=1)]


def lstm_step(x: Tensor, state: Sequence[Tensor], weights: Sequence[Tensor]) -> tuple[Tensor, tuple[Tensor, ...]]:
    (h, c), (W, U, b) = state, weights
    i, f, g, o = _gates(T.dot(x, W) + T.dot(h, U) + b, 4, h.type.shape[1])
    c = T.sigmoid(f) * c + T.sigmoid(i) * T.tanh(g)
    h = T.sigmoid(o) * T.tanh(c)
    return h, (h, c)


def gru_step(x: Tensor, state: Sequence[Tensor], weights: Sequence[Tensor]) -> tuple[Tensor, tuple[Tensor, ...]]:
    (h,), (W, U, b, b_hidden) = state, weights
    x_r, x_z, x_n = _gates(T.dot(x, W) + b, 3, h.type.shape[1])
    h_r, h_z, h_n = _gates(T.dot(h, U), 3, h.type.shape[1])
    candidate = T.tanh(x_n + T.sigmoid(x_r + h_r) * (h_n + b_hidden))
    h = candidate + T.sigmoid(x_z + h_z) * (h - candidate)
    return h, (h,)


STEPS = {"lstm": lstm_step, "gru": gru_step}
GATES = {"lstm": 4, "gru": 3}
