"""Costs, metrics and layers that were written without a mask or weights follow them, or are refused."""

import numpy as np
import pytensor.tensor as T
import pytest

from framework import Dataset, Model, Sequential, Trainer
from framework import layers as L
from framework.costs import cross_entropy, mse
from framework.metrics import EpochMetric
from framework.optimizers import SGD

RNG = np.random.default_rng(0)
WEIGHTS = np.array([2, 0, 1, 3, 1], "float32")
LENGTHS = np.array([4, 3, 1, 2, 4])
MASK = np.arange(4) < LENGTHS[:, None]
P, Y = RNG.normal(size=(2, 5, 4, 3)).astype("float32")


def figures(data, *metrics, cost=mse, model=None):
    model = model or Sequential([L.Dense(3, W=np.eye(3))])
    return Trainer(model, data, cost=cost, metrics=metrics, progress=False).evaluate(data)


def named(formulas):
    for name, formula in formulas.items():
        formula.__name__ = name
    return formulas.values()


def correlation(y, p):
    y, p = y - y.mean(axis=0), p - p.mean(axis=0)
    return ((y * p).sum(axis=0) / T.sqrt((y * y).sum(axis=0) * (p * p).sum(axis=0))).mean()


OVER_ROWS = {
    "per entry": lambda y, p: abs(y - p),
    "mean": lambda y, p: abs(y - p).mean(),
    "sum": lambda y, p: abs(y - p).sum() / 7,
    "by the size": lambda y, p: abs(y - p).sum() / y.size,
    "by the inverse": lambda y, p: abs(y - p).sum() * (1 / y.shape[0]),
    "root": lambda y, p: T.sqrt(T.square(y - p).mean()),
    "variance": lambda y, p: (y - p).var(axis=0, ddof=1).mean(),
    "worst": lambda y, p: abs(y - p).max() + p.min(),
    "share": lambda y, p: T.eq(y > 0, p > 0).mean() + T.sum(p > 0) / p.shape[0],
    "flat": lambda y, p: abs(y - p).ravel(),
    "correlation": correlation,
    "product": lambda y, p: T.dot(y.T, p).sum() / y.shape[0],
    "picked": lambda y, p: -T.log(T.special.softmax(p, axis=-1))[T.arange(y.shape[0]), y.argmax(axis=1)].mean(),
    "log of a sum": lambda y, p: T.logsumexp(p[:, 0]),
    "with own weights": lambda y, p: (abs(y - p).mean(axis=1), abs(y[:, 0])),
    "built in": lambda y, p: cross_entropy(T.special.softmax(y, axis=-1), p) + mse(y, p),
}


class Rmse(EpochMetric):
    def sums(self, y, y_pred):
        return {"squares": T.square(y_pred - y).sum(), "count": y.size}

    def finish(self, sums):
        return float(np.sqrt(sums["squares"] / sums["count"]))


def test_a_weight_is_a_number_of_repeats():
    x, y = P[:, 0], np.where(WEIGHTS[:, None] == 0, np.nan, Y[:, 0])
    repeats = np.repeat(np.arange(5), WEIGHTS.astype(int))
    metrics = [*named(OVER_ROWS), Rmse()]
    weighted = figures(Dataset({"x": x, "y": y, "weights": WEIGHTS}), *metrics)
    assert weighted == pytest.approx(figures(Dataset(x[repeats], y[repeats]), *metrics), rel=1e-4)


ERRORS = abs(Y - P).astype("float64")
ROWS = [
    errors[:length] for errors, length, weight in zip(ERRORS, LENGTHS, WEIGHTS, strict=True) for _ in range(int(weight))
]
STEPS = np.concatenate(ROWS)
OVER_STEPS = {
    "per step": (lambda y, p: abs(y - p).mean(axis=-1), STEPS.mean()),
    "mean": (lambda y, p: abs(y - p).mean(), STEPS.mean()),
    "by each size": (lambda y, p: abs(y - p).sum() / y.shape[0] / y.shape[1], STEPS.sum(axis=1).mean()),
    "flat": (lambda y, p: abs(y - p).reshape((-1, 3)).max(axis=1), STEPS.max(axis=1).mean()),
    "picked": (
        lambda y, p: abs(y - p).reshape((-1, 3))[T.arange(y.shape[0] * y.shape[1]), 1].mean(),
        STEPS[:, 1].mean(),
    ),
    "time first": (lambda y, p: abs(y - p).swapaxes(0, 1), STEPS.mean()),
    "mean of each row": (lambda y, p: abs(y - p).mean(axis=(1, 2)), np.mean([row.mean() for row in ROWS])),
    "sum of each row": (lambda y, p: abs(y - p).sum(axis=1).mean(), np.mean([row.sum(axis=0) for row in ROWS])),
    "spread of each row": (lambda y, p: abs(y - p).std(axis=1), np.mean([row.std(axis=0) for row in ROWS])),
    "worst of each row": (lambda y, p: abs(y - p).max(axis=1), np.mean([row.max(axis=0) for row in ROWS])),
    "softmax over steps": (
        lambda y, p: T.special.softmax(abs(y - p), axis=1).max(axis=1),
        np.mean([(np.exp(row) / np.exp(row).sum(axis=0)).max(axis=0) for row in ROWS]),
    ),
}


@pytest.mark.parametrize("order", [1, -1], ids=["padded at the end", "padded at the start"])
def test_padding_is_left_out(order):
    y = np.where(MASK[..., None], Y, np.nan)
    data = Dataset({"x": P[:, ::order], "y": y[:, ::order], "mask": MASK[:, ::order], "weights": WEIGHTS})
    found = figures(data, *named({name: formula for name, (formula, _) in OVER_STEPS.items()}), Rmse())
    expected = {name: value for name, (_, value) in OVER_STEPS.items()}
    expected |= {"cost": np.mean(STEPS**2), "rmse": np.sqrt(np.mean(STEPS**2))}
    assert found == pytest.approx(expected, rel=1e-4)


class Median(EpochMetric):
    gathers = True

    def sums(self, y, y_pred):
        return {"errors": abs(y - y_pred)}

    def finish(self, sums):
        return float(np.median(sums["errors"]))


@pytest.mark.parametrize(
    "metric", [Median(), lambda y, p: T.sort(p, axis=0)[0], lambda y, p: T.cumsum(p, axis=0), lambda y, p: p @ p.T]
)
def test_rows_that_meet_in_another_way_cannot_have_weights(metric):
    with pytest.raises(ValueError, match="argument named weights"):
        figures(Dataset({"x": P[:, 0], "y": Y[:, 0], "weights": WEIGHTS}), metric)


@pytest.mark.parametrize("metric", [Median(), lambda y, p: abs(p[:, 1:] - p[:, :-1]), lambda y, p: p[:, -1]])
def test_steps_that_meet_in_another_way_cannot_have_padding(metric):
    figures(Dataset({"x": P, "y": Y, "mask": np.ones_like(MASK)}), metric)
    with pytest.raises(ValueError, match=r"padding.*mask"):
        figures(Dataset({"x": P, "y": Y, "mask": MASK}), metric)


class Unmasked(Model):
    def __init__(self, layer, formula=lambda layer, x: layer(x)):
        super().__init__()
        self.layer, self.formula, self.out = layer, formula, L.Dense(3)

    def forward(self, x):
        return self.out(self.formula(self.layer, x))


@pytest.mark.parametrize(
    ("model", "y", "order"),
    [
        (Unmasked(L.GRU(2)), Y[:, 0], 1),
        (Unmasked(L.Bidirectional(L.RNN(2, return_sequences=True))), Y, 1),
        (Unmasked(L.RNN(2, return_sequences=True)), Y, -1),
        (Unmasked(L.Dense(2, "relu"), lambda layer, x: layer(x).mean(axis=1)), Y[:, 0], 1),
    ],
)
def test_a_model_that_takes_no_mask_may_not_read_padding(model, y, order):
    with pytest.raises(ValueError, match="read the padding"):
        figures(Dataset({"x": P, "y": y, "mask": MASK[:, ::order]}), model=model)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (Unmasked(L.RNN(2, return_sequences=True)), Y),
        (Unmasked(L.RNN(2), lambda layer, x: layer(x, T.neq(x[..., 0], 0))), Y[:, 0]),
    ],
)
def test_a_model_that_is_causal_or_finds_the_padding_itself_needs_no_mask(model, y):
    def padded(x):
        return np.pad(x, [(0, 0), (0, 2), *[(0, 0)] * (x.ndim - 2)]) if x.shape[1] == 4 else x

    fields = {"x": P * MASK[..., None], "y": y, "mask": MASK}
    longer = {name: padded(field) for name, field in fields.items()}
    assert figures(Dataset(fields), model=model) == pytest.approx(figures(Dataset(longer), model=model))


def test_statistics_do_not_depend_on_the_scale_of_small_weights_and_ignore_a_batch_without_any():
    x = P[:, 0]
    model = Sequential([L.BatchNorm(momentum=0.0)])
    trainer = Trainer(model, Dataset({"x": x, "y": x, "weights": WEIGHTS}), cost=mse, optimizer=SGD(0.1))
    for weights in (WEIGHTS / 1000, 0 * WEIGHTS):
        trainer.training(x, x, weights)
        np.testing.assert_allclose(model.layers[0].mean.get_value(), np.average(x, 0, WEIGHTS), rtol=1e-5)


def test_statistics_after_rows_have_met_are_refused():
    model = Sequential([L.Lambda(lambda x: x @ x.T @ x), L.BatchNorm()])
    with pytest.raises(ValueError, match=r"statistics.*'weights'"):
        Trainer(model, Dataset({"x": P[:, 0], "y": Y[:, 0], "weights": WEIGHTS}), cost=mse, epochs=1).run()


class Forgetful(Model):
    def __init__(self, forgets):
        super().__init__()
        self.forgets, self.dense, self.norm = forgets, L.Dense(2), L.BatchNorm()
        self.gru = L.GRU(2, return_sequences=True, reverse=True)

    def costs(self, x, mask):
        h = self.dense(x)
        h = self.norm(h) if self.forgets == "norm" else self.norm(h, mask)
        h = self.gru(h) if self.forgets == "gru" else self.gru(h, mask)
        return {"size": abs(h) if self.forgets == "size" else (abs(h), mask)}


@pytest.mark.parametrize("forgets", ["norm", "gru", "size"])
def test_a_model_that_takes_the_mask_and_leaves_it_out_somewhere_refuses_padding(forgets):
    x = np.random.default_rng(0).normal(size=(2, 4, 3)).astype("float32")
    whole, padded = np.ones((2, 4), "float32"), np.array([[1, 1, 1, 1], [1, 1, 0, 0]], "float32")
    careful, careless = (Trainer(Forgetful(name), Dataset({"x": x, "mask": padded})) for name in (None, forgets))
    assert careless.training(x=x, mask=whole)["cost"] == pytest.approx(careful.training(x=x, mask=whole)["cost"], 1e-4)
    assert careful.training(x=x, mask=padded)["cost"] > 0
    with pytest.raises(ValueError, match=f"{forgets}.*mask.*the padding"):
        careless.training(x=x, mask=padded)


@pytest.mark.parametrize("reduce", [T.sum, T.max])
def test_a_cost_that_is_no_mean_takes_the_step_of_the_repeated_rows(reduce):
    x, y = np.random.default_rng(0).normal(size=(2, 4, 3)).astype("float32")
    weights, steps = np.array([2, 0, 1, 3]), []
    repeated = Dataset(x.repeat(weights, axis=0), y.repeat(weights, axis=0))
    for data in (Dataset({"x": x, "y": y, "weights": weights}), repeated):
        model, options = Sequential([L.Dense(3)]), {"optimizer": SGD(0.1), "epochs": 1, "progress": False}
        Trainer(model, data, cost=lambda y, y_pred: reduce((y - y_pred) ** 2), **options).run()
        steps.append(model.params[0].get_value())
    np.testing.assert_allclose(*steps, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("axis", [None, 1])
def test_a_norm_counts_rows_by_their_weights(axis):
    def norm(y, y_pred):
        return T.linalg.norm(y - y_pred, axis=axis)

    repeated = np.repeat((Y - P)[:, 0], WEIGHTS.astype(int), axis=0)
    found = figures(Dataset({"x": P[:, 0], "y": Y[:, 0], "weights": WEIGHTS}), cost=norm)
    assert found["cost"] == pytest.approx(np.linalg.norm(repeated, axis=axis).mean(), rel=1e-5)
