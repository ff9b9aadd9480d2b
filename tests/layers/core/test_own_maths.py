"""What a user's `forward` would get wrong in silence: padding that it lets in, and noise that is drawn only once."""

import random

import numpy as np
import pytensor.tensor as T
import pytest

from framework import Dataset, Model, Sequential, Trainer
from framework import layers as L
from framework.costs import cross_entropy, mse

X = np.random.default_rng(0).normal(size=(2, 4, 3)).astype("float32")
MASK = (np.arange(4) < np.array([[4], [1]])).astype("float32")
GENERATOR = np.random.default_rng(0)


class Own(Model):
    def __init__(self, maths):
        super().__init__()
        self.dense, self.maths = L.Dense(3, W=np.eye(3)), maths

    def forward(self, x, mask=None):
        return self.maths(self.dense(x), mask)


def cleared(h, mask):
    return h * mask[:, :, None]


def scaled_again(h, mask):
    shares = cleared(T.special.softmax(h, axis=1), mask)
    return (h * shares).sum(axis=1) / shares.sum(axis=1)


@pytest.mark.parametrize(
    ("maths", "cause"),
    [
        (lambda h, mask: h / h.shape[1], "padded length"),
        (lambda h, mask: h.mean(axis=1), "padded length"),
        (lambda h, mask: cleared(h, mask).mean(axis=1), "padded length"),
        (lambda h, mask: h.sum(axis=1), "a sum over the steps"),
        (lambda h, mask: h.max(axis=1), "a maximum over the steps"),
        (lambda h, mask: T.special.softmax(h, axis=1), "a softmax over the steps"),
    ],
)
def test_padding_that_reaches_a_result_is_refused(maths, cause):
    model = Own(maths)
    np.testing.assert_allclose(
        model.predict(X, mask=np.ones_like(MASK)), maths(T.as_tensor(X), T.ones((2, 4))).eval(), 1e-5
    )
    with pytest.raises(ValueError, match=f"Own.*{cause}"):
        model.predict(X, mask=MASK)


@pytest.mark.parametrize(
    "maths",
    [
        lambda h, mask: cleared(h, mask).sum(axis=1) / mask.sum(axis=1, keepdims=True),
        lambda h, mask: cleared(h, mask).mean(axis=1) / mask.mean(axis=1, keepdims=True),
        lambda h, mask: h.mean(axis=1) * h.shape[1],
        lambda h, mask: h.sum(axis=1),
        lambda h, mask: abs(h).max(axis=1),
        lambda h, mask: h[:, 0] / h.shape[2] + h.mean(axis=2)[:, :1],
        scaled_again,
    ],
)
def test_padding_that_changes_nothing_is_taken(maths):
    padded = Own(maths).predict(cleared(X, MASK), mask=MASK)
    np.testing.assert_allclose(padded[1:], maths(T.as_tensor(X[1:, :1]), T.ones((1, 1))).eval(), 1e-5)


def test_a_step_is_checked_too_even_if_its_cost_goes_back_to_the_logits():
    def train(maths, x):
        data = Dataset({"x": x, "y": [0, 1], "mask": MASK, "weights": [1.0, 2.0]})
        return Trainer(Own(maths), data, cost=cross_entropy, epochs=1, progress=False).run()

    assert np.isfinite(train(lambda h, mask: h.sum(axis=1), cleared(X, MASK))["train_cost"]).all()
    with pytest.raises(ValueError, match="a sum over the steps"):
        train(lambda h, mask: h.sum(axis=1), X)
    with pytest.raises(ValueError, match="a sum over the steps"):
        train(lambda h, mask: T.special.softmax(h.sum(axis=1), axis=-1), X)


def test_a_lambda_is_named_for_what_it_does_to_the_steps():
    with pytest.raises(ValueError, match=r"layers.0 \(Lambda\) divides by the padded length"):
        Sequential([L.Lambda(lambda x, mask: cleared(x, mask).mean(axis=1))]).predict(X, mask=MASK)
    with pytest.raises(ValueError, match=r"layers.0 \(Lambda\) changes the number of steps"):
        Sequential([L.Lambda(lambda x: x[:, ::2]), L.Dense(2), L.GRU(3)]).predict(X, mask=MASK)


@pytest.mark.parametrize(
    "draw",
    [
        lambda: np.random.normal(size=3),
        lambda: GENERATOR.integers(2),
        lambda: np.random.default_rng().normal(),
        lambda: random.gauss(0, 1),
    ],
)
def test_noise_that_would_be_compiled_in_is_refused(draw):
    with pytest.raises(ValueError, match=r"Own.forward builds another graph.*self.rng"):
        Own(lambda h, mask: h + draw()).predict(X)

    def noisy(y, y_pred):
        return mse(y + draw(), y_pred)

    with pytest.raises(ValueError, match="noisy builds another graph"):
        Trainer(Sequential([L.Dense(3)]), Dataset(X, X), cost=noisy, epochs=1, progress=False).run()


def test_an_array_that_is_drawn_once_or_from_a_fixed_seed_is_taken():
    kept = []

    def maths(h, mask):
        if not kept:
            kept.append(GENERATOR.normal(size=3))
        return h + kept[0] + np.random.default_rng(1).normal()

    found = Own(maths).predict(X)
    np.testing.assert_allclose(found, X + kept[0] + np.random.default_rng(1).normal(), atol=1e-5)


def test_a_length_that_strides_cut_down_is_not_taken_for_known():
    """Both of the usual trial lengths come to 1 here."""
    model = Sequential([L.Conv1D(2, 1, stride=8), L.Conv1D(2, 1, stride=8), L.GlobalAveragePool()])
    batches = [{"x": np.ones((2, length, 3), "float32"), "y": np.ones((2, 2), "float32")} for length in (30, 200)]
    data = Dataset.from_stream(lambda: batches, varying=["x"])
    Trainer(model, data, cost=mse, epochs=1, progress=False).run()
    np.testing.assert_allclose(*(model.predict(batch["x"]) for batch in batches), atol=1e-6)


def test_a_product_on_each_step_is_taken_with_padding_after_a_layer_that_lost_the_length():
    class Product(L.Layer):
        def forward(self, x):
            return T.dot(x, np.ones((3, 2), "float32"))

    model = Sequential([L.Maxout(3), Product(), L.GlobalAveragePool()])
    trainer = Trainer(model, Dataset({"x": X, "mask": MASK, "y": np.zeros((2, 2))}), cost=mse)
    cost = trainer.evaluate(trainer.train)["cost"]
    alone = [model.predict(X[:1], mask=None), model.predict(X[1:, :1], mask=None)]
    assert cost == pytest.approx(np.square(alone).mean(), rel=1e-4)
