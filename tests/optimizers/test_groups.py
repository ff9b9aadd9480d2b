"""Several optimizers in one step."""

import numpy as np
import pytest

from framework import Dataset, Sequential, Trainer
from framework.costs import mse
from framework.layers import Dense
from framework.optimizers import LBFGS, SGD
from framework.schedules import linear
from framework.trainers import ReduceOnPlateau

rng = np.random.default_rng(0)
X, Y, FIRST, SECOND = (rng.normal(size=shape) for shape in [(8, 3), (8, 2), (3, 4), (4, 2)])


def net():
    return Sequential([Dense(4, W=FIRST, bias=False), Dense(2, W=SECOND)])


def trainer(model, optimizer, **options):
    return Trainer(model, Dataset(X, Y), cost=mse, optimizer=optimizer, **{"epochs": 3} | options)


def test_each_param_follows_its_first_match_from_the_same_gradient():
    model = net()
    optimizer = {r"1\.W": SGD(0.02, momentum=0.5), model.layers[0]: SGD(linear(0.03, 0.01, 2)), ".*": SGD(0.1)}
    plateau = ReduceOnPlateau(monitor="train_cost", patience=1, factor=0.5, min_delta=1e9)
    history = trainer(model, optimizer, callbacks=[plateau]).run()

    first, second, b, u = FIRST, SECOND, np.zeros(2), 0
    for scheduled, scale in [(0.03, 1), (0.02, 1), (0.01, 0.5)]:
        slope = 2 * (X @ first @ second + b - Y) / Y.size
        u = 0.5 * u + (X @ first).T @ slope
        first = first - scale * scheduled * X.T @ slope @ second.T
        second, b = second - scale * 0.02 * u, b - scale * 0.1 * slope.sum(0)
    for param, expected in zip(model.params, [first, second, b], strict=True):
        np.testing.assert_allclose(param.get_value(), expected, atol=1e-6)
    assert history["learning_rate_2"] == pytest.approx([0.1, 0.1, 0.05])


def test_a_trainer_shows_the_keys_in_the_order_that_they_match_in():
    assert "optimizer={'W': SGD(0.5), '.*': SGD(0.25)}" in repr(trainer(net(), {"W": SGD(0.5), ".*": SGD(0.25)}))


def test_an_optimizer_waits_while_its_params_are_frozen(tmp_path):
    model, body, head = net().freeze("layers.0"), SGD(0.01, momentum=0.5, average=0.5), SGD(0.01)
    run = trainer(model, {"layers.0": body, "layers.1": head}, checkpoint=tmp_path)
    run.run()
    np.testing.assert_allclose(model.layers[0].W.get_value(), FIRST, rtol=1e-6)
    model.unfreeze()
    run.epochs = 5
    run.run()
    assert [one.named_state()["steps"].get_value() for one in (body, head)] == [2, 5]


@pytest.mark.parametrize(
    ("optimizer", "message"),
    [
        ({"W": SGD()}, r"no key matches layers\.1\.b"),
        ({".*": SGD(), "W": SGD()}, "'W' gets no param, since earlier keys"),
        ({"head": SGD(), ".*": SGD()}, "'head' picks no param"),
        ({"W": LBFGS(), ".*": SGD()}, "cannot share a step"),
        ({".*": 0.1}, r"optimizer\['\.\*'\] must be an object"),
        ({}, "or a dict of them"),
    ],
)
def test_a_dict_that_does_not_share_out_the_params_is_refused(optimizer, message):
    with pytest.raises((TypeError, ValueError), match=message):
        trainer(net(), optimizer).setup()
