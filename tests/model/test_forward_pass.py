"""Costs and metrics on a batch, as the Trainer scores them."""

from functools import partial

import numpy as np
import pytensor.tensor as T
import pytest

from framework import Dataset, Model, Sequential, Trainer, costs, metrics
from framework.costs import mse
from framework.layers import Dense
from framework.model import ForwardPass

X = np.random.default_rng(0).normal(size=(12, 4)).astype("float32")
Y = X[:, 0]


def trainer(model=None, data=None, **options):
    model = model or Sequential([Dense(1, W=0.5)])
    return Trainer(model, data or Dataset(X, Y), **{"cost": mse, "epochs": 2, "progress": False} | options)


@pytest.mark.parametrize("y", [Y, Y[:, None]], ids=["flat", "column"])
@pytest.mark.parametrize(
    "cost", [mse, lambda y, p: (p - y) ** 2, lambda y, p: (p[:, 0] - y) ** 2, lambda y, p: (p - y[:, None]) ** 2]
)
def test_a_hand_written_cost_pairs_each_output_with_its_own_target(cost, y):
    score = trainer(data=Dataset(X, y), cost=cost).testing(X, y)["cost"]
    assert score == pytest.approx(np.mean((X.sum(axis=1) / 2 - Y) ** 2))


class Own(Model):
    def __init__(self, formula):
        self.out, self.formula = Dense(1, W=0.5), formula

    def costs(self, x, y):
        return {"error": self.formula(y, self.out(x))}


def test_rows_are_crossed_only_on_purpose():
    with pytest.raises(ValueError, match=r"'error' combines the shapes \(n, 1\) with \(n,\)"):
        trainer(Own(lambda y, p: ((p - y) ** 2).mean()), cost=None).setup()
    pairs = Own(lambda y, p: abs(p - T.broadcast_to(y, (y.size, y.size))) * T.eq(y[:, None] > 0, y > 0))
    expected = abs(X.sum(axis=1, keepdims=True) / 2 - Y) * ((Y[:, None] > 0) == (Y > 0))
    assert trainer(pairs, cost=None).testing(X, Y)["cost"] == pytest.approx(expected.mean())


def test_an_edit_of_cost_weights_takes_effect():
    one = trainer(Own(mse), cost=None)
    before = one.testing(X, Y)["cost"]
    one.model.cost_weights["error"] = 3
    assert one.testing(X, Y)["cost"] == pytest.approx(3 * before)
    assert not Own(mse).cost_weights


def test_a_target_for_each_step_meets_that_step():
    x, y = X.reshape(3, 4, 4), Y.reshape(3, 4)
    score = trainer(data=Dataset(x, y), cost=lambda y, p: abs(p - y).mean(axis=-1)).testing(x, y)["cost"]
    assert score == pytest.approx(abs(x.sum(axis=-1) / 2 - y).mean())


@pytest.mark.parametrize("field", ["sample_weight", "attention_mask"])
def test_a_misnamed_field_is_refused_unless_something_reads_it(field):
    data = Dataset({"x": X, "y": Y, field: abs(Y)})
    with pytest.raises(ValueError, match=f"{field}.*no effect"):
        trainer(data=data).setup()


def test_a_field_fills_the_argument_of_ones_own_cost_but_no_option_of_a_built_in_one():
    def shifted(y, y_pred, q=0.0):
        return y_pred[:, 0] + q

    data = Dataset({"x": X, "y": Y, "q": np.full(12, 100, "float32")})
    figures = trainer(data=data, cost=costs.quantile, metrics=[shifted]).evaluate(data)
    assert figures["cost"] == pytest.approx(abs(X.sum(axis=1) / 2 - Y).mean() / 2)
    assert figures["shifted"] == pytest.approx(X.sum(axis=1).mean() / 2 + 100)


def test_a_metric_says_whether_it_should_rise():
    def silent_accuracy(y, y_pred):
        return y_pred[:, 0]

    def margin(y, y_pred):
        return y_pred[:, 0]

    margin.higher_is_better = True
    rising = [metrics.accuracy, metrics.top_k_accuracy(1), metrics.f1.for_class(0), metrics.auc, margin]
    falling = [metrics.error_rate, partial(costs.focal, gamma=1)]
    scorers = {"cost": costs.cross_entropy, "metrics": [*rising, *falling, silent_accuracy]}
    forward = ForwardPass(Sequential([Dense(2)]), Dataset(X, Y > 0).fields, {}, training=False, **scorers)
    assert [figure.higher_is_better for figure in forward.figures.values()] == [False, *[True] * 5, False, False, None]
