"""Two graphs have one fingerprint exactly when they were built alike."""

import numpy as np
import pytensor
import pytensor.tensor as T
from hypothesis import given, settings
from hypothesis import strategies as st
from pytensor.graph import Apply, Op

from framework import Sequential
from framework import layers as L
from framework.engine.compile.fingerprint import fingerprint


def scanned(x, factor):
    return pytensor.scan(lambda row: row * factor, sequences=x, return_updates=False)


def through(x, layer):
    return Sequential([layer]).trace(T.specify_shape(x, (None, 4))[..., None]).output


# Each takes a matrix of four columns to another. Neighbours differ as little as they can.
LINKS = [
    lambda x, w: x * 2.0,
    lambda x, w: x * 2.0000002,
    lambda x, w: x * np.array([0.0, 1, 2, 3]),
    lambda x, w: x * np.array([-0.0, 1, 2, 3]),
    lambda x, w: x + 2.0,
    lambda x, w: x - w[0],
    lambda x, w: w[0] - x,
    lambda x, w: (x + w[0]) * w[1],
    lambda x, w: (x + w[0]) * w[0],
    lambda x, w: T.tanh(x),
    lambda x, w: T.sigmoid(x),
    lambda x, w: x.astype("float16"),
    lambda x, w: x.astype("int8"),
    lambda x, w: T.special.softmax(x, axis=0),
    lambda x, w: T.special.softmax(x, axis=1),
    lambda x, w: x[::2],
    lambda x, w: x[2:],
    lambda x, w: T.pad(x, 1, mode="edge")[:, 1:-1],
    lambda x, w: T.pad(x, 1, mode="wrap")[:, 1:-1],
    lambda x, w: scanned(x, 2),
    lambda x, w: scanned(x, 3),
    lambda x, w: through(x, L.RNN(4, "tanh")),
    lambda x, w: through(x, L.RNN(4, "relu")),
    lambda x, w: through(x, L.GRU(4)),
    lambda x, w: through(x, L.GRU(4, reverse=True)),
    lambda x, w: through(x, L.Conv1D(1, 2, padding="same"))[..., 0],
    lambda x, w: through(x, L.Conv1D(1, 2, padding="causal"))[..., 0],
]


def of(links, seed=0):
    x = y = T.dmatrix(f"x{seed}", shape=(None, 4))
    weights = [pytensor.shared(value) for value in np.random.default_rng(seed).normal(size=(2, 4))]
    for link in links:
        y = link(y.astype("float64"), weights)
    return fingerprint([x], [y])


def test_every_change_to_the_maths_gives_another_fingerprint():
    found = [of([link]) for link in LINKS]
    assert len(set(found)) == len(LINKS)
    assert all(one.is_exact for one in found)


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(st.lists(st.sampled_from(LINKS), min_size=2, max_size=3), st.sampled_from(LINKS))
def test_values_and_names_do_not_count_and_each_link_does(links, other):
    assert of(links, seed=0) == of(links, seed=1)
    assert (of([links[0], other, *links[2:]]) == of(links)) == (other is links[1])


def test_a_users_op_is_not_exact():
    class Double(Op):
        __props__ = ()

        def make_node(self, x):
            return Apply(self, [x], [x.type()])

        def perform(self, node, inputs, outputs):
            outputs[0][0] = 2 * inputs[0]

    assert not of([lambda x, w: Double()(x)]).is_exact


def test_it_is_the_same_in_another_process(start):
    script = "from tests.engine.compile.test_fingerprint import *; print(of(LINKS[::2]).digest)"
    assert start("-c", script, PYTHONHASHSEED="1").communicate()[0].strip() == of(LINKS[::2]).digest
