from pathlib import Path

import numpy as np
import pytest
from scipy.signal import convolve2d

from framework import Sequential
from framework.layers import Conv2D, Dense, Flatten
from framework.weights import import_weights

rng = np.random.default_rng(0)
IMAGES = rng.normal(size=(2, 2, 5, 4)).astype("float32")
OLD = {"k": rng.normal(size=(3, 2, 3, 2)), "kb": rng.normal(size=(1, 3, 1, 1)), "W": rng.normal(size=(27, 4))}
OLD["b"] = rng.normal(size=4)


@pytest.fixture
def model():
    model = Sequential([Conv2D(3, (3, 2)), Flatten(), Dense(4)])
    model.build(IMAGES.transpose(0, 2, 3, 1))
    return model


@pytest.fixture
def options(model):
    rename = dict(zip(OLD, model.named_variables(), strict=True))
    return {"rename": rename, "flip_kernels": True, "channels_first": True}


def test_a_theano_convnet_predicts_the_same_after_import(model, options, tmp_path):
    np.savez(tmp_path / "old.npz", **OLD)
    report = import_weights(model, tmp_path / "old.npz", **options)
    maps = [[sum(map(convolve2d, image, kernel, ["valid"] * 2)) for kernel in OLD["k"]] for image in IMAGES]
    expected = (maps + OLD["kb"]).reshape(2, -1) @ OLD["W"] + OLD["b"]
    np.testing.assert_allclose(model.predict(IMAGES.transpose(0, 2, 3, 1)), expected, rtol=1e-4, atol=1e-4)
    sizes = abs(OLD["k"])
    line = (
        f"from k: (3, 2, 2, 3) float64, mean size {sizes.mean():.3g}, largest {sizes.max():.3g}, channels last, flipped"
    )
    assert line in str(report)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"flip_kernels": None}, "Say whether layers.0.W and the other kernels are flipped"),
        ({"flattened": {"W": (3, 3, 3)}}, "no array goes there"),
        ({"channels_first": False}, r"the file holds \(3, 2, 3, 2\) but the model needs \(3, 2, 2, 3\)"),
        ({"flip_kernels": ["k"]}, r"flip_kernels lists \['k'\]"),
        ({"rename": {"kernel": "x"}}, r"rename has \['kernel'\]"),
        ({"rename": lambda name: "x"}, "Both 'k' and 'kb' would go to x"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(model, options, change, message):
    before = [variable.get_value() for variable in model.params]
    with pytest.raises(ValueError, match=message):
        import_weights(model, OLD, **options | change)
    np.testing.assert_equal([variable.get_value() for variable in model.params], before)


def test_a_partial_import_reports_what_it_skipped_and_what_is_not_finite(model, options):
    path = options["rename"]["b"]
    report = import_weights(model, {path: [1, np.nan, 2, 3], "extra": [1.0]}, strict=False)
    assert report.loaded == (path,)
    assert set(report.skipped) == {"extra", *model.named_variables()} - {path}
    assert report.details[path].endswith("mean size 2, largest 3, 1 NOT FINITE")


def test_a_whole_pickled_model_goes_into_a_layer():
    layer = Dense(3)
    layer(np.zeros((1, 4), "float32"))
    import_weights(layer, Path(__file__).parent / "old-pickles" / "whole-model.pkl")
    np.testing.assert_array_equal(layer.W.get_value(), np.arange(12).reshape(4, 3) / 8)


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    np.savez(tmp_path / "old.npz", **{"layers.0.W": np.eye(2)})
    model = Sequential([Dense(2, bias=False)]).build(np.zeros((1, 2)))
    import_weights(model, "~/old.npz")
    np.testing.assert_array_equal(model.layers[0].W.get_value(), np.eye(2))
