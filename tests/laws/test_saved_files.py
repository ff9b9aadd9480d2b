"""Law 3 for weights and adapters: a model that takes a file predicts as the one that saved it."""

import functools

import numpy as np
import pytensor.tensor as T
from hypothesis import given
from hypothesis import strategies as st

from framework import Layer, Model, Sequential
from framework import layers as L
from framework.adapters import add_adapters, load_adapters, save_adapters
from tests.effort import law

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
