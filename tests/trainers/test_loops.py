"""Models whose `forward` has a scan that stops early, or that draws noise."""

import numpy as np
import pytensor
import pytensor.tensor as T
import pytest
from pytensor.scan.utils import until

from framework import Dataset, Layer, Model, Sequential, Trainer, function
from framework.costs import mse
from framework.layers import Dense, Dropout, Flatten
from framework.optimizers import SGD
from tests.effort import if_thorough

X = np.array([[1.0, 2.0], [3.0, 0.5], [0.2, 0.1]], "float32")


def scan(*arguments, **options):
    return pytensor.scan(*arguments, return_updates=False, **options)


class Of(Model):
    def __init__(self, body):
        super().__init__(seed=0)
        self.body, self.drop = body, Dropout(0.5)
        self.w = self.add_param((), 1.5)

    def forward(self, x):
        return self.body(self, x)


def powers(model, x, n_steps=50):
    """x·w, x·w², ... until an entry passes 9. A further step would have a NaN for its slope."""

    def step(h):
        new = h * model.w + 0 * T.sqrt(9 - h)
        return new, until(new.max() > 9)

    return scan(step, outputs_info=x, n_steps=n_steps)


# From X there are three steps. Each case has the result over X, and its slope in w.
READINGS = {
    "last": (lambda m, x: powers(m, x)[-1], lambda w: w**3, lambda w: 3 * w**2),
    "sum": (lambda m, x: powers(m, x).sum(0), lambda w: w + w**2 + w**3, lambda w: 1 + 2 * w + 3 * w**2),
    "cut short": (lambda m, x: powers(m, x, 2)[-1], lambda w: w**2, lambda w: 2 * w),
    "one before": (lambda m, x: powers(m, x)[-2], lambda w: w**2, lambda w: 2 * w),
    "nested": (
        lambda m, x: scan(lambda k: k * powers(m, x + 0 * k)[-1], T.arange(3.0)).sum(0),
        lambda w: 3 * w**3,
        lambda w: 9 * w**2,
    ),
}


@pytest.mark.parametrize("name", ["last", *if_thorough("sum", "cut short", "one before", "nested")])
def test_a_scan_that_stops_predicts_and_trains(name):
    body, factor, slope = READINGS[name]
    model = Of(body)
    np.testing.assert_allclose(model.predict(X), X * factor(1.5), rtol=1e-6)
    Trainer(model, Dataset(X, 0 * X), cost=mse, optimizer=SGD(1e-3), epochs=1).run()
    assert model.w.get_value() == pytest.approx(1.5 - 2e-3 * np.mean(X**2) * factor(1.5) * slope(1.5), rel=1e-6)


def test_predicting_takes_no_more_steps_than_it_needs_and_later_layers_find_their_sizes():
    model = Sequential([Of(lambda m, x: T.tile(powers(m, x, 10**9)[-1], 2)), Flatten(), Dense(1, W=1.0)])
    np.testing.assert_allclose(model.predict(X), 2 * X.sum(1, keepdims=True) * 1.5**3, rtol=1e-6)


def test_a_result_with_a_row_for_each_step_is_refused_in_training():
    model = Of(lambda m, x: powers(m, x).reshape((x.shape[0], -1))[:, :2])
    with pytest.raises(Exception, match=r"stops with `until`.*such as \[-1\]"):
        Trainer(model, Dataset(X, X), cost=mse, epochs=1).run()


def test_noise_is_new_at_each_step_of_the_scans_that_it_was_drawn_in_and_of_no_other():
    def body(model, x):
        before = model.rng.uniform(())
        earlier = scan(lambda: model.rng.uniform(()), n_steps=2)

        def outer():
            own = model.rng.uniform(())
            once = scan(lambda: model.rng.uniform(()), n_steps=1)[0]
            return scan(lambda: T.stack([before, earlier[1], own, once, model.rng.uniform(())]), n_steps=3)

        return scan(outer, n_steps=4), earlier

    record = Of(body).trace(T.fmatrix(), training=True)
    draw = function([], list(record.output), updates=record.updates)
    (first, earlier), (second, _) = draw(), draw()
    assert [len(np.unique(first[..., kind])) for kind in range(5)] == [1, 1, 4, 4, 12]
    assert first[0, 0, 1] == earlier[1] != earlier[0]
    assert len(np.unique([first, second])) == 2 * 22


def test_the_gradient_sees_the_noise_that_each_step_drew():
    # The output is w³ times what three masks leave, so its slope is 3 / w times itself.
    model = Of(lambda m, x: scan(lambda h: m.drop(h) * m.w, outputs_info=x, n_steps=3)[-1])
    ones = np.ones((500, 8), "float32")
    cost = Trainer(model, Dataset(ones, 0 * ones), cost=mse, optimizer=SGD(1e-3), batch_size=500, epochs=1).run()
    assert cost["train_cost"][0] == pytest.approx(1.5**6 * 8, rel=0.15)  # with one mask thrice, four times as much
    assert model.w.get_value() == pytest.approx(1.5 - 1e-3 * cost["train_cost"][0] * 6 / 1.5, rel=1e-5)


def test_noise_that_could_not_follow_its_steps_is_refused():
    def with_gradient(model, x):
        last = scan(lambda h: h * model.rng.normal(h.shape), outputs_info=x, n_steps=3)[-1]
        return pytensor.grad(last.sum(), x)

    with pytest.raises(ValueError, match="gradient that the model itself takes"):
        Of(with_gradient).build(X)


class Dice(Layer):
    def forward(self, high):
        return self.rng.integers((6000,), -2, high), self.rng.integers((6000,), 2**62)


def test_integers_are_even_over_their_range():
    high = T.lscalar()
    record = Dice().trace(high)
    draw = function([high], list(record.output), updates=record.updates)
    small, large = draw(4)
    assert np.abs(np.bincount(small + 2, minlength=6) - np.full(6, 1000)).max() < 120
    assert [(large % 2).mean(), large.mean() / 2**62] == pytest.approx([0.5, 0.5], abs=0.03)
    with pytest.raises(ValueError, match="high that is above low"):
        draw(-2)
