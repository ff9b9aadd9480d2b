import pickle
from pathlib import Path

import ml_dtypes
import numpy as np
import pytensor.tensor as T
import pytest

import framework
from framework import Dataset, Model, Sequential, Trainer, function, generate
from framework import layers as L
from framework.costs import cross_entropy
from framework.layers import quantize
from framework.optimizers import Adam
from tests.engine.native.paths import BUILDS, assert_close, normal, on

PRECISIONS = ["int8", "bfloat16"]


def in_bytes(rows, *, is_input=False, nudge=0):
    """Each group of 64 in even steps, in float64. In an input, the sum of each pair fits a byte too."""
    result = rows.astype("float64")
    for group in (row[first : first + 64] for row in result for first in range(0, len(row), 64)):
        if step := np.abs([*group, *(group[::2] + group[1::2] if is_input else [])]).max() / 127:
            group[:] = np.round(group / step + nudge) * step
    return result


def rounded(by_output, precision):
    """What the documented format keeps of a weight, in float64."""
    if precision == "bfloat16":
        return by_output.astype(ml_dtypes.bfloat16).astype("float64")
    mean, deviation = by_output.mean(axis=0, dtype="float64"), by_output.std(axis=0, dtype="float64")
    return mean + deviation * in_bytes((by_output - mean) / np.where(deviation, deviation, 1))


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(
    ("rows", "inputs", "units"),
    [(1, 320, 1100), (11, 100, 115), (203, 128, 150)],
)
def test_every_path_multiplies_as_the_format_says(precision, rows, inputs, units):
    x, W, b = normal(rows, (rows, inputs), (units, inputs), units)
    x[:, 5] *= 100  # an outlier, which must cost only its own group any digits
    x[-1, :64] = W[:, 3] = 0
    x[-1, 64:66], W[4] = (9, 8), 5  # the greatest products that a pair can have
    x[1:2, -1], x[2:3, 0] = np.nan, np.inf
    layer = L.Dense(units, W=W.T, b=b)
    symbol = T.fmatrix(shape=(None, inputs))
    layer(symbol)
    y = quantize(layer, precision)(symbol)
    # A weight that lies midway between two codes may take either, so the product is held to those that were kept.
    kept = function([], layer.W)().T.astype("float64")
    assert np.isclose(kept, rounded(W, precision), atol=1e-5).mean() > 0.9995
    with np.errstate(invalid="ignore"):
        mean, deviation = W.mean(axis=0, dtype="float64"), W.std(axis=0, dtype="float64")
        steps = in_bytes(x * deviation, is_input=True) / np.where(deviation, deviation, 1)
        expected = b + (steps @ (kept - mean).T + (x @ mean)[:, None] if precision == "int8" else x @ kept.T)
        # So may an input. Such rows are left out.
        either = [in_bytes(x * deviation, is_input=True, nudge=nudge) for nudge in (-1e-4, 1e-4)]
    is_clear = np.isclose(*either, equal_nan=True).all(axis=1)
    assert is_clear.mean() > 0.9
    for build in [*BUILDS, None]:
        with on(build) as used:
            assert_close([function([symbol], y)(x)[is_clear]], [expected[is_clear]], tolerance=1e-5)
        assert used == ([f"{precision}_product"] if build else [])


class Writer(Model):
    def __init__(self):
        super().__init__(seed=0)
        self.tokens, self.attention = L.Embedding(100, 104), L.MultiHeadAttention(2, causal=True)
        self.head = L.Dense(100, W=L.tied(self.tokens, transpose=True))

    def forward(self, x, cache=None):
        h = self.tokens(x)
        return self.head(h + 9 * self.attention(h, cache=cache))


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_language_model_keeps_its_tie_its_logits_and_its_files(precision, tmp_path):
    tokens = np.random.default_rng(0).integers(100, size=(5, 6))
    model = Writer().build(tokens)
    before, table = model.predict(tokens), model.tokens.W.get_value()
    after = quantize(model, precision).predict(tokens)
    assert 0 < np.abs(after - before).max() < 0.03 * np.abs(before).max()
    assert model.head.quantized is model.tokens.quantized
    assert all(param.ndim == 1 for param in model.params)
    np.testing.assert_allclose(function([], model.head.W)(), rounded(table, precision).T, atol=1e-6)
    np.testing.assert_allclose(model.predict(tokens, batch_size=1), after, atol=1e-5)

    text = generate(model, tokens[0, :2], 4, temperature=0)
    assert text[2:].tolist() == model.predict(text[None])[0, 1:-1].argmax(axis=1).tolist()

    model.save(tmp_path / "model.safetensors")
    other = Writer().build(tokens)
    other.tokens.W.set_value(0 * table)
    for copy in (quantize(other, precision).load(tmp_path / "model.safetensors"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict(tokens), after)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_file_of_the_first_layout_opens(precision):
    W = np.sin(np.arange(64 * 64)).reshape(64, 64).astype("float32")
    model = framework.load(Path(__file__).parents[1] / "formats" / f"{precision}-1.safetensors")
    np.testing.assert_allclose(model.predict(np.eye(64)), W.T, atol=5e-3)


def test_a_huge_input_that_meets_nearly_equal_weights_costs_the_others_no_digits():
    """GPT-2's head has such inputs."""
    x, W = normal(0, (4, 64), (64, 64))
    x[:, 7], W[7] = 300, 2 + W[7] / 100
    layer = quantize(Sequential([L.Dense(64, W=W)]).build(x), "int8")
    assert np.abs(layer.predict(x) - x @ W).max() < 0.4


def test_gradients_pass_through_to_the_layers_before():
    x, W, dy = normal(0, (3, 2, 70), (70, 66), (3, 2, 66))
    layer, symbol = L.Dense(66, W=W), T.ftensor3(shape=(None, 2, 70))
    layer(symbol)
    y = quantize(layer, "int8")(symbol)
    results = function([symbol], T.grad((y * dy).sum(), [symbol, layer.b]))(x)
    assert_close(results, [dy @ rounded(W.T, "int8"), dy.sum(axis=(0, 1))])


def test_a_convolution_is_held_still_while_a_small_head_trains():
    (x,) = normal(0, (32, 4, 4, 8))
    model = Sequential([L.Conv2D(64, 3, "relu"), L.Flatten(), L.Dense(2)], seed=0).build(x)
    before = model.predict(x)
    np.testing.assert_allclose(quantize(model, "int8").predict(x), before, atol=0.03)
    assert list(model.named_params()) == ["layers.0.b", "layers.2.W", "layers.2.b"]
    data = Dataset(x, np.arange(32) % 2)
    history = Trainer(model, data, cost=cross_entropy, optimizer=Adam(0.01), epochs=40, progress=False).run()
    assert history["train_cost"][-1] < 0.1


def test_a_weight_that_is_used_in_two_ways_stays_and_takes_given_values():
    first = L.Dense(64)
    model = Sequential([first, L.Dense(128, W=L.tied(first, transpose=True))]).build(np.zeros((1, 128)))
    (values,) = normal(0, (64, 128))
    quantize(model, "int8", weights={first: values})
    np.testing.assert_array_equal(first.W.get_value(), values.T)


def test_mistakes_are_named():
    def model(**options):
        return Sequential([L.Dense(64)], **options).build(np.zeros((1, 64)))

    one = model()
    for given, precision, weights, message in [
        (one, "int4", None, "'bfloat16' or 'int8', not 'int4'"),
        (model(dtype="float64"), "int8", None, "in float32"),
        (quantize(model(), "int8"), "bfloat16", None, "in int8 already"),
        (one, "int8", {one.layers[0]: np.zeros((64, 3))}, r"need the shape \(64, 64\)"),
        (one, "int8", {L.Dense(3): np.zeros((3, 3))}, "no layer of the model"),
    ]:
        with pytest.raises(ValueError, match=message):
            quantize(given, precision, weights=weights)
    with pytest.raises(RuntimeError, match="not built"):
        quantize(Sequential([L.Dense(64)]), "int8")
