"""Law 9: imported weights predict as they did at their source, or are refused.

The sources are NumPy models with PyTorch's and Keras's conventions. tests/weights has files that those libraries wrote.
"""

import io
import json
import tempfile
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytensor.tensor as T
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import expit

from framework import Model, Sequential
from framework import layers as L
from framework.weights import import_weights
from tests.effort import law

seeds = st.integers(0, 2**32 - 1)
spatial_sizes = st.lists(st.integers(2, 4), min_size=1, max_size=2)


class Torch:
    """Functions of PyTorch's layers, with the channels first. Each call adds random weights to the state dict."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.state = {}

    def draw(self, name, *shape, low=-1):
        self.state[name] = self.rng.uniform(low, 1, shape).astype("float32")
        return self.state[name]

    def conv(self, name, x, channels, size):
        rank = x.ndim - 2
        kernel = self.draw(f"{name}.weight", channels, x.shape[1], *[size] * rank)
        windows = sliding_window_view(x, [size] * rank, tuple(range(2, x.ndim)))
        y = np.tensordot(windows, kernel, ([1, *range(-rank, 0)], range(1, kernel.ndim)))
        return np.moveaxis(y + self.draw(f"{name}.bias", channels), -1, 1)

    def linear(self, name, x, units):
        return x @ self.draw(f"{name}.weight", units, x.shape[1]).T + self.draw(f"{name}.bias", units)

    def on_vectors(self, kind, name, x):
        width = x.shape[1]
        if kind == "residual":
            return x + self.linear(f"{name}.inner", x, width)
        if kind == "prelu":
            return np.where(x > 0, x, x * self.draw(f"{name}.weight", width))
        if kind == "batch_norm":
            mean = self.draw(f"{name}.running_mean", width)
            variance = self.draw(f"{name}.running_var", width, low=0.5)
        else:
            mean, variance = x.mean(1, keepdims=True), x.var(1, keepdims=True)
        scaled = (x - mean) / np.sqrt(variance + 1e-5)
        return scaled * self.draw(f"{name}.weight", width) + self.draw(f"{name}.bias", width)


class Skip(L.Layer):
    def __init__(self, width):
        self.inner = L.Dense(width)

    def forward(self, x):
        return x + self.inner(x)


def on_vectors(kind, width):
    if kind == "residual":
        return Skip(width)
    return {"prelu": L.PReLU, "batch_norm": L.BatchNorm, "layer_norm": L.LayerNorm}[kind]()


FLATTENINGS = {
    "flatten": lambda x: x.flatten(2),
    "reshape": lambda x: x.reshape((x.shape[0], -1)),
    "channels first": lambda x: T.moveaxis(x, -1, 1).flatten(2),
}


class Coder(Model):
    """Convolutions side by side, flattened and joined; steps on that vector; a code; and maps made from it."""

    def __init__(self, layers, flattenings, steps):
        super().__init__()
        for name, layer in layers.items():
            setattr(self, name, layer)
        self.flattenings, self.steps = flattenings, steps

    def forward(self, x):
        towers = [getattr(self, f"conv{i}")(x) for i in range(len(self.flattenings))]
        h = T.concatenate([FLATTENINGS[how](maps) for how, maps in zip(self.flattenings, towers, strict=True)], 1)
        for step in self.steps:
            h = getattr(self, step)(h)
        return self.last(self.unflatten(self.expand(self.code(h))))


@law(6)
@given(
    seed=seeds,
    sizes=spatial_sizes,
    channels=st.integers(1, 3),
    flattenings=st.lists(st.sampled_from(list(FLATTENINGS)), min_size=1, max_size=2),
    steps=st.lists(st.sampled_from(["batch_norm", "layer_norm", "prelu", "residual"]), max_size=3, unique=True),
)
@example(seed=0, sizes=[3, 4], channels=3, flattenings=["flatten", "channels first"], steps=["batch_norm", "residual"])
def test_maps_may_be_flattened_and_unflattened_anywhere_in_a_model_of_pytorch(
    seed, sizes, channels, flattenings, steps
):
    source = Torch(seed)
    conv = L.Conv1D if len(sizes) == 1 else L.Conv2D
    x = source.rng.normal(size=(2, 2, *sizes)).astype("float32")
    towers = [source.conv(f"conv{i}", x, channels + i, 1 + i) for i in range(len(flattenings))]
    h = np.concatenate([maps.reshape(2, -1) for maps in towers], 1)
    layers = {f"conv{i}": conv(channels + i, 1 + i) for i in range(len(flattenings))}
    for step in steps:
        layers[step] = on_vectors(step, h.shape[1])
        h = source.on_vectors(step, step, h)
    width = channels * int(np.prod(sizes))
    h = source.linear("expand", source.linear("code", h, 3), width)
    expected = source.conv("last", h.reshape(2, channels, *sizes), 2, 2)
    layers |= {"code": L.Dense(3), "expand": L.Dense(width), "unflatten": L.Reshape((*sizes, channels))}
    layers["last"] = conv(2, 2)

    declared = {str(name): layers[name] for name in source.rng.permutation(list(layers))}
    images = np.moveaxis(x, 1, -1)
    model = Coder(declared, flattenings, steps).build(images)
    import_weights(model, source.state, layout="torch")
    np.testing.assert_allclose(model.predict(images), np.moveaxis(expected, 1, -1), rtol=1e-3, atol=1e-3)


def test_images_that_no_convolution_touches_are_refused_until_their_order_is_stated():
    source = Torch(0)
    images = source.rng.normal(size=(2, 4, 2, 3)).astype("float32")
    model = Sequential([L.Flatten(), L.Dense(2)]).build(images)
    for flattened, seen in [({"layers.1.W": (3, 4, 2)}, np.moveaxis(images, -1, 1)), ({}, images)]:
        expected = source.linear("1", seen.reshape(2, -1), 2)
        import_weights(model, source.state, layout="torch", flattened=flattened)
        np.testing.assert_allclose(model.predict(images), expected, atol=1e-4)
    with pytest.raises(ValueError, match=r"flattened=\{'layers.1.W': \(3, 4, 2\)\}"):
        import_weights(model, source.state, layout="torch")


def test_flattened_maps_that_no_weight_can_put_in_order_are_refused():
    source = Torch(0)
    source.conv("0", np.ones((1, 2, 3)), 4, 1)
    model = Sequential([L.Conv1D(4, 1), L.Flatten()]).build(np.ones((1, 3, 2), "float32"))
    with pytest.raises(ValueError, match="reach an output of the model"):
        import_weights(model, source.state, layout="torch")


ACTIVATIONS = {"linear": lambda x: x, "relu": lambda x: np.maximum(x, 0), "tanh": np.tanh, "sigmoid": expit}
CHOICES = {
    "activation": list(ACTIVATIONS),
    "padding": ["valid", "same", "causal"],
    "dilation": [1, 2],
    "epsilon": [1e-3, 1e-5],
    "pooling": ["Max", "Average"],
    "last": list(ACTIVATIONS),
}


def write_archive(path, layers):
    """A Sequential as Keras 3 saves it, from the class, the group, the settings and the arrays of each layer."""
    weights = io.BytesIO()
    with h5py.File(weights, "w") as file:
        for _, group, _, arrays in layers:
            for number, array in enumerate(arrays):
                file[f"layers/{group}/vars/{number}"] = array
    entries = [{"class_name": kind, "config": {"name": group} | settings} for kind, group, settings, _ in layers]
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("config.json", json.dumps({"class_name": "Sequential", "config": {"layers": entries}}))
        archive.writestr("model.weights.h5", weights.getvalue())
    return path


def keras_convnet(path, x, rng, *, activation, padding, dilation, epsilon, pooling, last):
    """Writes the archive, and gives the model's predictions."""
    kernel, matrix = rng.normal(size=(3, 2, 4)), rng.normal(size=(4, 2))
    bias, gamma, beta, mean = rng.normal(size=(4, 4))
    variance = rng.uniform(0.001, 0.01, 4)  # so small that epsilon matters
    conv = {"activation": activation, "padding": padding, "strides": [1], "dilation_rate": [dilation]}
    layers = [
        ("Conv1D", "conv1d", conv, [kernel, bias]),
        ("BatchNormalization", "batch_normalization", {"epsilon": epsilon}, [gamma, beta, mean, variance]),
        (f"Global{pooling}Pooling1D", "pooling", {}, []),
        ("Dense", "dense", {"activation": last}, [matrix / 30, bias[:2]]),
    ]
    write_archive(path, layers)
    margins = {"valid": (0, 0), "same": (dilation, dilation), "causal": (2 * dilation, 0)}[padding]
    windows = sliding_window_view(np.pad(x, [(0, 0), margins, (0, 0)]), 2 * dilation + 1, 1)[..., ::dilation]
    h = ACTIVATIONS[activation](np.einsum("btik,kio->bto", windows, kernel) + bias)
    h = (h - mean) / np.sqrt(variance + epsilon) * gamma + beta
    h = h.max(1) if pooling == "Max" else h.mean(1)
    return ACTIVATIONS[last](h @ matrix / 30 + bias[:2])


def our_convnet(is_apart, *, activation, padding, dilation, epsilon, pooling, last):
    """`is_apart` makes the activation a layer of its own, which is no difference."""
    conv = L.Conv1D(4, 3, None if is_apart else activation, padding=padding, dilation=dilation)
    apart = [L.Activation(activation)] if is_apart else []
    return Sequential([conv, *apart, L.BatchNorm(eps=epsilon), getattr(L, f"Global{pooling}Pool")(), L.Dense(2, last)])


@pytest.mark.parametrize("changed", [None, *CHOICES])
@law(2)
@given(seed=seeds, is_apart=st.booleans())
def test_a_keras_archive_predicts_as_in_keras_and_any_other_setting_is_refused_by_name(changed, seed, is_apart):
    rng = np.random.default_rng(seed)
    theirs = {key: values[rng.integers(len(values))] for key, values in CHOICES.items()}
    ours = dict(theirs)
    if changed:
        others = [value for value in CHOICES[changed] if value != theirs[changed]]
        ours[changed] = others[rng.integers(len(others))]
    x = rng.normal(size=(3, 7, 2)).astype("float32")
    model = our_convnet(is_apart, **ours).build(x)
    with tempfile.TemporaryDirectory() as folder:
        expected = keras_convnet(path := Path(folder) / "net.keras", x, rng, **theirs)
        if changed:
            with pytest.raises(ValueError, match=f"(?i){'output' if changed == 'last' else changed}"):
                import_weights(model, path, layout="keras")
        else:
            import_weights(model, path, layout="keras")
            np.testing.assert_allclose(model.predict(x), expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("kind", "settings"), [("Lambda", {}), ("Activation", {"activation": "hard_tanh"}), ("Multiply", {})]
)
def test_a_step_of_keras_whose_maths_is_not_known_is_refused_unless_the_user_vouches(kind, settings, tmp_path):
    layers = [(kind, "step", settings, []), ("Dense", "dense", {}, [np.eye(2), np.zeros(2)])]
    path = write_archive(tmp_path / "net.keras", layers)
    model = Sequential([L.Dense(2)]).build(np.ones((1, 2), "float32"))
    with pytest.raises(ValueError, match=rf"step \({kind}.*known here"):
        import_weights(model, path, layout="keras")
    import_weights(model, path, layout="keras", compare_settings=False)
    np.testing.assert_array_equal(model.layers[0].W.get_value(), np.eye(2))
