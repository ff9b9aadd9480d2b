"""A regressor's intervals and quantiles, on noise whose distribution is known."""

import pickle

import numpy as np
import pytest
from scipy import stats

from framework import Sequential
from framework.estimators import NetRegressor
from framework.layers import Dense
from tests.effort import thorough


def noisy(rows, seed):
    """Two targets. The noise of the first grows with a column that says nothing else, and the second's is skewed."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (rows, 3))
    first = 2 * x[:, 0] + np.exp(1.5 * x[:, 1] - 1) * rng.normal(size=rows)
    return x, np.column_stack([first, 1.7e9 + 30 * x[:, 2] + 10 * rng.exponential(size=rows)])


X, Y = noisy(3000, seed=0)
NEW, NEW_Y = noisy(4000, seed=1)


def covered(intervals, y):
    return (intervals[..., 0] <= y) & (y <= intervals[..., 1])


@pytest.fixture(scope="module")
def net():
    return pickle.loads(pickle.dumps(NetRegressor(epochs=10, random_state=0).fit(X, Y)))


@pytest.mark.parametrize("coverage", [0.5, 0.8, 0.9, 0.99])
def test_intervals_cover_as_they_say(net, coverage):
    intervals = net.predict_interval(NEW, coverage)
    assert intervals.shape == (4000, 2, 2)
    assert covered(intervals, NEW_Y).mean(axis=0) == pytest.approx(coverage, abs=0.03)


@pytest.mark.parametrize("level", [-0.7, 0.7])
def test_intervals_are_as_wide_as_the_noise_is(net, level):
    low, high = net.predict_interval(NEW[abs(NEW[:, 1] - level) < 0.05])[:, 0].T
    assert np.mean(high - low) == pytest.approx(2 * stats.norm.ppf(0.95) * np.exp(1.5 * level - 1), rel=0.3)


def test_quantiles_follow_a_skewed_noise(net):
    levels = [0.9, 0.1, 0.5]
    quantiles = net.predict_quantiles(NEW, levels)[:, 1] - 1.7e9 - 30 * NEW[:, 2:]
    np.testing.assert_allclose(quantiles.mean(axis=0), 10 * stats.expon.ppf(levels), atol=1.5)
    assert np.array_equal(net.predict_quantiles(NEW, 0.5), net.predict_quantiles(NEW, levels)[..., 2])


@thorough
def test_intervals_are_those_of_the_ensemble_where_one_member_is_much_worse():
    x = np.random.default_rng(0).normal(size=(6000, 8))
    y = np.sin(x[:, 0] * x[:, 1]) + x[:, 2] * x[:, 3]
    intervals = NetRegressor(random_state=0).fit(x[:2000], y[:2000]).predict_interval(x[2000:], 0.8)
    assert covered(intervals, y[2000:]).mean() == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize("model", [None, Sequential([Dense(1)])], ids=["members", "own"])
def test_validation_rows_calibrate_the_intervals(model):
    """They are noisier than the training rows."""
    y = NEW_Y[:, 0] + np.random.default_rng(2).normal(0, 2, 4000)
    net = NetRegressor(members=2, hidden=(), epochs=4, learning_rate=0.05, model=model, random_state=0)
    intervals = net.fit(X[:500], Y[:500, 0], X_val=NEW[:1500], y_val=y[:1500]).predict_interval(NEW[1500:])
    assert intervals.shape == (2500, 2)
    assert covered(intervals, y[1500:]).mean() == pytest.approx(0.9, abs=0.03)


def test_a_share_outside_zero_and_one_is_refused(net):
    with pytest.raises(ValueError, match=r"coverage is a share between 0 and 1, such as 0.9, not 90"):
        net.predict_interval(NEW, 90)
    with pytest.raises(ValueError, match=r"quantiles are numbers between 0 and 1.* not \[5, 95\]"):
        net.predict_quantiles(NEW, [5, 95])
