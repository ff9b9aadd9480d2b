"""The options of the costs for classes."""

from functools import partial

import numpy as np
import pytensor
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

from framework import Dataset, Sequential, Trainer, function
from framework.costs import cross_entropy, focal
from framework.layers import Dense
from framework.metrics import accuracy
from framework.optimizers import SGD
from tests.costs.test_functions import fed

Z = np.sin(np.arange(24.0)).reshape(6, 4) * 3
LABELS = np.array([0, 3, -100, 1, 1, 2])
COUNTED = LABELS >= 0
BY_CLASS = [1, 0.5, 4, 2]
# What torch.nn.functional.cross_entropy of PyTorch 2.13 gives for these logits and labels.
FROM_TORCH = [
    ({}, 2.5357447493150356),
    ({"label_smoothing": 0.1}, 2.525323933451586),
    ({"class_weights": BY_CLASS}, 2.502681855247927),
    ({"class_weights": BY_CLASS, "label_smoothing": 0.2}, 2.529606191800852),
]


def figure(result):
    values, weights = result if isinstance(result, tuple) else (result, result * 0 + 1)
    return function([], (values * weights).sum() / weights.sum())()


@pytest.mark.parametrize(("options", "expected"), FROM_TORCH)
def test_cross_entropy_equals_pytorchs(options, expected):
    cost = partial(cross_entropy, **options)
    results = [
        cost(fed(LABELS), fed(Z), ignore=-100),
        cost(fed(LABELS[:, None]), fed(Z), ignore=-100),
        cost(fed(LABELS.reshape(2, 3)), fed(Z.reshape(2, 3, 4)), weights=fed(np.ones(2)), ignore=-100),
        cost(fed(LABELS.reshape(2, 3)), fed(Z.reshape(2, 3, 4)), mask=fed(COUNTED.reshape(2, 3))),
        cost(fed(np.eye(4)[LABELS[COUNTED]]), fed(Z[COUNTED])),
    ]
    assert [figure(result) for result in results] == pytest.approx([expected] * 5, rel=1e-12)


def test_a_single_logit_takes_the_options_too():
    y, z = np.array([0, 1, 1, 7, 0, 0]), Z[:, :1]
    kept, p = y != 7, expit(Z[:, 0])
    expected = log_loss(y[kept], p[kept], sample_weight=np.where(y[kept], 3, 1))
    assert figure(cross_entropy(fed(y), fed(z), class_weights=[1, 3], ignore=7)) == pytest.approx(expected)
    assert figure(accuracy(fed(y), fed(z), ignore=7)) == pytest.approx(((p > 0.5) == y)[kept].mean())
    labels, p = (Z[::-1] > 0).astype(int), expit(Z)
    true = np.where(labels, p, 1 - p)
    assert figure(focal(fed(labels), fed(Z)[..., None])) == pytest.approx(-((1 - true) ** 2 * np.log(true)).mean())


@pytest.mark.parametrize(
    ("y", "units", "slope"),
    [
        ([0, 0, 0, 1, -1], 2, [-1, 1]),
        ([0, 0, 0, 1, -1], 1, [1]),
        (np.eye(2)[[0, 0, 0, 1]], 2, [-1, 1]),
        ([[0, 0], [0, 1]], 2, [-0.5, 0.5]),  # labels of two steps, which a one-hot row resembles
    ],
)
def test_a_rare_class_keeps_its_weight_in_batches_of_one(y, units, slope):
    x = np.zeros((2, 2, 1) if len(y) == 2 else (len(y), 1))
    model = Sequential([Dense(units, W=0.0)], dtype="float64")
    cost = partial(cross_entropy, class_weights=[1, 9], ignore=-1 if np.ndim(y) == 1 else None)
    Trainer(model, Dataset(x, y), cost=cost, optimizer=SGD(1e-6), batch_size=1, epochs=1).run()
    # Steps down the slope of the whole data's cost, in which the classes have the shares 1/4 and 3/4.
    np.testing.assert_allclose(model.layers[0].b.get_value(), 1e-6 * np.array(slope), rtol=1e-4)


def test_a_field_does_not_fill_an_option():
    data = Dataset({"x": np.eye(2), "y": [0, 0], "ignore": [1, 0], "label_smoothing": [0.5, 0.5]})
    trainer = Trainer(Sequential([Dense(2, W=np.eye(2))]), data, cost=cross_entropy, metrics=[accuracy])
    assert trainer.evaluate(data) == pytest.approx({"cost": np.log(1 + np.e) - 0.5, "accuracy": 0.5})


@pytest.mark.parametrize("gamma", [0, 0.5, 2])
def test_focal_has_a_finite_gradient_where_it_is_certain(gamma):
    z = fed(np.array([[200, 0], [-200, 0]], "float32"))
    grad = function([], pytensor.grad(focal(fed([0, 0]), z, gamma=gamma).sum(), z))()
    np.testing.assert_allclose(grad, [[0, 0], [-1, 1]], atol=1e-6)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: cross_entropy(fed(LABELS), fed(Z), label_smoothing=1.5), "at most 1"),
        (lambda: cross_entropy(fed(LABELS), fed(Z), class_weights=[1, 2]), "2 entries, but the model scores 4"),
        (lambda: cross_entropy(fed(LABELS), fed(Z), class_weights={0: 1}), "a list with a number for each class"),
        (lambda: cross_entropy(fed(LABELS), fed(Z), ignore=-1), "the label -100 in row 2"),
        (lambda: cross_entropy(fed(Z), fed(Z), ignore=0), "needs integer labels"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        figure(make())
