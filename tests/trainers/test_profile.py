"""`Trainer.profile`."""

import time

import numpy as np
import pytensor.tensor as T
import pytest

from framework import Dataset, Sequential, Trainer, costs
from framework import layers as L
from tests.effort import thorough

X = np.random.default_rng(0).normal(size=(16, 8)).astype("float32")


def trainer_for(layers, data=None, **options):
    return Trainer(Sequential(layers), data or Dataset(X, X), cost=costs.mse, epochs=1, progress=False, **options)


def test_a_profile_names_layers_and_operations_and_leaves_no_trace_in_the_run():
    def make():
        return trainer_for([L.Dense(8), L.Dropout(0.5), L.Lambda(lambda x: T.sort(x, axis=1))], batch_size=8)

    profiled, plain = make(), make()
    profile = profiled.profile(5)
    assert list(profile.layers) == ["layers.0", "layers.1", "layers.2"]
    assert min(profile.seconds.values()) > 0
    assert any(text.startswith("sorting") and text.endswith("(8, 8)") for text in profile.without_kernel)
    assert "layers.2" in repr(profile) and "sorting" in repr(profile)
    assert dict(profiled.run()) == dict(plain.run())
    np.testing.assert_array_equal(profiled.params[0].get_value(), plain.params[0].get_value())
    with pytest.raises(ValueError, match="steps must be at least 1"):
        profiled.profile(0)


def test_slow_data_and_missing_kernels_show(monkeypatch):
    def batches():
        time.sleep(0.05)
        yield X, X

    monkeypatch.setenv("FRAMEWORK_KERNELS", "0")
    profile = trainer_for([L.Dense(8)], Dataset.from_stream(batches)).profile(2, by_layer=False)
    assert profile.seconds["data"] > 0.025  # a wait can only be longer on a busy machine
    assert "matrix product, giving f32 (16, 8)" in profile.without_kernel
    assert not profile.layers


@thorough
def test_a_layer_inside_a_loop_counts_for_its_caller():
    data = Dataset({"x": np.arange(24).reshape(4, 6) % 5, "mask": np.ones((4, 6), bool), "y": X[:4]})
    layers = [L.Embedding(5, 8), L.Residual([L.MultiHeadAttention(2)]), L.BatchNorm(), L.RNN(8)]
    paths = list(trainer_for(layers, data).profile(2).layers)
    assert "layers.1.body.0.query" in paths
    assert paths[-1] == "layers.3"
