"""Two graphs have one fingerprint exactly when they were built alike."""

import importlib
import pkgutil

import numpy as np
import pytensor
import pytensor.tensor as T
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytensor.gradient import grad_clip, grad_scale, zero_grad
from pytensor.graph import Apply, Op

import framework.engine
from framework import Sequential
from framework import layers as L
from framework.engine.graph.fingerprint import fingerprint


def scanned(x, factor, **options):
    return pytensor.scan(lambda row: row * factor, sequences=x, return_updates=False, **options)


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
    lambda x, w: grad_scale(x, 0.5),
    lambda x, w: grad_scale(x, 2.0),
    lambda x, w: grad_clip(x, -1, 1),
    lambda x, w: grad_clip(x, -1, 2),
    lambda x, w: zero_grad(x),
    lambda x, w: T.concatenate([x, x], axis=0),
    lambda x, w: T.concatenate([x, x], axis=-1)[:, :4],
    lambda x, w: T.sort(x, axis=0),
    lambda x, w: T.sort(x, axis=-1),
    lambda x, w: x - x.max(axis=0),
    lambda x, w: x[::2],
    lambda x, w: x[2:],
    lambda x, w: T.pad(x, 1, mode="edge")[:, 1:-1],
    lambda x, w: T.pad(x, 1, mode="wrap")[:, 1:-1],
    lambda x, w: scanned(x, 2),
    lambda x, w: scanned(x, 3),
    lambda x, w: scanned(x, 3, truncate_gradient=2),
    lambda x, w: through(x, L.RNN(4, "tanh")),
    lambda x, w: through(x, L.RNN(4, "relu")),
    lambda x, w: through(x, L.GRU(4)),
    lambda x, w: through(x, L.GRU(4, reverse=True)),
    lambda x, w: through(x, L.Conv1D(1, 2, padding="same"))[..., 0],
    lambda x, w: through(x, L.Conv1D(1, 2, padding="causal"))[..., 0],
]


STORED = """
    c59a0589 7a653f9c 54c4782d 30f6ec60 961d9a9b 0c0b8dd1 2bc2d426 23a2c13f 720b150c 7c1cb8ce 0a5fdcca 04f64390
    19fee073 40f2c209 f4db2b20 cc9cd6c6 4c715f10 fe63c6bf 31a27395 f532d607 5ed42a06 8d93f66d d521f2f4 bbb06353
    15f0a93c 3df94fef 9541dc84 6e6adf06 6aa8c383 05362afe d12d7bf6 3b346c7f 26a612fc 8a56e0ca 23157b6f a31e58d4
    afd11760 1d50d6b8
"""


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


def test_a_repeated_part_counts_like_a_shared_one():
    assert of([lambda x, w: T.exp(x) + T.exp(x)]) == of([lambda x, w: (y := T.exp(x)) + y])


class Scale(Op):
    def __init__(self, factor):
        self.factor = factor

    def make_node(self, x):
        return Apply(self, [x], [x.type()])

    def perform(self, node, inputs, outputs):
        outputs[0][0] = self.factor * inputs[0]


def with_other_code():
    def perform(self, node, inputs, outputs):
        outputs[0][0] = self.factor + inputs[0]

    return type("Scale", (Op,), {"__init__": Scale.__init__, "make_node": Scale.make_node, "perform": perform})


def wrapped(factor):
    return pytensor.wrap_py([T.dmatrix], [T.dmatrix])(lambda x: factor * x)


def with_own_gradient(factor):
    x = T.dmatrix()
    return pytensor.OpFromGraph([x], [T.exp(x)], pullback=lambda inputs, outputs, given: [factor * given[0]])


def test_a_users_code_is_never_exact_and_its_source_and_settings_count():
    ops = [Scale(2), Scale(3), with_other_code()(2), wrapped(2), wrapped(3), with_own_gradient(2), with_own_gradient(3)]
    found = [fingerprint([x := T.dmatrix()], [op(x)]) for op in ops]
    assert len(set(found)) == len(ops)
    assert not any(one.is_exact for one in found)
    assert fingerprint([x], [Scale(2)(x)]) == found[0]


@pytest.mark.filterwarnings("ignore::framework.errors.SlowPathWarning")
def test_ops_that_exec_defines_under_one_name_do_not_share_a_program():
    source = """class Custom(Op):
        __props__ = ()
        def make_node(self, x): return Apply(self, [x], [x.type()])
        def perform(self, node, inputs, outputs): outputs[0][0] = inputs[0] * {}"""
    results = []
    for factor in (2, 3):
        names = {"Op": Op, "Apply": Apply}
        exec(source.format(factor), names)
        results.append(Sequential([L.Lambda(names["Custom"]())]).predict(np.ones((1, 1), "float32")).item())
    assert results == [2, 3]


def test_each_op_of_the_engine_declares_a_name_of_its_own():
    modules = pkgutil.walk_packages(framework.engine.__path__, "framework.engine.")
    members = [vars(importlib.import_module(one.name)).values() for one in modules if "._" not in one.name]
    classes = {kind for group in members for kind in group if isinstance(kind, type) and issubclass(kind, Op)}
    own = [kind for kind in classes if kind.__module__.startswith("framework.")]
    leaves = [kind for kind in own if not any(other is not kind and issubclass(other, kind) for other in own)]
    names = [vars(kind).get("stable_name") for kind in leaves]
    assert len(names) > 20 and None not in names and len(set(names)) == len(names), dict(
        zip(leaves, names, strict=True)
    )


def test_the_digests_are_the_stored_ones():
    """Checkpoints hold such digests, so they must be the same in every process, release and version of PyTensor."""
    found = [of([link]).digest[:8] for link in LINKS]
    assert found == STORED.split()
