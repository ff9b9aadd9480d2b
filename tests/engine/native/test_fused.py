"""Each spelling is a user's own maths. In float64 it is computed as it was written."""

import numpy as np
import pytensor.tensor as T
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytensor.tensor.special import softmax

from framework import function
from framework.engine import attend
from framework.engine.graph.rewrites.order import before_grad
from framework.engine.ops import noise
from framework.engine.ops.fused.activations import Activate
from framework.layers.activations import relu, silu
from tests.effort import examples, if_thorough
from tests.engine.native import paths
from tests.engine.native.paths import normal, poisons, seeds, widths

HALF, EPS, ROOT_2 = np.float32(0.5), np.float32(1e-3), np.float32(np.sqrt(2))
rows = st.sampled_from([(1,), (3,), (2, 37), (3, 5, 7), (3000,)])


def assert_agrees(operation, arrays, handlers, tolerance=2e-5):
    paths.assert_all_paths_agree(operation, arrays, handlers, [*paths.BUILDS, None], tolerance)


LINEAR, CUBIC = np.float32(0.7978845608), np.float32(0.044715)
ACTIVATIONS = [
    ("gelu", lambda x: HALF * x * (1 + T.erf(x / ROOT_2))),
    ("gelu_tanh", lambda x: HALF * x * (1 + T.tanh(LINEAR * (x + CUBIC * x**3)))),
    ("silu", lambda x: T.sigmoid(x) * x),
    *if_thorough(
        ("gelu", lambda x: x * (T.erf(x * (1 / ROOT_2)) + 1) / 2),
        ("gelu_tanh", lambda x: x * (HALF * (T.tanh(x * LINEAR * (1 + CUBIC * x * x)) + 1))),
    ),
]


@pytest.mark.parametrize("spelling", ACTIVATIONS)
@examples(3)
@given(seeds, rows, widths, st.sampled_from([None, np.nan]))
def test_activations(spelling, seed, rows, width, poison):
    handler, activation = spelling
    x, bias = normal(seed, (*rows, width), (width,), poison=poison)
    assert_agrees(lambda x, bias: activation(x + bias), [4 * x, bias], [handler, f"{handler}_gradient"])


def test_a_gated_unit_is_one_call_each_way():
    def gated(x, bias, up):
        return up * silu(x + bias)

    arrays = normal(0, (3, 41, 19), (19,), (3, 41, 19))
    assert_agrees(gated, arrays, ["silu", "silu_gradient"])
    (y,) = before_grad([gated(*(T.tensor(dtype="float32", shape=x.shape) for x in arrays))])
    assert isinstance(y.owner.op, Activate) and y.owner.nin == 3


def test_what_a_switch_leaves_out_of_an_activation_has_no_gradient():
    x = np.array([[0, -1, 2, 0.5] * 3], "float32")
    given = T.fmatrix()
    (y,) = before_grad([T.switch(given > 0, silu(T.log(given)), 0)])
    gradient = function([given], T.grad(y.sum(), given))(x)
    assert (gradient[x <= 0] == 0).all() and (gradient[x > 0] != 0).all()


def by_hand(x):
    distance = x - x.mean(-1, keepdims=True)
    return distance * ((distance * distance).mean(-1, keepdims=True) + EPS) ** -HALF


NORMALIZATIONS = [
    lambda x: (x - x.mean(-1, keepdims=True)) / T.sqrt(x.var(-1, keepdims=True) + EPS),
    lambda x: x / T.sqrt(T.mean(x**2, -1, keepdims=True) + EPS),
    by_hand,
]


@examples(10)
@given(seeds, rows, widths, st.sampled_from(NORMALIZATIONS), st.sampled_from([None, None, np.nan]))
def test_normalizing_rows(seed, rows, width, normalized, poison):
    arrays = [*normal(seed, (*rows, width), poison=poison), *normal(seed, (width,), (width,))]
    handlers = ["normalize_rows", "normalize_rows_gradient"]
    assert_agrees(lambda x, scale, shift: normalized(x + 3) * scale + shift, arrays, handlers)


@examples(10)
@given(seeds, rows.filter(lambda rows: rows != (1,)), widths, st.booleans(), poisons)
def test_batch_normalization(seed, rows, width, is_rectified, poison):
    def normalized(x, scale, shift):
        axes = tuple(range(len(rows)))
        mean = x.mean(axes)
        y = (x - mean) / T.sqrt(T.square(x - mean).mean(axes) + EPS) * scale + shift
        return relu(y) if is_rectified else y

    x, scale, shift = *normal(seed, (*rows, width), poison=poison), *normal(seed, (width,), (width,))
    handlers = ["moments", "affine", "affine_coefficient_gradients", "affine_input_gradient"]
    assert_agrees(normalized, [x + 5, scale, shift], handlers, 1e-4)


def test_a_large_mean_costs_the_variance_no_digits():
    (x,) = normal(0, (20_000, 9))
    assert_agrees(lambda x: T.square(x - x.mean(0)).mean(0), [x + 1000], ["moments"], 1e-3)


def masks(kind, seed, batch, queries, keys):
    rng = np.random.default_rng(seed)
    if kind == "causal":
        return np.tri(queries, keys, keys - queries, dtype=bool)[None, None]
    if kind == "padding":
        return (np.arange(keys) < rng.integers(0, keys + 1, (batch, 1)))[:, None, None]
    return (rng.random((batch, 1, queries, keys)) < 0.7) & (np.arange(queries) != 2)[:, None]  # hides a whole row


@examples(20)
@given(
    seeds,
    st.tuples(st.integers(1, 3), st.integers(1, 3), st.sampled_from([9, 13, 130]), st.sampled_from([2, 17, 140])),
    st.tuples(st.sampled_from([2, 16, 21]), st.sampled_from([2, 16, 35])),
    st.sampled_from([None, "causal", "padding", "pairs"]),
    st.sampled_from([-np.inf, -1e30, -2.0, "added"]),
    st.sampled_from([None, None, np.nan]),
)
def test_attention(seed, counts, sizes, mask, hidden, poison):
    assert_attends(seed, counts, sizes, mask, hidden, poison, ["attend", "attend_gradient"])


@pytest.mark.parametrize(
    ("counts", "sizes", "mask", "hidden", "poison"),
    [((2, 3, 1, 37), (21, 70), "padding", -1e30, None), ((1, 2, 3, 50), (16, 2), "pairs", -2.0, np.nan)],
)
def test_attention_of_a_few_queries_to_many_keys(counts, sizes, mask, hidden, poison):
    assert_attends(0, counts, sizes, mask, hidden, poison, ["attend_few"])


def assert_attends(seed, counts, sizes, mask, hidden, poison, handlers):
    batch, heads, queries, keys = counts

    def attend(q, k, v):
        scores = q @ k.mT / np.float32(np.sqrt(sizes[0]))
        visible = masks(mask, seed, batch, queries, keys)
        if mask and hidden == "added":
            scores += np.where(visible, 0, -np.inf).astype("float32")
        elif mask:
            scores = T.where(visible, scores, np.float32(hidden))
        return softmax(scores, axis=-1) @ v

    shapes = [(batch, heads, *tail) for tail in [(queries, sizes[0]), (keys, sizes[0]), (keys, sizes[1])]]
    assert_agrees(attend, normal(seed, *shapes, poison=poison), handlers)


DROPOUTS = [
    lambda weights, kept: T.switch(kept, weights * np.float32(1 / 0.7), 0),
    *if_thorough(lambda weights, kept: weights * kept.astype(weights.dtype) / np.float32(0.7)),
]


@pytest.mark.parametrize("drop", DROPOUTS)
@pytest.mark.parametrize("is_by_name", [False, True])
def test_attention_drops_the_weights_that_its_noise_says(drop, is_by_name):
    visible = T.as_tensor(masks("pairs", 0, 2, 101, 19))

    def dropout(weights):
        return drop(weights, noise.uniform(noise.new_key(3), weights.shape, "float32") < np.float32(0.7))

    def operation(q, k, v):
        if is_by_name:
            return attend(q, k, v, visible, dropout)[0]
        return dropout(softmax(T.where(visible, q @ k.mT, np.float32(-1e30)), axis=-1)) @ v

    assert_agrees(operation, normal(0, (2, 3, 101, 5), (2, 3, 19, 5), (2, 3, 19, 21)), ["attend", "attend_gradient"])


@pytest.mark.parametrize(
    "operation",
    [
        lambda x: HALF * x * (1 + T.tanh(LINEAR * (x + CUBIC * x**2))),
        lambda x: x * T.sigmoid(x.T),
        lambda x: x * (1 + T.erf(x / np.float32(1.4))) / 2,
        lambda x: x * (1 + T.erf(x.T / ROOT_2)) / 2,
        lambda x: (x - x.mean(-1, keepdims=True)) / T.sqrt(x.var(0, keepdims=True) + EPS),
        lambda x: (x - x.mean(0)) / T.sqrt(x.var(-1, keepdims=True) + EPS),
        lambda x: (x - x.mean(-1)) / T.sqrt(T.square(x - x.mean(-1)).mean(-1) + EPS),
        lambda x: (x - x.mean(-1, keepdims=True)) / (x.std(-1, keepdims=True) + EPS),
        lambda x: x / T.sqrt(T.mean(x**2, -1, keepdims=True) + T.square(x[0, 0])),
        lambda x: T.maximum((x - x[0]) * x[1], 0),
        lambda x: softmax(x[None] @ x[None].mT / 9, axis=1) @ x[None],
        lambda x: softmax(x[None] @ x[None].mT / 9 + x, axis=-1) @ x[None],
    ],
)
def test_maths_that_only_looks_alike_keeps_its_meaning(operation):
    assert_agrees(operation, normal(0, (12, 12)), [])
