"""The options whose right result depends on the Trainer too."""

import numpy as np
import pytest

from framework import Dataset, Layer, Sequential, Trainer
from framework.costs import mse
from framework.layers import Dense
from framework.optimizers import SGD
from framework.schedules import linear

rng = np.random.default_rng(0)
X, Y = rng.normal(size=(7, 3)), rng.normal(size=7)


class Ramp(Layer):
    schedule = linear(0.5, 1.0, 4)

    def build(self, x):
        self.steps = self.add_state((), init=0, dtype="int64")
        self.weight = self.add_state((), init=self.schedule(0))

    def forward(self, x):
        if self.training:
            self.updates += self.schedule.updates(self.weight, self.steps)
        return self.weight * x


def gradient(w, x=X):
    return 2 * x.T @ (x @ w - Y) / len(x)


def test_accumulation_over_a_short_batch_with_a_penalty_on_an_unbuilt_layer_and_averaging():
    layer = Dense(1, bias=False, W=1.0)
    optimizer = SGD(0.1, accumulate=2, l2={layer: 0.5}, average=1)
    data = Dataset(X, Y)
    trainer = Trainer(Sequential([layer]), data, cost=mse, optimizer=optimizer, batch_size=5, epochs=3, progress=False)
    trainer.run()
    path = [np.ones(3)]
    for _ in range(3):
        path.append(path[-1] - 0.1 * (gradient(path[-1]) + path[-1]))
    assert trainer.evaluate(data)["cost"] == pytest.approx(((X @ np.mean(path[1:], axis=0) - Y) ** 2).mean(), rel=1e-5)
    np.testing.assert_allclose(layer.W.get_value()[:, 0], np.mean(path[1:], axis=0), rtol=1e-5)


def test_schedules_drive_the_rate_and_a_layers_scalar():
    layer = Dense(1, bias=False, W=1.0)
    optimizer = SGD(linear(0.2, 0.0, 4))
    Trainer(Sequential([Ramp(), layer]), Dataset(X, Y), cost=mse, optimizer=optimizer, epochs=3, progress=False).run()
    w = np.ones(3)
    for rate, weight in [(0.2, 0.5), (0.15, 0.625), (0.1, 0.75)]:
        w = w - rate * gradient(w, weight * X)
    np.testing.assert_allclose(layer.W.get_value()[:, 0], w, rtol=1e-5)
