"""Law 3 for files: a model that takes a file, or is put together from one, predicts as the one that saved it."""

import functools
import inspect

import numpy as np
import pytensor.tensor as T
import pytest
from hypothesis import given
from hypothesis import strategies as st

import framework
from framework import Ensemble, Layer, Model, Sequential
from framework import layers as L
from framework.adapters import add_adapters, load_adapters, save_adapters
from framework.model import blueprint_of
from tests.effort import law
from tests.laws import stacks

X = 3 * np.random.default_rng(0).normal(size=(3, 7, 4)).astype("float32")
ACTIVATIONS = [None, "tanh", "gelu", "gelu_tanh", T.sin, functools.partial(L.activations.leaky_relu, slope=0.5)]


class Own(Layer):
    def __init__(self, axis, factor):
        self.axis = axis
        self.factor = factor

    def build(self, x):
        self.gain = self.add_param(x.type.shape[-1], 1.0)

    def forward(self, x):
        return self.gain * x - self.factor * x.mean(self.axis, keepdims=True)


class OwnCell(L.RNNCell):
    def __init__(self, leak):
        super().__init__(4)
        self.leak = leak

    def forward(self, x, state):
        output, _ = super().forward(x, state)
        output = output + self.leak * state[0]
        return output, (output,)


class Host(Model):
    def __init__(self, layers):
        self.parts = layers

    def forward(self, x):
        return functools.reduce(lambda x, layer: layer(x), self.parts, x)


# How to make each kind of layer over steps of 4 features, and the values that its settings are drawn from.
KINDS = [
    (functools.partial(L.Dense, 4), {"activation": ACTIVATIONS}),
    (L.Activation, {"activation": ACTIVATIONS}),
    (L.Highway, {"activation": ACTIVATIONS, "gate_bias": [-1.0, 0.0]}),
    (L.Dropout, {"drop_probability": [0.1, 0.5]}),
    (lambda inverted, kept: L.Dropout(1 - kept, inverted=inverted), {"inverted": [False, True], "kept": [0.9, 0.5]}),
    (L.GaussianNoise, {"std": [0.1, 0.2]}),
    (L.BatchNorm, {"eps": [1e-5, 0.1], "momentum": [0.9, 0.5]}),
    (L.LayerNorm, {"eps": [1e-5, 0.1], "activation": ACTIVATIONS}),
    (L.GroupNorm, {"groups": [1, 2]}),
    (functools.partial(L.Conv1D, 4, 3), {"padding": ["same", "causal"], "dilation": [1, 2], "stride": [1, 2]}),
    (functools.partial(L.AveragePool1D, 3, stride=1, padding="same"), {"count_padding": [False, True]}),
    (functools.partial(L.Upsample1D, 2), {"mode": ["nearest", "linear"]}),
    (L.MultiHeadAttention, {"heads": [1, 2], "causal": [False, True], "scale": [None, 3.0], "dropout": [0, 0.2]}),
    (functools.partial(L.RNN, 4, return_sequences=True), {"activation": ["tanh", T.sin], "reverse": [False, True]}),
    (functools.partial(L.LSTM, 4, return_sequences=True), {"reverse": [False, True]}),
    (lambda leak: L.Recurrent(OwnCell(leak), return_sequences=True), {"leak": [0.1, 0.5]}),
    (lambda activation: L.Residual([L.Dense(4, activation)]), {"activation": ACTIVATIONS}),
    (lambda merge: L.Parallel([L.Dense(4), L.Dense(4)], merge=merge), {"merge": ["add", "multiply"]}),
    (lambda power: L.Lambda(lambda x: T.abs(x) ** power), {"power": [0.5, 0.7]}),
    (Own, {"axis": [1, 2], "factor": [0.5, 2]}),
]
# These matter only in training or before it, so a file must not be refused for them.
FREE = {"drop_probability", "dropout", "gate_bias", "momentum", "std"}


@st.composite
def two_designs(draw):
    """Two lists of layers and their settings, and the name of the one setting in which they differ."""
    kinds = draw(st.lists(st.sampled_from(KINDS), min_size=1, max_size=3))
    first = [{name: draw(st.sampled_from(values)) for name, values in choices.items()} for _, choices in kinds]
    second = [dict(settings) for settings in first]
    place = draw(st.integers(0, len(kinds) - 1))
    name, values = draw(st.sampled_from(sorted(kinds[place][1].items())))
    second[place][name] = draw(st.sampled_from([value for value in values if value is not first[place][name]]))
    makers = [make for make, _ in kinds]
    return list(zip(makers, first, strict=True)), list(zip(makers, second, strict=True)), name


def built(container, design):
    model = container([L.Dense(4), *(make(**settings) for make, settings in design), L.Dense(2)]).build(X)
    rng = np.random.default_rng(0)
    for param in model.params:
        param.set_value(rng.normal(0, 0.7, param.get_value().shape))
    return model


@law(15)
@given(two_designs(), st.sampled_from([Sequential, Host]), st.sampled_from(["weights", "adapters"]))
def test_a_model_that_takes_a_file_predicts_as_the_one_that_saved_it(tmp_path_factory, designs, container, kind):
    path = tmp_path_factory.mktemp("law") / kind
    design, other_design, changed = designs
    saved = built(container, design)
    if kind == "adapters":
        add_adapters(saved, saved.layers[0], rank=2, alpha=5)
        saved.layers[0].adapter.up.set_value(np.ones((2, 4)))
        save_adapters(saved, path)
        load = functools.partial(load_adapters, path=path)
    else:
        saved.params[0].set_value(-saved.params[0].get_value())
        saved.save(path)
        load = functools.partial(Model.load, path=path)

    np.testing.assert_array_equal(load(built(container, design)).predict(X), saved.predict(X))
    try:
        other = load(built(container, other_design))
    except ValueError as error:
        assert "would not predict" in str(error) or "another model" in str(error)
        assert changed not in FREE
    else:
        np.testing.assert_array_equal(other.predict(X), saved.predict(X))


def own_parts(model):
    """What the author of a model would pass to `framework.load`: the layers and functions that are not built in."""
    found = {}
    for path, layer in model.named_layers().items():
        if type(layer).__module__.startswith("tests"):
            found[path] = type(layer)
        for name, value in vars(layer).items():
            if inspect.isfunction(value) and value.__module__.startswith("tests"):
                found[f"{path}.{name}"] = value
    return found


def reopened(model, path):
    model.save(path)
    return framework.load(path, custom=own_parts(model))


def input_for(part):
    if part in stacks.TOKENS:
        return np.arange(6).reshape(3, 2)
    if part in (*stacks.IMAGES, *stacks.AUGMENTATION):
        return np.ones((3, 6, 6, 4), "float32")
    return X[:, 0] if part in (*stacks.ROWS, *stacks.LEARNING_BY_NOISE) else X


@pytest.mark.parametrize("number", range(len(stacks.EVERY_PART)))
def test_every_layer_comes_back_from_its_file_with_its_settings_and_its_maths(number, tmp_path):
    part = stacks.EVERY_PART[number]
    rng = np.random.default_rng(number)
    model = stacks.disturbed(Sequential(part(rng)).build(input_for(part)), rng)
    loaded = reopened(model, tmp_path / "net")
    assert blueprint_of(loaded)["layers"] == blueprint_of(model)["layers"]
    assert list(loaded.named_params()) == list(model.named_params())
    for variable, twin in zip(model.named_variables().values(), loaded.named_variables().values(), strict=True):
        np.testing.assert_array_equal(twin.get_value(), variable.get_value(), strict=True)


@law(2)
@given(st.integers(0, 2**32), st.sampled_from(["float32", "float64"]), st.booleans(), st.booleans())
def test_a_model_from_a_file_alone_predicts_as_the_one_that_saved_it(tmp_path_factory, seed, dtype, is_many, is_tuned):
    rng = np.random.default_rng(seed)

    def member():
        layers = stacks.drawn(rng, [*stacks.FEATURES, *stacks.NOISE, *stacks.SEQUENCES], most=3)
        layers = [L.Dense(4), *stacks.nested(rng, layers), *stacks.drawn(rng, stacks.SUMMARIES, most=1), L.Dense(2)]
        return Sequential(layers, dtype=dtype)

    model = (Ensemble([member(), member()]) if is_many else member()).build(X)
    if is_tuned:
        add_adapters(model, r"^(members.\d.)?layers.0.W", rank=2)
    loaded = reopened(stacks.disturbed(model, rng), tmp_path_factory.mktemp("law") / "net")
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X), strict=True)
    assert loaded.summary().splitlines()[-1] == model.summary().splitlines()[-1]  # what is trained, and what frozen
