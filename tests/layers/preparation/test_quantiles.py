"""RobustScale and PiecewiseLinear, against NumPy."""

import numpy as np
import pytest

from framework import Sequential
from framework.layers import PiecewiseLinear, RobustScale
from framework.layers.preparation import quantiles

RNG = np.random.default_rng(0)
X = np.column_stack([RNG.lognormal(size=200), RNG.normal(-50, 9, 200)]).astype("float32")
NEW = np.array([[0.5, -50], [3, -70], [1e30, -1e30]], "float32")


@pytest.mark.parametrize("clip", [None, 2.0])
def test_robust_scale_uses_the_median_and_the_quartiles(clip):
    lower, median, upper = np.percentile(X.astype(float), [25, 50, 75], axis=0)
    z = (NEW - median) / (upper - lower)
    expected = z / np.sqrt(1 + (z / clip) ** 2) if clip else z
    np.testing.assert_allclose(Sequential([RobustScale(clip)]).prepare(X).predict(NEW), expected, 1e-5, 1e-5)


def test_a_rare_value_and_a_constant_are_not_magnified():
    x = np.column_stack([[0] * 19 + [4], [7] * 20]).astype("float32")
    assert Sequential([RobustScale(None)]).prepare(x).predict([[4.0, 8.0]]).tolist() == [[1, 1]]


def test_piecewise_linear_rises_across_each_bin():
    edges = np.percentile(X.astype(float), [0, 25, 50, 75, 100], axis=0).T

    def ramps(x):
        return np.array([[np.interp(x[:, i], edges[i, j : j + 2], [0, 1]) for j in range(4)] for i in range(2)])

    expected = np.moveaxis(ramps(NEW) - ramps(X).mean(axis=-1, keepdims=True), -1, 0)
    np.testing.assert_allclose(Sequential([PiecewiseLinear(4)]).prepare(X).predict(NEW), expected, atol=1e-5)


def test_bins_of_no_width_give_zero():
    x = np.array([[0.0]] * 7 + [[8.0]])
    assert Sequential([PiecewiseLinear(2)]).prepare(x).predict([[8.0]]).tolist() == [[[0, 1 - 1 / 8]]]


def test_large_sorted_data_is_sampled_evenly(monkeypatch):
    monkeypatch.setattr(quantiles, "_SAMPLE_VALUES", 2000)
    layer = RobustScale().fit(np.linspace(0, 100, 20_000)[:, None])
    np.testing.assert_allclose([layer.offset.get_value(), layer.scale.get_value()], 50, atol=3)
