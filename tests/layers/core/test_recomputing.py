"""A recomputed block trains as it did, in less memory."""

import numpy as np
import pytensor.tensor as T
import pytest

from framework import Dataset, Layer, Model, Sequential, Trainer
from framework import layers as L
from framework.costs import mse
from framework.engine.programs import store
from framework.layers import recomputed
from framework.optimizers import LBFGS, SGD

RNG = np.random.default_rng(0)


class Gate(Layer):
    """Two outputs, of which one feeds the other; a value that leaks out; a weight that is also used outside."""

    def __init__(self):
        self.norm, self.drop = L.BatchNorm(), L.Dropout(0.3)

    def build(self, x, W):
        self.scale = self.add_param(x.type.shape[-1], 0.5)

    def forward(self, x, W):
        self.hidden = self.drop(T.tanh(self.norm(x) * self.scale))
        first = self.hidden + self.rng.normal(x.shape)
        return first, first @ W, T.argmax(first, axis=1)


class Tangled(Model):
    def __init__(self, wrap):
        super().__init__(seed=3)
        self.first, self.gate = L.Dense(5), wrap(Gate())
        self.deep = wrap(Sequential([wrap(L.Dense(5, "gelu")), L.LayerNorm(), wrap(L.Dense(5, W=L.tied(self.first)))]))

    def forward(self, x):
        a, b, chosen = self.gate(self.first(x), self.first.W)
        return self.deep(self.deep(a)) * b + self.gate.hidden + 0.1 * chosen[:, None]


def masked(wrap):
    strided = wrap(Sequential([L.Conv1D(4, 2, stride=2), L.GaussianNoise(0.1)]))
    attending = wrap(L.Residual([L.LayerNorm(), L.MultiHeadAttention(2, causal=True)]))
    return Sequential([strided, attending, wrap(L.GRU(5))])


def trained(model, fields, optimizer):
    history = Trainer(model, Dataset(fields), cost=mse, optimizer=optimizer, epochs=3, progress=False).run()
    return history["train_cost"], {path: one.get_value() for path, one in model.named_variables().items()}


ROWS = {"x": RNG.normal(size=(12, 5)), "y": RNG.normal(size=(12, 5))}
SEQUENCES = {"x": RNG.normal(size=(12, 8, 3)), "y": ROWS["y"], "mask": np.arange(8) < RNG.integers(2, 9, (12, 1))}


@pytest.mark.parametrize(
    ("make", "fields", "optimizer"),
    [
        (Tangled, ROWS, lambda: SGD(0.05)),
        (masked, SEQUENCES, lambda: SGD(0.3)),
        (lambda wrap: Sequential([wrap(L.Dense(4, "tanh")), L.Dense(5)]), ROWS, LBFGS),
    ],
)
def test_the_weights_the_noise_and_the_updates_are_the_same(make, fields, optimizer):
    (costs, values), (again, values_again) = (
        trained(make(wrap), fields, optimizer()) for wrap in (lambda x: x, recomputed)
    )
    assert again == pytest.approx(costs, rel=1e-4) and list(values) == list(values_again)
    for path, value in values.items():
        np.testing.assert_allclose(values_again[path], value, atol=2e-5, err_msg=path)


def test_a_step_takes_less_memory_from_the_moment_of_the_call():
    blocks = [L.Residual([L.Dense(128, "tanh"), L.Dense(128, "tanh"), L.Dense(8)]) for _ in range(6)]
    x = RNG.normal(size=(1024, 8)).astype("float32")
    trainer = Trainer(Sequential(blocks), Dataset(x, x), cost=mse, optimizer=SGD(0.01))

    def bytes_of_a_step(on):
        for block in blocks:
            recomputed(block, on)
        trainer.training(x, x)
        return next(reversed(store.entries.values())).program().executable.memory_analysis().temp_size_in_bytes

    assert bytes_of_a_step(True) < 0.45 * bytes_of_a_step(False)


def test_only_a_layer_can_be_recomputed():
    with pytest.raises(TypeError, match="Sequential"):
        recomputed([L.Dense(2)])
