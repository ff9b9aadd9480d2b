"""ScheduleFreeAdamW against the paper's three sequences, each kept in full."""

import numpy as np
import pytensor
import pytest

from framework import Dataset, Sequential, Trainer, function
from framework.costs import mse
from framework.layers import Dense
from framework.optimizers import ScheduleFreeAdamW
from framework.schedules import linear

rng = np.random.default_rng(0)
X, Y, START = rng.normal(size=(8, 3)), rng.normal(size=(8, 2)), rng.normal(size=(3, 2))


def reference(rates, decay=0.0):
    """The last x and y, on the mean squared error of X @ w."""
    x = y = z = START
    v, weights = 0, []
    for t, rate in enumerate(rates, 1):
        g = 2 * X.T @ (X @ y - Y) / Y.size
        v = 0.999 * v + 0.001 * g**2
        z = z - rate * (g / (np.sqrt(v / (1 - 0.999**t)) + 1e-8) + decay * y)
        weights.append(max(rates[:t]) ** 2)
        share = weights[-1] / sum(weights) if sum(weights) else 0
        x = (1 - share) * x + share * z
        y = 0.9 * x + 0.1 * z
    return x, y


def test_steps_follow_the_paper_through_a_warm_up_and_a_cut_in_the_rate():
    w = pytensor.shared(np.zeros((3, 2)))
    optimizer = ScheduleFreeAdamW(linear(0, 0.1, 2), weight_decay=0.2)
    step = function([], updates=optimizer.updates([w], pytensor.grad(((X @ w - Y) ** 2).mean(), [w])))
    x, y = reference([0, 0.05, 0.1, 0.1, 0.025, 0.025, 0.025], decay=0.2)
    for _ in range(2):
        w.set_value(START)
        for index in range(7):
            optimizer.rate_scale = 1 if index < 4 else 0.25
            step()
        with optimizer.averaged():
            np.testing.assert_allclose(w.get_value(), x, atol=1e-12)
        np.testing.assert_allclose(w.get_value(), y, atol=1e-12)
        optimizer.reset()


def test_a_trainer_scores_and_leaves_the_mean_and_goes_on_from_the_live_weights():
    model, data = Sequential([Dense(2, bias=False, W=START)]), Dataset(X, Y)
    trainer = Trainer(model, data, valid=data, cost=mse, optimizer=ScheduleFreeAdamW(0.1))
    for trainer.epochs in (5, 30):
        history = trainer.run()
        x, _ = reference([0.1] * trainer.epochs)
        np.testing.assert_allclose(model.layers[0].W.get_value(), x, atol=2e-5)
        assert history["valid_cost"][-1] == pytest.approx(((X @ x - Y) ** 2).mean(), rel=1e-4)


@pytest.mark.parametrize("option", ["average", "max_norm", "rows_only"])
def test_options_that_cannot_hold_are_refused(option):
    with pytest.raises(ValueError, match=f"{option}= cannot apply"):
        ScheduleFreeAdamW(**{option: 1})
