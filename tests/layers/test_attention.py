import numpy as np
import pytensor
import pytensor.tensor as T
import pytest

from framework import Sequential, function
from framework.layers import Embedding, MultiHeadAttention

RNG = np.random.default_rng(0)
X, MEMORY = RNG.normal(size=(3, 4, 6)), RNG.normal(size=(3, 5, 2))
MASK = np.array([[1, 1, 1, 1, 1], [0, 0, 1, 1, 0], [0, 0, 0, 0, 0]])


def randomised(layer):
    for param in layer.params:
        param.set_value(np.random.default_rng(len(param.name)).normal(size=param.type.shape))
    return {path: param.get_value() for path, param in layer.named_params().items()}


def one_query_at_a_time(p, x, source, mask, heads, causal):
    queries, keys, values = x @ p["query.W"] + p["query.b"], source @ p["key.W"], source @ p["value.W"] + p["value.b"]
    mixed, weights = np.zeros_like(queries), np.zeros((len(x), heads, x.shape[1], source.shape[1]))
    for row, head, time in np.ndindex(weights.shape[:3]):
        own = np.split(np.arange(queries.shape[2]), heads)[head]
        real = np.flatnonzero(mask[row])
        first_query = 0 if source is x else max(real, default=0) + 1 - x.shape[1]
        seen = [s for s in real if not causal or s <= time + first_query]
        scores = np.exp(keys[row, seen][:, own] @ queries[row, time, own] / np.sqrt(len(own)))
        weights[row, head, time, seen] = scores / scores.sum()
        mixed[row, time, own] = weights[row, head, time, seen] @ values[row, seen][:, own]
    return mixed @ p["output.W"] + p["output.b"], weights


@pytest.mark.parametrize("causal", [False, True])
def test_attention_follows_the_formula(causal):
    own, cross = MultiHeadAttention(2, causal=causal), MultiHeadAttention(4, 3, causal=causal)
    outputs = [own(X), own(X, MASK[:, :4]), *cross(X, MASK, memory=MEMORY, return_weights=True)]
    p, q = randomised(own), randomised(cross)
    expected = [
        one_query_at_a_time(p, X, X, np.ones((3, 4)), 2, causal)[0],
        one_query_at_a_time(p, X, X, MASK[:, :4], 2, causal)[0] * MASK[:, :4, None],
        *one_query_at_a_time(q, X, MEMORY, MASK, 4, causal),
    ]
    for got, wanted in zip(function([], outputs)(), expected, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-10)


def test_gradients_match_differences_whatever_the_padding_holds():
    layer = Sequential([MultiHeadAttention(2, causal=True)], dtype="float64")
    x, mask = T.tensor3(dtype="float64", shape=(None, None, 6)), T.lmatrix()
    cost = T.sin(layer(x, mask)).sum()
    run = function([x, mask], [cost, *pytensor.grad(cost, layer.params)])
    short, wide = MASK[:, :4], np.pad(MASK[:, :4], [(0, 0), (0, 2)])
    gradients = run(np.where(wide[..., None], np.pad(X, [(0, 0), (0, 2), (0, 0)]), np.nan), wide)[1:]
    for param, gradient in zip(layer.params, gradients, strict=True):
        value, direction, costs = param.get_value(), np.random.default_rng(1).normal(size=gradient.shape), []
        for by in (1e-6, -1e-6, 0):
            param.set_value(value + by * direction)
            costs.append(run(X, short)[0])
        assert (gradient * direction).sum() == pytest.approx((costs[0] - costs[1]) / 2e-6, rel=1e-5)


def test_dropout_acts_only_in_training_and_float32_is_kept():
    dropping, plain = (Sequential([MultiHeadAttention(2, dropout=rate)]) for rate in (0.5, 0.0))
    expected = plain.predict(X, MASK[:, :4])
    assert expected.dtype == "float32"
    np.testing.assert_array_equal(dropping.predict(X, MASK[:, :4]), expected)
    assert not np.allclose(dropping.predict(X, MASK[:, :4], training=True), expected)


def test_attention_names_its_mistakes():
    with pytest.raises(ValueError, match="6 features among 4 heads"):
        MultiHeadAttention(4)(X)
    with pytest.raises(ValueError, match=r"needs x as \(batch, time, features\)"):
        MultiHeadAttention(2)(X[:, 0])
    with pytest.raises(ValueError, match=r"\(3, 4\) and its input \(3, 5, 2\)"):
        MultiHeadAttention(2)(X, MASK[:, :4], memory=MEMORY)


def test_embedding_looks_up_rows_and_adds_the_gradients_of_repeats():
    table = np.arange(8.0).reshape(4, 2)
    layer, tokens, mask = Embedding(4, 2, W=table), T.lmatrix(), T.lmatrix()
    vectors = layer(tokens, mask)
    got, gradient = function([tokens, mask], [vectors, pytensor.grad(vectors.sum(), layer.W)])(
        [[3, 1, 3, -1]], [[1, 1, 1, 0]]
    )
    np.testing.assert_array_equal(got, [[table[3], table[1], table[3], [0, 0]]])
    np.testing.assert_array_equal(gradient, [[0, 0], [1, 1], [0, 0], [2, 2]])


@pytest.mark.parametrize("token", [4, -1, 1.5])
def test_embedding_refuses_a_token_outside_the_vocabulary(token):
    with pytest.raises(ValueError, match=rf"token {token} in row 1"):
        Sequential([Embedding(4, 2)]).predict(np.array([[0, 1], [2, token]]))


def test_a_head_of_the_keys_serves_a_group_of_neighbouring_queries():
    grouped, plain = MultiHeadAttention(4, 3, causal=True, key_heads=2), MultiHeadAttention(4, 3, causal=True)
    pairs = RNG.random((3, 4, 4, 5)) < 0.7
    outputs = [layer(X, MASK, memory=MEMORY, pairs=pairs, return_weights=True) for layer in (grouped, plain)]
    for path, value in randomised(grouped).items():
        if path.startswith(("key", "value")):
            value = value.reshape(*value.shape[:-1], 2, 3).repeat(2, axis=-2).reshape(*value.shape[:-1], 12)
        plain.named_params()[path].set_value(value)
    output, weights, *expected = function([], [*outputs[0], *outputs[1]])()
    np.testing.assert_allclose(output, expected[0], atol=1e-10)
    np.testing.assert_allclose(weights, expected[1], atol=1e-10)
