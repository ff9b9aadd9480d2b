"""The layers over three spatial axes against SciPy, and the group normalizations against their formulas."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import correlate

from framework import Dataset, Sequential, Trainer, costs, metrics
from framework import layers as L
from framework.optimizers import Adam

rng = np.random.default_rng(0)
X = rng.normal(size=(2, 5, 6, 7, 8)).astype("float32")


def test_conv3d_is_scipys_correlation():
    kernel = rng.normal(size=(3, 2, 3, 8, 2))
    found = Sequential([L.Conv3D(2, (3, 2, 3), stride=(1, 2, 1), padding=(1, 0, 0), W=kernel, b=0.5)]).predict(X)
    padded = np.pad(X, [(0, 0), (1, 1), (0, 0), (0, 0), (0, 0)])
    expected = np.concatenate([correlate(padded, kernel[None, ..., i], "valid") for i in range(2)], axis=-1)
    np.testing.assert_allclose(found, expected[:, :, ::2] + 0.5, atol=1e-4)


@pytest.mark.parametrize(("kind", "reduce"), [(L.MaxPool3D, np.max), (L.AveragePool3D, np.mean)])
def test_pooling_reduces_each_window(kind, reduce):
    windows = sliding_window_view(X, (2, 3, 2), axis=(1, 2, 3))[:, ::2, ::2, ::2]
    found = Sequential([kind((2, 3, 2), stride=2)]).predict(X)
    np.testing.assert_allclose(found, reduce(windows, axis=(-3, -2, -1)), atol=1e-6)


def test_a_3d_net_tells_which_way_a_dot_moves():
    y, clips = np.arange(64) % 2, np.zeros((64, 4, 6, 6, 1), "float32")
    for clip, label, (row, start) in zip(clips, y, rng.integers(3, size=(64, 2)), strict=True):
        clip[np.arange(4), row, start + np.arange(4)[:: 1 - 2 * label]] = 1
    model = Sequential(
        [L.Conv3D(8, 2), L.GroupNorm(2, "relu"), L.MaxPool3D((1, 2, 2), partial=True), L.GlobalMaxPool(), L.Dense(2)]
    )
    options = {"cost": costs.cross_entropy, "metrics": [metrics.accuracy], "optimizer": Adam(0.03), "progress": False}
    assert Trainer(model, Dataset(clips, y), epochs=40, **options).run()["train_accuracy"][-1] == 1


@pytest.mark.parametrize("groups", [1, 2, 8])
def test_group_norm(groups):
    gamma, parts = rng.normal(size=8), np.split(X.astype(float) + 100, groups, axis=-1)
    over = {"axis": (1, 2, 3, 4), "keepdims": True}
    expected = np.concatenate([(part - part.mean(**over)) / np.sqrt(part.var(**over) + 1e-5) for part in parts], -1)
    found = Sequential([L.GroupNorm(groups, gamma=gamma, beta=2.0)]).predict(X + 100)
    np.testing.assert_allclose(found, expected * gamma + 2, atol=2e-4)


def test_groups_must_divide_the_channels():
    with pytest.raises(ValueError, match=r"groups \(3\) must divide"):
        Sequential([L.GroupNorm(3)]).build(X)


def test_rms_norm():
    expected = 3 * X / np.sqrt(np.linalg.norm(X, axis=-1, keepdims=True) ** 2 / 8 + 1e-6)
    np.testing.assert_allclose(Sequential([L.RMSNorm(gamma=3.0)]).predict(X), expected, rtol=1e-5)
