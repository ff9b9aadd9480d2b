"""Muon against a reference that applies the iteration's polynomial to the singular values themselves."""

import numpy as np
import pytensor
import pytest

from framework import Dataset, Layer, Sequential, Trainer, function
from framework.costs import mse
from framework.layers import Conv1D, Dense, Embedding, Flatten, MemberDense
from framework.optimizers import Muon
from tests.effort import if_thorough

RATE, DECAY = 0.05, 0.1
# The shape, the stacked axes, and the same as (stack, rows, columns) if it holds matrices.
PARAMS = [
    ((5, 3), 0, (1, 5, 3)),
    ((3, 7), 0, (1, 3, 7)),
    ((2, 3, 4), 0, (1, 6, 4)),
    ((2, 3, 4), 1, (2, 3, 4)),
    ((6, 4), 1, None),
    ((6, 1), 0, None),
    ((4,), 0, None),
    ((), 0, None),
]


def orthogonalized(matrix):
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    values = values / (np.linalg.norm(values) + 1e-8)
    for _ in range(5):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    return (left * values) @ right


def reference(w, grads, as_matrices, nesterov):
    m = v = 0
    for t, g in enumerate(grads, 1):
        if as_matrices:
            m = 0.95 * m + g
            stack = (g + 0.95 * m if nesterov else m).reshape(as_matrices)
            direction = np.reshape([orthogonalized(one) for one in stack], w.shape) * max(as_matrices[1:]) ** 0.5 / 5
        else:
            m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
            direction = m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
        w = w - RATE * (direction + DECAY * w)
    return w


@pytest.mark.parametrize("setting", [("float32", True, 2e-6), *if_thorough(("float64", False, 1e-12))])
def test_steps_follow_the_formula(setting):
    dtype, nesterov, tolerance = setting
    rng, layer = np.random.default_rng(0), Layer()
    starts = [rng.normal(size=shape).astype(dtype) for shape, _, _ in PARAMS]
    params = [
        layer.add_param(shape, pytensor.shared(start), stacked=stacked)
        for start, (shape, stacked, _) in zip(starts, PARAMS, strict=True)
    ]
    inputs = [param.type() for param in params]
    optimizer = Muon(RATE, nesterov=nesterov, weight_decay=DECAY)
    step = function(inputs, updates=optimizer.updates(params, inputs))
    grads = [rng.normal(size=(4, *start.shape)).astype(dtype) for start in starts]
    grads[0][0] = 0  # which has no direction
    grads[3][:, 0] *= 1000  # one member of a stack must not drown the other

    for _ in range(2):
        for batch in zip(*grads, strict=True):
            step(*batch)
        for param, start, own, (_, _, as_matrices) in zip(params, starts, grads, PARAMS, strict=True):
            expected = reference(start.astype(float), own.astype(float), as_matrices, nesterov)
            np.testing.assert_allclose(param.get_value(), expected, atol=tolerance)
            param.set_value(start)
        optimizer.reset()


def test_in_a_whole_model_tables_and_biases_get_adamw():
    layers = [Embedding(9, 4), Conv1D(4, 2), Flatten(), MemberDense(3, 2, shared=True), MemberDense(3, 2)]
    model = Sequential([*layers, Flatten(), Dense(2)])
    tokens = np.random.default_rng(0).integers(8, size=(32, 3))
    optimizer = Muon(0.03, rows_only=True)
    trainer = Trainer(model, Dataset(tokens, tokens[:, :2] / 8), cost=mse, optimizer=optimizer, epochs=40)
    trainer.setup()
    unread = model.layers[0].W.get_value()[8]
    costs = trainer.run()["train_cost"]
    assert costs[-1] < costs[0] / 20
    assert {name for name in optimizer.named_state() if name.endswith(".u")} == {f"layers.{i}.W.u" for i in "1346"}
    np.testing.assert_array_equal(model.layers[0].W.get_value()[8], unread)


def test_rows_only_on_a_table_that_is_taken_for_a_matrix_names_the_remedy():
    table = Layer().add_param((4, 3))
    with pytest.raises(ValueError, match="stacked=1"):
        function([], updates=Muon(rows_only=True).updates([table], [pytensor.grad(table[[0, 2]].sum(), table)]))


def test_more_stacked_axes_than_there_are_is_refused():
    with pytest.raises(ValueError, match=r"stacked=3 is more axes than the shape \(2, 3\)"):
        Layer().add_param((2, 3), stacked=3)
