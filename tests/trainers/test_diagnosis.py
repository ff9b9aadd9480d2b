"""Where a NaN arose, printing from a step, and the learning-rate finder."""

import numpy as np
import pytensor.tensor as T
import pytest

from framework import Dataset, Layer, Model, Sequential, Trainer
from framework.costs import mse
from framework.layers import BatchNorm, Dense, Dropout
from framework.optimizers import SGD, Adam
from framework.schedules import linear
from framework.trainers import NotFiniteError, diagnosis

DATA = Dataset(np.array([[1.0, 2.0], [0.0, 0.0], [-1.0, -3.0]]), np.zeros(3))


class Trouble(Layer):
    def __init__(self, function):
        self.function = function

    def forward(self, x):
        return self.function(x)


def harmless(x):
    """NaN and infinity that never reach the cost."""
    return T.special.softmax(T.switch(T.arange(2) > 0, x, -np.inf), axis=-1) + T.switch(x > 50, T.log(-abs(x) - 1), x)


def logarithm(x):
    return T.log(x + 1)


def length(x):
    y = x * x
    return x + T.sqrt(y) + T.tanh(y)


def overflow(x):
    return T.exp(100 * x)


def masked_out(x):
    return T.sin(T.switch(x > 0, x, -np.inf))


def train(function, first=lambda x: x, **options):
    model = Sequential([Dense(2, W=1.0), Trouble(first), Trouble(function), Dense(1, W=1.0)])
    trainer = Trainer(model, DATA, **{"cost": mse, "epochs": 1, "progress": False} | options)
    return trainer.run()


@pytest.mark.parametrize(
    ("function", "first", "expected", "line"),
    [
        (
            logarithm,
            harmless,
            "forward, in the layer layers.2 (Trouble), where log1p gave nan for inputs of -4 to 4",
            "T.log(x + 1)",
        ),
        (overflow, T.abs, "forward, in the layer layers.2 (Trouble), where exp gave inf", "T.exp(100 * x)"),
        (masked_out, T.tanh, "forward, in the layer layers.2 (Trouble), where sin gave nan", "T.sin("),
        (length, T.tanh, "backward, in the layer layers.2 (Trouble), where the gradient of sqrt gave", "T.sqrt(y)"),
    ],
)
def test_the_layer_the_operation_and_the_line_are_named(function, first, expected, line):
    with pytest.raises(NotFiniteError) as caught:
        train(function, first)
    assert expected.lower() in caught.value.problem.lower()
    assert line in caught.value.problem and __file__ in caught.value.problem


def test_the_cost_and_the_optimizer_are_named():
    with pytest.raises(NotFiniteError, match=r"(?si)in the cost, where log gave .*T.log\(y_pred\)"):
        train(T.tanh, cost=lambda y, y_pred: T.log(y_pred))
    with pytest.raises(NotFiniteError, match="in the optimizer's update"):
        train(T.abs, optimizer=SGD(1e38))


def test_only_a_step_that_is_reported_is_run_again(monkeypatch):
    calls, explain = [], diagnosis.Replay.explain
    monkeypatch.setattr(diagnosis.Replay, "explain", lambda *args: calls.append(args) or explain(*args))
    with pytest.warns(UserWarning, match="layers.2"):
        train(logarithm, batch_size=1, epochs=3, skip_nonfinite=True, optimizer=SGD(1e-4))
    assert len(calls) == 1


class Talking(Model):
    def __init__(self):
        super().__init__(dtype="float64")
        self.out = Dense(1, W=1.0)

    def forward(self, x):
        y = self.out(x)
        self.print("y:", y[0, 0] + 1e-12)
        self.print("below zero", when=y.min() < 0)
        return y


def test_each_compiled_step_prints_in_order(capsys):
    trainer = Trainer(Talking(), DATA, cost=mse, optimizer=SGD(0), batch_size=1, epochs=2, shuffle=False)
    trainer.run()
    assert (
        capsys.readouterr().out.splitlines()
        == ["y: 3.000000000001", "y: 1e-12", "y: -3.999999999999", "below zero"] * 2
    )


def test_activations_are_each_layers_output():
    model, x = Sequential([Dense(3, "relu"), Sequential([Dense(2)])]), DATA["x"]
    found, (W, _, V, _) = model.activations(x, batch_size=2), (param.get_value() for param in model.build(x).params)
    assert list(found) == ["layers.0", "layers.1.layers.0", "layers.1"]
    np.testing.assert_allclose(found["layers.0"], np.maximum(x @ W, 0), rtol=1e-5)
    np.testing.assert_allclose(found["layers.1"], np.maximum(x @ W, 0) @ V, rtol=1e-5)


def test_the_finder_follows_gradient_descent_until_it_diverges(tmp_path):
    data = Dataset(np.full((4, 1), 2.0), np.zeros(4))
    trainer = Trainer(Sequential([Dense(1, bias=False, W=1.0)]), data, cost=mse, optimizer=SGD(0.3))
    curve = trainer.find_learning_rate(low=1e-3, high=1e3, steps=40)
    weights = np.cumprod([1, *(1 - 8 * np.array(curve.rates[:-1]))])
    np.testing.assert_allclose(curve.costs, 4 * weights**2, rtol=1e-3)
    assert curve.rates == np.geomspace(1e-3, 1e3, 40)[: len(curve.rates)].tolist() and len(curve.rates) < 40
    assert 0.01 < curve.suggestion < 0.25  # from 0.25 on, descent diverges
    assert curve.plot(tmp_path / "rates.png").axes[0].get_xscale() == "log" and (tmp_path / "rates.png").exists()


def test_the_finder_leaves_a_run_as_it_would_have_been():
    def run(look):
        model, optimizer = Sequential([Dense(4), BatchNorm(), Dropout(), Dense(1)]), Adam(linear(0.0, 0.1, 3))
        trainer = Trainer(model, DATA, cost=mse, optimizer=optimizer, progress=False)
        for trainer.epochs in (2, 4):
            if look:
                trainer.find_learning_rate(steps=10)
            trainer.run()
        return dict(trainer.history), [variable.get_value().tolist() for variable in model.named_variables().values()]

    assert run(look=True) == run(look=False)
