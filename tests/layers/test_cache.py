"""Reading a sequence in pieces gives what reading it whole does."""

import numpy as np
import pytensor
import pytensor.tensor as T
import pytest

from framework import Model, Sequential, function
from framework.layers import GRU, LSTM, Cache, MultiHeadAttention, Parallel, PositionEmbedding, Residual
from tests.effort import if_thorough

X = np.random.default_rng(0).normal(size=(3, 6, 4))
MASK = np.array([[1, 1, 1, 1, 1, 1], [0, 0, 1, 1, 0, 1], [1, 0, 0, 0, 0, 0]])


@pytest.mark.parametrize("masked", [*if_thorough(False), True])
def test_pieces_give_the_outputs_and_gradients_of_the_whole(masked):
    twice = Residual(MultiHeadAttention(2, causal=True))
    model = Sequential(
        [PositionEmbedding(6), twice, twice, Parallel([LSTM(2, return_sequences=True), []])], 0, "float64"
    )
    x = T.as_tensor(X)
    first, second = (MASK[:, :4], MASK[:, 4:]) if masked else (None, None)
    whole = model(x, MASK if masked else None)
    cache = Cache(7, first)
    pieces = T.concatenate([model(x[:, :4], cache=cache), model(x[:, 4:], cache=cache.next(second))], axis=1)
    results = [y * MASK[..., None] for y in (whole, pieces)]
    results += [pytensor.grad(T.sin(y).sum(), twice.body.key.W) for y in results]
    whole, pieces, wanted, gradient = function([], results)()
    np.testing.assert_allclose(pieces, whole, atol=1e-10)
    np.testing.assert_allclose(gradient, wanted, atol=1e-10)


def test_what_a_cache_cannot_do_is_an_error():
    with pytest.raises(ValueError, match="is not causal"):
        MultiHeadAttention(2)(X, cache=Cache(6))
    with pytest.raises(ValueError, match="reads backwards"):
        GRU(2, reverse=True)(X, cache=Cache(6))
    with pytest.raises(ValueError, match="more often than it wrote"):
        GRU(2)(X, cache=Cache(6).next())
    with pytest.raises(ValueError, match="more steps than its cache holds"):
        function([], MultiHeadAttention(2, causal=True)(X, cache=Cache(5)))()


def test_positions_count_real_steps_and_end_at_the_context():
    table = np.arange(4.0)[:, None] * np.ones(4)
    model = Sequential([PositionEmbedding(4, W=table)])
    np.testing.assert_array_equal(model.predict(np.zeros((1, 3, 4)))[0, :, 0], [0, 1, 2])
    np.testing.assert_array_equal(model.predict(np.zeros((1, 6, 4)), MASK[1:2])[0, [2, 3, 5], 0], [0, 1, 2])
    for mask in (None, MASK):
        with pytest.raises(ValueError, match="context of 4 steps"):
            model.predict(X, mask)


class Paired(Model):
    def __init__(self, **options):
        self.attention = MultiHeadAttention(2, **options)

    def forward(self, x, pairs):
        return self.attention(x, pairs=pairs, return_weights=True)[1]


def test_pairs_choose_the_keys_of_each_query():
    pairs = np.random.default_rng(1).random((3, 6, 6)) < 0.6
    model = Paired(causal=True, scale=0.3)
    weights = model.predict(X, pairs.astype("float32"))
    p = {path: param.get_value() for path, param in model.attention.named_params().items()}
    queries, keys = ((X @ p[f"{name}.W"]).reshape(3, 6, 2, 2) for name in ("query", "key"))
    expected = np.exp(0.3 * np.einsum("bqhd,bkhd->bhqk", queries, keys)) * np.tril(pairs)[:, None]
    np.testing.assert_allclose(weights, expected / expected.sum(-1, keepdims=True).clip(1e-30), atol=1e-5)
    with pytest.raises(ValueError, match="entry of pairs -inf"):
        model.predict(X, np.where(pairs, 0, -np.inf))
    with pytest.raises(ValueError, match=r"needs pairs as \(queries, keys\)"):
        model.predict(X, pairs[:, :5])
